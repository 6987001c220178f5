"""Compiled fits and posterior draws for generalised linear models, vectorised over the rows.

`likelihoods` has all that is particular to a distribution. The other modules see only its value
and derivatives in the linear predictor: `newton` finds a posterior mode, `laplace` makes a Bayes
factor from such modes, and `hmc` draws from the posterior. `entries` applies those to lists of
models, and `move_stage` to the moves of a Markov chain over the models.
"""
