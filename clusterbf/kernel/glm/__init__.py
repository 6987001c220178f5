"""Compiled fits and posterior draws for any likelihood of a linear predictor.

The likelihood itself is a family's own stage, as `likelihood` describes. `newton` finds a posterior
mode, `laplace` makes a Bayes factor from such modes, and `hmc` draws from the posterior. `entries`
applies those to lists of models, and `move_stage` to the moves of a Markov chain over the models.
"""
