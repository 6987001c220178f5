"""Bayes factors of any models, after the run."""

import numpy as np

from clusterbf.errors import InputError
from clusterbf.families.gaussian import interpolation
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.cholesky_fits import fit_quickly
from clusterbf.problem.least_squares import fit_models, ranks_and_ratios
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q


def exactly(problem: Problem, prior: Prior, models: Models) -> np.ndarray:
    """log B, by a fit and an integral for each."""
    rank, q = ranks_and_ratios(list(fit_models(problem, models)))
    if ((rank < problem.residual_df) & (q < exact_q(problem.regression))).any():
        raise InputError(
            f"The model fits the response {problem.response!r} exactly, so its Bayes factor is "
            "infinite. If one of its terms is a copy of the response, take that out."
        )
    return prior.log_bayes_factor(rank, q, problem.effective_size(models))


def quickly(problem: Problem, prior: Prior, models: Models) -> np.ndarray:
    """log B of many, to about 1e-6."""
    found, effective = np.zeros(len(models)), problem.effective_size(models)
    for fits in fit_quickly(problem, models):
        given = fits.rank, fits.q, effective[fits.positions]
        found[fits.positions] = interpolation.log_bayes_factor(prior, *given)
    return found


def scores(problem: Problem, prior: Prior, model_prior: ModelPrior, models: Models) -> np.ndarray:
    """log B + log P(model), to about 1e-6. It is −∞ for a model that is not allowed."""
    score = np.full(len(models), -np.inf)
    allowed = np.flatnonzero(problem.space.allows(models))
    if len(allowed):
        score[allowed] = model_prior.log_probability(models[allowed])
    if (possible := score > -np.inf).any():
        score[possible] += quickly(problem, prior, models[possible])
    return score


def work(problem: Problem, columns: float) -> float:
    """Of weighing one model quickly, in units of roughly 10 ns."""
    rows = len(problem.regression.factor) * problem.regression.large
    return 100 + columns * (columns * (1 + columns / 30) + rows / 8)


def weighable(problem: Problem) -> np.ndarray:
    """Flags the terms whose columns the result still holds."""
    held = problem.regression.held
    if held is None:
        return np.ones(problem.p, bool)
    return np.asarray(np.bincount(problem.owners[held], minlength=problem.p) == problem.widths)
