"""Posterior moments of the coefficients, from unit-length columns to the data's own scale."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from clusterbf.families.gaussian.mixture import few, inverse_df
from clusterbf.posterior.estimate import Averages, DrawnAverages
from clusterbf.posterior.rescaling import coefficients_of, rescaling
from clusterbf.posterior.view import View
from clusterbf.problem.problem import Problem

_WORTH_REFITTING, _LOST = 1e-8, 1e-3
"""Relative rounding errors of a variance."""


class Averaged(NamedTuple):
    """E[β] and E[σ²] for the unit-length columns and response. The last may not exist: NaN."""

    mean: np.ndarray
    noise: float


def averaged(view: View) -> Averaged:
    sums = view.require_averages("Coefficients")
    mean = sums.slopes if isinstance(sums, DrawnAverages) else sums.mean
    return Averaged(
        mean,
        sums.noise * inverse_df(view.problem) if view.problem.likelihood.least_squares else 0.0,
    )


def names(problem: Problem) -> pd.Index:
    return pd.Index(problem.reported.names, name="column")


def variance_along(view: View, rows: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Var[rows @ β] + rest."""
    sums = view.require_averages("Coefficients")
    if isinstance(sums, DrawnAverages):
        return view.mixed.variance_along(rows, rest)
    left, exact = _summed(view, sums, rows, rest)
    variance = np.maximum((left * rows).sum(axis=1), 0)
    if not exact.all():
        variance[~exact] = ((rows[~exact] @ view.refitted.root) ** 2).sum(axis=1)
    return variance + rest


def _summed(
    view: View, sums: Averages, rows: np.ndarray, rest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """rows @ Var[β] from the run's sums, and the rows whose variance that gives well enough.

    Nearly dependent columns have huge variances that cancel along a row. Where that costs digits,
    the models are fitted again: all of them if they are few, and else drawn ones if it costs more.
    """
    matrix = np.where(np.isnan(averaged(view).noise), np.nan, sums.covariance)
    left = rows @ matrix
    variance = np.maximum((left * rows).sum(axis=1), 0) + rest
    rounding = np.finfo(float).eps * (np.abs(rows) @ np.sqrt(np.abs(np.diag(matrix)))) ** 2
    return left, ~(rounding > (_WORTH_REFITTING if few(view.problem) else _LOST) * variance)


def from_draws(view: View) -> list[str]:
    """The coefficients of exact averages whose variances come from drawn models."""
    sums = view.require_averages("Coefficients")
    if isinstance(sums, DrawnAverages) or few(view.problem):
        return []
    _, slope, root = rescaling(view.problem)
    _, exact = _summed(view, sums, slope.toarray(), averaged(view).noise * (root**2).sum(axis=1))
    return list(names(view.problem)[~exact])


def cautions(view: View) -> list[str]:
    """On the standard deviations."""
    problem = view.problem
    if problem.residual_df <= 2:
        return [
            f"With {problem.counted_rows} and {problem.regression.k0} fixed columns, "
            "coefficients and predictions have no standard deviation: that needs n > k0 + 2."
        ]
    if drawn := from_draws(view):
        return [
            "Some columns are so nearly dependent that rounding hides the exact standard "
            f"deviations of predictions and of {', '.join(drawn)}. Those come from drawn models, "
            "and are good to about 1%."
        ]
    widest = np.sort(problem.widths)[::-1][: problem.space.max_size].sum()
    lifted = problem.space.max_columns is None and len(problem.columns) >= problem.residual_df
    if view.averaged_by_draws and lifted and widest > problem.residual_df - 3:
        return [
            "Models with next to no residual degrees of freedom are allowed. Their variances are "
            "vast and draws seldom meet them, so the standard deviations can be far too small. "
            "Leave out --max-size to rule them out."
        ]
    return []


def covariance(view: View, terms: np.ndarray | None = None) -> pd.DataFrame:
    """Of all the coefficients, or of the fixed ones and those that these terms add to."""
    problem, sums = view.problem, view.require_averages("Coefficients")
    rows = np.arange(len(problem.reported.names))
    if terms is not None:
        rows = np.append(rows[: len(problem.fixed_names)], coefficients_of(problem, terms))
    _, slope, root = rescaling(problem)
    rest, index = averaged(view).noise * (root[rows] @ root[rows].T).toarray(), names(problem)[rows]
    if isinstance(sums, DrawnAverages):
        kept = sums.covariance
        matrix = kept[np.ix_(rows, rows)] if kept.size else view.answers.drawn_covariance(rows)
        matrix = _with_variances(matrix + rest, sums.variance[rows])
    else:
        matrix = _exact_covariance(view, sums, slope[rows].toarray(), np.diag(rest)) + rest
    return pd.DataFrame((matrix + matrix.T) / 2, index, index)


def _exact_covariance(view: View, sums: Averages, rows: np.ndarray, rest: np.ndarray) -> np.ndarray:
    left, exact = _summed(view, sums, rows, rest)
    if exact.all():
        return np.asarray(left @ rows.T)
    refitted = rows @ view.refitted.root
    return np.where(np.outer(exact, exact), left @ rows.T, refitted @ refitted.T)


def _with_variances(matrix: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The same correlations. A coefficient that is in no draw has none."""
    own = np.diag(matrix)
    scale = np.sqrt(variances / np.where(own > 0, own, np.inf))
    scaled = matrix * scale * scale[:, None]
    np.fill_diagonal(scaled, variances)
    return np.asarray(scaled)


def coefficients(view: View) -> pd.DataFrame:
    return moments(view).assign(positive=view.signs.positive.copy())


def moments(view: View) -> pd.DataFrame:
    """`coefficients` but for the signs, which take fits of their own."""
    problem, sums = view.problem, view.require_averages("Coefficients")
    mean, mean_se, variance, inclusion, mean_given, variance_given = (
        (
            sums.mean,
            sums.mean_se,
            sums.variance,
            sums.inclusion,
            sums.mean_given,
            sums.variance_given,
        )
        if isinstance(sums, DrawnAverages)
        else _exact_moments(view, sums)
    )
    table = {
        "mean": mean,
        "sd": np.sqrt(variance),
        "inclusion": inclusion,
        "mean_given_inclusion": mean_given,
        "sd_given_inclusion": np.sqrt(np.maximum(variance_given, 0)),
        "identified": problem.reported.identified,
        "mean_se": mean_se,
    }
    return pd.DataFrame(table, names(problem))


def _exact_moments(view: View, sums: Averages) -> tuple[np.ndarray, ...]:
    """With P the inclusion probability and m = E[β]/P, Var[β | in] = Var[β]/P − (1 − P) m²."""
    offset, slope, _ = rescaling(view.problem)
    mean, reported = offset + slope @ sums.mean, view.problem.reported
    variance = np.maximum(np.diag(covariance(view)), 0)
    inside = reported.inclusion(np.diag(sums.both), sums.sets[:, 0])
    outside = reported.inclusion(np.diag(sums.only), sums.sets[:, 1], always=0)
    mean_given = ratio(mean, inside)
    variance_given = ratio(variance, inside) - outside * mean_given**2
    inclusion = reported.inclusion(view.posterior.inclusion, sums.sets[:, 0])
    return mean, np.zeros(len(mean)), variance, inclusion, mean_given, variance_given


def ratio(part: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """NaN where the probability is so small that the walk drops some of its models' weights."""
    return part / np.where(probability > 1e-240, probability, np.nan)
