"""The kernel of the full enumeration: a depth-first traversal of the binary tree of all models.

`arrays` defines the records and the terms used throughout, and `entries` has the entry points.

    traversal, pruning    the upper tree, one node at a time, and its branch and bound
    batch                 sixteen subtrees at once, from their triangular factors to sums
    givens, leaves        residual sums of squares by square-root-free Givens rotations
    cholesky              the same from cross-products, where those are well conditioned
    weights, windows      from residual sums of squares to weights
    sums, top, draws      sums by size and term, the best models, and posterior draws
    averaging, moments    exact model averaging, with `leaf_moments` and `dependent`
    dilution              dilution priors
    codegen               unrolled vector code for the last levels of the tree
"""
