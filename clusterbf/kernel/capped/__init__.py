"""The kernel of the capped enumeration: every model of up to `max_size` terms, for any p.

`arrays` defines the records and the terms used throughout, and `entries` has the entry point.

    traversal       depth-first search through the models that extend sixteen heads
    cholesky        residual sums of squares by Cholesky updates, with running error estimates
    gram_schmidt    reorthogonalised Gram-Schmidt, where those would lose digits
    weights         from residual sums of squares to weights
    sums            sums by size and term, with `heaps` for the best models and `draws`
    averaging       exact model averaging, in a second pass
    dilution        dilution priors
"""
