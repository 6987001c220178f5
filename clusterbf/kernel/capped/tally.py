"""Adds a strip to the batch's sums, the top K and the draws, and a batch to the chunk's sums."""

import math

from clusterbf.kernel.capped.arrays import (
    BATCH,
    KEY,
    SIZE,
    TERM,
    Heads,
    Heaps,
    Scratch,
    Strip,
    Sums,
    Terms,
)
from clusterbf.kernel.capped.draws import arrive
from clusterbf.kernel.capped.heaps import push, spell
from clusterbf.kernel.capped.weights import exponentiate, log_weights, weigh_in_window
from clusterbf.kernel.common.arrays import LEVEL, LOW, Weights
from clusterbf.kernel.common.compiling import spliced
from clusterbf.kernel.common.lanes import (
    WIDTH,
    add,
    inlined,
    load,
    out_of_line,
    step,
    store,
    to_bits,
    total,
    where,
)
from clusterbf.kernel.common.rng import mix, uniform

_HEADROOM = 32.0
"""How far a log weight may be above its sums' scale before they are rescaled."""


@step
def raise_scale(weights: Weights, scratch: Scratch, channel: int, size: int, level: float) -> None:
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


@step
def offer(
    terms: Terms,
    heads: Heads,
    weights: Weights,
    scratch: Scratch,
    top: Heaps,
    strip: Strip,
    channel: int,
) -> None:
    """Offers the strip's models, whose `log_weights` have been taken.

    For a weight that falls with Q, a model that nobody wants lowers the bar on Q.
    """
    out_of_line()
    wanted, bar = math.inf, scratch.bar[channel, strip.size]
    for pair in range(len(weights.channel)):
        by_size = weights.by_size[pair, strip.size]
        if weights.channel[pair] != channel or by_size == -math.inf:
            continue
        for place in range(strip.places):
            scores = load(scratch.log_weight, place) + by_size
            lanes = to_bits(scores >= top.floor[pair]) & to_bits(scores > -math.inf)
            for lane in range(WIDTH if lanes else 0):
                score = scratch.log_weight[place, lane] + by_size
                if lanes >> lane & 1 and score >= top.floor[pair]:
                    spell(terms, heads, scratch, strip, place, lane)
                    fit = scratch.log_bayes[place, lane], min(scratch.q[place, lane], 1.0)
                    push(top, scratch, pair, score, fit)
        wanted = min(wanted, top.floor[pair] - by_size - 1e-9 - 1e-13 * abs(top.floor[pair]))
    if weights.window[channel, strip.size, strip.least_rank] < 0:
        return
    for place in range(strip.places if strip.least_rank == strip.most_rank else 0):
        for lane in range(WIDTH):
            if -math.inf < scratch.log_weight[place, lane] < wanted:
                bar[strip.least_rank] = min(bar[strip.least_rank], scratch.q[place, lane])


@inlined
def is_wanted(weights: Weights, top: Heaps, channel: int, size: int, peak: float) -> bool:
    for pair in range(len(weights.channel)):
        if (
            weights.channel[pair] == channel
            and peak + weights.by_size[pair, size] >= top.floor[pair]
        ):
            return True
    return False


@spliced
def weigh(
    terms: Terms,
    heads: Heads,
    weights: Weights,
    scratch: Scratch,
    top: Heaps,
    strip: Strip,
    channel: int,
) -> float:
    """By window or else by table. Returns the weights' unit, in that of the batch's sums."""
    size, rank = strip.size, strip.least_rank
    row = weights.window[channel, size, rank] if rank == strip.most_rank else -1
    if row >= 0:
        window = weights.windows[row]
        lowest = weigh_in_window(window, scratch, strip.places)
        if lowest >= window[LOW]:
            if lowest < scratch.bar[channel, size, rank]:
                log_weights(terms, weights, scratch, strip, channel)
                offer(terms, heads, weights, scratch, top, strip, channel)
                weigh_in_window(window, scratch, strip.places)
            if window[LEVEL] > scratch.scale[channel, size] + _HEADROOM:
                raise_scale(weights, scratch, channel, size, window[LEVEL])
            apart = window[LEVEL] - scratch.scale[channel, size]
            return math.exp(apart) if apart else 1.0
    peak = log_weights(terms, weights, scratch, strip, channel)
    if peak == -math.inf:
        return 0.0
    if is_wanted(weights, top, channel, size, peak):
        offer(terms, heads, weights, scratch, top, strip, channel)
    if peak > scratch.scale[channel, size] + _HEADROOM:
        raise_scale(weights, scratch, channel, size, peak)
    exponentiate(scratch, strip.places, scratch.scale[channel, size])
    return 1.0


@step
def tally(
    terms: Terms,
    heads: Heads,
    weights: Weights,
    scratch: Scratch,
    top: Heaps,
    draws: Heaps,
    strip: Strip,
    lowest: int,
) -> None:
    """`lowest` is the first term of `scratch.by_term`."""
    out_of_line()
    size = strip.size
    for channel in range(len(weights.plain)):
        unit = weigh(terms, heads, weights, scratch, top, strip, channel)
        by_lane = load(scratch.weight, strip.places)
        whole = total(by_lane)
        if not unit * whole > 0:
            continue
        add(scratch.by_lane, channel * scratch.scale.shape[1] + size, by_lane * unit)
        by_term = scratch.by_term[channel, size]
        for depth in range(1, strip.depth + 1):
            add(by_term, scratch.path[depth, TERM] - lowest, unit * whole)
        for place in range(strip.places if strip.first >= 0 else 0):
            add(by_term, strip.first - lowest + place, unit * load(scratch.totals, place))
        for place in range(strip.places if strip.most_rank == terms.residual_df else 0):
            weight = load(scratch.weight, place)
            if strip.least_rank < terms.residual_df:
                weight = where(load(scratch.rank, place) < terms.residual_df, 0.0, weight)
            scratch.saturated[channel, size] += unit * total(weight)
        for pair in range(len(weights.channel)):
            if weights.channel[pair] != channel:
                continue
            key = mix(scratch.path[strip.depth, KEY], (pair + 1 << 32) + strip.first)
            if uniform(key) < unit * whole * scratch.rate[pair, size]:
                level = scratch.scale[channel, size] + weights.by_size[pair, size]
                arrive(terms, heads, scratch, draws, strip, (pair, key, whole, level, unit))


@step
def close_batch(heads: Heads, scratch: Scratch, sums: Sums, lowest: int, highest: int) -> None:
    """Moves the batch's sums, whose tails have the terms from `lowest` to `highest` − 1."""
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
        sums.total[channel, size] += unit * total(load(scratch.by_lane, row))
        sums.saturated[channel, size] += unit * scratch.saturated[channel, size]
        for term in range(lowest, highest):
            inclusion[term] += unit * by_term[term - lowest]
            by_term[term - lowest] = 0.0
        for lane in range(heads.filled[batch]):
            for place in range(scratch.state[SIZE]):
                inclusion[heads.terms[batch, lane, place]] += unit * scratch.by_lane[row, lane]
        store(scratch.by_lane, row, 0.0)
        scratch.scale[channel, size], scratch.saturated[channel, size] = -math.inf, 0.0
