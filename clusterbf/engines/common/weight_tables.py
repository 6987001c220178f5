"""The table of each prior and rank, fitted to the exact integrals and checked.

Integrals are slow, so they are fitted first by a few long Chebyshev series in log(x + 1/m). Those
are then cut into the many short polynomials that the kernel reads.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.full.tree import by_depth
from clusterbf.errors import RunError
from clusterbf.kernel.common.arrays import COEFFICIENTS, LOG_WEIGHT, MEAN, VARIANCE, Weights
from clusterbf.kernel.common.memory import aligned
from clusterbf.kernel.common.piecewise import BIN_TERMS
from clusterbf.priors.hyperpriors import Law
from clusterbf.problem.problem import Problem
from clusterbf.problem.regression import EXACT_FIT

_PIECE_TERMS = 16
_WIDEST_PIECE = 4.0
_MOST_PIECES = 1000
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
    """As in `Weights`, with `lowest` the number of the first bin."""

    lowest: int
    shift: int
    axis: tuple[float, float]
    series: np.ndarray


def least_q(problem: Problem) -> float:
    """A little less than the Q of any model that needs a table."""
    return max(problem.regression.least_q, EXACT_FIT) / 2


def _expand(values: np.ndarray, count: int, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`count` Chebyshev terms by function and span, and the spans where the rest is rounding.

    `size` is that of the numbers that were added up to make each log weight.
    """
    terms = (values - values[..., :1]) @ _FROM_VALUES[values.shape[-1]]
    terms[..., 0] += values[..., 0]
    error = np.abs(terms[..., count:]).max(axis=2)
    good = error[LOG_WEIGHT] <= 1e-13 + 2e-15 * size.reshape(values.shape[1:]).max(axis=1)
    if len(values) > 1:
        good &= error[MEAN] <= 1e-11 * values[MEAN].min(axis=1)
        good &= error[VARIANCE] <= 1e-10 * (values[VARIANCE] + values[MEAN] ** 2).min(axis=1)
    return terms[..., :count], good


def _inaccurate(law: Law) -> RunError:
    return RunError(f"The Bayes factors of rank {law.k} can't be tabulated accurately.")


def _fit_pieces(law: Law, ends: np.ndarray, functions: int) -> tuple[np.ndarray, np.ndarray]:
    """Halves the pieces between the `ends` until each fits. Returns their ends and terms."""
    count = math.ceil((ends[-1] - ends[0]) / _WIDEST_PIECE)
    ends = np.union1d(ends, np.linspace(ends[0], ends[-1], count + 1))
    low, high = ends[:-1], ends[1:]
    starts: list[float] = []
    series = []
    while len(low):
        if len(low) + len(starts) > _MOST_PIECES:
            raise _inaccurate(law)
        middle = (low + high) / 2
        x = np.exp(middle[:, None] + np.outer(high - middle, _PIECE_NODES)) - 2 / law.residual_df
        values = np.array(law.integrals(x.ravel())[:functions]).reshape(-1, *x.shape)
        terms, good = _expand(values, _PIECE_TERMS, np.abs(values[LOG_WEIGHT]))
        starts += low[good].tolist()
        series.append(terms[:, good])
        low, high = np.append(low[~good], middle[~good]), np.append(middle[~good], high[~good])
    return np.append(np.sort(starts), ends[-1]), np.concatenate(series, 1)[:, np.argsort(starts)]


def _evaluate(ends: np.ndarray, terms: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Each function at the ascending points t."""
    parts = np.split(t, np.searchsorted(t, ends[1:-1]))
    pieces = zip(terms.swapaxes(0, 1), parts, ends[:-1], ends[1:], strict=True)
    values = [
        series @ chebyshev.chebvander((2 * part - low - high) / (high - low), _PIECE_TERMS - 1).T
        for series, part, low, high in pieces
    ]
    return np.concatenate(values, axis=1)


def fit_table(law: Law, smallest_q: float, functions: int, whole: bool) -> Table:
    """The first `functions` of log B (or G, unless `whole`), E[u] and Var[u].

    The axis is scaled so that x = 0, and a kink if there is one, fall on the edges of bins.
    """
    if law.trivial:
        series = np.zeros((functions, 1, BIN_TERMS))
        series[1:, :, -1] = np.array(law.integrals(np.zeros(1)))[1:functions]
        return Table(1023, 52, (0.0, 1.0), series)
    offset = 2 / law.residual_df
    kinks = np.array(law.kinks)
    stretch = 1 / offset
    if len(kinks):
        stretch = (2 ** math.ceil(math.log2(kinks[0] * stretch + 1)) - 1) / kinks[0]
    octaves = math.ceil(math.log2(max([1 / smallest_q, *(2 * kinks)]) * stretch + 1))
    limits = np.array([0, *kinks, (2**octaves - 1) / stretch])
    pieces = _fit_pieces(law, np.log(limits + offset), functions)
    for bits in range(4, 13):
        within = 1 + (np.arange(1 << bits)[:, None] + (1 + _BIN_NODES) / 2) / 2**bits
        x = (np.outer(2.0 ** np.arange(octaves), within).ravel() - 1) / stretch
        values = _evaluate(*pieces, np.log(x + offset))
        leading = law.residual_df / 2 * np.log1p(x)
        size = np.abs(values[LOG_WEIGHT]) + leading + law.k
        values[LOG_WEIGHT] += whole * leading
        terms, good = _expand(values.reshape(functions, -1, len(_BIN_NODES)), BIN_TERMS, size)
        if good.all():
            axis = stretch, math.nextafter(2.0**octaves, 0)
            return Table(1023 << bits, 52 - bits, axis, terms @ _TO_POWERS)
    raise _inaccurate(law)


def joined(tables: Sequence[Table]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their bins, axes and series, as in `Weights`."""
    *starts, length = np.cumsum([0] + [table.series.shape[1] for table in tables])
    bins = [(at - table.lowest, table.shift) for at, table in zip(starts, tables, strict=True)]
    series = aligned(len(tables[0].series), length, BIN_TERMS)
    np.concatenate([table.series for table in tables], axis=1, out=series)
    return np.array(bins, np.int64), np.array([table.axis for table in tables]), series


def _effective_sizes(problem: Problem, ranks: int) -> np.ndarray:
    """By rank, the least and the greatest nT: a model has at least that many columns."""
    ascending = np.sort(problem.regression.effective_sizes)
    sums = np.column_stack([ascending, ascending[::-1]])[: ranks - 1].cumsum(axis=0)
    return np.vstack([[0, 0], sums / np.arange(1, ranks)[:, None]])


def build_weights(problem: Problem, order: np.ndarray, averaging: bool) -> Weights:
    """The tables of every channel, with no windows. Tilts take in the terms' part of a dilution."""
    ranks = (
        min(np.sort(problem.widths)[::-1][: problem.space.max_size].sum(), problem.residual_df) + 1
    )
    priors, tilts, of_pair = channels_of(problem)
    distinct = list({prior.name: prior for prior in priors}.values())
    tables = [
        fit_table(prior.law(k), least_q(problem), 1 + 2 * averaging, not prior.uses_effective_size)
        for prior in distinct
        for k in range(ranks)
    ]
    bins, axis, series = joined(tables)
    of_channel = [distinct.index(prior) for prior in priors]
    slope = np.array([[prior.slope(k) for k in range(ranks)] for prior in priors])
    tilt = by_depth(tilts + problem.dilution.tilt if problem.dilution else tilts, order)
    by_size = np.full((len(of_pair), problem.p + 1), -np.inf)
    by_size[:, : problem.space.max_size + 1] = [other.by_size for _, other in problem.pairs]
    return Weights(
        bins=bins.reshape(-1, ranks, 2)[of_channel],
        axis=axis.reshape(-1, ranks, 2)[of_channel],
        series=series,
        slope=slope,
        dilations=np.maximum(slope[..., None] * (_effective_sizes(problem, ranks) + 1), 1),
        window=np.full((len(priors), problem.p + 1, ranks), -1),
        windows=np.zeros((0, COEFFICIENTS)),
        negligible=np.full((len(priors), problem.p + 1), -np.inf),
        tilt=tilt,
        plain=np.array(~slope.any(axis=1) & ~tilt.any(axis=1), np.int64),
        channel=of_pair,
        by_size=by_size,
    )
