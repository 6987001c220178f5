"""Predictive intervals: quantiles of a mixture of normals, one for each draw of the model, g and σ.

They vary far less from seed to seed than the quantiles of drawn predictions would.
"""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from clusterbf._util.messages import say
from clusterbf._util.progress import Progress
from clusterbf.families.gaussian.draws import Sample
from clusterbf.families.gaussian.many_draws import MOST_DENSE, ManyDraws, used_columns
from clusterbf.families.gaussian.pooled import Pooled
from clusterbf.families.gaussian.prediction import NewRows
from clusterbf.posterior.quantiles import Tail, strips
from clusterbf.problem.problem import Problem

FEW_DRAWS = 400
"""Up to so many are quick enough in double precision, with every model's own leverage."""
_NUMBERS_AT_ONCE = 1 << 21
_CLOSE_ENOUGH, _CLOSE_BESIDE_A_SPIKE = 1e-2, 1e-6
"""The relative error in a tail probability after which one last Newton step squares it."""

Blocks = Iterator[tuple[np.ndarray, np.ndarray]]
"""Some rows at a time, and their two ends."""


def bounds(problem: Problem, rows: NewRows, drawn: Sample, side: float) -> dict[str, np.ndarray]:
    ends = np.full((2, len(rows.centre)), np.nan)
    known = np.flatnonzero(~np.isnan(rows.spread))
    if len(drawn.u) > FEW_DRAWS:
        blocks = _in_single_precision(problem, rows, known, drawn, side)
    else:
        blocks = _in_double_precision(rows, known, drawn, side)
    with closing(Progress(len(known), 0, say)) as progress:
        for block, found in blocks:
            ends[:, block] = found
            progress.advance(len(block))
    lower, upper = rows.centre + problem.regression.lengths[-1] * ends
    return {"lower": lower, "upper": upper}


def _in_double_precision(rows: NewRows, known: np.ndarray, drawn: Sample, side: float) -> Blocks:
    widest = max(len(drawn.u), *(fits.columns.size for fits in drawn.fits))
    close = _CLOSE_ENOUGH if len(drawn.u) <= FEW_DRAWS else _CLOSE_BESIDE_A_SPIKE
    equal = np.full(len(drawn.u), 1 / len(drawn.u))
    for some in strips(len(known), _NUMBERS_AT_ONCE // widest):
        block = known[some]
        mean, sd = _normals(rows.slopes[block], rows.spread[block], drawn)
        ends = quantile(mean, sd, side, close, equal), -quantile(-mean, sd, side, close, equal)
        yield block, np.array(ends)


def _in_single_precision(
    problem: Problem, rows: NewRows, known: np.ndarray, drawn: Sample, side: float
) -> Blocks:
    """Blocks are filled up to one size. A mixture with a very narrow spike needs more digits."""
    tail = Tail(side, len(drawn.u))
    served, ways = np.zeros(len(known), bool), []
    if len(used_columns(drawn)) <= MOST_DENSE:
        pooled = Pooled(problem, drawn, tail)
        served = pooled.serves(rows.slopes, rows.spread)[known]
        ways.append((pooled.ends, known[served]))
    if not served.all():
        ways.append((ManyDraws(drawn, tail).ends, known[~served]))
    for find_ends, taken in ways:
        for some in strips(len(taken), tail.rows):
            block, filled = taken[some], np.resize(taken[some], tail.rows)
            ends = find_ends(rows.slopes[filled], rows.spread[filled])[:, : len(block)]
            placed = ~np.isnan(ends).any(axis=0)
            if placed.any():
                yield block[placed], ends[:, placed]
            yield from _in_double_precision(rows, block[~placed], drawn, side)


def _normals(
    slopes: np.ndarray, spread: np.ndarray, drawn: Sample
) -> tuple[np.ndarray, np.ndarray]:
    """The means and standard deviations, (rows, draws)."""
    fitted, leverage = np.zeros((2, len(slopes), drawn.which.max() + 1))
    for fits in drawn.fits:
        taken = slopes.T[fits.columns]
        fitted[:, fits.positions] = (fits.estimate[:, None, :] @ taken)[:, 0].T
        leverage[:, fits.positions] = ((fits.root.swapaxes(1, 2) @ taken) ** 2).sum(axis=1).T
    t = 1 - drawn.u
    sd = drawn.sigma * np.sqrt(spread[:, None] + t * leverage[:, drawn.which])
    return t * fitted[:, drawn.which], np.maximum(sd, 1e-100)


def quantile(
    mean: np.ndarray, sd: np.ndarray, probability: float, close: float, shares: np.ndarray
) -> np.ndarray:
    """Of each row's mixture: Newton's method, with bisection where a step leaves the bracket."""
    from scipy.special import ndtr, ndtri

    own = mean + ndtri(probability) * sd
    low, high = own.min(axis=1), own.max(axis=1)
    centre = mean @ shares
    whole_sd = np.sqrt(((mean - centre[:, None]) ** 2 + sd**2) @ shares)
    at = np.clip(centre + ndtri(probability) * whole_sd, low, high)
    unsettled = np.flatnonzero(low < high)
    for _ in range(400):
        here, scale = at[unsettled], sd[unsettled]
        z = (here[:, None] - mean[unsettled]) / scale
        excess = ndtr(z) @ shares - probability
        density = (np.exp(-(z**2) / 2) / scale) @ shares / np.sqrt(2 * np.pi)
        low[unsettled] = below = np.where(excess < 0, here, low[unsettled])
        high[unsettled] = above = np.where(excess < 0, high[unsettled], here)
        newton = here - excess / np.maximum(density, 1e-150)
        inside = (below <= newton) & (newton <= above)
        settled = np.abs(excess) <= close * probability
        at[unsettled] = np.where(inside, newton, np.where(settled, here, (below + above) / 2))
        unsettled = unsettled[~settled]
        if not len(unsettled):
            break
    return at
