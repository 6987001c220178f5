"""The linear model's posterior predictive distribution at new rows: its moments and its density.

Given a model and g it is Student's distribution: see `student`. The density mixes those over a
weighted sample of models, and over the nodes of a quadrature rule for g.
"""

from typing import Any

import numpy as np
import pandas as pd

from clusterbf._util.slices import slices, slices_with_progress
from clusterbf._util.warn import warn
from clusterbf.design.new_rows import encode, new_weights
from clusterbf.design.rows import check_aligned
from clusterbf.families.gaussian.interpolation import Quadrature
from clusterbf.families.gaussian.student import student_mixture
from clusterbf.models import Models
from clusterbf.options import ReadOptions
from clusterbf.posterior import coefficients
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.moments import MixedMoments, noise_variance
from clusterbf.posterior.new_rows import NewRows, standardised
from clusterbf.posterior.sample import ModelSample
from clusterbf.problem.least_squares import fit_models
from clusterbf.problem.problem import Problem

_NUMBERS_AT_ONCE, _ROWS_AT_ONCE = 1 << 19, 256
_WEIGHT_FOR_FINE_RULE = 1e-3


def read(
    problem: Problem, new: Any, weights: Any, options: ReadOptions, spread: bool = True
) -> NewRows:
    """Means need no `spread`, which fixed effects make costly, and so no weights."""
    encoded = encode(problem.coding, new, options)
    if isinstance(weights, str):
        weights = new_weights(problem.coding, new, weights, options)
    if isinstance(new, pd.DataFrame):
        check_aligned(weights, new.index, "The weights")
    if spread and weights is None and problem.coding.weights:
        warn(
            f"The fit was weighted by {problem.coding.weights}, but predictive sds, intervals and "
            "densities are for rows of weight 1. Give the new rows' weights with --weights "
            "(weights= in Python)."
        )
    return standardised(problem, encoded, weights, spread)


def moments(view: ModelPosterior, rows: NewRows, model: Models | None) -> dict[str, np.ndarray]:
    """The mean and sd of each new response, in one model or for None over all."""
    if model is None:
        beta, noise = coefficients.posterior_means(view)
        variance = coefficients.variance_along(view, rows.slopes, noise * rows.spread)
    else:
        one = MixedMoments(view.fitter.moments(model, exact=True), np.ones(1))
        beta, noise = one.mean, noise_variance(view.problem, one.noise)
        variance = ((rows.slopes @ one.root) ** 2).sum(axis=1) + noise * rows.spread
    unit = view.problem.regression.lengths[-1]
    return {"mean": rows.centre + unit * (rows.slopes @ beta), "sd": unit * np.sqrt(variance)}


def log_density(
    view: ModelPosterior, rows: NewRows, y: np.ndarray, sample: ModelSample
) -> np.ndarray:
    """The log predictive density of each row at its response y; NaN where something is missing."""
    problem, heavy, parts = view.problem, sample.weights >= _WEIGHT_FOR_FINE_RULE, []
    fine, coarse = Quadrature(view.prior, 11, 1 / 32), Quadrature(view.prior, 3, 1 / 4)
    for chosen, rule in (heavy, fine), (~heavy & (sample.weights > 0), coarse):
        models, of_models = sample.models[chosen], sample.weights[chosen]
        effective = problem.effective_size(models)
        for fits in fit_models(problem, models, exact=False):
            u = rule.nodes(fits.rank, fits.q, effective[fits.positions])
            weights = np.outer(rule.weights, of_models[fits.positions])
            step = _NUMBERS_AT_ONCE // (_ROWS_AT_ONCE * (fits.width + len(u)))
            parts += [(fits[at], weights[:, at], u[:, at, None]) for at in slices(len(fits), step)]

    unit, known = problem.regression.lengths[-1], ~np.isnan(y + rows.spread + rows.centre)
    slopes, spread = rows.slopes[known].T.copy(), rows.spread[known]
    response, total = (y - rows.centre)[known] / unit, np.full(known.sum(), -np.inf)
    for block in slices_with_progress(len(total), _ROWS_AT_ONCE):
        for fits, weights, u in parts:
            given = u, fits.q[:, None], *fits.along(slopes[:, block]), spread[block]
            part = student_mixture(problem, weights, *given).log_density(response[block])
            total[block] = np.logaddexp(total[block], part)
    logs = np.full(len(y), np.nan)
    logs[known] = total - np.log(unit)
    return logs
