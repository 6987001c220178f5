"""Everything that is done with one batch: sixteen blocks in step, from triangles to sums."""

import math

from clusterbf.kernel.common.arrays import (
    COLUMNS,
    EFFECTIVE,
    FILLED,
    KEY_DEPTH,
    KEY_SIZE,
    LANE_TOTAL,
    LEVEL,
    LOW,
    NEXT,
    TILT,
    Group,
    Int,
    Real,
    Run,
    Tree,
    start,
)
from clusterbf.kernel.common.compiling import call, compact, spliced, variable
from clusterbf.kernel.common.lanes import (
    WIDTH,
    from_bits,
    greatest,
    inlined,
    least,
    load,
    smaller,
    spread,
    store,
    to_bits,
    total,
    where,
)
from clusterbf.kernel.common.weights import ceiling, exponentiate, leaf_at, tilt_of
from clusterbf.kernel.full.draws import arrive
from clusterbf.kernel.full.tally import tally
from clusterbf.kernel.full.top import entry_level, offer

_ROUNDING = 1e-6
_TRUSTED = 1.0
"""From this far above a negligible log weight, a window's weights can tell the best models."""


@inlined
def set_out(run: Run, slot: int) -> None:
    """Readies a slot's lanes. An empty lane copies the first, with an infinite Q."""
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
    effective, columns = spread(0.0), spread(0.0)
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
    """Whether a model of this size, and with so many independent columns, can be allowed."""
    return size <= tree.max_size and independent <= tree.max_columns


@inlined
def count(run: Run, slot: int) -> bool:
    """Counts the batch's models by size, and makes Q infinite for those that are ruled out singly.

    That is by heredity, by rivals, or by dependent columns, of which one lane can have more than
    another. Returns whether any may have been.
    """
    tree, blocks, queue, scratch, sums = run.tree, run.blocks, run.queue, run.scratch, run.sums
    depth, size, rank, filled = queue.key[slot]
    forbidden, columns = 0, load(scratch.by_lane, COLUMNS)
    singly = False
    for lane in range(filled):
        forbidden |= queue.forbidden[slot, lane]
    for index in range(blocks.first_group[depth], blocks.first_group[depth + 1]):
        added, width, first, last = blocks.groups[index]
        models = filled * (last - first)
        ruled_out = 0 if may_fit(tree, size + added, rank + width) else models
        too_wide = to_bits(columns > float(tree.max_columns - width))
        if (forbidden or too_wide) and not ruled_out:
            singly = True
            for place in range(first, last):
                leaf, lanes = blocks.leaf[(1 << depth) + place], 0
                for lane in range(filled):
                    barred = leaf & queue.forbidden[slot, lane] | too_wide >> lane & 1 != 0
                    lanes |= barred << lane
                    ruled_out += barred
                store(scratch.q, place, where(from_bits(lanes), math.inf, load(scratch.q, place)))
        sums.walked[size + added] += models - ruled_out
        sums.passed[size + added] += ruled_out
    return singly


@inlined
def find_lowest(run: Run, depth: int) -> None:
    blocks, scratch = run.blocks, run.scratch
    for index in range(blocks.first_group[depth], blocks.first_group[depth + 1]):
        lowest, (_, _, first, last) = spread(math.inf), blocks.groups[index]
        for place in range(first, last):
            lowest = smaller(lowest, load(scratch.q, place))
        store(scratch.lowest, index, lowest)


@inlined
def group_at(run: Run, slot: int, channel: int, index: int, lost: int) -> Group:
    """Its rank is −1 if it can hold no allowed model."""
    depth, size, rank, _ = run.queue.key[slot]
    added, width, first, last = run.blocks.groups[index]
    k = min(rank + width, run.tree.residual_df) - lost
    allowed = k >= rank and may_fit(run.tree, size + added, rank + width)
    return Group(slot, depth, channel, size + added, k if allowed else -1, width, first, last)


@inlined
def heaviest(run: Run, group: Group, q: float) -> float:
    """A bound on the log weight of the group's models, if none has a smaller Q."""
    added = group.size - run.queue.key[group.slot, KEY_SIZE]
    tilt = run.limits.tilt_peak[group.channel, group.depth, added]
    tilt += greatest(load(run.scratch.by_lane, TILT))
    return ceiling(run.tree, run.weights, group.channel, group.rank, q) + tilt + _ROUNDING


@inlined
def set_tilts(run: Run, slot: int, channel: int) -> None:
    depth = run.queue.key[slot, KEY_DEPTH]
    for lane in range(WIDTH):
        model = run.queue.model[slot, lane]
        run.scratch.by_lane[TILT, lane] = tilt_of(run.tree, run.weights, channel, model, depth)


@inlined
def is_negligible(run: Run, slot: int) -> bool:
    """Whether a batch of full rank can add nothing to any sum or top K, going by its least Q."""
    depth, q = run.queue.key[slot, KEY_DEPTH], least(load(run.queue.triangles[slot], 0))
    for channel in range(len(run.weights.plain)):
        set_tilts(run, slot, channel)
        for index in range(run.blocks.first_group[depth], run.blocks.first_group[depth + 1]):
            group = group_at(run, slot, channel, index, variable(0))
            if group.rank < 0:
                continue
            negligible = run.weights.negligible[channel, group.size]
            wanted = min(negligible, entry_level(run, channel, group.size))
            if group.rank == run.tree.residual_df or not heaviest(run, group, q) < wanted:
                return False
    return True


@inlined
def find_exact_fit(run: Run, group: Group) -> None:
    for place in range(group.first, group.last):
        for lane in range(WIDTH):
            if run.scratch.q[place, lane] < run.tree.exact_fit:
                leaf = leaf_at(run, group, place)
                run.sums.exact[0] = run.queue.model[group.slot, lane] | run.blocks.model[leaf]


def weigh(run: Run, group: Group, lowest: Real) -> float:
    """The stage that sums a group's weights, by window or by table, and offers its best models.

    Returns the log of the sums' unit, or −∞ if they count as none. What the top K wants, which
    depends on timing, changes no sum.
    """
    compact()
    weights, channel, saturated = run.weights, group.channel, group.rank == run.tree.residual_df
    negligible = -math.inf if saturated else weights.negligible[channel, group.size]
    wanted, row = (
        entry_level(run, channel, group.size),
        weights.window[channel, group.size, group.rank],
    )
    if lowest < run.tree.exact_fit and not saturated:
        find_exact_fit(run, group)
    peak = heaviest(run, group, lowest)
    counts, contends = peak >= negligible, peak >= wanted
    in_window = row >= 0 and lowest >= weights.windows[row, LOW]
    level = -math.inf
    if (counts and not in_window) or (contends and wanted < negligible + _TRUSTED):
        level = call(run.stages.table[channel], (run, group, group.first))
        exponentiate(run, group, level)
        if level >= wanted:
            offer(run, group, level)
        contends = False
    if counts and in_window:
        while lowest >= weights.windows[row, NEXT]:
            row += 1
        level = weights.windows[row, LEVEL]
        call(run.stages.window[channel], (run, group, row))
        if contends:
            offer(run, group, level)
    return level if counts else -math.inf


@spliced
def weigh_batch(run: Run, slot: int, lost: int) -> None:
    """Under every channel, the models whose rank is `lost` below their group's."""
    depth, weights, stages = run.queue.key[slot, KEY_DEPTH], run.weights, run.stages
    for channel in range(len(weights.plain)):
        set_tilts(run, slot, channel)
        for index in range(run.blocks.first_group[depth], run.blocks.first_group[depth + 1]):
            group = group_at(run, slot, channel, index, lost)
            lowest, level = least(load(run.scratch.lowest, index)), -math.inf
            if group.rank >= 0 and lowest < math.inf:
                level = call(stages.weigh, (run, group, lowest))
            whole = total(load(run.scratch.by_lane, LANE_TOTAL)) if level > -math.inf else 0.0
            run.scratch.levels[index] = level if whole else -math.inf
            if whole and stages.locate:
                call(stages.locate, (run, group, level))
            elif whole:
                tally(run, group, level, whole)
                arrive(run, group, level, whole)
        for pair in range(len(run.moments.scale)):
            if weights.channel[pair] == channel:
                call(stages.average, (run, slot, pair))


def run_batch(run: Run, slot: Int) -> float:
    """The stage that evaluates the blocks in a slot, and empties it."""
    compact()
    depth, stages, dependent = run.queue.key[slot, KEY_DEPTH], run.stages, 0
    triangles = run.queue.triangles[slot]
    set_out(run, slot)
    for column in range(1, run.tree.edge[depth] + 1):
        dependent |= to_bits(load(triangles, start(column) + column) <= 0.0)
    wanted = dependent or not is_negligible(run, slot)
    quick = wanted and not dependent and stages.fit_by_products != 0
    quick = quick and call(stages.fit_by_products, (run, slot, depth)) > 0
    if wanted and not quick:
        call(stages.fit_dependent if dependent else stages.fit, (run, slot, depth))
    if wanted and stages.dilute:
        call(stages.dilute, (run, slot, depth))
    singly = count(run, slot)
    lost = most = variable(0)
    while wanted and lost <= most:
        if dependent:
            most = int(call(stages.select_rank, (run, slot, lost)))
        if singly or not quick:
            find_lowest(run, depth)
        weigh_batch(run, slot, lost)
        lost += 1
    run.queue.key[slot, FILLED] = 0
    return 0.0
