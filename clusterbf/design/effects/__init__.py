"""High-dimensional fixed effects, absorbed by the within transformation.

By the Frisch-Waugh-Lovell theorem, a regression on [D X], where D has the factors' indicators, has
the same coefficients of X and the same residuals as one of My on MX, where

    M = I − D (DᵀWD)⁻ DᵀW

and W has the weights. So D is projected out once, for all models, and is never made dense. It takes
rank(D) − 1 degrees of freedom beyond the intercept's.
"""
