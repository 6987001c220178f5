"""Windows: rational approximations to the Bayes factor, over the range of Q that holds the mass.

For each size and rank, a window is a rational function R of Q with B ≈ R^(2^SQUARINGS). It is
fitted by Sanathanan-Koerner iteration, at the least degree that meets this error bound.

Let w* be the weight of a size's best incumbent, and N the size's number of models. A model of
weight w may be wrong by ε·max(w, w*/N), so the size's total is wrong by at most 2ε of itself. ε is
1e-11, plus the rounding error of log B. A window runs from a little above w* down to ε·w*/N, and
below that a weight is *negligible*, with a window or without. Where no fit meets the bound, or a
better model than the incumbent overshoots the window, the kernel reads the table instead.

Exact averaging has far smaller sums to get right. There w*/N gives way to the smallest of those
sums, divided by the number of all models, if that is less.
"""

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from clusterbf.engines.common.incumbents import Incumbents, log_weights
from clusterbf.kernel.common.arrays import (
    COEFFICIENTS,
    HIGH,
    LEVEL,
    LOG_WEIGHT,
    LOW,
    MEAN,
    NEXT,
    SQUARINGS,
    TERMS,
    VARIANCE,
    Weights,
)
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q

_WEIGHT_ERROR = 1e-11
_MEAN_ERROR, _VARIANCE_ERROR = 3e-10, 1e-9
"""The errors allowed in E[u] and in Var[u], relative to E[u] and to E[u²]."""
_HEADROOM = 1.5
"""A window starts this far above the best incumbent's log weight."""
LINKED_FROM = 2**29
"""From so many models on, each window is followed by cheaper ones for lighter groups."""
_LINKED_OFFSETS = 9, 18, 27
"""Those start this far below the best incumbent's log weight."""
_DEGREES = range(1, 11)
_ROW = COEFFICIENTS + 2 * (_DEGREES[-1] + 1)
_NODES = chebyshev.chebpts2(80)


def add_windows(
    problem: Problem,
    weights: Weights,
    incumbents: Incumbents,
    smallest_sums: np.ndarray | None = None,
    full_kernel: bool = False,
) -> Weights:
    """`weights` with windows for the channels that have no prior log odds and no dilution.

    For exact averaging, `smallest_sums` (pairs) has the log of the smallest sum to get right. Only
    the `full_kernel` reads windows under TESS, or several for one size and rank.
    """
    best, sizes = np.full(weights.negligible.shape, -np.inf), incumbents.models.sizes
    np.maximum.at(best.T, sizes, log_weights(problem, incumbents).T)
    best_q = np.ones(problem.p + 1)
    np.minimum.at(best_q, sizes, incumbents.q)
    log_counts = np.pad(problem.space.log_counts, (0, problem.p - problem.space.max_size))
    absolute_below = best - np.maximum(log_counts, 0)
    if smallest_sums is not None:
        with np.errstate(invalid="ignore"):
            each = smallest_sums[:, None] - np.logaddexp.reduce(log_counts) - weights.by_size
        np.fmin.at(absolute_below, weights.channel, each)
    sizes, ranks = _shapes(problem)
    window, rows = weights.window.copy(), [np.zeros((0, _ROW))]
    for channel, slopes in enumerate(weights.slope):
        tess = slopes.any()
        uneven = problem.dilution or weights.log_odds[channel].any()
        if uneven or (tess and (smallest_sums is not None or not full_kernel)):
            continue
        known = np.isfinite(absolute_below[channel, sizes])
        size, rank = sizes[known], ranks[known]
        fitter = _WindowFitter(
            _TableReader(problem, weights, channel),
            rank,
            best[channel, size],
            absolute_below[channel, size],
        )
        fitted = (
            fitter.under_tess(best_q[size]) if tess else fitter.plain(smallest_sums is not None)
        )
        good = fitted[:, :, TERMS].all(axis=1)
        if full_kernel and fitted.shape[1] == 1 and problem.space.count >= LINKED_FROM:
            fitted = _linked([fitted, *(fitter.plain(False, -step) for step in _LINKED_OFFSETS)])
        first = sum(map(len, rows)) + fitted.shape[1] * np.arange(good.sum())
        window[channel, size[good], rank[good]] = first
        rows.append(fitted[good].reshape(-1, _ROW))
    return weights._replace(
        window=window,
        windows=np.ascontiguousarray(np.concatenate(rows)),
        negligible=absolute_below + np.log(_WEIGHT_ERROR),
    )


def _shapes(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The sizes and ranks that models can have together, bar the null and saturated models."""
    shapes, most = {(0, 0)}, problem.space.binding_columns or len(problem.columns)
    cap, regression = problem.space.max_size, problem.regression
    widths, counts = np.unique(problem.widths, return_counts=True)
    for width in np.repeat(widths, np.minimum(counts, cap)).tolist():
        shapes |= {(s + 1, k + width) for s, k in shapes if s < cap and k + width <= most}
    dependent = 0 if regression.large else int(np.sum(regression.factor.diagonal()[:-1] == 0))
    shapes |= {(size, k - lost) for size, k in shapes for lost in range(min(dependent, 3) + 1)}
    wanted = [(s, k) for s, k in shapes if s > 0 and 0 < k < problem.residual_df]
    sizes, ranks = np.array(sorted(wanted), np.int64).reshape(-1, 2).T
    return sizes, ranks


class _TableReader:
    """A channel's log B as a function of rank and Q, and its inverse, read from its tables.

    Under TESS it is the upper bound of `kernel.full.weights.max_log_bayes_factor`.
    """

    def __init__(self, problem: Problem, weights: Weights, channel: int) -> None:
        self.bins, self.axis, self.series = (
            weights.bins[channel],
            weights.axis[channel],
            weights.series,
        )
        self.least_q = max(problem.regression.least_q / 2, 2 * exact_q(problem.regression))
        self.residual_df, self.tess = problem.residual_df, weights.slope[channel].any()
        self.least_r, self.most_r = weights.dilations[channel].T

    def read(self, function: int, rank: np.ndarray, x: np.ndarray) -> np.ndarray:
        """One function of the table at x, as `kernel.common.piecewise` evaluates it."""
        (first, shift), (stretch, last) = self.bins[rank].T, self.axis[rank].T
        bits = np.minimum(x * stretch + 1, last).view(np.int64)
        z, series = bits % 2**shift / 2**shift - 0.5, self.series[function, first + (bits >> shift)]
        return np.asarray(polynomial.polyval(z, np.moveaxis(series, -1, 0)[::-1], tensor=False))

    def __call__(self, rank: np.ndarray, q: np.ndarray) -> np.ndarray:
        q, low, high = np.clip(q, self.least_q / 2, 1), self.least_r[rank], self.most_r[rank]
        value = self.read(LOG_WEIGHT, rank, (1 - q) / q / low)
        if self.tess:
            value += (np.log(high / low) - self.residual_df * np.log(q) - rank * np.log(low)) / 2
        return value

    def invert(self, rank: np.ndarray, level: np.ndarray) -> np.ndarray:
        """The Q at which log B falls to `level`, within the table's range, by bisection."""
        low, high = np.full(len(rank), self.least_q), np.ones(len(rank))
        for _ in range(44):
            middle = np.sqrt(low * high)
            above = self(rank, middle) > level
            low, high = np.where(above, middle, low), np.where(above, high, middle)
        return high


class _WindowFitter:
    """Fits the windows of some ranks, each of which has a `best` log B among the incumbents.

    Errors are relative above the log weight `absolute_below`, and absolute below it. A fit is
    (ranks, functions, entries of a window), and its TERMS is 0 where no degree meets the bound.
    """

    def __init__(
        self, table: _TableReader, rank: np.ndarray, best: np.ndarray, absolute_below: np.ndarray
    ) -> None:
        self.table, self.rank, self.best, self.absolute_below = table, rank, best, absolute_below
        self.error = _WEIGHT_ERROR + 1e-15 * (np.abs(best) + table.residual_df)

    def plain(self, moments: bool, headroom: float = _HEADROOM) -> np.ndarray:
        """The window of the weight, followed by those of E[u] and Var[u] if `moments`."""
        table, rank = self.table, self.rank
        q = self._nodes(table.invert(rank, self.best + headroom))
        logs = table(rank, q)
        rows = [_fit_root(q, logs, self._tolerance(self.error, logs))]
        if moments:
            mean, variance = (table.read(each, rank, (1 - q) / q) for each in (MEAN, VARIANCE))
            rows.append(_fit(q, mean, mean * self._tolerance(_MEAN_ERROR, logs)))
            second = variance + mean**2
            rows.append(_fit(q, variance, second * self._tolerance(_VARIANCE_ERROR, logs)))
        return _stacked(rows)

    def under_tess(self, least_q: np.ndarray) -> np.ndarray:
        """Windows for B's factors in Q, in r and in x, from a little below the least Q known."""
        table, rank, error, m = self.table, self.rank, self.error / 3, self.table.residual_df / 2
        q = self._nodes(least_q * np.exp(-_HEADROOM / m))
        r = _geometric_nodes(table.least_r[rank], table.most_r[rank] * 1.001)
        x = _geometric_nodes((1 / q[-1] - 1) / r[-1] + 1 / m, (1 / q[0] - 1) / r[0] + 1 / m)
        x = np.maximum(x - 1 / m, 0)
        at_most = table(rank, np.maximum(1 / (1 + x * r[-1]), q[0]))
        rows = [
            _fit_root(q, -m * np.log(q / q[0]), self._tolerance(error, table(rank, q))),
            _fit_root(r, -rank / 2 * np.log(r), error + 0 * r),
            _fit_root(x, table.read(LOG_WEIGHT, rank, x), self._tolerance(error, at_most)),
        ]
        apart = sum(row[:, LEVEL] for row in rows) - m * np.log(q[0]) - self.best
        rows[0][:, COEFFICIENTS::2] *= np.exp(apart / 2**SQUARINGS)[:, None]
        rows[0][:, LEVEL] = self.best
        return _stacked(rows)

    def _nodes(self, low: np.ndarray) -> np.ndarray:
        """The nodes of a fit, from the Q `low` to where the weight is negligible."""
        wider = 1 + 1 / self.table.residual_df
        high = self.table.invert(self.rank, self.absolute_below + np.log(_WEIGHT_ERROR))
        low = np.maximum(np.minimum(low, high / wider), self.table.least_q)
        return _geometric_nodes(low, np.minimum(np.maximum(high, low * wider), 1))

    def _tolerance(self, error: np.ndarray | float, logs: np.ndarray) -> np.ndarray:
        """The relative error that models of these log weights may have."""
        return np.asarray(
            np.minimum(error * np.exp(np.clip(self.absolute_below - logs, 0, 50)), 1e-2)
        )


def _geometric_nodes(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """(nodes, ranks) Chebyshev points on a log scale."""
    return np.asarray(low * (high / low) ** ((1 + _NODES[:, None]) / 2))


def _stacked(rows: list[np.ndarray]) -> np.ndarray:
    """Stacks the functions' rows. A window that reaches Q = 1 takes in what rounds to above it."""
    rows[0][rows[0][:, HIGH] > 1 - 1e-15, HIGH] = 2
    return np.stack(rows, axis=1)


def _linked(windows: list[np.ndarray]) -> np.ndarray:
    """Stacks windows that start ever lower, and sets the NEXT of each."""
    rows = np.concatenate(windows, axis=1)
    rows[:, :-1, NEXT] = np.where(rows[:, 1:, TERMS] > 0, rows[:, 1:, LOW], np.inf)
    return rows


def _fit_root(nodes: np.ndarray, logs: np.ndarray, relative: np.ndarray) -> np.ndarray:
    """The fit whose 2^SQUARINGS-th power is exp(logs − LEVEL), to these relative errors."""
    root = np.exp((logs - logs[0]) / 2**SQUARINGS)
    rows = _fit(nodes, root, root * relative / 2**SQUARINGS)
    rows[:, LEVEL] = logs[0]
    return rows


def _fit(nodes: np.ndarray, values: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """A window for each column of `values`, of the least degree that is within the tolerance."""
    rows = np.zeros((nodes.shape[1], _ROW))
    rows[:, LOW], rows[:, HIGH], rows[:, NEXT] = nodes[0], nodes[-1], np.inf
    flat = (np.abs(values - values[0]) <= tolerance).all(axis=0)
    rows[flat, TERMS] = 4
    rows[flat, COEFFICIENTS : COEFFICIENTS + 4] = np.insert(values[[0, 0]].T[flat], [1, 2], 1, 1)
    for degree in _DEGREES:
        todo = np.flatnonzero(rows[:, TERMS] == 0)
        series, good = _rational(
            (nodes - nodes[0]).T[todo], values.T[todo], tolerance.T[todo], degree
        )
        rows[todo[good], TERMS] = 2 * (degree + 1)
        rows[todo[good], COEFFICIENTS : COEFFICIENTS + 2 * (degree + 1)] = series[good]
    return rows


def _rational(
    z: np.ndarray, values: np.ndarray, tolerance: np.ndarray, degree: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the ratio of two polynomials in z that is closest to `values`.

    Returns their coefficients in turn, highest first, with a monic denominator. It flags the rows
    that are within `tolerance` at every node and have no pole near their range. The fit is by
    linear least squares, reweighted by the last denominator (Sanathanan-Koerner iteration).
    """
    span = np.abs(z).max(axis=1, keepdims=True)
    powers = (z / span)[..., None] ** np.arange(degree, -1, -1)
    system = np.concatenate([powers, -values[..., None] * powers[..., :-1], values[..., None]], 2)
    denominator, tiny = np.ones_like(z), 1e-30 * np.eye(2 * degree + 1)
    with np.errstate(all="ignore"):
        for _ in range(3):
            triangle = np.asarray(np.linalg.qr(system / (tolerance * denominator)[..., None], "r"))
            solution = np.linalg.solve(triangle[:, :-1, :-1] + tiny, triangle[:, :-1, -1:])
            below = np.insert(solution[:, degree + 1 :], degree, 1, axis=1)
            denominator = np.maximum(np.abs(powers @ below)[..., 0], 1e-30)
        series = np.concatenate([solution[:, : degree + 1], below], axis=2)
        series *= (span ** np.arange(degree + 1))[..., None] / below[:, :1]
        above, under = (polynomial.polyval(z.T, side[::-1], tensor=False) for side in series.T)
        good = (np.abs(above.T / under.T - values) < tolerance).all(axis=1)
    for row in np.flatnonzero(good):
        poles = np.roots(series[row, :, 1])
        nearest = np.clip(poles.real, z[row, 0], z[row, -1])
        spacing = np.interp(nearest, z[row, 1:], np.diff(z[row]))
        good[row] = np.all(np.abs(poles - nearest) > 4 * spacing)
    return series.reshape(len(z), 2 * (degree + 1)), good
