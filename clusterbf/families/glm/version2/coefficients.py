"""Each coefficient's mixture of normals given inclusion: its density and its quantiles."""

import numpy as np
from scipy.special import ndtri

from clusterbf.families.gaussian.bounds import quantile
from clusterbf.families.gaussian.densities import Density
from clusterbf.families.glm.posterior.theta import reporting
from clusterbf.families.glm.version2.mixture import NormalMixture, Spread
from clusterbf.posterior.rescaling import holding
from clusterbf.problem.problem import Problem

_TAIL, _POINTS = 2e-4, 400
_COVERED = 0.2
"""The kept models stand for a coefficient if they hold its probability to within this share."""


def given_inclusion(
    problem: Problem, averages: NormalMixture, rows: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each coefficient, the means, sds and shares of a mixture of normals.

    One that the kept models don't stand for gets a single normal with its moments, if it has any.
    """
    held = holding(problem, averages.fitted.models, problem.reported.source[rows]).T.tocsr()
    place, model = held.nonzero()
    mean, variance = Spread.of(problem, averages.fitted).at(model, rows[place])
    mean, found = mean + reporting(problem)[0][rows[place]], []
    for row, first, last in zip(rows, held.indptr, held.indptr[1:], strict=False):
        shares, inclusion = averages.shares[model[first:last]], averages.inclusion[row]
        if abs(shares.sum() - inclusion) < _COVERED * inclusion:
            found.append((mean[first:last], variance[first:last] ** 0.5, shares / shares.sum()))
        else:
            found.append(
                (averages.mean_given[[row]], averages.variance_given[[row]] ** 0.5, np.ones(1))
            )
    return found


def densities(problem: Problem, averages: NormalMixture, rows: np.ndarray) -> list[Density]:
    found = []
    for row, (mean, sd, shares) in zip(rows, given_inclusion(problem, averages, rows), strict=True):
        smooth = sd > 0
        spike = max(1 - averages.inclusion[row] * shares[smooth].sum(), 0)
        if not smooth.any():
            found.append(
                Density(spike, np.zeros(0), np.zeros(0), "No model that the result kept holds it.")
            )
            continue
        mean, sd, shares = mean[smooth], sd[smooth], shares[smooth] / shares[smooth].sum()
        ends = [quantile(mean[None], sd[None], at, 1e-3, shares)[0] for at in (_TAIL, 1 - _TAIL)]
        at = np.linspace(ends[0], ends[1], _POINTS)
        height = np.exp(-(((at[:, None] - mean) / sd) ** 2) / 2) @ (shares / sd)
        found.append(Density(spike, at, height / np.sqrt(2 * np.pi)))
    return found


def quantiles(problem: Problem, averages: NormalMixture, probabilities: list[float]) -> np.ndarray:
    """(coefficients, probabilities)."""
    found, close = [], 1e-6 * min(probabilities)
    for mean, sd, shares in given_inclusion(problem, averages, np.arange(len(averages.mean))):
        if len(mean) == 1:
            found.append(mean + sd * ndtri(probabilities))
        else:
            given = mean[None], np.maximum(sd, 1e-100)[None]
            found.append(np.hstack([quantile(*given, at, close, shares) for at in probabilities]))
    return np.array(found)
