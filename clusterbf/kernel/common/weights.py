"""From Q to weights by table, for a group of models that share a size and a rank.

With m = (n − k0)/2, x = (1/Q − 1)/r, and r = 1 except under TESS,

    log B = −m log Q − (k/2) log r + G(x),

and the table holds log B, or under TESS G, as polynomials in bins of x + 1/m.
"""

import math

from clusterbf.kernel.common.arrays import (
    BY_TERM,
    COLUMNS,
    EFFECTIVE,
    LANE_TOTAL,
    LAST,
    LOG_BAYES,
    LOG_WEIGHT,
    STRETCH,
    TILT,
    Group,
    Int,
    Run,
    Scratch,
    Tree,
    Weights,
)
from clusterbf.kernel.common.compiling import call
from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    Lanes,
    add,
    from_bits,
    greatest,
    inlined,
    larger,
    load,
    out_of_line,
    smaller,
    spread,
    step,
    store,
    total,
    where,
)
from clusterbf.kernel.common.piecewise import interpolate, interpolate_one

STRIP = 64


@inlined
def point_of(weights: Weights, channel: int, rank: int, q: Lanes, r: Lanes) -> Lanes:
    """Where a table is read, for 0 < Q ≤ 1."""
    axis = weights.axis[channel, rank]
    return smaller((1.0 - q) * axis[STRETCH] / (q * r) + 1.0, axis[LAST])


@step
def ceiling(tree: Tree, weights: Weights, channel: int, rank: int, q: float) -> float:
    """The largest log B at this rank and Q.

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
def tilt_of(tree: Tree, weights: Weights, channel: int, model: int, depth: int) -> float:
    """The tilt of the decided terms."""
    tilt = 0.0
    if not weights.plain[channel]:
        for upper in range(depth + 1, len(tree.term)):
            tilt += weights.tilt[channel, upper] * (model >> tree.term[upper] & 1)
    return tilt


@inlined
def usable_q(tree: Tree, scratch: Scratch, place: int) -> Lanes:
    """Q at a place, and 1 where the lane has no model."""
    return larger(smaller(load(scratch.q, place), 1.0), tree.exact_fit)


@inlined
def leaf_at(run: Run, group: Group, place: int) -> int:
    return load(run.blocks.leaf, (1 << group.depth) + place)


@inlined
def dilation(run: Run, group: Group) -> tuple[Lanes, Lanes]:
    """TESS's r is the first, plus the second times a leaf's effective size, but at least 1."""
    slope, by_lane = run.weights.slope[group.channel, group.rank], run.scratch.by_lane
    per_column = slope / larger(load(by_lane, COLUMNS) + group.width, 1.0)
    return load(by_lane, EFFECTIVE) * per_column + slope, per_column


@step
def read_tables(run: Run, group: Group, to: int, count: int) -> None:
    """Reads a strip's points into `scratch.weight` and, with averaging, the moments of u."""
    out_of_line()
    weights, scratch = run.weights, run.scratch
    offset, shift = weights.bins[group.channel, group.rank]
    for function in range(len(weights.series) if len(scratch.mean) else 1):
        series = weights.series[function]
        out = (scratch.weight, scratch.mean, scratch.variance)[function]
        for j in range(count):
            store(out, to + j, interpolate(series, offset, shift, scratch.point, j))


@inlined
def add_tilts(run: Run, group: Group, first: int, to: int, count: int) -> float:
    """Goes from a strip's log B to its log weights, and returns the largest."""
    scratch, tilts = run.scratch, run.blocks.tilt[group.channel]
    decided, peak = load(scratch.by_lane, TILT), spread(-math.inf)
    store(scratch.by_lane, LOG_BAYES, load(scratch.weight, to + count - 1))
    for j in range(count):
        value = load(scratch.weight, to + j) + (
            decided + load(tilts, leaf_at(run, group, first + j))
        )
        value = where(load(scratch.q, first + j) < math.inf, value, -math.inf)
        store(scratch.weight, to + j, value)
        peak = larger(peak, value)
    return greatest(peak)


def by_table(run: Run, group: Group, to: Int) -> float:
    """The stage that puts log B + tilt in `scratch.weight`, from the row `to` on.

    It returns the largest. With averaging, it fills in the mean and variance of u too. The last
    place's log B stays in the row LOG_BAYES. Each step has a short loop of its own, so that the
    processor can overlap its turns, over a strip of places that stays in the cache.
    """
    out_of_line()
    peak = -math.inf
    for first in range(group.first, group.last, STRIP):
        at, count = to + first - group.first, min(STRIP, group.last - first)
        for j in range(count):
            q = usable_q(run.tree, run.scratch, first + j)
            store(run.scratch.point, j, point_of(run.weights, group.channel, group.rank, q, 1.0))
        read_tables(run, group, at, count)
        peak = max(peak, add_tilts(run, group, first, at, count))
    return peak


def by_table_under_tess(run: Run, group: Group, to: Int) -> float:
    """`by_table`, with each model's own r."""
    out_of_line()
    tree, scratch, rank, peak = run.tree, run.scratch, group.rank, -math.inf
    decided, per_column = dilation(run, group)
    for first in range(group.first, group.last, STRIP):
        at, count = to + first - group.first, min(STRIP, group.last - first)
        for j in range(count):
            effective = load(run.blocks.effective, leaf_at(run, group, first + j))
            q, r = usable_q(tree, scratch, first + j), larger(per_column * effective + decided, 1.0)
            store(scratch.dilation, j, r)
            store(scratch.point, j, point_of(run.weights, group.channel, rank, q, r))
        read_tables(run, group, at, count)
        if 0 < rank < tree.residual_df:
            for j in range(count):
                add(
                    scratch.weight,
                    at + j,
                    log(usable_q(tree, scratch, first + j)) * (-tree.residual_df / 2),
                )
            for j in range(count):
                add(scratch.weight, at + j, log(load(scratch.dilation, j)) * (-rank / 2))
        if len(scratch.mean):
            for j in range(count):
                shrink = 1.0 / load(scratch.dilation, j)
                store(scratch.mean, at + j, load(scratch.mean, at + j) * shrink)
                store(scratch.variance, at + j, load(scratch.variance, at + j) * shrink * shrink)
        peak = max(peak, add_tilts(run, group, first, at, count))
    return peak


@inlined
def log_weights_at(run: Run, group: Group, place: int) -> tuple[int, float]:
    """Takes one place's log weights into the spare row. Returns that row, and the largest."""
    slot, depth, channel, size, rank, width, _, _ = group
    single = Group(slot, depth, channel, size, rank, width, place, place + 1)
    spare = len(run.scratch.q)
    return spare, call(run.stages.table[channel], (run, single, spare))


@inlined
def sum_place(run: Run, group: Group, place: int, weight: Lanes, by_term: Lanes) -> Lanes:
    """Keeps a place's total, and adds it to the lanes of `by_term` that stand for its terms."""
    whole = total(weight)
    store(run.scratch.totals, place, whole)
    return where(from_bits(leaf_at(run, group, place)), by_term + whole, by_term)


@step
def exponentiate(run: Run, group: Group, level: float) -> None:
    """Turns log weights into weights in units of exp(level). Sums them by place, lane and term."""
    out_of_line()
    scratch, by_lane, by_term = run.scratch, spread(0.0), spread(0.0)
    for place in range(group.first, group.last):
        weight = exp(load(scratch.weight, place) - level)
        store(scratch.weight, place, weight)
        by_lane, by_term = by_lane + weight, sum_place(run, group, place, weight, by_term)
    store(scratch.by_lane, LANE_TOTAL, by_lane)
    store(scratch.by_lane, BY_TERM, by_term)
