"""Q = SSE/SSE0 for every leaf of a batch, by square-root-free Givens rotations.

The last levels of the tree are unrolled for the widths of their terms. There a triangle is a list
of rows (U[c, 0], …, U[c, c − 1], D[c]), and its first row holds the least Q.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from clusterbf.kernel.common.arrays import Int
from clusterbf.kernel.common.lanes import (
    broadcast,
    lane_max,
    load,
    maximum,
    out_of_line,
    store,
    where,
)
from clusterbf.kernel.full.arrays import KEY_DEPTH, KEY_RANK, TreeRun, row_start, start
from clusterbf.kernel.full.codegen import Array, Value, unrolled
from clusterbf.kernel.full.givens import advance, begin, rotation

Triangle = list[list[Value]]
Stage = Callable[..., float]


def read_triangle(entries: Array, widths: tuple[int, ...]) -> Triangle:
    """Loads a packed triangle as a list of rows."""
    return [[entries[row_start(c) + j] for j in range(c + 1)] for c in range(sum(widths) + 1)]


def read_positions(position: Array, widths: tuple[int, ...]) -> list[tuple[Any, int]]:
    """The position of each leaf of the unrolled levels, as a loaded one and a constant offset.

    Those of one group are consecutive, so only the first of each is loaded.
    """
    last: dict[tuple[int, int], tuple[Any, int]] = {}
    positions = []
    for leaf in range(1 << len(widths)):
        group = leaf.bit_count(), sum(width for j, width in enumerate(widths) if leaf >> j & 1)
        first, offset = last.get(group) or (position[leaf], -1)
        last[group] = first, offset + 1
        positions.append(last[group])
    return positions


def without(rows: Triangle, width: int, min_pivot: Array | None = None) -> Triangle:
    """The triangle with its last `width` columns excluded, as in `givens.exclude`.

    With `min_pivot`, a pivot that stays at or below it is set to zero.
    """
    kept = rows[:-width]
    for *x, weight in reversed(rows[-width:]):
        for c in range(len(kept) - 1, 0, -1):
            *staying, pivot = kept[c]
            grown, keep, take = rotation(weight, x[c], pivot)
            if min_pivot:
                pivots = grown > min_pivot[c]
                grown, keep, take = (
                    pivots.choose(grown, 0),
                    pivots.choose(keep, 1),
                    pivots.choose(take, 0),
                )
            pairs = list(zip(staying, x, strict=False))
            kept[c] = [*(keep * old + take * moving for old, moving in pairs), grown]
            weight, x = weight * keep, [moving - x[c] * old for old, moving in pairs]
        kept[0] = [kept[0][0] + weight * x[0] * x[0]]
    return kept


@unrolled
def fit_leaves(widths: tuple[int, ...], entries: Array, q: Array, position: Array) -> None:
    """Writes the Q of every leaf of the unrolled levels."""
    at = read_positions(position, widths)

    def below(rows: Triangle, depth: int, leaf: int, bare: Value | None) -> Value:
        """Returns Q with none of the terms. That needs no rotation, and may be known as `bare`."""
        if not depth:
            q[at[leaf]] = bare = bare or rows[0][0]
            return bare
        width = widths[depth - 1]
        excluded = without(rows, width)
        alone = below(rows[:-width], depth - 1, leaf + (1 << depth - 1), None)
        bare = bare or sum((row[-1] * row[0] * row[0] for row in rows[-width:]), alone)
        return below(excluded, depth - 1, leaf, bare)

    below(read_triangle(entries, widths), len(widths), 0, None)


@unrolled
def fit_dependent_leaves(
    widths: tuple[int, ...],
    entries: Array,
    q: Array,
    position: Array,
    min_pivot: Array,
    above: Array,
    dependent: Array,
) -> None:
    """Writes each leaf's Q, and its number of dependent columns, of which `above` are decided."""
    at = read_positions(position, widths)

    def below(rows: Triangle, depth: int, leaf: int, count: Value) -> None:
        if not depth:
            q[at[leaf]], dependent[at[leaf]] = rows[0][0], count
            return
        width = widths[depth - 1]
        excluded = without(rows, width, min_pivot)
        more = sum(((row[-1] > 0).choose(0, 1) for row in rows[-width:]), count)
        below(rows[:-width], depth - 1, leaf + (1 << depth - 1), more)
        below(excluded, depth - 1, leaf, count)

    below(read_triangle(entries, widths), len(widths), 0, above[0])


@cache
def givens_stage(digits: str) -> Stage:
    """The stage that fills `scratch.q`. Terms with the widths `digits` are unrolled."""
    unrolled_terms = len(digits)

    def fit(run: TreeRun, slot: Int, depth: Int) -> float:
        out_of_line()
        scratch, position = run.scratch, run.blocks.position[1 << depth :]
        bottom = unrolled_terms if depth >= unrolled_terms else 0
        begin(run, slot, depth)
        for leaf in range((1 << depth) - (1 << bottom), -1, -(1 << bottom)):
            if leaf + (1 << bottom) < 1 << depth:
                advance(run.tree, scratch, leaf, bottom, False)
            triangle = scratch.lower[scratch.source[bottom] :]
            if bottom:
                fit_leaves(digits, (triangle, scratch.q, position[leaf:]))
            else:
                store(scratch.q, position[leaf], load(triangle, 0))
        return 0.0

    return fit


@cache
def guarded_givens_stage(digits: str) -> Stage:
    """`givens_stage` for blocks with dependent columns, which it counts in `scratch.dependent`."""
    unrolled_terms = len(digits)

    def fit_dependent(run: TreeRun, slot: Int, depth: Int) -> float:
        out_of_line()
        tree, scratch, position = run.tree, run.scratch, run.blocks.position[1 << depth :]
        bottom, above = (
            unrolled_terms if depth >= unrolled_terms else 0,
            scratch.dependent[len(scratch.q) :],
        )
        begin(run, slot, depth)
        store(above, depth + 1, 0.0)
        for leaf in range((1 << depth) - (1 << bottom), -1, -(1 << bottom)):
            left = depth + 1
            if leaf + (1 << bottom) < 1 << depth:
                left = advance(tree, scratch, leaf, bottom, True)
            triangle, count = scratch.lower[scratch.source[bottom] :], load(above, left)
            for level in range(left - 1, bottom, -1):
                store(above, level, count)
                for c in range(tree.edge[level - 1] + 1, tree.edge[level] + 1):
                    count += where(load(triangle, start(c) + c) > 0.0, 0.0, 1.0)
            store(above, bottom, count)
            if bottom:
                given = triangle, scratch.q, position[leaf:], tree.min_pivot, above[bottom:]
                fit_dependent_leaves(digits, (*given, scratch.dependent))
            else:
                store(scratch.q, position[leaf], load(triangle, 0))
                store(scratch.dependent, position[leaf], count)
        return 0.0

    return fit_dependent


def select_rank(run: TreeRun, slot: Int, lost: Int) -> float:
    """The stage that leaves in `scratch.q` the models whose rank is `lost` below their group's.

    It is called with 0 first, and returns the most that any model has lost.
    """
    out_of_line()
    blocks, scratch, depth = run.blocks, run.scratch, run.queue.key[slot, KEY_DEPTH]
    room, most = run.tree.residual_df - run.queue.key[slot, KEY_RANK], broadcast(0.0)
    for index in range(blocks.first_group[depth], blocks.first_group[depth + 1]):
        _, width, first, last = blocks.groups[index]
        due, peak = float(max(width - room, 0)), broadcast(0.0)
        for position in range(first, last):
            peak = maximum(peak, load(scratch.dependent, position))
        most = maximum(most, peak - due)
    if lane_max(most) == 0:
        return 0.0
    for index in range(blocks.first_group[depth], blocks.first_group[depth + 1]):
        _, width, first, last = blocks.groups[index]
        wanted = max(width - room, 0) + lost
        for position in range(first, last):
            if not lost:
                store(scratch.every_q, position, load(scratch.q, position))
            apart = load(scratch.dependent, position) - wanted
            store(
                scratch.q,
                position,
                where(apart * apart < 0.5, load(scratch.every_q, position), math.inf),
            )
    return lane_max(most)
