"""Exact averaging with linearly dependent columns, and the export of blocks to LAPACK.

The recursion gives a dependent column the coefficient 0. With N an orthogonal basis of the model's
null space, the minimum-norm (Moore-Penrose) solution follows from the projection

    Π = I − N(NᵀN)⁻¹Nᵀ,    E[β] → Π E[β],    Var[β] → Π Var[β] Π.

That loses digits if the model is also nearly singular, and the recursion from a block to the root
is cubic in all the columns. In either case the block's state is *exported*, and
`engines.full.lapack_fallback` adds its decided columns.
"""

import numpy as np

from clusterbf.kernel.common.arrays import Int
from clusterbf.kernel.common.compiling import compact
from clusterbf.kernel.common.lanes import (
    ALL_LANES,
    WIDTH,
    Lanes,
    add,
    broadcast,
    from_bits,
    inlined,
    load,
    maximum,
    store,
    to_bits,
    where,
)
from clusterbf.kernel.full.arrays import KEY_DEPTH, Tree, TreeRun, TreeScratch, start
from clusterbf.kernel.full.moments import MIN_WEIGHT, StateRows, apply_covariance, rows_of

_SMALL_PIVOT = 1e-6
"""The projection gives a variance a relative error of about ε divided by the least pivot."""


@inlined
def ill_conditioned_lanes(tree: Tree, scratch: TreeScratch, decided: np.ndarray, depth: int) -> int:
    """The lanes whose included columns have both a zero pivot and a small positive one."""
    dependent = small = 0
    for upper in range(depth + 1, len(tree.edge)):
        for column in range(tree.edge[upper - 1] + 1, tree.edge[upper] + 1):
            pivot = load(decided, start(column) + column)
            dependent |= scratch.holds[upper] & to_bits(pivot <= 0.0)
            small |= to_bits(pivot > 0.0) & to_bits(pivot < _SMALL_PIVOT)
    return dependent & small


def export_blocks(run: TreeRun, slot: Int, pair: Int) -> float:
    """The stage that moves blocks' states from their lanes to `LaneMoments.records`.

    It returns 1 if no lane is left. Blocks beyond the capacity are only counted, so that the caller
    can try again with enough.
    """
    compact()
    tree, queue, scratch, moments, rows = (
        run.tree,
        run.queue,
        run.scratch,
        run.moments,
        rows_of(run),
    )
    depth, _, rank, _ = queue.key[slot]
    decided = queue.triangles[slot]
    lanes = ill_conditioned_lanes(tree, scratch, decided, depth) if queue.decided else ALL_LANES
    if not lanes:
        return 0.0
    states, n = scratch.states, tree.edge[depth] + 1
    for lane in range(WIDTH):
        if not lanes >> lane & 1 or states[rows.sums, lane] <= 0:
            continue
        blocks, numbers = moments.exported
        moments.exported[0], moments.exported[1] = blocks + 1, numbers + 4 + n + start(n)
        if blocks >= len(moments.nodes) or moments.exported[1] > len(moments.records):
            continue
        node, block = moments.nodes[blocks], moments.records[numbers:]
        node[0], node[1], node[2], node[3] = pair, depth, rank, queue.model[slot, lane]
        block[0] = moments.scale[pair]
        for j in range(3):
            block[1 + j] = states[rows.sums + j, lane]
        for j in range(n):
            block[4 + j] = states[j, lane]
        for j in range(start(n)):
            block[4 + n + j] = states[rows.covariance + j, lane]
    for first, count in ((0, n), (rows.sums, 3), (rows.covariance, start(n))):
        for row in range(first, first + count):
            store(states, row, where(from_bits(lanes), 0.0, load(states, row)))
    return 1.0 if lanes == ALL_LANES else 0.0


@inlined
def dot(left: np.ndarray, right: np.ndarray, n: int) -> Lanes:
    result = broadcast(0.0)
    for i in range(n):
        result += load(left, i) * load(right, i)
    return result


@inlined
def project(scratch: TreeScratch, rows: StateRows, n: int, found: int) -> None:
    """Projects the newest null vector out of the state.

    The vector is first orthogonalised, twice, against the `found` earlier ones.
    """
    states, null = scratch.states, scratch.nulls[2 * found * n :]
    for _ in range(2):
        for earlier in range(found):
            other = scratch.nulls[2 * earlier * n :]
            overlap = dot(other[n:], null, n)
            for i in range(n):
                add(null, i, 0.0 - overlap * load(other, i))
    dual, image = null[n:], null[2 * n :]
    inverse = 1.0 / maximum(dot(null, null, n), MIN_WEIGHT)
    for i in range(n):
        store(dual, i, load(null, i) * inverse)
    for i in range(n):
        store(image, i, apply_covariance(states, rows.covariance, i, dual, n))
    along, half = dot(dual, states, n), dot(dual, image, n) * 0.5
    for i in range(n):
        add(states, i, 0.0 - along * load(null, i))
        add(image, i, 0.0 - half * load(null, i))
        for j in range(i + 1):
            change = load(null, i) * load(image, j) + load(image, i) * load(null, j)
            add(states, rows.covariance + start(i) + j, 0.0 - change)


def project_minimum_norm(run: TreeRun, slot: Int) -> float:
    """The stage that takes a state from the basic solution to the Moore-Penrose solution."""
    compact()
    tree, scratch, rows = run.tree, run.scratch, rows_of(run)
    depth, decided = run.queue.key[slot, KEY_DEPTH], run.queue.triangles[slot]
    n, found = tree.edge[-1] + 1, 0
    for upper in range(depth + 1, len(tree.edge)):
        for column in range(tree.edge[upper - 1] + 1, tree.edge[upper] + 1):
            lanes = scratch.holds[upper] & to_bits(load(decided, start(column) + column) <= 0.0)
            if not lanes:
                continue
            null = scratch.nulls[2 * found * n :]
            for i in range(column):
                store(null, i, 0.0)
            store(null, column, where(from_bits(lanes), 1.0, 0.0))
            for i in range(column + 1, n):
                store(null, i, 0.0 - dot(decided[start(i) :], null, i))
            project(scratch, rows, n, found)
            found += 1
    return 0.0
