"""The weights of a strip's models, from the tables and windows of `kernel.common.weights`.

A model's log weight is log B plus its terms' prior log odds and any log dilution factor.
"""

import math

import numpy as np

from clusterbf.kernel.capped.arrays import (
    COLUMNS,
    EFFECTIVE,
    HEAD_COLUMNS,
    LOG_ODDS,
    TERM,
    CappedScratch,
    Strip,
    Terms,
)
from clusterbf.kernel.common.arrays import HIGH, LOG_WEIGHT, LOW, SQUARINGS, TERMS, Weights
from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    Lanes,
    broadcast,
    compiled,
    inlined,
    lane_max,
    lane_min,
    lane_sum,
    load,
    maximum,
    minimum,
    out_of_line,
    store,
    to_bits,
    where,
)
from clusterbf.kernel.common.piecewise import interpolate
from clusterbf.kernel.common.weights import point_of, ratio


@inlined
def clipped_q(terms: Terms, scratch: CappedScratch, position: int) -> Lanes:
    """Q at a position, within the table's range."""
    return maximum(minimum(load(scratch.q, position), 1.0), terms.exact_fit)


@compiled
def dilate(terms: Terms, scratch: CappedScratch, strip: Strip, slope: float) -> None:
    """Fills `scratch.dilation` with TESS's r for each model."""
    out_of_line()
    effective = load(scratch.head, EFFECTIVE)
    columns = load(scratch.head, HEAD_COLUMNS) + scratch.path[strip.depth, COLUMNS]
    for depth in range(1, strip.depth + 1):
        effective += terms.effective[scratch.path[depth, TERM]]
    if strip.first >= 0:
        columns += terms.edge[strip.first + 1] - terms.edge[strip.first]
    per_column = slope / maximum(columns, 1.0)
    for position in range(strip.positions):
        own = terms.effective[strip.first + position] if strip.first >= 0 else 0.0
        store(scratch.dilation, position, maximum((effective + own) * per_column + slope, 1.0))


@compiled
def read_table(
    scratch: CappedScratch, series: np.ndarray, bins: np.ndarray, positions: int, out: np.ndarray
) -> None:
    """Evaluates one table at `scratch.point`."""
    out_of_line()
    for position in range(positions):
        store(out, position, interpolate(series, bins[0], bins[1], scratch.point, position))


@compiled
def read_rank(
    terms: Terms, weights: Weights, scratch: CappedScratch, strip: Strip, channel: int, rank: int
) -> None:
    """Puts log B in `scratch.weight`, as if all of the strip's models had this rank."""
    out_of_line()
    slope, out = weights.slope[channel, rank], scratch.weight
    if slope:
        dilate(terms, scratch, strip, slope)
    for position in range(strip.positions):
        r = load(scratch.dilation, position) if slope else broadcast(1.0)
        q = clipped_q(terms, scratch, position)
        store(scratch.point, position, point_of(weights, channel, rank, q, r))
    read_table(
        scratch, weights.series[LOG_WEIGHT], weights.bins[channel, rank], strip.positions, out
    )
    if slope and 0 < rank < terms.residual_df:
        for position in range(strip.positions):
            leading = log(clipped_q(terms, scratch, position)) * terms.residual_df
            leading += log(load(scratch.dilation, position)) * rank
            store(out, position, load(out, position) - 0.5 * leading)


@compiled
def read_shrinkage(
    weights: Weights, scratch: CappedScratch, strip: Strip, channel: int, rank: int
) -> None:
    """After `read_rank`: reads E[u] and Var[u] for the first position's lanes of that rank."""
    out_of_line()
    unit = shrink = (
        1.0 / load(scratch.dilation, 0) if weights.slope[channel, rank] else broadcast(1.0)
    )
    for function in range(2):
        series = weights.series[1 + function]
        read_table(scratch, series, weights.bins[channel, rank], strip.positions, scratch.weight)
        old, new = load(scratch.shrinkage, function), load(scratch.weight, 0) * unit
        store(scratch.shrinkage, function, where(load(scratch.rank, 0) < rank, old, new))
        unit *= shrink


@compiled
def log_weights(
    terms: Terms, weights: Weights, scratch: CappedScratch, strip: Strip, channel: int
) -> float:
    """Fills in `scratch.log_bayes` and `scratch.log_weight`. Returns the largest log weight."""
    out_of_line()
    for rank in range(strip.least_rank, strip.most_rank + 1):
        lanes = int(rank == strip.least_rank)
        for position in range(0 if lanes else strip.positions):
            own = load(scratch.rank, position)
            lanes |= to_bits(own >= rank) & to_bits(own <= rank)
        if not lanes:
            continue
        read_rank(terms, weights, scratch, strip, channel, rank)
        for position in range(strip.positions):
            value = load(scratch.weight, position)
            if rank > strip.least_rank:
                lower = load(scratch.rank, position) < rank
                value = where(lower, load(scratch.log_bayes, position), value)
            store(scratch.log_bayes, position, value)
        if len(scratch.shrinkage):
            read_shrinkage(weights, scratch, strip, channel, rank)
    log_odds, decided = weights.log_odds[channel], load(scratch.head, LOG_ODDS + channel)
    for depth in range(1, strip.depth + 1):
        decided += log_odds[scratch.path[depth, TERM] + 1]
    peak = broadcast(-math.inf)
    for position in range(strip.positions):
        value = load(scratch.log_bayes, position) + (
            decided + load(log_odds, strip.first + position + 1)
        )
        if terms.dilute:
            value += load(scratch.dilution, position)
        value = where(load(scratch.q, position) < math.inf, value, -math.inf)
        store(scratch.log_weight, position, value)
        peak = maximum(peak, value)
    return lane_max(peak)


@compiled
def exponentiate(scratch: CappedScratch, positions: int, level: float) -> None:
    """Computes weights in units of exp(level), and their sums by position.

    Their sums by lane go in the row after the last.
    """
    out_of_line()
    by_lane = broadcast(0.0)
    for position in range(positions):
        weight = exp(load(scratch.log_weight, position) - level)
        store(scratch.weight, position, weight)
        store(scratch.totals, position, lane_sum(weight))
        by_lane += weight
    store(scratch.weight, positions, by_lane)


@compiled
def weigh_in_window(window: np.ndarray, scratch: CappedScratch, positions: int) -> float:
    """`exponentiate` by a window, in units of exp(LEVEL).

    Returns the least Q. The weights are valid only if that is at least the window's LOW.
    """
    out_of_line()
    low, high, count = window[LOW], window[HIGH], int(window[TERMS])
    by_lane, lowest = broadcast(0.0), broadcast(math.inf)
    for position in range(positions):
        q = load(scratch.q, position)
        lowest = minimum(q, lowest)
        store(scratch.weight, position, where(q <= high, ratio(window, count, q - low), 0.0))
    for position in range(positions):
        weight = load(scratch.weight, position)
        for _ in range(SQUARINGS):
            weight *= weight
        store(scratch.weight, position, weight)
        store(scratch.totals, position, lane_sum(weight))
        by_lane += weight
    store(scratch.weight, positions, by_lane)
    return lane_min(lowest)
