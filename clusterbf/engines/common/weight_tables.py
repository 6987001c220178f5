"""Tables of log Bayes factors: piecewise Chebyshev interpolation of the integrals over g.

For each prior and rank k, log B is a function of x = 1/Q − 1 (`kernel.common.weights` has the
formula), and so are the posterior mean and variance of u = 1/(1 + g). Quadrature is slow, so each
is fitted in two steps, with m = (n − k0)/2:

1. A few Chebyshev series of 16 terms in log(x + 1/m), on pieces that are bisected until they fit.
2. From those, polynomials of 8 terms on the geometrically spaced bins of `kernel.common.piecewise`.

Both steps interpolate at more nodes than they keep terms, and the dropped terms estimate the error.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.common.sizes import widest_terms
from clusterbf.errors import RunError
from clusterbf.kernel.common.arrays import COEFFICIENTS, LOG_WEIGHT, MEAN, VARIANCE, Weights
from clusterbf.kernel.common.memory import aligned
from clusterbf.kernel.common.piecewise import BIN_TERMS
from clusterbf.priors.hyperpriors import Hyperprior
from clusterbf.problem.problem import Problem
from clusterbf.problem.regression import EXACT_FIT

_PIECE_TERMS = 16
_MAX_PIECE_WIDTH = 4.0
_MAX_PIECES = 1000
_PIECE_NODES, _BIN_NODES = chebyshev.chebpts1(_PIECE_TERMS + 4), chebyshev.chebpts1(BIN_TERMS + 2)
_FROM_VALUES = {
    len(nodes): np.linalg.inv(chebyshev.chebvander(nodes, len(nodes) - 1)).T
    for nodes in (_PIECE_NODES, _BIN_NODES)
}
# From Chebyshev terms on (−1, 1) to powers on (−½, ½), highest first.
_TO_POWERS = np.array(
    [np.pad(chebyshev.cheb2poly([0] * j + [1]), (0, BIN_TERMS - 1 - j)) for j in range(BIN_TERMS)]
)[:, ::-1] * 2.0 ** np.arange(BIN_TERMS - 1, -1, -1)


class Table(NamedTuple):
    """The table of one prior and rank, with the fields of `Weights`.

    `lowest` is the number of the first bin, and `series` is (functions, bins, BIN_TERMS).
    """

    lowest: int
    shift: int
    axis: tuple[float, float]
    series: np.ndarray


def least_q(problem: Problem) -> float:
    """A little less than the Q of any model that needs a table.

    It is rounded down to few enough values that fits of like data share their tables.
    """
    least = max(problem.regression.least_q, EXACT_FIT)
    return max(16.0 ** math.floor(math.log(least, 16)), EXACT_FIT) / 2


def _chebyshev_terms(
    values: np.ndarray, count: int, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` Chebyshev terms, and flags for the intervals where the rest is rounding.

    `values` is (functions, intervals, nodes). `size` is the magnitude of the numbers that were
    added up to make each log weight, which sets its rounding error.
    """
    terms = (values - values[..., :1]) @ _FROM_VALUES[values.shape[-1]]
    terms[..., 0] += values[..., 0]
    error = np.abs(terms[..., count:]).max(axis=2)
    good = error[LOG_WEIGHT] <= 1e-13 + 2e-15 * size.reshape(values.shape[1:]).max(axis=1)
    if len(values) > 1:
        good &= error[MEAN] <= 1e-11 * values[MEAN].min(axis=1)
        good &= error[VARIANCE] <= 1e-10 * (values[VARIANCE] + values[MEAN] ** 2).min(axis=1)
    return terms[..., :count], good


def _inaccurate(hyperprior: Hyperprior) -> RunError:
    return RunError(f"The Bayes factors of rank {hyperprior.k} can't be tabulated accurately.")


def _fit_pieces(
    hyperprior: Hyperprior, ends: np.ndarray, functions: int
) -> tuple[np.ndarray, np.ndarray]:
    """Bisects the pieces between the `ends` until each fits. Returns their ends and their terms."""
    count = math.ceil((ends[-1] - ends[0]) / _MAX_PIECE_WIDTH)
    ends = np.union1d(ends, np.linspace(ends[0], ends[-1], count + 1))
    low, high = ends[:-1], ends[1:]
    starts: list[float] = []
    series = []
    while len(low):
        if len(low) + len(starts) > _MAX_PIECES:
            raise _inaccurate(hyperprior)
        middle = (low + high) / 2
        x = (
            np.exp(middle[:, None] + np.outer(high - middle, _PIECE_NODES))
            - 2 / hyperprior.residual_df
        )
        values = np.array(hyperprior.integrals(x.ravel())[:functions]).reshape(-1, *x.shape)
        terms, good = _chebyshev_terms(values, _PIECE_TERMS, np.abs(values[LOG_WEIGHT]))
        starts += low[good].tolist()
        series.append(terms[:, good])
        low, high = np.append(low[~good], middle[~good]), np.append(middle[~good], high[~good])
    return np.append(np.sort(starts), ends[-1]), np.concatenate(series, 1)[:, np.argsort(starts)]


def _evaluate(ends: np.ndarray, terms: np.ndarray, t: np.ndarray) -> np.ndarray:
    """(functions, points) the piecewise series at the ascending points t."""
    parts = np.split(t, np.searchsorted(t, ends[1:-1]))
    pieces = zip(terms.swapaxes(0, 1), parts, ends[:-1], ends[1:], strict=True)
    values = [
        series @ chebyshev.chebvander((2 * part - low - high) / (high - low), _PIECE_TERMS - 1).T
        for series, part, low, high in pieces
    ]
    return np.concatenate(values, axis=1)


@lru_cache(maxsize=256)
def fit_table(hyperprior: Hyperprior, smallest_q: float, functions: int, whole: bool) -> Table:
    """Tabulates the first `functions` of log B, E[u] and Var[u], for Q down to `smallest_q`.

    Unless `whole`, the first is G alone, without −m log Q, as TESS needs. The axis is scaled so
    that x = 0, and a kink if there is one, fall on the edges of bins.

    No table depends on more of the data than n, so the latest are kept for later fits.
    """
    if hyperprior.trivial:
        series = np.zeros((functions, 1, BIN_TERMS))
        series[1:, :, -1] = np.array(hyperprior.integrals(np.zeros(1)))[1:functions]
        return Table(1023, 52, (0.0, 1.0), series)
    offset = 2 / hyperprior.residual_df
    kinks = np.array(hyperprior.kinks)
    stretch = 1 / offset
    if len(kinks):
        stretch = (2 ** math.ceil(math.log2(kinks[0] * stretch + 1)) - 1) / kinks[0]
    octaves = math.ceil(math.log2(max([1 / smallest_q, *(2 * kinks)]) * stretch + 1))
    limits = np.array([0, *kinks, (2**octaves - 1) / stretch])
    pieces = _fit_pieces(hyperprior, np.log(limits + offset), functions)
    for bits in range(4, 13):
        within = 1 + (np.arange(1 << bits)[:, None] + (1 + _BIN_NODES) / 2) / 2**bits
        x = (np.outer(2.0 ** np.arange(octaves), within).ravel() - 1) / stretch
        values = _evaluate(*pieces, np.log(x + offset))
        leading = hyperprior.residual_df / 2 * np.log1p(x)
        size = np.abs(values[LOG_WEIGHT]) + leading + hyperprior.k
        values[LOG_WEIGHT] += whole * leading
        terms, good = _chebyshev_terms(
            values.reshape(functions, -1, len(_BIN_NODES)), BIN_TERMS, size
        )
        if good.all():
            axis = stretch, math.nextafter(2.0**octaves, 0)
            return Table(1023 << bits, 52 - bits, axis, terms @ _TO_POWERS)
    raise _inaccurate(hyperprior)


def joined(tables: Sequence[Table]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `bins`, `axis` and `series` of `Weights`, for these tables in a row."""
    *starts, length = accumulate((table.series.shape[1] for table in tables), initial=0)
    bins = [(at - table.lowest, table.shift) for at, table in zip(starts, tables, strict=True)]
    series = aligned(len(tables[0].series), length, BIN_TERMS)
    np.concatenate([table.series for table in tables], axis=1, out=series)
    return np.array(bins, np.int64), np.array([table.axis for table in tables]), series


def _effective_sizes(problem: Problem, ranks: int) -> np.ndarray:
    """(ranks, 2) the least and the greatest nT of a model with at least so many columns."""
    ascending = np.sort(problem.regression.effective_sizes)
    sums = np.column_stack([ascending, ascending[::-1]])[: ranks - 1].cumsum(axis=0)
    return np.vstack([[0, 0], sums / np.arange(1, ranks)[:, None]])


def by_depth(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Values by term, along the last axis, in reverse `order` and after a zero for depth 0."""
    result = np.zeros((*values.shape[:-1], len(order) + 1), values.dtype)
    result[..., 1:] = values[..., order[::-1]]
    return result


def build_weights(problem: Problem, order: np.ndarray, averaging: bool) -> Weights:
    """The tables of every channel, with no windows yet. `order` has the terms from the top down.

    The prior log odds take in each term's own factor of a dilution prior.
    """
    ranks = min(widest_terms(problem, problem.space.max_size), problem.residual_df) + 1
    priors, log_odds, of_pair = channels_of(problem)
    distinct = list({prior.name: prior for prior in priors}.values())
    smallest_q, functions = least_q(problem), 1 + 2 * averaging
    tables = [
        fit_table(prior.hyperprior(k), smallest_q, functions, not prior.uses_effective_size)
        for prior in distinct
        for k in range(ranks)
    ]
    bins, axis, series = joined(tables)
    of_channel = [distinct.index(prior) for prior in priors]
    slope = np.array([[prior.slope(k) for k in range(ranks)] for prior in priors])
    log_odds = by_depth(
        log_odds + problem.dilution.log_odds if problem.dilution else log_odds, order
    )
    by_size = np.full((len(of_pair), problem.p + 1), -np.inf)
    by_size[:, : problem.space.max_size + 1] = [each.by_size for _, each in problem.pairs]
    effective = _effective_sizes(problem, ranks) if slope.any() else np.zeros(2)
    return Weights(
        bins=bins.reshape(-1, ranks, 2)[of_channel],
        axis=axis.reshape(-1, ranks, 2)[of_channel],
        series=series,
        slope=slope,
        dilations=np.maximum(slope[..., None] * (effective + 1), 1),
        window=np.full((len(priors), problem.p + 1, ranks), -1),
        windows=np.zeros((0, COEFFICIENTS)),
        negligible=np.full((len(priors), problem.p + 1), -np.inf),
        log_odds=log_odds,
        plain=np.array(~slope.any(axis=1) & ~log_odds.any(axis=1), np.int64),
        channel=of_pair,
        by_size=by_size,
    )
