"""Heteroskedastic and clustered errors: the option --vcov, and the check of its default.

jackknife       the full model's coefficients without each cluster, in closed form
identification  whether there are enough clusters, in all and for each column
likelihood      from the jackknife's covariance to a Regression with n = the clusters
diagnostic      whether the data contradict independent errors of one variance
"""
