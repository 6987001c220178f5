"""Posterior moments of the coefficients, from unit-length columns to the data's own scale."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from clusterbf.engine.problem import Problem
from clusterbf.results.mixture import per_freedom
from clusterbf.results.view import View

_WORTH_REFITTING, _LOST = 1e-8, 1e-2
"""Relative rounding errors of a variance."""


class Moments(NamedTuple):
    """E[β], Var[β] and E[σ²] for the unit-length columns and response.

    The last two are NaN where they don't exist.
    """

    mean: np.ndarray
    covariance: np.ndarray
    noise: float


def averaged(view: View) -> Moments:
    pair, sums = view.require_averages("Coefficients"), view.total.averages
    noise = sums.noise[pair] * per_freedom(view.problem)
    return Moments(sums.mean[pair], np.where(np.isnan(noise), noise, sums.covariance[pair]), noise)


def names(problem: Problem) -> pd.Index:
    return pd.Index([*problem.fixed_names, *problem.columns], name="column")


def rescaling(problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """a, A and F such that all the coefficients, X0's first, are a + Aβ + σFz in the data's units.

    β and σ are for unit lengths, and z is standard normal.
    """
    regression, c = problem.regression, len(problem.columns)
    fit, lengths = regression.fixed_fit, regression.lengths
    slope = np.vstack([-fit[:, :-1], np.eye(c)]) * (lengths[-1] / lengths[:-1])
    root = np.pad(regression.fixed_root * lengths[-1], ((0, c), (0, 0)))
    return np.pad(fit[:, -1], (0, c)), slope, root


def variance_along(view: View, rows: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Var[rows @ β] + rest."""
    left, right = _factors(view, rows, rest)
    return np.maximum((left * right).sum(axis=1), 0) + rest


def _factors(view: View, rows: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """L and R with LRᵀ = Var[rows @ β], as accurate as can be beside the variances `rest`.

    Nearly dependent columns have huge variances that cancel along a row. Where that costs digits
    the models are fitted again, and if they are too many, a row that is lost becomes NaN.
    """
    matrix = averaged(view).covariance
    left = rows @ matrix
    variance = np.maximum((left * rows).sum(axis=1), 0) + rest
    rounding = np.finfo(float).eps * (np.abs(rows) @ np.sqrt(np.abs(np.diag(matrix)))) ** 2
    if np.any(rounding > _WORTH_REFITTING * variance) and view.refitted:
        return (left := rows @ view.refitted.root), left
    left[rounding > _LOST * variance] = np.nan
    return left, rows


def covariance(view: View) -> pd.DataFrame:
    _, slope, root = rescaling(view.problem)
    rest, index = averaged(view).noise * root @ root.T, names(view.problem)
    left, right = _factors(view, slope, np.diag(rest))
    matrix = left @ right.T + rest
    return pd.DataFrame((matrix + matrix.T) / 2, index, index)


def coefficients(view: View) -> pd.DataFrame:
    """With P the inclusion probability and m = E[β]/P, Var[β | in] = Var[β]/P − (1 − P) m²."""
    problem = view.problem
    offset, slope, _ = rescaling(problem)
    mean = offset + slope @ averaged(view).mean
    variance = np.maximum(np.diag(covariance(view)), 0)
    both, only = _joint(view)
    fixed = len(problem.fixed_names), 0
    inside = np.pad(np.diag(both)[problem.owners], fixed, constant_values=1)
    outside = np.pad(np.diag(only)[problem.owners], fixed)
    mean_given = _ratio(mean, inside)
    variance_given = _ratio(variance, inside) - outside * mean_given**2
    table = {
        "mean": mean,
        "sd": np.sqrt(variance),
        "inclusion": np.pad(view.posterior.inclusion[problem.owners], fixed, constant_values=1),
        "mean_given_inclusion": mean_given,
        "sd_given_inclusion": np.sqrt(np.maximum(variance_given, 0)),
        "identified": ~problem.regression.unidentified.astype(bool),
    }
    return pd.DataFrame(table, names(problem))


def joint_inclusion(view: View) -> pd.DataFrame:
    return _by_terms(view, np.minimum(_joint(view)[0], 1), "with")


def conditional_inclusion(view: View) -> pd.DataFrame:
    both, _ = _joint(view)
    return _by_terms(view, np.minimum(_ratio(both, np.diag(both)), 1), "given")


def jointness(view: View) -> pd.DataFrame:
    both, only = _joint(view)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratio = both / (only + only.T)
    np.fill_diagonal(ratio, np.nan)
    return _by_terms(view, ratio, "with")


def _joint(view: View) -> tuple[np.ndarray, np.ndarray]:
    pair = view.require_averages("Joint inclusion probabilities")
    return view.total.averages.both[pair], view.total.averages.only[pair]


def _ratio(part: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """NaN where the probability is so small that the walk drops some of its models' weights."""
    return part / np.where(probability > 1e-240, probability, np.nan)


def _by_terms(view: View, matrix: np.ndarray, across: str) -> pd.DataFrame:
    terms = view.problem.terms
    return pd.DataFrame(matrix, pd.Index(terms, name="term"), pd.Index(terms, name=across))
