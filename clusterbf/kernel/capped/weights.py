"""A strip's weights, by the full walk's tables and windows."""

import math

import numpy as np

from clusterbf.kernel.capped.arrays import (
    COLUMNS,
    EFFECTIVE,
    HEAD_COLUMNS,
    TERM,
    TILT,
    Scratch,
    Strip,
    Terms,
)
from clusterbf.kernel.common.arrays import HIGH, LOG_WEIGHT, LOW, SQUARINGS, TERMS, Weights
from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    Lanes,
    greatest,
    inlined,
    larger,
    least,
    load,
    out_of_line,
    smaller,
    spread,
    step,
    store,
    to_bits,
    total,
    where,
)
from clusterbf.kernel.common.piecewise import interpolate
from clusterbf.kernel.common.weights import point_of
from clusterbf.kernel.common.windows import ratio


@inlined
def usable_q(terms: Terms, scratch: Scratch, place: int) -> Lanes:
    return larger(smaller(load(scratch.q, place), 1.0), terms.exact_fit)


@step
def dilate(terms: Terms, scratch: Scratch, strip: Strip, slope: float) -> None:
    """TESS's r at each place."""
    out_of_line()
    effective = load(scratch.head, EFFECTIVE)
    columns = load(scratch.head, HEAD_COLUMNS) + scratch.path[strip.depth, COLUMNS]
    for depth in range(1, strip.depth + 1):
        effective += terms.effective[scratch.path[depth, TERM]]
    if strip.first >= 0:
        columns += terms.edge[strip.first + 1] - terms.edge[strip.first]
    per_column = slope / larger(columns, 1.0)
    for place in range(strip.places):
        own = terms.effective[strip.first + place] if strip.first >= 0 else 0.0
        store(scratch.dilation, place, larger((effective + own) * per_column + slope, 1.0))


@step
def read_table(
    scratch: Scratch, series: np.ndarray, bins: np.ndarray, places: int, out: np.ndarray
) -> None:
    out_of_line()
    for place in range(places):
        store(out, place, interpolate(series, bins[0], bins[1], scratch.point, place))


@step
def read_rank(
    terms: Terms, weights: Weights, scratch: Scratch, strip: Strip, channel: int, rank: int
) -> None:
    """Puts log B in `scratch.weight`, as if all of the strip's models had this rank."""
    out_of_line()
    slope, out = weights.slope[channel, rank], scratch.weight
    if slope:
        dilate(terms, scratch, strip, slope)
    for place in range(strip.places):
        r = load(scratch.dilation, place) if slope else spread(1.0)
        q = usable_q(terms, scratch, place)
        store(scratch.point, place, point_of(weights, channel, rank, q, r))
    read_table(scratch, weights.series[LOG_WEIGHT], weights.bins[channel, rank], strip.places, out)
    if slope and 0 < rank < terms.residual_df:
        for place in range(strip.places):
            leading = log(usable_q(terms, scratch, place)) * terms.residual_df
            leading += log(load(scratch.dilation, place)) * rank
            store(out, place, load(out, place) - 0.5 * leading)


@step
def read_shrinkage(
    weights: Weights, scratch: Scratch, strip: Strip, channel: int, rank: int
) -> None:
    """After `read_rank`: the mean and variance of u, in the first place's lanes of that rank."""
    out_of_line()
    unit = shrink = 1.0 / load(scratch.dilation, 0) if weights.slope[channel, rank] else spread(1.0)
    for function in range(2):
        series = weights.series[1 + function]
        read_table(scratch, series, weights.bins[channel, rank], strip.places, scratch.weight)
        old, new = load(scratch.shrinkage, function), load(scratch.weight, 0) * unit
        store(scratch.shrinkage, function, where(load(scratch.rank, 0) < rank, old, new))
        unit *= shrink


@step
def log_weights(
    terms: Terms, weights: Weights, scratch: Scratch, strip: Strip, channel: int
) -> float:
    """Fills in `scratch.log_bayes` and `scratch.log_weight`. Returns the largest log weight."""
    out_of_line()
    for rank in range(strip.least_rank, strip.most_rank + 1):
        lanes = int(rank == strip.least_rank)
        for place in range(0 if lanes else strip.places):
            own = load(scratch.rank, place)
            lanes |= to_bits(own >= rank) & to_bits(own <= rank)
        if not lanes:
            continue
        read_rank(terms, weights, scratch, strip, channel, rank)
        for place in range(strip.places):
            value = load(scratch.weight, place)
            if rank > strip.least_rank:
                lower = load(scratch.rank, place) < rank
                value = where(lower, load(scratch.log_bayes, place), value)
            store(scratch.log_bayes, place, value)
        if len(scratch.shrinkage):
            read_shrinkage(weights, scratch, strip, channel, rank)
    tilts, decided = weights.tilt[channel], load(scratch.head, TILT + channel)
    for depth in range(1, strip.depth + 1):
        decided += tilts[scratch.path[depth, TERM] + 1]
    peak = spread(-math.inf)
    for place in range(strip.places):
        value = load(scratch.log_bayes, place) + (decided + load(tilts, strip.first + place + 1))
        if terms.dilute:
            value += load(scratch.dilution, place)
        value = where(load(scratch.q, place) < math.inf, value, -math.inf)
        store(scratch.log_weight, place, value)
        peak = larger(peak, value)
    return greatest(peak)


@step
def exponentiate(scratch: Scratch, places: int, level: float) -> None:
    """Weights in units of exp(level), and their sums by place. The next row has those by lane."""
    out_of_line()
    by_lane = spread(0.0)
    for place in range(places):
        weight = exp(load(scratch.log_weight, place) - level)
        store(scratch.weight, place, weight)
        store(scratch.totals, place, total(weight))
        by_lane += weight
    store(scratch.weight, places, by_lane)


@step
def weigh_in_window(window: np.ndarray, scratch: Scratch, places: int) -> float:
    """Like `exponentiate`, at the window's LEVEL. Returns the least Q: it must reach LOW."""
    out_of_line()
    low, high, count = window[LOW], window[HIGH], int(window[TERMS])
    by_lane, lowest = spread(0.0), spread(math.inf)
    for place in range(places):
        q = load(scratch.q, place)
        lowest = smaller(q, lowest)
        store(scratch.weight, place, where(q <= high, ratio(window, count, q - low), 0.0))
    for place in range(places):
        weight = load(scratch.weight, place)
        for _ in range(SQUARINGS):
            weight *= weight
        store(scratch.weight, place, weight)
        store(scratch.totals, place, total(weight))
        by_lane += weight
    store(scratch.weight, places, by_lane)
    return least(lowest)
