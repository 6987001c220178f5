"""Negative binomial (NB2) regression with a log link, in which a count has the variance μ + κμ².

κ = 1/θ ≥ 0 is profiled out in every model, and κ = 0 is the Poisson. `kernel` has the compiled
profile likelihood, and `null_model` the working problem. The rest is that of `families.glm`.
"""
