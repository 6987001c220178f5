"""Independent draws from the linear model's posterior, by composition.

A draw takes a model, then u = 1/(1 + g) from its posterior in that model, and then σ² and the
coefficients from the conjugate distributions that `student` states.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from clusterbf.models import Models
from clusterbf.posterior.draws import ParameterDraws
from clusterbf.posterior.model_sets import distinct
from clusterbf.posterior.rescaling import in_order, rescaling, scattered
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.least_squares import LeastSquaresFits, fit_models, ranks_and_ratios
from clusterbf.problem.problem import Problem


class ScaleDraws(NamedTuple):
    """Draws of the model, u and σ, given which β is normal. σ is for the unit-length response.

    `fits` are those of the distinct models, and draw i has the one at position `which[i]`.
    """

    models: Models
    u: np.ndarray
    sigma: np.ndarray
    fits: list[LeastSquaresFits]
    which: np.ndarray


def draw_scales(problem: Problem, prior: Prior, models: Models, seed: int) -> ScaleDraws:
    """One draw in each of the models."""
    rng, (fitted, which) = np.random.default_rng([seed, 1]), distinct(models)
    fits = list(fit_models(problem, fitted))
    rank, q = ranks_and_ratios(fits)
    u = prior.draw_shrinkage(rank[which], q[which], problem.effective_size(models), rng)
    variance = (u + (1 - u) * q[which]) / rng.chisquare(problem.residual_df, len(models))
    return ScaleDraws(models, u, np.sqrt(variance), fits, which)


def draw_coefficients(problem: Problem, scales: ScaleDraws, seed: int) -> ParameterDraws:
    """β ~ N(t β̂, t σ² (VᵀV)⁻¹), and then the fixed coefficients given β."""
    rng, positions, parts = np.random.default_rng([seed, 2]), [], []
    for fits in scales.fits:
        draws = np.flatnonzero(np.isin(scales.which, fits.positions))
        rows, t = np.searchsorted(fits.positions, scales.which[draws]), 1 - scales.u[draws, None]
        normal = (
            rng.standard_normal((len(draws), fits.width)) * np.sqrt(t) * scales.sigma[draws, None]
        )
        beta = t * fits.estimate[rows]
        for j in range(fits.width):
            beta[:, j] += (fits.root[rows, j] * normal).sum(axis=1)
        parts.append(scattered(beta, fits.columns[rows], len(problem.columns)))
        positions.append(draws)
    offset, slope, root = rescaling(problem)
    normal = scales.sigma[:, None] * rng.standard_normal((len(scales.u), root.shape[1]))
    with_ones = csr_array(np.column_stack([np.ones(len(normal)), normal]))
    fixed = with_ones @ sparse.hstack([csr_array(offset[:, None]), root]).T
    coefficients = (in_order(parts, positions) @ slope.T + fixed).tocsc()
    sigma = scales.sigma * problem.regression.lengths[-1] * np.sqrt(problem.likelihood.noise_scale)
    return ParameterDraws(scales.models, scales.u, sigma, coefficients)
