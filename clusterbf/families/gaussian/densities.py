"""A coefficient's posterior: a spike at zero, and a mixture of its densities within the models.

Given a model and u = 1/(1 + g), the coefficient has a t distribution with n − k0 degrees of
freedom. The mixture is over evenly spread quantiles of the models and of u, so it is smooth, and
the same every time.
"""

from typing import NamedTuple, cast

import numpy as np
from scipy.special import betaln, stdtrit

from clusterbf.families.gaussian.given import Shares, any_of, given
from clusterbf.posterior import coefficients
from clusterbf.posterior.rescaling import Rescaling, rescaling
from clusterbf.posterior.view import View
from clusterbf.problem.least_squares import fit_models
from clusterbf.problem.problem import Problem
from clusterbf.problem.reported import ALWAYS

_PARTS, _POINTS = 2048, 160
_TAIL = 0.001
"""What the curve may leave out on each side, before its margin."""


class Density(NamedTuple):
    """The probability of exactly 0, and otherwise the density `height` at each point of `at`.

    Where there is no curve, `lacking` says why.
    """

    spike: float
    at: np.ndarray
    height: np.ndarray
    lacking: str = ""


class _Even:
    """In a random generator's place: numbers of which any run is spread evenly over (0, 1)."""

    def __init__(self, square: int) -> None:
        self.step = (1 + square**0.5) / 2

    def random(self, count: int) -> np.ndarray:
        return (0.5 + self.step * np.arange(count)) % 1


def densities(view: View, rows: np.ndarray) -> list[Density]:
    """Of these rows of the table of coefficients, in the data's units."""
    problem = view.problem
    members = [_members(problem, source) for source in problem.reported.source[rows].tolist()]
    overall, by_term = given(view, np.array(sorted(set().union(*members)), int))
    table = coefficients.moments(view) if view.averaged else None
    units, found = rescaling(problem), []
    for row, terms in zip(rows.tolist(), members, strict=True):
        weighted, inclusion = any_of(view, by_term, terms) if terms else (overall, 1.0)
        inclusion = inclusion if table is None else table["inclusion"].iloc[row]
        if len(weighted.models):
            found.append(_mixed(problem, inclusion, *_parts(view, units, row, weighted)))
        else:
            found.append(_no_curve(1 - inclusion, "No model that the result kept holds it."))
    return found


def _members(problem: Problem, source: int) -> list[int]:
    if source < problem.p:
        return [source] * (source != ALWAYS)
    return problem.reported.sets[source - problem.p : source - problem.p + 1].terms.tolist()


def _parts(
    view: View, units: Rescaling, row: int, weighted: Shares
) -> tuple[np.ndarray, np.ndarray]:
    """The centres and scales of t distributions with equal weights."""
    problem, slope = view.problem, units.slope[[row]].toarray()[0]
    order = np.argsort(weighted.models.places(), kind="stable")
    picked = weighted.share[order].cumsum().searchsorted((np.arange(_PARTS) + 0.5) / _PARTS)
    distinct, which = np.unique(order[picked], return_inverse=True)
    models = weighted.models[distinct]
    estimate, inverse, q = np.zeros((3, len(models)))
    rank = np.zeros(len(models), int)
    for fits in fit_models(problem, models):
        along, at = slope[fits.columns], fits.positions
        estimate[at] = (along * fits.estimate).sum(axis=1)
        inverse[at] = (np.einsum("mi,mij->mj", along, fits.root) ** 2).sum(axis=1)
        rank[at], q[at] = fits.rank, fits.q
    even, effective = cast(np.random.Generator, _Even(5)), problem.effective_size(models)
    u = view.prior.draw_shrinkage(rank[which], q[which], effective[which], even)
    t, fixed = 1 - u, (units.root[[row]] ** 2).sum()
    variance = (u + t * q[which]) / problem.residual_df * (t * inverse[which] + fixed)
    return units.offset[row] + t * estimate[which], np.sqrt(variance)


def _mixed(problem: Problem, inclusion: float, centre: np.ndarray, scale: np.ndarray) -> Density:
    """Under `eb-local`, a model that is shrunk all the way adds to the spike."""
    spike = max(1 - inclusion * np.mean((scale > 0) | (centre != 0)), 0)
    centre, scale, residual_df = centre[scale > 0], scale[scale > 0], problem.residual_df
    if not len(scale):
        return _no_curve(spike, "Its models leave it no spread.")
    # Half of the points go where the probability is, so that a narrow peak gets its share.
    spread = centre + scale * stdtrit(residual_df, _Even(2).random(len(scale)))
    tail = max(_TAIL, 0.04 / residual_df**2)
    dense = np.quantile(spread, np.linspace(tail, 1 - tail, _POINTS))
    margin = (dense[-1] - dense[0]) / 10
    at = np.union1d(dense, np.linspace(dense[0] - margin, dense[-1] + margin, _POINTS))
    logs = -(residual_df + 1) / 2 * np.log1p(((at[:, None] - centre) / scale) ** 2 / residual_df)
    height = (np.exp(logs - betaln(0.5, residual_df / 2)) / scale).mean(axis=1) / np.sqrt(
        residual_df
    )
    return Density(float(spike), at, height)


def _no_curve(spike: float, why: str) -> Density:
    return Density(float(spike), np.zeros(0), np.zeros(0), why)
