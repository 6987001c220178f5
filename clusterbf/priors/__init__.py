"""The priors on the coefficients, and on the models."""
