"""A batch's part in the posterior moments: its states climb from the leaves to the root."""

import math
from functools import cache

import numpy as np

from clusterbf.kernel.common.arrays import KEY_DEPTH, KEY_SIZE, Int, Run, Scratch, Tree, start
from clusterbf.kernel.common.compiling import call, compact, variable
from clusterbf.kernel.common.lanes import (
    PARTS,
    add,
    from_bits,
    inlined,
    load,
    smaller,
    store,
    where,
)
from clusterbf.kernel.full.leaf_moments import average_leaves
from clusterbf.kernel.full.leaves import Stage
from clusterbf.kernel.full.states import (
    NOISE,
    SPREAD,
    TINY,
    WEIGHT,
    StateRows,
    cross,
    extend,
    join,
    mix,
    rows_of,
)
from clusterbf.kernel.full.triangle import advance, begin


@inlined
def one_model(run: Run, rows: StateRows, at: int, leaf: int) -> None:
    """The state of a leaf, which is an index into the arrays of `Blocks`: −t alone."""
    scratch, place = run.scratch, load(run.blocks.place, leaf)
    weight = load(scratch.weight, place) * scratch.factors[load(run.blocks.group, leaf)]
    weight = where(weight > TINY, weight, 0.0)
    q = smaller(load(scratch.q, place), 1.0)
    u, variance = load(scratch.mean, place), weight * load(scratch.variance, place)
    noise = weight * (u + (1.0 - u) * q)
    scatter = ((1.0 - u) * noise - variance * (1.0 - q)) * run.moments.inverse_df[0]
    store(scratch.states, at, u - 1.0)
    store(scratch.states, at + rows.sums + WEIGHT, weight)
    store(scratch.states, at + rows.sums + NOISE, noise)
    store(scratch.states, at + rows.sums + SPREAD, scatter)
    store(scratch.states, at + rows.covariance, variance)


@cache
def climbing(digits: str) -> Stage:
    """The stage that leaves a block's state first in `scratch.states`, which it uses as a stack.

    The terms of these widths are written out.
    """
    written = len(digits)

    def climb(run: Run, slot: Int, pair: Int) -> float:
        compact()
        tree, blocks, scratch, rows = run.tree, run.blocks, run.scratch, rows_of(run)
        joint, states = run.moments.joint[pair * 3 * start(len(tree.edge)) :], scratch.states
        depth = run.queue.key[slot, KEY_DEPTH]
        bottom, leaves, at = written if depth >= written else 0, 1 << depth, variable(0)
        begin(run, slot, depth)
        for leaf in range(leaves - (1 << bottom), -1, -(1 << bottom)):
            if leaf + (1 << bottom) < leaves:
                advance(tree, scratch, leaf, bottom, False)
                at += rows.length
            if bottom:
                node = scratch.lower[scratch.source[bottom] :], blocks.place[leaves + leaf :]
                units = blocks.group[leaves + leaf :], scratch.factors
                weighed = scratch.q, scratch.weight, scratch.mean, scratch.variance
                own = states[at:]
                state = own, own[rows.sums :], own[rows.terms :], own[rows.covariance :]
                given = node + units + weighed + (run.moments.inverse_df, joint) + state
                for part in range(PARTS):
                    average_leaves(digits, part, given)
            else:
                one_model(run, rows, at, leaves + leaf)
            above = bottom + 1
            while above <= depth and not leaf >> (above - 1) & 1:
                at -= rows.length
                join(states, at, rows, joint, above, tree.edge[above] + 1, tree.edge[above - 1] + 1)
                above += 1
            if above <= depth:
                for column in range(tree.edge[above - 1] + 1, tree.edge[above] + 1):
                    row = scratch.lower[scratch.source[above] + start(column) :]
                    extend(states, at, rows, row, column)
        return 0.0

    return climb


@inlined
def add_decided_terms(
    tree: Tree, scratch: Scratch, joint: np.ndarray, rows: StateRows, depth: int
) -> None:
    """Adds the weight with and without each term that the lanes had decided, and each pair."""
    states, weight = scratch.states, load(scratch.states, rows.sums)
    for upper in range(depth + 1, len(tree.edge)):
        held = from_bits(scratch.holds[upper])
        for lower in range(1, upper):
            inside = load(states, rows.terms + 2 * lower)
            outside = load(states, rows.terms + 2 * lower + 1)
            both, alone = where(held, inside, 0.0), where(held, outside, 0.0)
            cross(joint, start(upper) + lower, both, alone, where(held, 0.0, inside))
        store(states, rows.terms + 2 * upper, where(held, weight, 0.0))
        store(states, rows.terms + 2 * upper + 1, where(held, 0.0, weight))


@inlined
def set_factors(run: Run, slot: int, pair: int) -> float:
    """Finds each group's factor in a pair's unit, which may have to rise.

    Returns that unit, or −∞ if the batch weighs nothing.
    """
    blocks, scratch, peak = run.blocks, run.scratch, -math.inf
    depth, size = run.queue.key[slot, KEY_DEPTH], run.queue.key[slot, KEY_SIZE]
    first, last = blocks.first_group[depth], blocks.first_group[depth + 1]
    for group in range(first, last):
        by_size = run.weights.by_size[pair, size + blocks.groups[group, 0]]
        scratch.factors[group] = scratch.levels[group] + by_size
        peak = max(peak, scratch.factors[group])
    if peak == -math.inf:
        return peak
    scale = max(peak, run.moments.scale[pair])
    for group in range(first, last):
        scratch.factors[group] = math.exp(scratch.factors[group] - scale)
    return scale


def average(run: Run, slot: Int, pair: Int) -> float:
    """The stage that adds a slot's weighed batch to a pair's moments."""
    compact()
    tree, scratch, moments, stages, rows = (
        run.tree,
        run.scratch,
        run.moments,
        run.stages,
        rows_of(run),
    )
    depth, scale = run.queue.key[slot, KEY_DEPTH], set_factors(run, slot, pair)
    if scale == -math.inf:
        return 0.0
    cells, n = 3 * start(len(tree.edge)), moments.columns + 1
    state, joint = moments.state[pair * rows.length :], moments.joint[pair * cells :]
    if scale > moments.scale[pair]:
        shrink = math.exp(moments.scale[pair] - scale)
        moments.scale[pair] = scale
        for row in range(rows.sums, rows.length):
            store(state, row, load(state, row) * shrink)
        for row in range(cells):
            store(joint, row, load(joint, row) * shrink)
    call(stages.climb, (run, slot, pair))
    add_decided_terms(tree, scratch, joint, rows, depth)
    for row in range(rows.terms + 2, rows.covariance):
        add(state, row, load(scratch.states, row))
    if stages.hand_over and call(stages.hand_over, (run, slot, pair)):
        return 0.0
    # The rows of the columns that a lane had excluded are zero.
    decided, top = run.queue.triangles[slot], variable(0)
    for column in range(tree.edge[depth] + 1, tree.edge[-1] + 1):
        extend(scratch.states, top, rows, decided[start(column) :], column)
    if stages.shorten:
        call(stages.shorten, (run, slot))
    mix(state, top, scratch.states, top, rows, n, n)
    return 0.0
