"""Posterior moments from a fit of each model, with the covariance kept as a square root.

Along a row z, zᵀCz loses the square of the columns' condition number, and ‖zᵀF‖² only the number.
"""

from typing import NamedTuple

import numpy as np

from clusterbf.engine.problem import Problem
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.results.fits import fit_models, ranks_and_ratios, triangle_of

_MOST_WORK = 2**24
"""Of 2^p c², for fitting every model: 16 single columns."""


class Mixture(NamedTuple):
    """E[β], F with FFᵀ = Var[β], and E[σ²], for the unit-length columns and response."""

    mean: np.ndarray
    root: np.ndarray
    noise: float


def per_freedom(problem: Problem) -> float:
    """1/(n − k0 − 2), the factor in every variance; NaN if there are none."""
    return 1 / (problem.freedom - 2) if problem.freedom > 2 else np.nan


def of_one(problem: Problem, prior: Prior, model: int) -> Mixture:
    return _mix(problem, prior, np.array([model]), np.zeros(1))


def of_all(problem: Problem, prior: Prior, model_prior: ModelPrior) -> Mixture | None:
    """None if there are too many models to fit one by one."""
    if 2**problem.p * len(problem.columns) ** 2 > _MOST_WORK:
        return None
    models = np.array(list(filter(problem.space.allows, range(2**problem.p))))
    return _mix(problem, prior, models, model_prior.log_probability(models))


def _mix(problem: Problem, prior: Prior, models: np.ndarray, log_prior: np.ndarray) -> Mixture:
    """In a model, E[β] = E[t] β̂ and Var[β] = Var[u] β̂β̂ᵀ + E[t (u + tQ)] (VᵀV)⁻¹/(n − k0 − 2)."""
    batches, c = list(fit_models(problem, models)), len(problem.columns)
    rank, q = ranks_and_ratios(batches)
    effective = problem.effective_size(models)
    score = prior.log_bayes_factor(rank, q, effective) + log_prior
    share = np.exp(score - np.logaddexp.reduce(score))
    u, variance_u = prior.shrinkage(rank, q, effective)
    t, noise = 1 - u, u + (1 - u) * q
    within = np.maximum(t * noise - (1 - q) * variance_u, 0) / max(problem.freedom - 2, 1)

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
    return Mixture(mean, triangle.T, share @ noise * per_freedom(problem))
