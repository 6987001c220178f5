"""Each coefficient's mixture of normals given inclusion: its density and its quantiles."""

import numpy as np

from clusterbf.families.glm.posterior.theta import reporting
from clusterbf.families.glm.version2.mixture import NormalMixture, ReportedNormals
from clusterbf.posterior.mixture import Density, Mixture
from clusterbf.posterior.rescaling import holding
from clusterbf.problem.problem import Problem

_TAIL, _POINTS = 2e-4, 400
_COVERED = 0.2
"""The kept models stand for a coefficient if they hold its probability to within this share."""


def given_inclusion(problem: Problem, averages: NormalMixture, rows: np.ndarray) -> list[Mixture]:
    """One that the kept models don't stand for gets one normal with its moments, if it has any."""
    held = holding(problem, averages.fitted.models, problem.reported.source[rows]).T.tocsr()
    place, model = held.nonzero()
    mean, variance = ReportedNormals.of(problem, averages.fitted).at(model, rows[place])
    mean, mixtures = mean + reporting(problem)[0][rows[place]], []
    for row, first, last in zip(rows, held.indptr, held.indptr[1:], strict=False):
        shares, inclusion = averages.shares[model[first:last]], averages.inclusion[row]
        if abs(shares.sum() - inclusion) < _COVERED * inclusion:
            moments = mean[first:last, None], variance[first:last, None]
        else:
            shares = np.ones(1)
            moments = averages.mean_given[[row], None], averages.variance_given[[row], None]
        mixtures.append(Mixture(shares / shares.sum(), *moments))
    return mixtures


def densities(problem: Problem, averages: NormalMixture, rows: np.ndarray) -> list[Density]:
    found = []
    for row, mixture in zip(rows, given_inclusion(problem, averages, rows), strict=True):
        shares, mean, variance, _ = mixture
        smooth = variance[:, 0] > 0
        spike = max(1 - averages.inclusion[row] * shares[smooth].sum(), 0)
        if not smooth.any():
            found.append(Density.without_curve(spike))
            continue
        curve = Mixture(shares[smooth] / shares[smooth].sum(), mean[smooth], variance[smooth])
        first, last = (curve.quantile(at, 1e-3)[0] for at in (_TAIL, 1 - _TAIL))
        found.append(Density.of(spike, curve, np.linspace(first, last, _POINTS)))
    return found


def quantiles(problem: Problem, averages: NormalMixture, probabilities: list[float]) -> np.ndarray:
    """(coefficients, probabilities)."""
    mixtures = given_inclusion(problem, averages, np.arange(len(averages.mean)))
    tolerance = 1e-6 * min(probabilities)
    return np.array(
        [[each.quantile(at, tolerance)[0] for at in probabilities] for each in mixtures]
    )
