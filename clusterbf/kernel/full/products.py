"""Q for every leaf of a batch, from the cross-products of its undecided columns and y.

Leaving a term out is then free, and taking it in is a step of Cholesky's method, with half the
work of a rotation. That squares the condition number, so a batch comes here only if it can spare
the digits. Cross-products are packed as a triangle is.
"""

import math
from functools import cache

import numpy as np

from clusterbf.kernel.common.arrays import Int, Run, start
from clusterbf.kernel.common.compiling import compact, variable
from clusterbf.kernel.common.lanes import PARTS, add, inlined, load, spread, store, to_bits
from clusterbf.kernel.full.codegen import Array, Value, written_out
from clusterbf.kernel.full.leaves import Stage, Triangle, read_triangle

_ROUNDING = 2.0**-53
_LOG_B_ERROR, _ROWS_AT_THAT = 1e-10, 10_000
"""With more rows, log B's own rounding error is larger, and this grows with it."""


@inlined
def multiply_out(run: Run, slot: int, target: int, columns: int) -> None:
    """The cross-products of a slot's triangles."""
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
def keeps_digits(run: Run, slot: int, source: int, columns: int) -> bool:
    """Whether no log B of the batch would move by more than is allowed.

    Rounding moves a Q by about ε (Q₀ + Σ β²‖v‖²), with Q₀ that of the block's smallest model. The
    sum is at most the fall in Q times the sum of the columns' variance inflation factors.
    """
    triangle, products = run.queue.triangles[slot], run.scratch.lower[source:]
    solved, inflation = run.scratch.point, spread(0.0)
    for c in range(1, columns + 1):
        store(solved, c, 1.0)
        squares = load(products, start(c) + c)
        for j in range(c + 1, columns + 1):
            value, row = spread(0.0), triangle[start(j) :]
            for i in range(c, j):
                value -= load(row, i) * load(solved, i)
            store(solved, j, value)
            squares += load(products, start(j) + j) * value * value
        inflation += squares / load(triangle, start(c) + c)
    least, most, residual_df = load(triangle, 0), load(products, 0), run.tree.residual_df
    error = (most + (most - least) * inflation) * (_ROUNDING * residual_df / 2)
    return not to_bits(error > least * (_LOG_B_ERROR * max(residual_df / _ROWS_AT_THAT, 1.0)))


@inlined
def take_in(work: np.ndarray, source: int, target: int, c: int, first: int) -> None:
    """One step of Cholesky's method, for column c, on the rows from `first` on."""
    row = work[source + start(c) :]
    inverse = 1.0 / load(row, c)
    for i in range(first, c):
        slope, at = load(row, i) * inverse, start(i)
        for j in range(i + 1):
            store(work, target + at + j, load(work, source + at + j) - slope * load(row, j))


@inlined
def take_in_three(work: np.ndarray, source: int, target: int, c: int) -> None:
    """Three steps, with one pass over the rows that are left."""
    take_in(work, source, target, c, c - 2)
    take_in(work, target, target, c - 1, c - 2)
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
def include(run: Run, source: int, depth: int) -> int:
    """Takes in the term at `depth`. Returns where the result is.

    A wide term's own rows come after that result, and `Tree.buffer` leaves room for them.
    """
    work, target = run.scratch.lower, run.tree.buffer[depth - 1]
    c, last = run.tree.edge[depth], run.tree.edge[depth - 1]
    while c > last:
        if c - last >= 3:
            take_in_three(work, source, target, c)
            c -= 3
        else:
            take_in(work, source, target, c, variable(0))
            c -= 1
        source = target
    return target


@written_out
def fit_leaves_by_products(
    widths: tuple[int, ...], entries: Array, q: Array, place: Array, lowest: Array, group: Array
) -> None:
    least: dict[tuple[int, ...], tuple[int, Value]] = {}

    def below(rows: Triangle, depth: int, leaf: int) -> None:
        if not depth:
            q[place[leaf]] = value = rows[0][0]
            held = tuple(sorted(width for j, width in enumerate(widths) if leaf >> j & 1))
            least[held] = leaf, (value.smaller(least[held][1]) if held in least else value)
            return
        left, width = rows, widths[depth - 1]
        for _ in range(width):
            *left, (*row, pivot) = left
            inverse = 1 / pivot
            slopes = [entry * inverse for entry in row]
            left = [
                [a - b * slope for a, b in zip(old, row, strict=False)]
                for old, slope in zip(left, slopes, strict=True)
            ]
        below(rows[:-width], depth - 1, leaf)
        below(left, depth - 1, leaf + (1 << depth - 1))

    below(read_triangle(entries, widths), len(widths), 0)
    for leaf, value in least.values():
        lowest[group[leaf]] = value.smaller(lowest[group[leaf]])


@cache
def fitting_by_products(digits: str) -> Stage:
    """As `leaves.fitting`. It fills `scratch.lowest` too, or returns 0 to decline the batch."""
    bottom = len(digits)

    def fit_by_products(run: Run, slot: Int, depth: Int) -> float:
        compact()
        if depth < bottom:
            return 0.0
        tree, scratch, place = run.tree, run.scratch, run.blocks.place[1 << depth :]
        multiply_out(run, slot, tree.buffer[depth], tree.edge[depth])
        if not keeps_digits(run, slot, tree.buffer[depth], tree.edge[depth]):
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
            given = scratch.lower[scratch.source[bottom] :], scratch.q, place[leaf:]
            groups = scratch.lowest, run.blocks.group[(1 << depth) + leaf :]
            for part in range(PARTS):
                fit_leaves_by_products(digits, part, given + groups)
        return 1.0

    return fit_by_products
