"""Logistic and Poisson regression, and their quasi-likelihood forms.

`problem/` turns a design into a likelihood, `fitting/` gives Bayes factors and posterior draws from
its rows, and `posterior/` answers questions from those draws, with no rows.
"""
