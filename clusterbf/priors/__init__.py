"""The priors on a model's coefficients, and on the models.

coefficients    a mixture of g-priors; `hyperpriors` has its integrals over g, `names` its names
space           the allowed models, which `counting` counts
models          the priors on those, by name
dilution        the factor det(R)^power in a model's prior; `dilution_total` and `dilution_smc`
                normalise it
syntax          the syntax that both kinds of prior share
"""
