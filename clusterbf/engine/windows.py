"""Windows: one polynomial for each size and rank, over the range of Q where the weight lies.

Let w* be the weight of the best model known of a size, and N the size's number of models. A
model of weight w may be wrong by ε·max(w, w*/N), so the size's total is wrong by at most 2ε of
itself. A window runs from a little above w* down to ε·w*/N. A fit that misses this is not used,
and neither is a window that a better model overshoots: the tables take over.
"""

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from clusterbf.engine.problem import EXACT_FIT, Problem
from clusterbf.engine.search import fit_models
from clusterbf.engine.tables import least_q, to_powers
from clusterbf.kernel.layout import COEFFICIENTS, SQUARINGS, TERMS, Tree, Weights
from clusterbf.kernel.loading import load_kernel

_ERROR = 1e-12
_HEADROOM = 1.5
_LENGTHS = range(8, 29, 2)
_NODES = chebyshev.chebpts2(80)


def add_windows(problem: Problem, tree: Tree, weights: Weights, leaders: np.ndarray) -> Weights:
    """`weights` with windows for its plain channels, set by the best of the `leaders`."""
    sizes, ranks = _shapes(problem)
    window, rows = weights.window.copy(), [np.zeros((0, COEFFICIENTS + _LENGTHS[-1]))]
    leader_rank, leader_q = fit_models(tree, leaders)
    for channel in np.flatnonzero(weights.plain):
        table = _Table(problem, tree, weights, channel)
        best = np.full(problem.p + 1, -np.inf)
        np.maximum.at(best, np.bitwise_count(leaders), table(leader_rank, leader_q))
        known = np.isfinite(best[sizes])
        size, rank = sizes[known], ranks[known]
        fitted = _fit(table, rank, best[size], np.log(problem.space.counts[-1][size]))
        good = fitted[:, TERMS] > 0
        window[channel, size[good], rank[good]] = sum(map(len, rows)) + np.arange(good.sum())
        rows.append(fitted[good])
    return weights._replace(window=window, windows=np.ascontiguousarray(np.concatenate(rows)))


def _shapes(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The sizes and ranks that models can have together, bar the null and saturated ones."""
    shapes = {(0, 0)}
    for width in problem.widths.tolist():
        shapes |= {(size + 1, columns + width) for size, columns in shapes}
    dependent = np.count_nonzero(problem.regression.triangle.diagonal()[:-1] == 0)
    shapes |= {(size, k - lost) for size, k in shapes for lost in range(min(dependent, 3) + 1)}
    wanted = [(s, k) for s, k in shapes if 0 < s <= problem.max_size and 0 < k < problem.freedom]
    sizes, ranks = np.array(sorted(wanted), np.int64).reshape(-1, 2).T
    return sizes, ranks


class _Table:
    """A channel's log B as a function of rank and Q, and its inverse."""

    def __init__(self, problem: Problem, tree: Tree, weights: Weights, channel: int) -> None:
        self.arguments = tree, weights, np.ones(2), channel
        self.least_q = max(least_q(problem), 2 * EXACT_FIT)
        self.freedom = problem.freedom

    def __call__(self, rank: np.ndarray, q: np.ndarray) -> np.ndarray:
        out = np.empty(q.size)
        ranks = np.broadcast_to(rank, q.shape).flatten()
        load_kernel().read_table(*self.arguments, ranks, q.flatten(), out)
        return out.reshape(q.shape)

    def invert(self, rank: np.ndarray, level: np.ndarray) -> np.ndarray:
        """The Q at which log B falls to `level`, within the table's range."""
        low, high = np.full(len(rank), self.least_q), np.ones(len(rank))
        for _ in range(44):
            middle = np.sqrt(low * high)
            above = self(rank, middle) > level
            low, high = np.where(above, middle, low), np.where(above, high, middle)
        return high


def _fit(table: _Table, rank: np.ndarray, best: np.ndarray, log_count: np.ndarray) -> np.ndarray:
    """A window's row for each rank and best log B. TERMS is 0 where no polynomial will do."""
    reach = 1 / table.freedom
    high = table.invert(rank, best - log_count + np.log(_ERROR))
    low = np.minimum(table.invert(rank, best + _HEADROOM), high / (1 + reach))
    low = np.maximum(low, table.least_q)
    high = np.minimum(np.maximum(high, low * (1 + reach)), 1)
    centre = np.sqrt(low * high)
    half = (high - centre) / (high + centre)
    q = centre * (1 + half * _NODES[:, None]) / (1 - half * _NODES[:, None])
    z = (q - centre) / (q + centre) / half
    log_weight = table(rank, q)
    level = log_weight[0]
    root = np.exp((log_weight - level) / 2**SQUARINGS)
    error = _ERROR + 1e-15 * (np.abs(best) + table.freedom)
    relative = np.minimum(error * np.exp(np.clip(best - log_count - log_weight, 0, 50)), 1e-2)
    leeway = root * relative / 2**SQUARINGS

    # A window that reaches Q = 1 has to take in the models that round to just above it.
    rows = np.zeros((len(rank), COEFFICIENTS + _LENGTHS[-1]))
    rows[:, :TERMS] = np.column_stack([low, np.where(high < 1, high, 2), centre, level])
    basis = chebyshev.chebvander(z.T, _LENGTHS[-1] - 1) / leeway.T[..., None]
    orthogonal, triangle = np.linalg.qr(basis)
    projected = np.einsum("wnj,nw->wj", orthogonal, root / leeway)
    for length in _LENGTHS:
        series = np.linalg.solve(triangle[:, :length, :length], projected[:, :length, None])
        powers = series[..., 0] @ to_powers(length)
        miss = np.abs(polynomial.polyval(z, powers.T[::-1], tensor=False) - root) / leeway
        first = (miss.max(axis=0) < 1) & (rows[:, TERMS] == 0)
        rows[first, TERMS] = length
        unscaled = powers / half[:, None] ** np.arange(length)[::-1]
        rows[first, COEFFICIENTS : COEFFICIENTS + length] = unscaled[first]
        if rows[:, TERMS].all():
            break
    return rows
