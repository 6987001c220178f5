"""Posterior moments from a fit of each model, with the covariance kept as a square root.

Along a row z, zᵀCz loses the square of the columns' condition number, and ‖zᵀF‖² only the number.
"""

from typing import NamedTuple

import numpy as np

from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.least_squares import fit_models, ranks_and_ratios
from clusterbf.problem.minimum_norm import triangle_of
from clusterbf.problem.problem import Problem

_MOST_WORK = 2**24
"""Of 2^p c², for fitting every model: 16 single columns."""


class Mixture(NamedTuple):
    """E[β], F with FFᵀ = Var[β], and E[σ²], for the unit-length columns and response."""

    mean: np.ndarray
    root: np.ndarray
    noise: float


class Shrunk(NamedTuple):
    """In each of some models, E[β] = t β̂ and Var[β] = variance_u β̂β̂ᵀ + within (VᵀV)⁻¹.

    `within` is E[t (u + tQ)]/(n − k0 − 2), and `noise` is E[u + tQ].
    """

    t: np.ndarray
    variance_u: np.ndarray
    within: np.ndarray
    noise: np.ndarray


def shrunk(problem: Problem, q: np.ndarray, u: np.ndarray, variance_u: np.ndarray) -> Shrunk:
    """From the posterior mean and variance of u."""
    t, noise = 1 - u, u + (1 - u) * q
    within = np.maximum(t * noise - (1 - q) * variance_u, 0) / max(problem.residual_df - 2, 1)
    return Shrunk(t, variance_u, within, noise)


def inverse_df(problem: Problem) -> float:
    """1/(n − k0 − 2), the factor in every variance; NaN if there are none."""
    return 1 / (problem.residual_df - 2) if problem.residual_df > 2 else np.nan


def of_one(problem: Problem, prior: Prior, model: Models) -> Mixture:
    return _mix(problem, prior, model, np.zeros(1))


def few(problem: Problem) -> bool:
    """Whether every model can be fitted, one by one."""
    return bool(2**problem.p * len(problem.columns) ** 2 <= _MOST_WORK)


def of_drawn(problem: Problem, prior: Prior, drawn: Models) -> Mixture:
    _, first, counts = np.unique(drawn.places(), return_index=True, return_counts=True)
    return _mix(problem, prior, drawn[first], np.log(counts), posterior=True)


def of_all(problem: Problem, prior: Prior, model_prior: ModelPrior) -> Mixture:
    every = Models.from_flags(np.indices([2] * problem.p, np.int8).T.reshape(-1, problem.p))
    models = every[problem.space.allows(every)]
    return _mix(problem, prior, models, model_prior.log_probability(models))


def _mix(
    problem: Problem, prior: Prior, models: Models, log_weight: np.ndarray, posterior: bool = False
) -> Mixture:
    """The models' weights are prior ones, unless `posterior`."""
    batches, c = list(fit_models(problem, models)), len(problem.columns)
    rank, q = ranks_and_ratios(batches)
    effective = problem.effective_size(models)
    score = log_weight + (0 if posterior else prior.log_bayes_factor(rank, q, effective))
    share = np.exp(score - np.logaddexp.reduce(score))
    t, variance_u, within, noise = shrunk(problem, q, *prior.shrinkage(rank, q, effective))

    estimate, triangle = np.zeros((len(models), c)), np.zeros((0, c))
    for fits in batches:
        estimate[fits.positions[:, None], fits.columns] = fits.estimate
        rows = np.zeros((*fits.columns.shape, c))
        np.put_along_axis(rows, fits.columns[:, None, :], fits.root.swapaxes(1, 2), axis=2)
        rows *= np.sqrt(share * within)[fits.positions, None, None]
        triangle = triangle_of(np.vstack([triangle, rows.reshape(-1, c)]))
    mean = (share * t) @ estimate
    between = np.sqrt(share)[:, None] * (t[:, None] * estimate - mean)
    shrinkage = np.sqrt(share * variance_u)[:, None] * estimate
    triangle = triangle_of(np.vstack([triangle, between, shrinkage]))
    return Mixture(mean, triangle.T, share @ noise * inverse_df(problem))
