"""Adds a strip to its batch's sums, the top K and the draws, and a batch to its chunk's sums.

Each size's sums are kept in a unit exp(scale) that rises as heavier models are met, as in a
streaming log-sum-exp.
"""

import math

from clusterbf.kernel.capped.arrays import (
    BATCH,
    KEY,
    SIZE,
    TERM,
    CappedScratch,
    CappedSums,
    Heads,
    ModelHeaps,
    Strip,
    Terms,
)
from clusterbf.kernel.capped.draws import add_arrivals
from clusterbf.kernel.capped.heaps import push, write_model
from clusterbf.kernel.capped.weights import exponentiate, log_weights, weigh_in_window
from clusterbf.kernel.common.arrays import LEVEL, LOW, Weights
from clusterbf.kernel.common.compiling import spliced
from clusterbf.kernel.common.lanes import (
    WIDTH,
    add,
    compiled,
    inlined,
    lane_sum,
    load,
    out_of_line,
    store,
    to_bits,
    where,
)
from clusterbf.kernel.common.rng import splitmix64, uniform

_HEADROOM = 32.0
"""How far a log weight may be above its sums' scale before they are rescaled."""


@compiled
def raise_scale(
    weights: Weights, scratch: CappedScratch, channel: int, size: int, level: float
) -> None:
    """Rescales a batch's sums for one channel and size to the unit exp(level)."""
    out_of_line()
    scale, row = scratch.scale[channel, size], channel * scratch.scale.shape[1] + size
    scratch.scale[channel, size] = level
    for pair in range(len(weights.channel)):
        scratch.rate[pair, size] = math.inf
    if scale > -math.inf:
        shrink, by_term = math.exp(scale - level), scratch.by_term[channel, size]
        store(scratch.by_lane, row, load(scratch.by_lane, row) * shrink)
        scratch.saturated[channel, size] *= shrink
        for term in range(len(by_term)):
            by_term[term] *= shrink


@compiled
def update_top(
    terms: Terms,
    heads: Heads,
    weights: Weights,
    scratch: CappedScratch,
    top: ModelHeaps,
    strip: Strip,
    channel: int,
) -> None:
    """Pushes the strip's best models on the top K. `log_weights` must have been called.

    Where the weight depends on Q alone, a model that is not wanted lowers `scratch.q_threshold`.
    """
    out_of_line()
    wanted, q_threshold = math.inf, scratch.q_threshold[channel, strip.size]
    for pair in range(len(weights.channel)):
        by_size = weights.by_size[pair, strip.size]
        if weights.channel[pair] != channel or by_size == -math.inf:
            continue
        for position in range(strip.positions):
            scores = load(scratch.log_weight, position) + by_size
            lanes = to_bits(scores >= top.threshold[pair]) & to_bits(scores > -math.inf)
            for lane in range(WIDTH if lanes else 0):
                score = scratch.log_weight[position, lane] + by_size
                if lanes >> lane & 1 and score >= top.threshold[pair]:
                    write_model(terms, heads, scratch, strip, position, lane)
                    fit = scratch.log_bayes[position, lane], min(scratch.q[position, lane], 1.0)
                    push(top, scratch, pair, score, fit)
        wanted = min(
            wanted, top.threshold[pair] - by_size - 1e-9 - 1e-13 * abs(top.threshold[pair])
        )
    if weights.window[channel, strip.size, strip.least_rank] < 0:
        return
    for position in range(strip.positions if strip.least_rank == strip.most_rank else 0):
        for lane in range(WIDTH):
            if -math.inf < scratch.log_weight[position, lane] < wanted:
                q_threshold[strip.least_rank] = min(
                    q_threshold[strip.least_rank], scratch.q[position, lane]
                )


@inlined
def is_wanted(weights: Weights, top: ModelHeaps, channel: int, size: int, peak: float) -> bool:
    """Whether a model with the log weight `peak` would enter some pair's top K."""
    for pair in range(len(weights.channel)):
        if (
            weights.channel[pair] == channel
            and peak + weights.by_size[pair, size] >= top.threshold[pair]
        ):
            return True
    return False


@spliced
def weigh(
    terms: Terms,
    heads: Heads,
    weights: Weights,
    scratch: CappedScratch,
    top: ModelHeaps,
    strip: Strip,
    channel: int,
) -> float:
    """Computes a strip's weights, by window or else by table, and updates the top K.

    Returns the weights' unit, in that of the batch's sums.
    """
    size, rank = strip.size, strip.least_rank
    row = weights.window[channel, size, rank] if rank == strip.most_rank else -1
    if row >= 0:
        window = weights.windows[row]
        lowest = weigh_in_window(window, scratch, strip.positions)
        if lowest >= window[LOW]:
            if lowest < scratch.q_threshold[channel, size, rank]:
                log_weights(terms, weights, scratch, strip, channel)
                update_top(terms, heads, weights, scratch, top, strip, channel)
                weigh_in_window(window, scratch, strip.positions)
            if window[LEVEL] > scratch.scale[channel, size] + _HEADROOM:
                raise_scale(weights, scratch, channel, size, window[LEVEL])
            apart = window[LEVEL] - scratch.scale[channel, size]
            return math.exp(apart) if apart else 1.0
    peak = log_weights(terms, weights, scratch, strip, channel)
    if peak == -math.inf:
        return 0.0
    if is_wanted(weights, top, channel, size, peak):
        update_top(terms, heads, weights, scratch, top, strip, channel)
    if peak > scratch.scale[channel, size] + _HEADROOM:
        raise_scale(weights, scratch, channel, size, peak)
    exponentiate(scratch, strip.positions, scratch.scale[channel, size])
    return 1.0


@compiled
def accumulate(
    terms: Terms,
    heads: Heads,
    weights: Weights,
    scratch: CappedScratch,
    top: ModelHeaps,
    draws: ModelHeaps,
    strip: Strip,
    lowest: int,
) -> None:
    """Adds a strip to the batch's sums and the draws. `scratch.by_term` starts at term `lowest`."""
    out_of_line()
    size = strip.size
    for channel in range(len(weights.plain)):
        unit = weigh(terms, heads, weights, scratch, top, strip, channel)
        by_lane = load(scratch.weight, strip.positions)
        whole = lane_sum(by_lane)
        if not unit * whole > 0:
            continue
        add(scratch.by_lane, channel * scratch.scale.shape[1] + size, by_lane * unit)
        by_term = scratch.by_term[channel, size]
        for depth in range(1, strip.depth + 1):
            add(by_term, scratch.path[depth, TERM] - lowest, unit * whole)
        for position in range(strip.positions if strip.first >= 0 else 0):
            add(by_term, strip.first - lowest + position, unit * load(scratch.totals, position))
        for position in range(strip.positions if strip.most_rank == terms.residual_df else 0):
            weight = load(scratch.weight, position)
            if strip.least_rank < terms.residual_df:
                weight = where(load(scratch.rank, position) < terms.residual_df, 0.0, weight)
            scratch.saturated[channel, size] += unit * lane_sum(weight)
        for pair in range(len(weights.channel)):
            if weights.channel[pair] != channel:
                continue
            key = splitmix64(scratch.path[strip.depth, KEY], (pair + 1 << 32) + strip.first)
            if uniform(key) < unit * whole * scratch.rate[pair, size]:
                level = scratch.scale[channel, size] + weights.by_size[pair, size]
                add_arrivals(terms, heads, scratch, draws, strip, (pair, key, whole, level, unit))


@compiled
def close_batch(
    heads: Heads, scratch: CappedScratch, sums: CappedSums, lowest: int, highest: int
) -> None:
    """Moves a batch's sums to the chunk's. Its tails have the terms `lowest` to `highest` − 1."""
    out_of_line()
    batch, (channels, sizes) = scratch.state[BATCH], scratch.scale.shape
    for row in range(channels * sizes):
        channel, size = row // sizes, row % sizes
        level, scale = scratch.scale[channel, size], sums.scale[channel, size]
        if level == -math.inf:
            continue
        inclusion, by_term = sums.inclusion[channel, size], scratch.by_term[channel, size]
        if level > scale + _HEADROOM:
            shrink, scale = math.exp(scale - level), level
            sums.scale[channel, size] = level
            sums.total[channel, size] *= shrink
            sums.saturated[channel, size] *= shrink
            for term in range(len(inclusion)):
                inclusion[term] *= shrink
        unit = math.exp(level - scale)
        sums.total[channel, size] += unit * lane_sum(load(scratch.by_lane, row))
        sums.saturated[channel, size] += unit * scratch.saturated[channel, size]
        for term in range(lowest, highest):
            inclusion[term] += unit * by_term[term - lowest]
            by_term[term - lowest] = 0.0
        for lane in range(heads.filled[batch]):
            for position in range(scratch.state[SIZE]):
                inclusion[heads.terms[batch, lane, position]] += unit * scratch.by_lane[row, lane]
        store(scratch.by_lane, row, 0.0)
        scratch.scale[channel, size], scratch.saturated[channel, size] = -math.inf, 0.0
