"""From Q to weights, for a group of models that share a size and a rank.

A *table* serves any Q: with m = (n − k0)/2, x = (1/Q − 1)/r, and r = 1 except under TESS,

    log B = −m log Q − (k/2) log r + G(x),

where G is a piecewise polynomial in log(x + 1/m). A *window* is a short cut for the range of Q
where a size's weight lies: a rational function of Q, squared a few times, with no log or exp.
"""

import math
from typing import NamedTuple

import numpy as np

from clusterbf.kernel.lanes import (
    Lanes,
    exp,
    greatest,
    inlined,
    larger,
    least,
    load,
    log,
    out_of_line,
    smaller,
    spread,
    step,
    store,
    total,
    where,
)
from clusterbf.kernel.layout import (
    COEFFICIENTS,
    HIGH,
    LOW,
    MEAN,
    PIECE_TERMS,
    REMAINDER,
    SQUARINGS,
    TERMS,
    VARIANCE,
    Blocks,
    Scratch,
    Tree,
    Weights,
)

# The rows of `scratch.by_lane`. The first three describe the decided terms of each lane.
EFFECTIVE, COLUMNS, TILT, LANE_TOTAL, LOG_BAYES, SPARE = range(6)
BY_LANE_ROWS = 6


class Group(NamedTuple):
    """The places `first` to `last` − 1 of a batch, whose leaves have `width` columns."""

    slot: int
    depth: int
    channel: int
    size: int
    rank: int
    width: int
    first: int
    last: int


@inlined
def polynomial(coefficients: np.ndarray, first: int, count: int, z: Lanes) -> Lanes:
    """An even count of coefficients, highest first, in two chains that the processor overlaps."""
    square = z * z
    odd = load(coefficients, first) * square + load(coefficients, first + 2)
    even = load(coefficients, first + 1) * square + load(coefficients, first + 3)
    for j in range(first + 4, first + count, 2):
        odd = odd * square + load(coefficients, j)
        even = even * square + load(coefficients, j + 1)
    return odd * z + even


@inlined
def look_up(weights: Weights, channel: int, rank: int, function: int, t: Lanes) -> Lanes:
    """A table's value at t, from each of the pieces that some lane falls in."""
    piece, end = weights.pieces[channel, rank, 0], weights.pieces[channel, rank, 1]
    low, high = least(t), greatest(t)
    while piece + 1 < end and weights.spans[piece + 1, 0] <= low:
        piece += 1
    value, lower = t, -math.inf
    while True:
        z = (t - weights.spans[piece, 1]) * weights.spans[piece, 2]
        here = polynomial(weights.series[piece, function], 0, PIECE_TERMS, z)
        value = where(t >= lower, here, value)
        piece += 1
        if piece == end or weights.spans[piece, 0] > high:
            return value
        lower = weights.spans[piece, 0]


@inlined
def argument(freedom: int, q: Lanes, r: Lanes) -> Lanes:
    return log((1.0 - q) / (q * r) + 2 / freedom)


@inlined
def log_bayes_factor(
    weights: Weights, freedom: int, channel: int, rank: int, q: Lanes, r: Lanes, t: Lanes
) -> Lanes:
    """log B for 0 < Q ≤ 1, given t = `argument`."""
    if rank == 0 or rank == freedom:
        return q * 0.0
    value = look_up(weights, channel, rank, REMAINDER, t) - freedom / 2 * log(q)
    if weights.slope[channel, rank]:
        value -= rank / 2 * log(r)
    return value


@inlined
def prepare(
    tree: Tree, blocks: Blocks, weights: Weights, scratch: Scratch, group: Group, place: int
) -> tuple[Lanes, Lanes, Lanes]:
    """Q, r and the table's argument at one place. Q is 1 where the lane has no model."""
    q = larger(smaller(load(scratch.q, place), 1.0), tree.exact_fit)
    r, slope = spread(1.0), weights.slope[group.channel, group.rank]
    if slope:
        leaf = blocks.leaf[(1 << group.depth) + place]
        effective = load(scratch.by_lane, EFFECTIVE) + blocks.effective[leaf]
        columns = larger(load(scratch.by_lane, COLUMNS) + group.width, 1.0)
        r = larger((effective / columns + 1.0) * slope, 1.0)
    return q, r, argument(tree.freedom, q, r)


@step
def log_weights(
    tree: Tree, blocks: Blocks, weights: Weights, scratch: Scratch, group: Group
) -> float:
    """Puts log B + tilt in `scratch.weight`, by the table, and returns the largest.

    With averaging, it fills in the mean and variance of u too. The last place's log B stays in
    the row LOG_BAYES.
    """
    out_of_line()
    channel, rank = group.channel, group.rank
    peak = spread(-math.inf)
    for place in range(group.first, group.last):
        q, r, t = prepare(tree, blocks, weights, scratch, group, place)
        log_bayes = log_bayes_factor(weights, tree.freedom, channel, rank, q, r, t)
        store(scratch.by_lane, LOG_BAYES, log_bayes)
        tilt = blocks.tilt[channel, blocks.leaf[(1 << group.depth) + place]]
        value = log_bayes + (load(scratch.by_lane, TILT) + tilt)
        value = where(load(scratch.q, place) < math.inf, value, -math.inf)
        store(scratch.weight, place, value)
        peak = larger(peak, value)
        if len(scratch.mean):
            mean = look_up(weights, channel, rank, MEAN, t)
            variance = look_up(weights, channel, rank, VARIANCE, t)
            if weights.slope[channel, rank]:
                mean, variance = mean / r, variance / (r * r)
            store(scratch.mean, place, mean)
            store(scratch.variance, place, variance)
    return greatest(peak)


@step
def exponentiate(scratch: Scratch, first: int, last: int, level: float) -> None:
    """Turns log weights into weights in units of exp(level), and sums them both ways."""
    out_of_line()
    by_lane = spread(0.0)
    for place in range(first, last):
        weight = exp(load(scratch.weight, place) - level)
        store(scratch.weight, place, weight)
        store(scratch.totals, place, total(weight))
        by_lane += weight
    store(scratch.by_lane, LANE_TOTAL, by_lane)


@inlined
def ratio(window: np.ndarray, terms: int, z: Lanes) -> Lanes:
    """A window's rational function. The coefficients of its two polynomials alternate."""
    above = load(window, COEFFICIENTS) * z + load(window, COEFFICIENTS + 2)
    below = z + load(window, COEFFICIENTS + 3)
    for j in range(COEFFICIENTS + 4, COEFFICIENTS + terms, 2):
        above, below = above * z + load(window, j), below * z + load(window, j + 1)
    return above / below


@step
def weigh_in_window(window: np.ndarray, scratch: Scratch, first: int, last: int) -> float:
    """Sums weights by place and by lane, in units of exp(LEVEL). Returns the least Q.

    The sums hold only if that is at least LOW. Beyond HIGH, all the models of the size together
    weigh less than the fit's error, and count as zero.
    """
    out_of_line()
    low, high, terms = window[LOW], window[HIGH], int(window[TERMS])
    by_lane, lowest = spread(0.0), spread(math.inf)
    coming = ratio(window, terms, load(scratch.q, first) - low)
    for place in range(first, last):
        # A place's division is started a turn early, so that nothing waits for it.
        root, coming = coming, ratio(window, terms, load(scratch.q, min(place + 1, last - 1)) - low)
        q = load(scratch.q, place)
        lowest = smaller(lowest, q)
        weight = where(q <= high, root, 0.0)
        for _ in range(SQUARINGS):
            weight *= weight
        store(scratch.totals, place, total(weight))
        by_lane += weight
    store(scratch.by_lane, LANE_TOTAL, by_lane)
    return least(lowest)
