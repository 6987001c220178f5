"""The top K models of each pair of priors, in binary heaps with the worst at the root.

A score is log B + log P(model). Equal scores go to the lower model index.
"""

import math

from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.elementary import NEGLIGIBLE
from clusterbf.kernel.common.lanes import WIDTH, compiled, inlined, load, to_bits
from clusterbf.kernel.full.arrays import (
    INDEX,
    LOG_B,
    LOG_BAYES,
    SCORE,
    Group,
    IndexHeaps,
    K,
    Q,
    TreeRun,
)
from clusterbf.kernel.full.weights import leaf_at, log_weights_at

_WINDOW_SLACK = 0.9
"""A window gives at least this share of any weight that is not negligible."""


@inlined
def worse(heaps: IndexHeaps, pair: int, at: int, score: float, model: int) -> bool:
    """Whether the heap's entry at `at` ranks below a model with this score.

    It has no branch, as the choice between two children can't be predicted.
    """
    other = heaps.reals[pair, at, SCORE]
    return (other < score) | ((other == score) & (heaps.ints[pair, at, INDEX] > model))


@inlined
def move(heaps: IndexHeaps, pair: int, source: int, target: int) -> None:
    for j in range(3):
        heaps.reals[pair, target, j] = heaps.reals[pair, source, j]
    for j in range(2):
        heaps.ints[pair, target, j] = heaps.ints[pair, source, j]


@inlined
def make_room(heaps: IndexHeaps, pair: int, score: float, model: int) -> int:
    """Sifts the heap to open a hole for a model. Returns the hole, or −1 if it is not wanted."""
    count = heaps.filled[pair]
    if count < heaps.reals.shape[1]:
        heaps.filled[pair] += 1
        hole = count
        while hole and not worse(heaps, pair, (hole - 1) >> 1, score, model):
            move(heaps, pair, (hole - 1) >> 1, hole)
            hole = (hole - 1) >> 1
        return hole
    hole, child = unliteral(-1), unliteral(0)
    while child < count and worse(heaps, pair, child, score, model):
        if hole >= 0:
            move(heaps, pair, child, hole)
        hole, child = child, 2 * child + 1
        if child + 1 < count:
            left = heaps.reals[pair, child, SCORE], heaps.ints[pair, child, INDEX]
            child += worse(heaps, pair, child + 1, left[0], left[1])
    return hole


@compiled
def push(
    heaps: IndexHeaps, pair: int, score: float, model: int, fit: tuple[int, float, float]
) -> None:
    """Inserts a model if it ranks high enough. Its `fit` is k, log B and Q."""
    compact()
    at = make_room(heaps, pair, score, model)
    if at < 0:
        return
    reals, ints = heaps.reals[pair, at], heaps.ints[pair, at]
    reals[SCORE], ints[INDEX] = score, model
    ints[K], reals[LOG_B], reals[Q] = fit
    if heaps.filled[pair] == heaps.reals.shape[1]:
        heaps.threshold[pair] = heaps.reals[pair, 0, SCORE]


@inlined
def top_threshold(run: TreeRun, channel: int, size: int) -> float:
    """The log weight below which no pair's top K wants a model of this size, less rounding."""
    weights, level = run.weights, math.inf
    for pair in range(len(weights.channel)):
        by_size = weights.by_size[pair, size]
        if weights.channel[pair] == channel and by_size > -math.inf:
            threshold = run.top.threshold[pair]
            level = min(level, threshold - by_size - 1e-9 - 1e-13 * abs(threshold))
    return level


@compiled
def update_top(run: TreeRun, group: Group, level: float) -> None:
    """Pushes the best models of a group whose totals by position are in units of exp(level).

    The totals screen the positions, and the scores themselves are then read from the table.
    """
    compact()
    weights, scratch, channel = run.weights, run.scratch, group.channel
    wanted = top_threshold(run, channel, group.size)
    least = _WINDOW_SLACK * math.exp(wanted - level) if wanted - level > NEGLIGIBLE + 1 else 0.0
    for position in range(group.first, group.last):
        if scratch.totals[position] < least:
            continue
        row, _ = log_weights_at(run, group, position)
        lanes = to_bits(load(scratch.weight, row) >= wanted)
        if not lanes:
            continue
        for lane in range(WIDTH):
            if not lanes >> lane & 1:
                continue
            model = (
                run.queue.model[group.slot, lane] | run.blocks.model[leaf_at(run, group, position)]
            )
            fit = group.rank, scratch.by_lane[LOG_BAYES, lane], min(scratch.q[position, lane], 1.0)
            for pair in range(len(weights.channel)):
                score = scratch.weight[row, lane] + weights.by_size[pair, group.size]
                if (
                    weights.channel[pair] == channel
                    and -math.inf < score >= run.top.threshold[pair]
                ):
                    push(run.top, pair, score, model, fit)
        wanted = top_threshold(run, channel, group.size)
