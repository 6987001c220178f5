"""Updates of a node's triangular factor by Gentleman's square-root-free Givens rotations.

Including the next term is free: its rows are dropped. Excluding it deletes its columns, so its rows
are rotated into those below. A row x of weight w enters a row U with the pivot D as

    D' = D + w x_c²,    U' = (D U + w x_c x)/D',    x' = x − x_c U,    w' = w D/D'.

No model is more than p such steps from the root, so rounding errors don't build up.
"""

import numpy as np

from clusterbf.kernel.common.compiling import compact
from clusterbf.kernel.common.lanes import Lanes, compiled, inlined, load, out_of_line, store, where
from clusterbf.kernel.full.arrays import Tree, TreeRun, TreeScratch, start


def rotation(weight: Lanes, x: Lanes, pivot: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """One rotation: the new pivot D', and the multiples of U and of x that make U'."""
    pull = weight * x
    grown = pivot + pull * x
    inverse = 1.0 / grown
    return grown, pivot * inverse, pull * inverse


_rotation = inlined(rotation)


@inlined
def exclude(work: np.ndarray, tree: Tree, source: int, depth: int, guarded: bool) -> int:
    """Rotates the rows of the term at `depth` into the rows below. Returns where the result is.

    The start of `work` holds the row that is being rotated. If `guarded`, there may be dependent
    columns. Such a column has a row of zeros until its pivot passes `Tree.min_pivot`.
    """
    columns, target = tree.edge[depth - 1], tree.buffer[depth - 1]
    old = source
    for leaving in range(tree.edge[depth], columns, -1):
        row = source + start(leaving)
        weight = load(work, row + leaving)
        for column in range(columns, 0, -1):
            at = start(column)
            x = load(work, row + column)
            grown, keep, take = _rotation(weight, x, load(work, old + at + column))
            if guarded:
                pivots = grown > tree.min_pivot[column]
                grown, take = where(pivots, grown, 0.0), where(pivots, take, 0.0)
                keep = where(pivots, keep, 1.0)
            store(work, target + at + column, grown)
            weight = weight * keep
            for j in range(column):
                moving, staying = load(work, row + j), load(work, old + at + j)
                store(work, j, moving - x * staying)
                store(work, target + at + j, keep * staying + take * moving)
            row = 0
        x = load(work, row)
        store(work, target, load(work, old) + weight * x * x)
        old = target
    return target


@compiled
def exclude_one(work: np.ndarray, tree: Tree, source: int, depth: int) -> int:
    """`exclude` for a single node, in a flat `work`."""
    out_of_line()
    return exclude(work, tree, source, depth, True)


@inlined
def rank_gain(work: np.ndarray, source: int, first: int, last: int) -> int:
    """The number of independent columns above `first`, up to `last`."""
    gain = 0
    for column in range(first + 1, last + 1):
        gain += work[source + start(column) + column] > 0
    return gain


@compiled
def reach(tree: Tree, work: np.ndarray, sources: np.ndarray, model: int, depth: int) -> int:
    """Descends from the root to a node, and returns its rank. `sources` gets the offsets."""
    compact()
    p = len(tree.edge) - 1
    source, rank = tree.buffer[p], 0
    for entry in range(len(tree.root)):
        work[source + entry] = tree.root[entry]
    for t in range(p, depth, -1):
        sources[t] = source
        if model >> tree.term[t] & 1:
            rank += rank_gain(work, source, tree.edge[t - 1], tree.edge[t])
        else:
            source = exclude_one(work, tree, source, t)
    sources[depth] = source
    return rank


@inlined
def advance(tree: Tree, scratch: TreeScratch, leaf: int, bottom: int, guarded: bool) -> int:
    """Moves a batch to the node at depth `bottom` above `leaf`, from the one after it.

    Leaves are visited from the last to the first, so the lowest zero bit is the term that
    leaves, and all the terms below it come back in. Returns that term's depth.
    """
    depth = bottom + 1
    while leaf >> (depth - 1) & 1:
        depth += 1
    target = exclude(scratch.lower, tree, scratch.source[depth], depth, guarded)
    for below in range(bottom, depth):
        scratch.source[below] = target
    return depth


@inlined
def begin(run: TreeRun, slot: int, depth: int) -> None:
    """Puts a batch at its last leaf, which includes every term."""
    top = run.tree.buffer[depth]
    for entry in range(start(run.tree.edge[depth] + 1)):
        store(run.scratch.lower, top + entry, load(run.queue.triangles[slot], entry))
    for below in range(depth + 1):
        run.scratch.source[below] = top
