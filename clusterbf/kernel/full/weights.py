"""The weights of a group of models of one size and rank, from the tables of log B.

`kernel.common.weights` has the formula. A model's log weight is log B plus the prior log odds of
its terms. The part of the model prior that depends on size alone is applied later, to the sums.
"""

import math

from clusterbf.kernel.common.arrays import LOG_WEIGHT, Int, Weights
from clusterbf.kernel.common.compiling import align_stack, call
from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    WIDTH,
    Lanes,
    add,
    broadcast,
    compiled,
    flat,
    inlined,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    out_of_line,
    store,
    where,
)
from clusterbf.kernel.common.piecewise import interpolate, interpolate_one
from clusterbf.kernel.common.weights import point_of
from clusterbf.kernel.full.arrays import (
    BY_DIGIT,
    COLUMNS,
    EFFECTIVE,
    LANE_TOTAL,
    LEAF_DIGITS,
    LOG_BAYES,
    LOG_ODDS,
    Group,
    Tree,
    TreeRun,
    TreeScratch,
)

STRIP = 64
"""Positions are taken so many at a time, so that they stay in the cache between loops."""


@compiled
def max_log_bayes_factor(tree: Tree, weights: Weights, channel: int, rank: int, q: float) -> float:
    """The largest log B of a model with this rank and Q.

    Under TESS, B = a r^a ∫_r^∞ f for a positive f and a = ½, so over a range of r it is at most
    √(r_max / r_min) times its value at r_min.
    """
    if rank == 0 or rank == tree.residual_df:
        return 0.0
    if q < tree.exact_fit:
        return math.inf
    q, slope = min(q, 1.0), weights.slope[channel, rank]
    low, high = weights.dilations[channel, rank]
    first, shift = weights.bins[channel, rank]
    point = point_of(weights, channel, rank, q, low)
    value = interpolate_one(weights.series[LOG_WEIGHT], first, shift, point)
    if slope:
        value += (math.log(high / low) - tree.residual_df * math.log(q) - rank * math.log(low)) / 2
    return value


@inlined
def decided_log_odds(tree: Tree, weights: Weights, channel: int, model: int, depth: int) -> float:
    """The sum of the prior log odds of a node's included terms."""
    log_odds = 0.0
    if not weights.plain[channel]:
        for upper in range(depth + 1, len(tree.term)):
            log_odds += weights.log_odds[channel, upper] * (model >> tree.term[upper] & 1)
    return log_odds


@inlined
def clipped_q(tree: Tree, scratch: TreeScratch, position: int) -> Lanes:
    """Q at a position, within the table's range. It is 1 where the lane has no model."""
    return maximum(minimum(load(scratch.q, position), 1.0), tree.exact_fit)


@inlined
def leaf_at(run: TreeRun, group: Group, position: int) -> int:
    return load(run.blocks.leaf, (1 << group.depth) + position)


@inlined
def dilation(run: TreeRun, group: Group) -> tuple[Lanes, Lanes]:
    """a and b such that TESS's r = max(a + b·(a leaf's sum of effective sample sizes), 1)."""
    slope, by_lane = run.weights.slope[group.channel, group.rank], run.scratch.by_lane
    per_column = slope / maximum(load(by_lane, COLUMNS) + group.width, 1.0)
    return load(by_lane, EFFECTIVE) * per_column + slope, per_column


@compiled
def read_tables(run: TreeRun, group: Group, to: int, count: int) -> None:
    """Reads a strip's points into `scratch.weight` and, with averaging, the moments of u."""
    out_of_line()
    align_stack()
    weights, scratch = run.weights, run.scratch
    offset, shift = weights.bins[group.channel, group.rank]
    for function in range(len(weights.series) if len(scratch.mean) else 1):
        series = weights.series[function]
        out = (scratch.weight, scratch.mean, scratch.variance)[function]
        for j in range(count):
            store(out, to + j, interpolate(series, offset, shift, scratch.point, j))


@inlined
def add_log_odds(run: TreeRun, group: Group, first: int, to: int, count: int) -> float:
    """Takes a strip from log B to log weights, and returns the largest."""
    scratch, log_odds = run.scratch, run.blocks.log_odds[group.channel]
    decided, peak = load(scratch.by_lane, LOG_ODDS), broadcast(-math.inf)
    store(scratch.by_lane, LOG_BAYES, load(scratch.weight, to + count - 1))
    for j in range(count):
        value = load(scratch.weight, to + j) + (
            decided + load(log_odds, leaf_at(run, group, first + j))
        )
        value = where(load(scratch.q, first + j) < math.inf, value, -math.inf)
        store(scratch.weight, to + j, value)
        peak = maximum(peak, value)
    return lane_max(peak)


def by_table(run: TreeRun, group: Group, to: Int) -> float:
    """The stage that puts a group's log weights in `scratch.weight`, from the row `to` on.

    It returns the largest. With averaging, it fills in the mean and variance of u too. The last
    position's log B stays in the row LOG_BAYES. Each step has a short loop of its own, so that the
    processor can overlap its iterations.
    """
    out_of_line()
    peak = -math.inf
    for first in range(group.first, group.last, STRIP):
        at, count = to + first - group.first, min(STRIP, group.last - first)
        for j in range(count):
            q = clipped_q(run.tree, run.scratch, first + j)
            store(run.scratch.point, j, point_of(run.weights, group.channel, group.rank, q, 1.0))
        read_tables(run, group, at, count)
        peak = max(peak, add_log_odds(run, group, first, at, count))
    return peak


def by_table_under_tess(run: TreeRun, group: Group, to: Int) -> float:
    """`by_table` for a TESS prior, under which each model has its own dilation r."""
    out_of_line()
    align_stack()
    tree, scratch, rank, peak = run.tree, run.scratch, group.rank, -math.inf
    decided, per_column = dilation(run, group)
    for first in range(group.first, group.last, STRIP):
        at, count = to + first - group.first, min(STRIP, group.last - first)
        for j in range(count):
            effective = load(run.blocks.effective, leaf_at(run, group, first + j))
            q, r = (
                clipped_q(tree, scratch, first + j),
                maximum(per_column * effective + decided, 1.0),
            )
            store(scratch.dilation, j, r)
            store(scratch.point, j, point_of(run.weights, group.channel, rank, q, r))
        read_tables(run, group, at, count)
        if 0 < rank < tree.residual_df:
            for j in range(count):
                add(
                    scratch.weight,
                    at + j,
                    log(clipped_q(tree, scratch, first + j)) * (-tree.residual_df / 2),
                )
            for j in range(count):
                add(scratch.weight, at + j, log(load(scratch.dilation, j)) * (-rank / 2))
        if len(scratch.mean):
            for j in range(count):
                shrink = 1.0 / load(scratch.dilation, j)
                store(scratch.mean, at + j, load(scratch.mean, at + j) * shrink)
                store(scratch.variance, at + j, load(scratch.variance, at + j) * shrink * shrink)
        peak = max(peak, add_log_odds(run, group, first, at, count))
    return peak


@inlined
def log_weights_at(run: TreeRun, group: Group, position: int) -> tuple[int, float]:
    """Reads one position's log weights into the spare row. Returns that row, and the largest."""
    slot, depth, channel, size, rank, width, _, _ = group
    single = Group(slot, depth, channel, size, rank, width, position, position + 1)
    spare = len(run.scratch.q)
    return spare, call(run.stages.table[channel], (run, single, spare))


@inlined
def clear_digits(scratch: TreeScratch) -> None:
    for digit in range(LEAF_DIGITS):
        store(scratch.by_lane, BY_DIGIT + digit, 0.0)


@inlined
def sum_position(run: TreeRun, group: Group, position: int, weight: Lanes) -> None:
    """Stores a position's total weight, and adds it to the sums by each digit of its leaf.

    Those give the sums by term, for three scalar additions and no vector registers.
    """
    whole, leaf = lane_sum(weight), leaf_at(run, group, position)
    store(run.scratch.totals, position, whole)
    for digit in range(LEAF_DIGITS):
        add(flat(run.scratch.by_lane), (BY_DIGIT + digit) * WIDTH + (leaf >> 4 * digit & 15), whole)


@compiled
def exponentiate(run: TreeRun, group: Group, level: float) -> None:
    """Turns log weights into weights in units of exp(level), summed by position, lane and term."""
    out_of_line()
    align_stack()
    scratch, by_lane = run.scratch, broadcast(0.0)
    clear_digits(scratch)
    for position in range(group.first, group.last):
        weight = exp(load(scratch.weight, position) - level)
        store(scratch.weight, position, weight)
        sum_position(run, group, position, weight)
        by_lane += weight
    store(scratch.by_lane, LANE_TOTAL, by_lane)
