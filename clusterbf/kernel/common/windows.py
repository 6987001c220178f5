"""From Q to weights by window: a short cut for the range of Q where a size's weight lies.

A window is a rational function, squared a few times, with no look-up and no exp. Each stage here
does what `by_table` and `exponentiate` do, in units of exp(LEVEL), for a group with no Q below LOW.
Beyond HIGH a weight is negligible, and counts as zero.
"""

import numpy as np

from clusterbf.kernel.common.arrays import (
    BY_TERM,
    COEFFICIENTS,
    HIGH,
    LANE_TOTAL,
    LOW,
    SQUARINGS,
    TERMS,
    Group,
    Int,
    Run,
)
from clusterbf.kernel.common.lanes import (
    Lanes,
    inlined,
    larger,
    load,
    out_of_line,
    smaller,
    spread,
    store,
    where,
)
from clusterbf.kernel.common.weights import dilation, leaf_at, sum_place


@inlined
def fraction(window: np.ndarray, terms: int, z: Lanes) -> tuple[Lanes, Lanes]:
    """A window's numerator and denominator, whose coefficients alternate."""
    above = load(window, COEFFICIENTS) * z + load(window, COEFFICIENTS + 2)
    below = z + load(window, COEFFICIENTS + 3)
    for j in range(COEFFICIENTS + 4, COEFFICIENTS + terms, 2):
        above, below = above * z + load(window, j), below * z + load(window, j + 1)
    return above, below


@inlined
def ratio(window: np.ndarray, terms: int, z: Lanes) -> Lanes:
    above, below = fraction(window, terms, z)
    return above / below


@inlined
def raised(root: Lanes, q: Lanes, high: float) -> Lanes:
    weight = where(q <= high, root, 0.0)
    for _ in range(SQUARINGS):
        weight *= weight
    return weight


def by_window(run: Run, group: Group, row: Int) -> float:
    """Keeps no single weights. A place takes four turns of the loop, so that nothing waits."""
    out_of_line()
    scratch, window, end = run.scratch, run.weights.windows[row], group.last - 1
    low, high, terms = window[LOW], window[HIGH], int(window[TERMS])
    q = load(scratch.q, group.first)
    by_lane = weight = raised(ratio(window, terms, q - low), q, high)
    root = ratio(window, terms, load(scratch.q, min(group.first + 1, end)) - low)
    above, below = fraction(window, terms, load(scratch.q, min(group.first + 2, end)) - low)
    by_term = spread(0.0)
    for place in range(group.first, end):
        by_term = sum_place(run, group, place, weight, by_term)
        q = load(scratch.q, place + 1)
        weight, root = raised(root, q, high), above / below
        above, below = fraction(window, terms, load(scratch.q, min(place + 3, end)) - low)
        by_lane += weight
    store(scratch.by_lane, LANE_TOTAL, by_lane)
    store(scratch.by_lane, BY_TERM, sum_place(run, group, end, weight, by_term))
    return 0.0


@inlined
def raise_roots(run: Run, group: Group, high: float) -> None:
    """From the roots in `scratch.weight` to the weights and their sums."""
    scratch, by_lane, by_term = run.scratch, spread(0.0), spread(0.0)
    for place in range(group.first, group.last):
        q = load(scratch.q, place)
        weight = raised(load(scratch.weight, place), q, high)
        store(scratch.weight, place, weight)
        by_lane += weight
        by_term = sum_place(run, group, place, weight, by_term)
    store(scratch.by_lane, LANE_TOTAL, by_lane)
    store(scratch.by_lane, BY_TERM, by_term)


@inlined
def three_rows(run: Run, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return run.weights.windows[row], run.weights.windows[row + 1], run.weights.windows[row + 2]


def by_window_with_moments(run: Run, group: Group, row: Int) -> float:
    """The next two rows give E[u] and Var[u]."""
    out_of_line()
    scratch, (window, mean, variance) = run.scratch, three_rows(run, row)
    terms = int(window[TERMS]), int(mean[TERMS]), int(variance[TERMS])
    low, most = window[LOW], min(window[HIGH], 1.0)
    for place in range(group.first, group.last):
        z = smaller(load(scratch.q, place), most) - low
        store(scratch.weight, place, ratio(window, terms[0], z))
        store(scratch.mean, place, ratio(mean, terms[1], z))
        store(scratch.variance, place, ratio(variance, terms[2], z))
    raise_roots(run, group, window[HIGH])
    return 0.0


def by_window_under_tess(run: Run, group: Group, row: Int) -> float:
    """The root is the product of three rows: functions of Q, of r and of x."""
    out_of_line()
    scratch, (of_q, of_r, of_x) = run.scratch, three_rows(run, row)
    terms = int(of_q[TERMS]), int(of_r[TERMS]), int(of_x[TERMS])
    lows, most = (of_q[LOW], of_r[LOW], of_x[LOW]), min(of_q[HIGH], 1.0)
    decided, per_column = dilation(run, group)
    for place in range(group.first, group.last):
        effective = load(run.blocks.effective, leaf_at(run, group, place))
        q, r = smaller(load(scratch.q, place), most), larger(per_column * effective + decided, 1.0)
        x = (1.0 - q) / (q * r)
        a, b = fraction(of_q, terms[0], q - lows[0])
        c, d = fraction(of_r, terms[1], r - lows[1])
        e, f = fraction(of_x, terms[2], x - lows[2])
        store(scratch.weight, place, a * c * e / (b * d * f))
    raise_roots(run, group, of_q[HIGH])
    return 0.0
