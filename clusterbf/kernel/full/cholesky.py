"""Q = SSE/SSE0 for every leaf of a batch, by Cholesky updates of cross-products.

With A the cross-products of the undecided columns and y, excluding a term is free, and including
column c is the Schur complement

    A[i, j] − A[i, c] A[j, c]/A[c, c],

at half the work of a Givens rotation. Cross-products square the condition number, so a batch comes
here only if an error bound allows it. They are packed as a triangle is.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from clusterbf.kernel.common.arrays import Int
from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.lanes import add, broadcast, inlined, load, store, to_bits
from clusterbf.kernel.full.arrays import TreeRun, start
from clusterbf.kernel.full.codegen import Array, Value, unrolled
from clusterbf.kernel.full.leaves import Stage, Triangle, read_positions, read_triangle

_UNIT_ROUNDOFF = 2.0**-53
_MAX_LOG_B_ERROR, _REFERENCE_ROWS = 1e-10, 10_000
"""The error allowed in log B. With more rows it grows, as log B's own rounding error does."""


@inlined
def form_cross_products(run: TreeRun, slot: int, target: int, columns: int) -> None:
    """Writes UᵀDU, for a slot's triangles, to `scratch.lower` from the row `target` on."""
    triangle, work = run.queue.triangles[slot], run.scratch.lower[target:]
    store(work, 0, load(triangle, 0))
    for c in range(1, columns + 1):
        row, pivot = triangle[start(c) :], load(triangle, start(c) + c)
        store(work, start(c) + c, pivot)
        for i in range(c):
            product = pivot * load(row, i)
            store(work, start(c) + i, product)
            for j in range(i + 1):
                add(work, start(i) + j, product * load(row, j))


@inlined
def is_well_conditioned(run: TreeRun, slot: int, source: int, columns: int) -> bool:
    """Whether Cholesky updates keep every log B of the batch within the allowed error.

    Rounding moves a Q by about ε (Q₀ + Σ β²‖v‖²), with Q₀ that of the block's smallest model. The
    sum is at most the fall in Q times the sum of the columns' variance inflation factors.
    """
    triangle, products = run.queue.triangles[slot], run.scratch.lower[source:]
    solved, inflation = run.scratch.point, broadcast(0.0)
    for c in range(1, columns + 1):
        store(solved, c, 1.0)
        squares = load(products, start(c) + c)
        for j in range(c + 1, columns + 1):
            value, row = broadcast(0.0), triangle[start(j) :]
            for i in range(c, j):
                value -= load(row, i) * load(solved, i)
            store(solved, j, value)
            squares += load(products, start(j) + j) * value * value
        inflation += squares / load(triangle, start(c) + c)
    least, most, residual_df = load(triangle, 0), load(products, 0), run.tree.residual_df
    error = (most + (most - least) * inflation) * (_UNIT_ROUNDOFF * residual_df / 2)
    return not to_bits(error > least * (_MAX_LOG_B_ERROR * max(residual_df / _REFERENCE_ROWS, 1.0)))


@inlined
def eliminate(work: np.ndarray, source: int, target: int, c: int, first: int) -> None:
    """The Schur complement of column c, on the rows from `first` on."""
    row = work[source + start(c) :]
    inverse = 1.0 / load(row, c)
    for i in range(first, c):
        slope, at = load(row, i) * inverse, start(i)
        for j in range(i + 1):
            store(work, target + at + j, load(work, source + at + j) - slope * load(row, j))


@inlined
def eliminate_three(work: np.ndarray, source: int, target: int, c: int) -> None:
    """Eliminates columns c, c − 1 and c − 2, with one pass over the rows that are left."""
    eliminate(work, source, target, c, c - 2)
    eliminate(work, target, target, c - 1, c - 2)
    one, two = work[source + start(c) :], work[target + start(c - 1) :]
    three = work[target + start(c - 2) :]
    inverses = 1.0 / load(one, c), 1.0 / load(two, c - 1), 1.0 / load(three, c - 2)
    for i in range(c - 2):
        a, b, d = (
            load(one, i) * inverses[0],
            load(two, i) * inverses[1],
            load(three, i) * inverses[2],
        )
        at = start(i)
        for j in range(i + 1):
            left = load(work, source + at + j) - a * load(one, j) - b * load(two, j)
            store(work, target + at + j, left - d * load(three, j))


@inlined
def include(run: TreeRun, source: int, depth: int) -> int:
    """Eliminates the columns of the term at `depth`. Returns where the result is.

    A wide term's own rows come after that result, and `Tree.buffer` leaves room for them.
    """
    work, target = run.scratch.lower, run.tree.buffer[depth - 1]
    c, last = run.tree.edge[depth], run.tree.edge[depth - 1]
    while c > last:
        if c - last >= 3:
            eliminate_three(work, source, target, c)
            c -= 3
        else:
            eliminate(work, source, target, c, unliteral(0))
            c -= 1
        source = target
    return target


@unrolled
def cholesky_leaves(
    widths: tuple[int, ...], entries: Array, q: Array, position: Array, lowest: Array, group: Array
) -> None:
    """Writes the Q of every leaf of the unrolled levels, and lowers each group's least Q."""
    at = read_positions(position, widths)
    least: dict[Any, tuple[int, Value]] = {}

    def below(rows: Triangle, depth: int, leaf: int) -> None:
        if not depth:
            q[at[leaf]] = value = rows[0][0]
            first, offset = at[leaf]
            least[first] = leaf, (value.minimum(least[first][1]) if offset else value)
            return
        left, width = rows, widths[depth - 1]
        for _ in range(width):
            *left, (*row, pivot) = left
            inverse = 1 / pivot
            # The last column has one slope, which needs no reciprocal.
            slopes = [entry * inverse for entry in row] if len(row) > 1 else [row[0] / pivot]
            left = [
                [a - b * slope for a, b in zip(old, row, strict=False)]
                for old, slope in zip(left, slopes, strict=True)
            ]
        below(rows[:-width], depth - 1, leaf)
        below(left, depth - 1, leaf + (1 << depth - 1))

    below(read_triangle(entries, widths), len(widths), 0)
    for leaf, value in least.values():
        lowest[group[leaf]] = value.minimum(lowest[group[leaf]])


@cache
def cholesky_stage(digits: str) -> Stage:
    """The stage that fills `scratch.q` and `scratch.lowest`, or returns 0 to decline the batch.

    Terms with the widths `digits` are unrolled.
    """
    bottom = len(digits)

    def fit_by_cholesky(run: TreeRun, slot: Int, depth: Int) -> float:
        compact()
        if depth < bottom:
            return 0.0
        tree, scratch, position = run.tree, run.scratch, run.blocks.position[1 << depth :]
        form_cross_products(run, slot, tree.buffer[depth], tree.edge[depth])
        if not is_well_conditioned(run, slot, tree.buffer[depth], tree.edge[depth]):
            return 0.0
        for below in range(depth + 1):
            scratch.source[below] = tree.buffer[depth]
        for group in range(run.blocks.first_group[depth], run.blocks.first_group[depth + 1]):
            store(scratch.lowest, group, math.inf)
        for leaf in range(0, 1 << depth, 1 << bottom):
            if leaf:
                enters = bottom + 1
                while not leaf >> (enters - 1) & 1:
                    enters += 1
                target = include(run, scratch.source[enters], enters)
                for below in range(bottom, enters):
                    scratch.source[below] = target
            given = scratch.lower[scratch.source[bottom] :], scratch.q, position[leaf:]
            groups = scratch.lowest, run.blocks.group[(1 << depth) + leaf :]
            cholesky_leaves(digits, given + groups)
        return 1.0

    return fit_by_cholesky
