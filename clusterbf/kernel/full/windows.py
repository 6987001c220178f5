"""The weights of a group of models, from a rational approximation to the Bayes factor.

A *window* gives B = exp(LEVEL)·R(Q − LOW)^(2^SQUARINGS) for a rational function R, with no look-up
and no exp. Each stage here does the work of `by_table` and `exponentiate`, for a group with no Q
below LOW. Beyond HIGH a weight is negligible, and counts as zero.
"""

import numpy as np

from clusterbf.kernel.common.arrays import HIGH, LOW, SQUARINGS, TERMS, Int
from clusterbf.kernel.common.compiling import align_stack
from clusterbf.kernel.common.lanes import (
    Lanes,
    broadcast,
    inlined,
    load,
    maximum,
    minimum,
    out_of_line,
    store,
    where,
)
from clusterbf.kernel.common.weights import fraction, ratio
from clusterbf.kernel.full.arrays import LANE_TOTAL, Group, TreeRun
from clusterbf.kernel.full.weights import clear_digits, dilation, leaf_at, sum_position

_AHEAD, _RING = 2, 4


@inlined
def raised(root: Lanes, q: Lanes, high: float) -> Lanes:
    """The weight, from its root by repeated squaring, or 0 for Q above `high`."""
    weight = where(q <= high, root, 0.0)
    for _ in range(SQUARINGS):
        weight *= weight
    return weight


def by_window(run: TreeRun, group: Group, row: Int) -> float:
    """The stage that sums a group's weights, and keeps only their totals.

    The loop is software-pipelined: a root is computed _AHEAD positions before it is raised, so the
    division holds nothing up. Meanwhile it waits in a ring buffer, and takes no registers.
    """
    out_of_line()
    align_stack()
    scratch, window, end = run.scratch, run.weights.windows[row], group.last - 1
    low, high, terms = window[LOW], window[HIGH], int(window[TERMS])
    roots, by_lane = scratch.point, broadcast(0.0)
    clear_digits(scratch)
    for ahead in range(group.first, group.first + _AHEAD):
        store(roots, ahead % _RING, ratio(window, terms, load(scratch.q, min(ahead, end)) - low))
    for position in range(group.first, group.last):
        ahead = position + _AHEAD
        above, below = fraction(window, terms, load(scratch.q, min(ahead, end)) - low)
        weight = raised(load(roots, position % _RING), load(scratch.q, position), high)
        sum_position(run, group, position, weight)
        by_lane += weight
        store(roots, ahead % _RING, above / below)
    store(scratch.by_lane, LANE_TOTAL, by_lane)
    return 0.0


@inlined
def raise_roots(run: TreeRun, group: Group, high: float) -> None:
    """From the roots in `scratch.weight` to the weights and their sums."""
    scratch, by_lane = run.scratch, broadcast(0.0)
    clear_digits(scratch)
    for position in range(group.first, group.last):
        weight = raised(load(scratch.weight, position), load(scratch.q, position), high)
        store(scratch.weight, position, weight)
        sum_position(run, group, position, weight)
        by_lane += weight
    store(scratch.by_lane, LANE_TOTAL, by_lane)


@inlined
def three_rows(run: TreeRun, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return run.weights.windows[row], run.weights.windows[row + 1], run.weights.windows[row + 2]


def by_window_with_moments(run: TreeRun, group: Group, row: Int) -> float:
    """The stage for exact averaging, where the next two windows give E[u] and Var[u]."""
    out_of_line()
    align_stack()
    scratch, (window, mean, variance) = run.scratch, three_rows(run, row)
    terms = int(window[TERMS]), int(mean[TERMS]), int(variance[TERMS])
    low, most = window[LOW], min(window[HIGH], 1.0)
    for position in range(group.first, group.last):
        z = minimum(load(scratch.q, position), most) - low
        store(scratch.weight, position, ratio(window, terms[0], z))
        store(scratch.mean, position, ratio(mean, terms[1], z))
        store(scratch.variance, position, ratio(variance, terms[2], z))
    raise_roots(run, group, window[HIGH])
    return 0.0


def by_window_under_tess(run: TreeRun, group: Group, row: Int) -> float:
    """The stage for a TESS prior, whose root is a product of three windows: in Q, in r and in x."""
    out_of_line()
    align_stack()
    scratch, (of_q, of_r, of_x) = run.scratch, three_rows(run, row)
    terms = int(of_q[TERMS]), int(of_r[TERMS]), int(of_x[TERMS])
    lows, most = (of_q[LOW], of_r[LOW], of_x[LOW]), min(of_q[HIGH], 1.0)
    decided, per_column = dilation(run, group)
    for position in range(group.first, group.last):
        effective = load(run.blocks.effective, leaf_at(run, group, position))
        q, r = (
            minimum(load(scratch.q, position), most),
            maximum(per_column * effective + decided, 1.0),
        )
        x = (1.0 - q) / (q * r)
        a, b = fraction(of_q, terms[0], q - lows[0])
        c, d = fraction(of_r, terms[1], r - lows[1])
        e, f = fraction(of_x, terms[2], x - lows[2])
        store(scratch.weight, position, a * c * e / (b * d * f))
    raise_roots(run, group, of_q[HIGH])
    return 0.0
