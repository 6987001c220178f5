"""Evaluates a batch: sixteen subtrees in SIMD lanes, from their triangular factors to the sums.

First Q = SSE/SSE0 is computed for every leaf, by Cholesky updates where they are accurate enough
and by Givens rotations otherwise. Then each group of leaves with one size and rank gets its
weights, from a window or a table, and goes into the sums, the top K, the draws and the moments. B
falls as Q rises, so a group or a batch whose least Q gives a negligible weight is only counted.
"""

import math

from clusterbf.kernel.common.arrays import LEVEL, LOW, NEXT, Int, Real
from clusterbf.kernel.common.compiling import call, compact, spliced, unliteral
from clusterbf.kernel.common.lanes import (
    WIDTH,
    broadcast,
    from_bits,
    inlined,
    lane_max,
    lane_min,
    lane_sum,
    load,
    minimum,
    store,
    to_bits,
    where,
)
from clusterbf.kernel.full.arrays import (
    COLUMNS,
    EFFECTIVE,
    FILLED,
    KEY_DEPTH,
    KEY_SIZE,
    LANE_TOTAL,
    LOG_ODDS,
    Group,
    Tree,
    TreeRun,
    start,
)
from clusterbf.kernel.full.draws import add_arrivals
from clusterbf.kernel.full.sums import accumulate
from clusterbf.kernel.full.top import top_threshold, update_top
from clusterbf.kernel.full.weights import (
    decided_log_odds,
    exponentiate,
    leaf_at,
    max_log_bayes_factor,
)

_BOUND_SLACK = 1e-6
"""Added to a bound on a log weight, to cover its rounding error."""
_WINDOW_MARGIN = 1.0
"""So far above a negligible log weight, a window can screen for the top K.
"""


@inlined
def prepare_lanes(run: TreeRun, slot: int) -> None:
    """Sums each lane's decided terms. An empty lane copies the first, with an infinite Q."""
    tree, queue, scratch = run.tree, run.queue, run.scratch
    depth, filled = queue.key[slot, KEY_DEPTH], queue.key[slot, FILLED]
    triangles = queue.triangles[slot]
    used = from_bits((1 << filled) - 1)
    if filled < WIDTH:
        for entry in range(start(tree.edge[-1 if queue.decided else depth] + 1)):
            store(triangles, entry, where(used, load(triangles, entry), triangles[entry, 0]))
        store(triangles, 0, where(used, load(triangles, 0), math.inf))
        for lane in range(filled, WIDTH):
            queue.model[slot, lane] = queue.model[slot, 0]
    effective, columns = broadcast(0.0), broadcast(0.0)
    for upper in range(depth + 1, len(tree.term)):
        lanes = 0
        for lane in range(WIDTH):
            lanes |= (queue.model[slot, lane] >> tree.term[upper] & 1) << lane
        scratch.holds[upper] = lanes
        effective += where(from_bits(lanes), tree.effective[upper], 0.0)
        columns += where(from_bits(lanes), tree.edge[upper] - tree.edge[upper - 1], 0.0)
    store(scratch.by_lane, EFFECTIVE, effective)
    store(scratch.by_lane, COLUMNS, columns)


@inlined
def may_fit(tree: Tree, size: int, independent: int) -> bool:
    """Whether a model of this size and rank can be within the limits on terms and columns."""
    return size <= tree.max_size and independent <= tree.max_columns


@inlined
def count(run: TreeRun, slot: int) -> bool:
    """Counts the batch's models by size, and makes Q infinite for those that are ruled out singly.

    Heredity, exclusive sets and the limit on columns can each rule a leaf out in some lanes only.
    Returns whether any may have been.
    """
    tree, blocks, queue, scratch, sums = run.tree, run.blocks, run.queue, run.scratch, run.sums
    depth, size, rank, filled = queue.key[slot]
    ruled_out_bits, columns = 0, load(scratch.by_lane, COLUMNS)
    singly = False
    for lane in range(filled):
        ruled_out_bits |= queue.ruled_out_bits[slot, lane]
    for index in range(blocks.first_group[depth], blocks.first_group[depth + 1]):
        added, width, first, last = blocks.groups[index]
        models = filled * (last - first)
        ruled_out = 0 if may_fit(tree, size + added, rank + width) else models
        too_wide = to_bits(columns > float(tree.max_columns - width))
        if (ruled_out_bits or too_wide) and not ruled_out:
            singly = True
            for position in range(first, last):
                leaf, lanes = blocks.leaf[(1 << depth) + position], 0
                for lane in range(filled):
                    barred = leaf & queue.ruled_out_bits[slot, lane] | too_wide >> lane & 1 != 0
                    lanes |= barred << lane
                    ruled_out += barred
                store(
                    scratch.q,
                    position,
                    where(from_bits(lanes), math.inf, load(scratch.q, position)),
                )
        sums.evaluated[size + added] += models - ruled_out
        sums.skipped[size + added] += ruled_out
    return singly


@inlined
def find_lowest(run: TreeRun, depth: int) -> None:
    """Fills `scratch.lowest` with each group's least Q."""
    blocks, scratch = run.blocks, run.scratch
    for index in range(blocks.first_group[depth], blocks.first_group[depth + 1]):
        lowest, (_, _, first, last) = broadcast(math.inf), blocks.groups[index]
        for position in range(first, last):
            lowest = minimum(lowest, load(scratch.q, position))
        store(scratch.lowest, index, lowest)


@inlined
def group_at(run: TreeRun, slot: int, channel: int, index: int, lost: int) -> Group:
    """A group's models of `lost` ranks below full. Its rank is −1 if none can be allowed."""
    depth, size, rank, _ = run.queue.key[slot]
    added, width, first, last = run.blocks.groups[index]
    k = min(rank + width, run.tree.residual_df) - lost
    allowed = k >= rank and may_fit(run.tree, size + added, rank + width)
    return Group(slot, depth, channel, size + added, k if allowed else -1, width, first, last)


@inlined
def max_log_weight(run: TreeRun, group: Group, q: float) -> float:
    """An upper bound on the log weight of the group's models, if none has a Q below `q`."""
    added = group.size - run.queue.key[group.slot, KEY_SIZE]
    log_odds = run.limits.log_odds_max[group.channel, group.depth, added]
    log_odds += lane_max(load(run.scratch.by_lane, LOG_ODDS))
    return (
        max_log_bayes_factor(run.tree, run.weights, group.channel, group.rank, q)
        + log_odds
        + _BOUND_SLACK
    )


@inlined
def set_log_odds(run: TreeRun, slot: int, channel: int) -> None:
    """Sums the prior log odds of each lane's decided terms."""
    depth = run.queue.key[slot, KEY_DEPTH]
    for lane in range(WIDTH):
        model = run.queue.model[slot, lane]
        run.scratch.by_lane[LOG_ODDS, lane] = decided_log_odds(
            run.tree, run.weights, channel, model, depth
        )


@inlined
def is_negligible(run: TreeRun, slot: int) -> bool:
    """Whether a batch of full rank can add nothing to any sum or top K, going by its least Q."""
    depth, q = run.queue.key[slot, KEY_DEPTH], lane_min(load(run.queue.triangles[slot], 0))
    for channel in range(len(run.weights.plain)):
        set_log_odds(run, slot, channel)
        for index in range(run.blocks.first_group[depth], run.blocks.first_group[depth + 1]):
            group = group_at(run, slot, channel, index, unliteral(0))
            if group.rank < 0:
                continue
            negligible = run.weights.negligible[channel, group.size]
            wanted = min(negligible, top_threshold(run, channel, group.size))
            if group.rank == run.tree.residual_df or not max_log_weight(run, group, q) < wanted:
                return False
    return True


@inlined
def find_exact_fit(run: TreeRun, group: Group) -> None:
    """Records a model of the group that fits exactly, which ends the enumeration."""
    for position in range(group.first, group.last):
        for lane in range(WIDTH):
            if run.scratch.q[position, lane] < run.tree.exact_fit:
                leaf = leaf_at(run, group, position)
                run.sums.exact[0] = run.queue.model[group.slot, lane] | run.blocks.model[leaf]


def weigh(run: TreeRun, group: Group, lowest: Real) -> float:
    """The stage that computes and sums a group's weights, and updates the top K from it.

    Returns the log of the sums' unit, or −∞ if they are negligible. The top K's threshold depends
    on the timing of other chunks, so it must never decide whether the sums come from window or
    table.
    """
    compact()
    weights, channel, saturated = run.weights, group.channel, group.rank == run.tree.residual_df
    negligible = -math.inf if saturated else weights.negligible[channel, group.size]
    wanted, row = (
        top_threshold(run, channel, group.size),
        weights.window[channel, group.size, group.rank],
    )
    if lowest < run.tree.exact_fit and not saturated:
        find_exact_fit(run, group)
    peak = max_log_weight(run, group, lowest)
    counts, contends = peak >= negligible, peak >= wanted
    in_window = row >= 0 and lowest >= weights.windows[row, LOW]
    level = -math.inf
    if (counts and not in_window) or (contends and wanted < negligible + _WINDOW_MARGIN):
        level = call(run.stages.table[channel], (run, group, group.first))
        exponentiate(run, group, level)
        if level >= wanted:
            update_top(run, group, level)
        contends = False
    if counts and in_window:
        while lowest >= weights.windows[row, NEXT]:
            row += 1
        level = weights.windows[row, LEVEL]
        call(run.stages.window[channel], (run, group, row))
        if contends:
            update_top(run, group, level)
    return level if counts else -math.inf


@spliced
def weigh_batch(run: TreeRun, slot: int, lost: int) -> None:
    """Adds up the models whose rank is `lost` below their group's, under every channel."""
    depth, weights, stages = run.queue.key[slot, KEY_DEPTH], run.weights, run.stages
    for channel in range(len(weights.plain)):
        set_log_odds(run, slot, channel)
        for index in range(run.blocks.first_group[depth], run.blocks.first_group[depth + 1]):
            group = group_at(run, slot, channel, index, lost)
            lowest, level = lane_min(load(run.scratch.lowest, index)), -math.inf
            if group.rank >= 0 and lowest < math.inf:
                level = call(stages.weigh, (run, group, lowest))
            whole = lane_sum(load(run.scratch.by_lane, LANE_TOTAL)) if level > -math.inf else 0.0
            run.scratch.levels[index] = level if whole else -math.inf
            if whole and stages.locate:
                call(stages.locate, (run, group, level))
            elif whole:
                accumulate(run, group, level, whole)
                add_arrivals(run, group, level, whole)
        for pair in range(len(run.moments.scale)):
            if weights.channel[pair] == channel:
                call(stages.average, (run, slot, pair))


def run_batch(run: TreeRun, slot: Int) -> float:
    """The stage that evaluates the blocks in a slot, and empties it."""
    compact()
    depth, stages, dependent = run.queue.key[slot, KEY_DEPTH], run.stages, 0
    triangles = run.queue.triangles[slot]
    prepare_lanes(run, slot)
    for column in range(1, run.tree.edge[depth] + 1):
        dependent |= to_bits(load(triangles, start(column) + column) <= 0.0)
    wanted = dependent or not is_negligible(run, slot)
    by_cholesky = wanted and not dependent and stages.fit_by_cholesky != 0
    by_cholesky = by_cholesky and call(stages.fit_by_cholesky, (run, slot, depth)) > 0
    if wanted and not by_cholesky:
        call(stages.fit_dependent if dependent else stages.fit, (run, slot, depth))
    if wanted and stages.dilute:
        call(stages.dilute, (run, slot, depth))
    singly = count(run, slot)
    lost = most = unliteral(0)
    while wanted and lost <= most:
        if dependent:
            most = int(call(stages.select_rank, (run, slot, lost)))
        if singly or not by_cholesky:
            find_lowest(run, depth)
        weigh_batch(run, slot, lost)
        lost += 1
    run.queue.key[slot, FILLED] = 0
    return 0.0
