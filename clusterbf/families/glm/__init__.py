"""Generalised linear models: logistic and Poisson regression, and their quasi-likelihood forms.

`response` checks the outcomes, and `problem/` turns a design into a likelihood. `fitting/` gives
Bayes factors, by Laplace's approximation, and posterior draws, by Hamiltonian Monte Carlo. Those
need the rows. `posterior/` answers questions from the draws alone.
"""
