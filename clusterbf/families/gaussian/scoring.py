"""The log predictive density of new rows: a mixture of Student's, one for each model and g."""

import math
from contextlib import closing

import numpy as np
import pandas as pd

from clusterbf._util.checks import whole
from clusterbf._util.messages import say
from clusterbf._util.progress import Progress
from clusterbf.families.gaussian import goodness, prediction
from clusterbf.families.gaussian.draws import MOST_DRAWS, DrawSource
from clusterbf.families.gaussian.nodes import Nodes
from clusterbf.families.gaussian.prediction import NewRows
from clusterbf.posterior import sample
from clusterbf.posterior.observed import Observed, Source
from clusterbf.posterior.quantiles import strips
from clusterbf.posterior.sample import Weighted
from clusterbf.posterior.view import View
from clusterbf.problem.cholesky_fits import fit_quickly
from clusterbf.problem.least_squares import Fits
from clusterbf.problem.problem import Problem

_NUMBERS_AT_ONCE = 1 << 19
_HEAVY = 1e-3
"""The weight from which a model's g is integrated finely."""


def mixture(draws: DrawSource, model: str, count: int, seed: int, workers: int | None) -> Weighted:
    """One model, or all if they are no more than twice `count`, or else the top and some draws."""
    view, count = draws.view, whole("The count of draws", count, 1, MOST_DRAWS)
    if str(model).lower() != "average" and (one := prediction.choose(view, model)) is not None:
        return Weighted(one, np.ones(1), np.zeros(1, int))
    if view.problem.space.count <= 2 * count and not view.problem.regression.large:
        return sample.every(view)
    drawn = draws.models(count, whole("The seed", seed, 0), workers)
    return sample.matched(view, sample.with_top(view, drawn))


def weight_caution(problem: Problem) -> str:
    return prediction.weight_caution(problem).replace("sd, lower and upper", "the densities")


def score(view: View, source: Source, own: Source | None, some: Weighted) -> pd.Series:
    seen = Observed(view.problem, source)
    rows = prediction.read(view.problem, seen.table, source.weights, source.reading)
    y = goodness.response(view, seen, rows.complete, own)
    found = np.full(len(y), np.nan)
    found[rows.complete] = log_density(view, rows, y[rows.complete], some)
    return seen.series(found, "log_density")


def log_density(view: View, rows: NewRows, y: np.ndarray, some: Weighted) -> np.ndarray:
    """Given u, the centre is t xβ̂, and the scale² (u + tQ)(spread + t leverage)/(n − k0)."""
    problem, residual_df = view.problem, view.problem.residual_df
    unit = problem.regression.lengths[-1]
    known = np.flatnonzero(~np.isnan(y + rows.spread + rows.centre))
    slopes, spread = rows.slopes[known].T.copy(), rows.spread[known]
    apart, total = (y - rows.centre)[known] / unit, np.full(len(known), -np.inf)
    parts = _parts(view, some)
    with closing(Progress(len(known), 0, say)) as progress:
        for block in strips(len(known), 256):
            for fits, u, log_weight in parts:
                given = slopes[:, block], spread[block], apart[block]
                part = _log_sum(fits, u, log_weight, *given, residual_df)
                total[block] = np.logaddexp(total[block], part)
            progress.advance(len(total[block]))
    constant = (
        math.lgamma((residual_df + 1) / 2) - math.lgamma(residual_df / 2) - math.log(math.pi) / 2
    )
    found = np.full(len(y), np.nan)
    found[known] = total + constant - math.log(unit)
    return found


def _parts(view: View, some: Weighted) -> list[tuple[Fits, np.ndarray, np.ndarray]]:
    """Batches of fits, with their values of u and the logs of those weights: (nodes, models)."""
    parts, heavy = [], some.weight >= _HEAVY
    fine, coarse = Nodes(view.prior, 11, 1 / 32), Nodes(view.prior, 3, 1 / 4)
    for chosen, nodes in (heavy, fine), (~heavy & (some.weight > 0), coarse):
        models, weight = some.models[chosen], some.weight[chosen]
        effective = view.problem.effective_size(models)
        for fits in fit_quickly(view.problem, models):
            u = nodes(fits.rank, fits.q, effective[fits.positions])
            logs = np.log(nodes.weights)[:, None] + np.log(weight[fits.positions])
            step = _NUMBERS_AT_ONCE // (256 * (fits.columns.shape[1] + len(u)))
            for at in strips(len(fits.q), step):
                parts.append((fits.take(at), u[:, at], logs[:, at]))
    return parts


def _log_sum(
    fits: Fits,
    u: np.ndarray,
    log_weight: np.ndarray,
    slopes: np.ndarray,
    spread: np.ndarray,
    y: np.ndarray,
    residual_df: int,
) -> np.ndarray:
    taken = slopes[fits.columns]
    mean, roots = (fits.estimate[:, None] @ taken)[:, 0], fits.root.swapaxes(1, 2) @ taken
    t, noise = (1 - u)[..., None], (u + (1 - u) * fits.q)[..., None]
    square = np.maximum(noise * (spread + t * np.einsum("mkr,mkr->mr", roots, roots)), 1e-200)
    logs = np.log1p((y - t * mean) ** 2 / square) * (-(residual_df + 1) / 2)
    logs += log_weight[..., None] - np.log(square) / 2
    peak = logs.max(axis=(0, 1))
    return np.asarray(peak + np.log(np.exp(logs - peak).sum(axis=(0, 1))))
