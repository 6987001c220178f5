"""Steps down the tree. Including a term is free: its rows are dropped. Excluding it is here."""

import numpy as np

from clusterbf.kernel.lanes import Lanes, inlined, load, step, store
from clusterbf.kernel.layout import Blocks, Scratch, Tree, start


@inlined
def rotation(weight: Lanes, x: Lanes, pivot: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Gentleman's rotation, with no square root: the new pivot, and what it keeps and takes."""
    pull = weight * x
    grown = pivot + pull * x
    inverse = 1.0 / grown
    return grown, pivot * inverse, pull * inverse


@inlined
def exclude(work: np.ndarray, tree: Tree, source: int, depth: int) -> int:
    """Rotates the rows of the term at `depth` into the rows below. Returns where the result is.

    The start of `work` holds the row in flight. In a flat `work`, a dependent column has a row
    of zeros until enough is rotated into it. Blocks in lanes have no dependent columns.
    """
    columns, target = tree.edge[depth - 1], tree.buffer[depth - 1]
    old = source
    for leaving in range(tree.edge[depth], columns, -1):
        row = source + start(leaving)
        weight = load(work, row + leaving)
        for column in range(columns, 0, -1):
            at = start(column)
            x = load(work, row + column)
            grown, keep, take = rotation(weight, x, load(work, old + at + column))
            if work.ndim == 1:  # noqa: SIM102 (numba must see this test alone to prune it)
                if grown <= tree.floors[column]:
                    grown, keep, take = 0.0, 1.0, 0.0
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


@inlined
def rank_gain(work: np.ndarray, source: int, first: int, last: int) -> int:
    """The number of independent columns above `first`, up to `last`."""
    gain = 0
    for column in range(first + 1, last + 1):
        gain += work[source + start(column) + column] > 0
    return gain


@step
def reach(tree: Tree, work: np.ndarray, sources: np.ndarray, model: int, depth: int) -> int:
    """Walks from the root to a node, noting each triangle's place by depth. Returns its rank."""
    p = len(tree.edge) - 1
    source, rank = tree.buffer[p], 0
    for entry in range(len(tree.root)):
        work[source + entry] = tree.root[entry]
    for t in range(p, depth, -1):
        sources[t] = source
        if model >> tree.term[t] & 1:
            rank += rank_gain(work, source, tree.edge[t - 1], tree.edge[t])
        else:
            source = exclude(work, tree, source, t)
    sources[depth] = source
    return rank


@inlined
def advance(tree: Tree, scratch: Scratch, leaf: int, bottom: int) -> None:
    """Moves a batch to the node at depth `bottom` above `leaf`, from the one after it.

    Leaves are visited from the last to the first, so the lowest zero bit is the term that
    leaves, and all the terms below it come back in.
    """
    depth = bottom + 1
    while leaf >> (depth - 1) & 1:
        depth += 1
    target = exclude(scratch.lower, tree, scratch.source[depth], depth)
    for below in range(bottom, depth):
        scratch.source[below] = target


@inlined
def last_one(q: np.ndarray, place: np.ndarray, at: int, y: Lanes, d: Lanes, u: Lanes) -> None:
    """Q with and without the last column."""
    store(q, place[at + 1], y)
    store(q, place[at], y + d * u * u)


@inlined
def last_two(q: np.ndarray, place: np.ndarray, at: int, y: Lanes, one: Lanes, two: Lanes) -> None:
    """Q of the four ways to decide the last two columns, whose rows are `one` and `two`."""
    u10, d1 = one
    u20, u21, d2 = two
    last_one(q, place, at + 2, y, d1, u10)
    grown, keep, take = rotation(d2, u21, d1)
    x = u20 - u21 * u10
    last_one(q, place, at, y + d2 * keep * x * x, grown, keep * u10 + take * u20)


@inlined
def last_three(q: np.ndarray, place: np.ndarray, at: int, work: np.ndarray, source: int) -> None:
    """Q of the eight ways to decide the last three columns: `exclude`, written out."""
    y, u10, d1 = load(work, source), load(work, source + 1), load(work, source + 2)
    u20, u21, d2 = load(work, source + 3), load(work, source + 4), load(work, source + 5)
    last_two(q, place, at + 4, y, (u10, d1), (u20, u21, d2))
    x0, x1, x2 = load(work, source + 6), load(work, source + 7), load(work, source + 8)
    weight = load(work, source + 9)
    d2, keep, take = rotation(weight, x2, d2)
    two = keep * u20 + take * x0, keep * u21 + take * x1, d2
    x0, x1, weight = x0 - x2 * u20, x1 - x2 * u21, weight * keep
    d1, keep, take = rotation(weight, x1, d1)
    one = keep * u10 + take * x0, d1
    x0 = x0 - x1 * u10
    last_two(q, place, at, y + weight * keep * x0 * x0, one, two)


@inlined
def begin(tree: Tree, scratch: Scratch, depth: int) -> None:
    """Puts a batch at its last leaf, which includes every term."""
    for below in range(depth + 1):
        scratch.source[below] = tree.buffer[depth]


@step
def fit_batch(tree: Tree, blocks: Blocks, scratch: Scratch, depth: int) -> None:
    """Fills `scratch.q` for every leaf of the batch whose triangle is at its depth's buffer."""
    bottom = 3 if depth >= 3 and tree.edge[3] == 3 else 0
    leaves = 1 << depth
    begin(tree, scratch, depth)
    for leaf in range(leaves - (1 << bottom), -1, -(1 << bottom)):
        if leaf + (1 << bottom) < leaves:
            advance(tree, scratch, leaf, bottom)
        source = scratch.source[bottom]
        if bottom:
            last_three(scratch.q, blocks.place, leaves + leaf, scratch.lower, source)
        else:
            store(scratch.q, blocks.place[leaves + leaf], load(scratch.lower, source))
