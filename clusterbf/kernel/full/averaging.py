"""Exact model averaging of a batch, by a recursion from the leaves of the tree to its root.

`kernel.full.moments` has the recursion's formulas. Each leaf starts a state, a node's state is the
mixture of its two children's, and every included column on the way up adds one coefficient. Within
a block that costs O(1) for each model, and from a block to the root O(c³) for c columns.
"""

import math
from functools import cache

import numpy as np

from clusterbf.kernel.common.arrays import Int
from clusterbf.kernel.common.compiling import call, compact, unliteral
from clusterbf.kernel.common.lanes import (
    add,
    from_bits,
    inlined,
    load,
    minimum,
    store,
    where,
)
from clusterbf.kernel.full.arrays import KEY_DEPTH, KEY_SIZE, Tree, TreeRun, TreeScratch, start
from clusterbf.kernel.full.givens import advance, begin
from clusterbf.kernel.full.leaf_moments import average_leaves
from clusterbf.kernel.full.leaves import Stage
from clusterbf.kernel.full.moments import (
    MIN_WEIGHT,
    NOISE,
    WEIGHT,
    WITHIN,
    StateRows,
    add_joint,
    combine,
    extend,
    join,
    rows_of,
)


@inlined
def one_model(run: TreeRun, rows: StateRows, at: int, leaf: int) -> None:
    """Writes the state of one leaf, whose only variable is −t, at the row `at`.

    `leaf` is an index into the arrays of `Blocks`. Given u = 1 − t, E[σ²] = (u + tQ)/(n − k0 − 2).
    """
    scratch, position = run.scratch, load(run.blocks.position, leaf)
    weight = load(scratch.weight, position) * scratch.factors[load(run.blocks.group, leaf)]
    weight = where(weight > MIN_WEIGHT, weight, 0.0)
    q = minimum(load(scratch.q, position), 1.0)
    u, variance = load(scratch.mean, position), weight * load(scratch.variance, position)
    noise = weight * (u + (1.0 - u) * q)
    scatter = ((1.0 - u) * noise - variance * (1.0 - q)) * run.moments.inverse_df[0]
    store(scratch.states, at, u - 1.0)
    store(scratch.states, at + rows.sums + WEIGHT, weight)
    store(scratch.states, at + rows.sums + NOISE, noise)
    store(scratch.states, at + rows.sums + WITHIN, scatter)
    store(scratch.states, at + rows.covariance, variance)


@cache
def recursion_stage(digits: str) -> Stage:
    """The stage that computes a block's state, in post-order, with `scratch.states` as its stack.

    The result is first on the stack. The last terms, whose widths are the `digits`, are unrolled.
    """
    unrolled_terms = len(digits)

    def recurse(run: TreeRun, slot: Int, pair: Int) -> float:
        compact()
        tree, blocks, scratch, rows = run.tree, run.blocks, run.scratch, rows_of(run)
        joint, states = run.moments.joint[pair * 3 * start(len(tree.edge)) :], scratch.states
        depth = run.queue.key[slot, KEY_DEPTH]
        bottom, leaves, at = (
            unrolled_terms if depth >= unrolled_terms else 0,
            1 << depth,
            unliteral(0),
        )
        begin(run, slot, depth)
        for leaf in range(leaves - (1 << bottom), -1, -(1 << bottom)):
            if leaf + (1 << bottom) < leaves:
                advance(tree, scratch, leaf, bottom, False)
                at += rows.length
            if bottom:
                node = scratch.lower[scratch.source[bottom] :], blocks.position[leaves + leaf :]
                units = blocks.group[leaves + leaf :], scratch.factors
                weighed = scratch.q, scratch.weight, scratch.mean, scratch.variance
                own = states[at:]
                state = own, own[rows.sums :], own[rows.terms :], own[rows.covariance :]
                given = node + units + weighed + (run.moments.inverse_df, joint) + state
                average_leaves(digits, given)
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

    return recurse


@inlined
def add_decided_terms(
    tree: Tree, scratch: TreeScratch, joint: np.ndarray, rows: StateRows, depth: int
) -> None:
    """Adds a block's weight to the marginal and joint inclusion sums of the decided terms."""
    states, weight = scratch.states, load(scratch.states, rows.sums)
    for upper in range(depth + 1, len(tree.edge)):
        held = from_bits(scratch.holds[upper])
        for lower in range(1, upper):
            inside = load(states, rows.terms + 2 * lower)
            outside = load(states, rows.terms + 2 * lower + 1)
            both, alone = where(held, inside, 0.0), where(held, outside, 0.0)
            add_joint(joint, start(upper) + lower, both, alone, where(held, 0.0, inside))
        store(states, rows.terms + 2 * upper, where(held, weight, 0.0))
        store(states, rows.terms + 2 * upper + 1, where(held, 0.0, weight))


@inlined
def set_factors(run: TreeRun, slot: int, pair: int) -> float:
    """Fills `scratch.factors`, which take each group's weights to a pair's common unit.

    Returns the log of that unit, which rises if the batch needs it, or −∞ if the batch has no
    weight.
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


def average(run: TreeRun, slot: Int, pair: Int) -> float:
    """The stage that adds a batch, whose weights have been computed, to a pair's moments."""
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
    call(stages.recurse, (run, slot, pair))
    add_decided_terms(tree, scratch, joint, rows, depth)
    for row in range(rows.terms + 2, rows.covariance):
        add(state, row, load(scratch.states, row))
    if stages.export_blocks and call(stages.export_blocks, (run, slot, pair)):
        return 0.0
    # The rows of the columns that a lane had excluded are zero.
    decided, top = run.queue.triangles[slot], unliteral(0)
    for column in range(tree.edge[depth] + 1, tree.edge[-1] + 1):
        extend(scratch.states, top, rows, decided[start(column) :], column)
    if stages.project_minimum_norm:
        call(stages.project_minimum_norm, (run, slot))
    combine(state, top, scratch.states, top, rows, n, n)
    return 0.0
