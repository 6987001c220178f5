"""Model-averaged moments of the coefficients, from a run's averages to the data's own units.

Exact averages hold Var[β] as a matrix. Nearly collinear columns give it huge entries that cancel
in a combination such as the intercept or a prediction. Where that costs digits, the variance comes
from a square root of the matrix instead, for which the models are fitted again.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from clusterbf.posterior.model_posterior import MIN_PROBABILITY, ModelPosterior
from clusterbf.posterior.moments import noise_variance
from clusterbf.posterior.records import Averages, CoefficientMoments, DrawnAverages
from clusterbf.posterior.rescaling import coefficients_of, rescaling
from clusterbf.problem.problem import Problem

_ROUNDING_TO_REFIT, _ROUNDING_TO_DRAW = 1e-8, 1e-3
"""Relative rounding errors of a variance, beyond which all models, or drawn ones, are refitted."""


def names(problem: Problem) -> pd.Index:
    return pd.Index(problem.reported.names, name="column")


def conditional(joint: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """joint/probability, or NaN where the probability is too small to be resolved."""
    return joint / np.where(probability > MIN_PROBABILITY, probability, np.nan)


def posterior_means(view: ModelPosterior) -> tuple[np.ndarray, float]:
    """E[β] and E[σ²], for the unit-length columns and response."""
    averages = view.require_averages("Coefficients")
    mean = averages.slopes if isinstance(averages, DrawnAverages) else averages.mean
    return mean, noise_variance(view.problem, averages.noise)


def averaged_moments(view: ModelPosterior) -> CoefficientMoments:
    averages = view.require_averages("Coefficients")
    return _exact(view, averages) if isinstance(averages, Averages) else averages.coefficients


def moments(view: ModelPosterior) -> pd.DataFrame:
    """The table of `Result.coefficients` but for the signs, which take fits of their own."""
    found = averaged_moments(view)
    table = {
        "mean": found.mean,
        "sd": np.sqrt(found.variance),
        "inclusion": found.inclusion,
        "mean_given_inclusion": found.mean_given,
        "sd_given_inclusion": np.sqrt(np.maximum(found.variance_given, 0)),
        "identified": view.problem.reported.identified,
        "mean_se": found.mean_se,
    }
    return pd.DataFrame(table, names(view.problem))


def covariance(
    view: ModelPosterior, terms: np.ndarray | None, of_sample: Callable[[np.ndarray], np.ndarray]
) -> pd.DataFrame:
    """Of all the coefficients, or of the fixed ones and those that these terms add to.

    Averages from draws give the sample's correlations, and their own, better, variances.
    `of_sample` gives some rows of `DrawnAverages.covariance`, where that was not stored.
    """
    problem, averages = view.problem, view.require_averages("Coefficients")
    rows = np.arange(len(problem.reported.names))
    if terms is not None:
        rows = np.append(rows[: len(problem.fixed)], coefficients_of(problem, terms))
    if isinstance(averages, Averages):
        matrix = _exact_covariance(view, averages, rows)
    else:
        stored = averages.covariance
        matrix = (stored[np.ix_(rows, rows)] if stored.size else of_sample(rows)) + _fixed(
            view, rows
        )
        own, variance = np.diag(matrix), averages.variance[rows]
        scale = np.sqrt(variance / np.where(own > 0, own, np.inf))
        matrix = matrix * scale * scale[:, None]
        np.fill_diagonal(matrix, variance)
    return pd.DataFrame((matrix + matrix.T) / 2, *[names(problem)[rows]] * 2)


def variance_along(view: ModelPosterior, vectors: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Var[vectors @ β] + added, for dense `vectors` (rows, c)."""
    averages = view.require_averages("Coefficients")
    if isinstance(averages, DrawnAverages):
        return view.mixed_moments.variance_along(vectors, added)
    product, accurate = _times_covariance(view, averages, vectors, added)
    variance = np.maximum((product * vectors).sum(axis=1), 0)
    if not accurate.all():
        variance[~accurate] = ((vectors[~accurate] @ view.mixed_moments.root) ** 2).sum(axis=1)
    return variance + added


def variances_from_draws(view: ModelPosterior) -> list[str]:
    """The coefficients of exact averages whose variances had to come from drawn models."""
    if not (averages := view.exact_averages) or view.can_refit_all:
        return []
    units = rescaling(view.problem)
    added = posterior_means(view)[1] * units.fixed_leverage
    _, accurate = _times_covariance(view, averages, units.slope.toarray(), added)
    return list(names(view.problem)[~accurate])


def _exact(view: ModelPosterior, averages: Averages) -> CoefficientMoments:
    """With P the inclusion probability and m = E[β]/P, Var[β | in] = Var[β]/P − (1 − P) m²."""
    (offset, slope, _), reported = rescaling(view.problem), view.problem.reported
    mean = offset + slope @ averages.mean
    variance = np.maximum(np.diag(_exact_covariance(view, averages, np.arange(len(mean)))), 0)
    inside = reported.inclusion(np.diag(averages.both), averages.sets[:, 0])
    outside = reported.inclusion(np.diag(averages.only), averages.sets[:, 1], always=0)
    mean_given = conditional(mean, inside)
    variance_given = conditional(variance, inside) - outside * mean_given**2
    inclusion = reported.inclusion(view.posterior.inclusion, averages.sets[:, 0])
    no_error = np.zeros(len(mean))
    return CoefficientMoments(mean, no_error, variance, inclusion, mean_given, variance_given)


def _fixed(view: ModelPosterior, rows: np.ndarray) -> np.ndarray:
    """The covariance of some coefficients given β, which the fixed columns alone contribute."""
    root = rescaling(view.problem).root[rows].toarray()
    return np.asarray(posterior_means(view)[1] * (root @ root.T))


def _exact_covariance(view: ModelPosterior, averages: Averages, rows: np.ndarray) -> np.ndarray:
    vectors, fixed = rescaling(view.problem).slope[rows].toarray(), _fixed(view, rows)
    product, accurate = _times_covariance(view, averages, vectors, np.diag(fixed))
    matrix = product @ vectors.T
    if not accurate.all():
        rotated = vectors @ view.mixed_moments.root
        matrix = np.where(np.outer(accurate, accurate), matrix, rotated @ rotated.T)
    return np.asarray(matrix + fixed)


def _times_covariance(
    view: ModelPosterior, averages: Averages, vectors: np.ndarray, added: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """vectors @ Var[β], and flags for the vectors whose variance that gives accurately enough."""
    matrix = np.where(np.isnan(posterior_means(view)[1]), np.nan, averages.covariance)
    product = vectors @ matrix
    variance = np.maximum((product * vectors).sum(axis=1), 0) + added
    rounding = np.finfo(float).eps * (np.abs(vectors) @ np.sqrt(np.abs(np.diag(matrix)))) ** 2
    allowed = _ROUNDING_TO_REFIT if view.can_refit_all else _ROUNDING_TO_DRAW
    return product, ~(rounding > allowed * variance)
