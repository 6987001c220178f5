"""The best models of each pair. Equal scores go to the lower model index."""

import math

from clusterbf.kernel.common.arrays import INDEX, LOG_B, LOG_BAYES, SCORE, Group, Heaps, K, Q, Run
from clusterbf.kernel.common.compiling import compact, variable
from clusterbf.kernel.common.elementary import NEGLIGIBLE
from clusterbf.kernel.common.lanes import WIDTH, inlined, load, step, to_bits
from clusterbf.kernel.common.weights import leaf_at, log_weights_at

_SLACK = 0.9
"""Less than a window may make of a weight, as a share, above where it is negligible."""


@inlined
def worse(heaps: Heaps, pair: int, at: int, score: float, model: int) -> bool:
    other = heaps.reals[pair, at, SCORE]
    return other < score or (other == score and heaps.ints[pair, at, INDEX] > model)


@inlined
def move(heaps: Heaps, pair: int, source: int, target: int) -> None:
    for j in range(3):
        heaps.reals[pair, target, j] = heaps.reals[pair, source, j]
    for j in range(2):
        heaps.ints[pair, target, j] = heaps.ints[pair, source, j]


@inlined
def make_room(heaps: Heaps, pair: int, score: float, model: int) -> int:
    """Opens the place in the heap where a model belongs. It is −1 if the model is not wanted."""
    count = heaps.filled[pair]
    if count < heaps.reals.shape[1]:
        heaps.filled[pair] += 1
        hole = count
        while hole and not worse(heaps, pair, (hole - 1) >> 1, score, model):
            move(heaps, pair, (hole - 1) >> 1, hole)
            hole = (hole - 1) >> 1
        return hole
    hole, child = variable(-1), variable(0)
    while child < count and worse(heaps, pair, child, score, model):
        if hole >= 0:
            move(heaps, pair, child, hole)
        hole, child = child, 2 * child + 1
        if child + 1 < count:
            left = heaps.reals[pair, child, SCORE], heaps.ints[pair, child, INDEX]
            child += worse(heaps, pair, child + 1, left[0], left[1])
    return hole


@step
def push(heaps: Heaps, pair: int, score: float, model: int, fit: tuple[int, float, float]) -> None:
    """Offers a model, whose `fit` is k, log B and Q."""
    compact()
    at = make_room(heaps, pair, score, model)
    if at < 0:
        return
    reals, ints = heaps.reals[pair, at], heaps.ints[pair, at]
    reals[SCORE], ints[INDEX] = score, model
    ints[K], reals[LOG_B], reals[Q] = fit
    if heaps.filled[pair] == heaps.reals.shape[1]:
        heaps.floor[pair] = heaps.reals[pair, 0, SCORE]


@inlined
def entry_level(run: Run, channel: int, size: int) -> float:
    """A log weight below which no pair wants a model of this size, with room for rounding."""
    weights, level = run.weights, math.inf
    for pair in range(len(weights.channel)):
        by_size = weights.by_size[pair, size]
        if weights.channel[pair] == channel and by_size > -math.inf:
            floor = run.top.floor[pair]
            level = min(level, floor - by_size - 1e-9 - 1e-13 * abs(floor))
    return level


@step
def offer(run: Run, group: Group, level: float) -> None:
    """Offers the best models of a group whose totals by place are in units of exp(level)."""
    compact()
    weights, scratch, channel = run.weights, run.scratch, group.channel
    wanted = entry_level(run, channel, group.size)
    least = _SLACK * math.exp(wanted - level) if wanted - level > NEGLIGIBLE + 1 else 0.0
    for place in range(group.first, group.last):
        if scratch.totals[place] < least:
            continue
        row, _ = log_weights_at(run, group, place)
        lanes = to_bits(load(scratch.weight, row) >= wanted)
        if not lanes:
            continue
        for lane in range(WIDTH):
            if not lanes >> lane & 1:
                continue
            model = run.queue.model[group.slot, lane] | run.blocks.model[leaf_at(run, group, place)]
            fit = group.rank, scratch.by_lane[LOG_BAYES, lane], min(scratch.q[place, lane], 1.0)
            for pair in range(len(weights.channel)):
                score = scratch.weight[row, lane] + weights.by_size[pair, group.size]
                if weights.channel[pair] == channel and -math.inf < score >= run.top.floor[pair]:
                    push(run.top, pair, score, model, fit)
        wanted = entry_level(run, channel, group.size)
