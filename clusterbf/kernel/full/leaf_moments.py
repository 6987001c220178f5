"""The state of a node whose last levels are written out.

Within it the moments are plain sums about zero, which need no division. Taking them about their
mean then costs a variance up to ε (n − k0)/Q as a relative error, so close fits don't come here.
"""

from typing import NamedTuple

from clusterbf.kernel.common.arrays import row_start
from clusterbf.kernel.full.codegen import Array, Value, written_out
from clusterbf.kernel.full.leaves import Triangle, read_triangle, without
from clusterbf.kernel.full.states import TINY


class _Sums(NamedTuple):
    """Of w, w E[u + tQ] and w E[t σ²]; of w x and w x xᵀ; and of w with and without each term."""

    sums: list[Value]
    first: list[Value]
    second: Triangle
    terms: list[Value]


def _added(inside: list[Value], outside: list[Value]) -> list[Value]:
    return [a + b for a, b in zip(inside, outside, strict=False)] + inside[len(outside) :]


def _dot(left: list[Value], right: list[Value]) -> Value:
    first, *rest = (a * b for a, b in zip(left, right, strict=True))
    return sum(rest, first)


def _extended(state: _Sums, row: list[Value], inverse_df: Value) -> _Sums:
    *u, pivot = row
    second, size = state.second, range(len(u))
    products = [_dot(u, [second[max(i, j)][min(i, j)] for j in size]) for i in size]
    own = _dot([*u, state.sums[2]], [*products, inverse_df / pivot])
    last = [*(-product for product in products), own]
    return state._replace(first=[*state.first, -_dot(u, state.first)], second=[*second, last])


@written_out
def average_leaves(
    widths: tuple[int, ...],
    entries: Array,
    place: Array,
    group: Array,
    factors: Array,
    q: Array,
    weight: Array,
    mean: Array,
    variance: Array,
    inverse_df: Array,
    joint: Array,
    means: Array,
    sums: Array,
    terms: Array,
    covariance: Array,
) -> None:
    """The last four are the parts of the state."""

    def one_model(leaf: int) -> _Sums:
        at = place[leaf]
        w, ratio, u = weight[at] * factors[group[leaf]], q[at], mean[at]
        w, ratio = (w > TINY).choose(w, 0), (ratio > 1).choose(1, ratio)
        t, doubt, explained = 1 - u, w * variance[at], 1 - ratio
        shrunk = w * t
        noise = w * u + shrunk * ratio
        return _Sums(
            [w, noise, t * noise - doubt * explained], [-shrunk], [[doubt + shrunk * t]], []
        )

    def below(rows: Triangle, depth: int, leaf: int) -> _Sums:
        if not depth:
            return one_model(leaf)
        width = widths[depth - 1]
        excluded = without(rows, width)
        inside = below(rows[:-width], depth - 1, leaf + (1 << depth - 1))
        for row in rows[-width:]:
            inside = _extended(inside, row, inverse_df[0])
        outside = below(excluded, depth - 1, leaf)
        for lower in range(1, depth):
            at = 3 * (row_start(depth) + lower)
            cells = *inside.terms[2 * lower - 2 : 2 * lower], outside.terms[2 * lower - 2]
            for j, cell in enumerate(cells):
                joint[at + j] += cell
        shared = map(_added, inside.second, outside.second)
        return _Sums(
            _added(inside.sums, outside.sums),
            _added(inside.first, outside.first),
            [*shared, *inside.second[len(outside.second) :]],
            [*_added(inside.terms, outside.terms), inside.sums[0], outside.sums[0]],
        )

    state = below(read_triangle(entries, widths), len(widths), 0)
    whole, noise, spread = state.sums
    inverse = 1 / (whole > TINY).choose(whole, TINY)
    sums[0], sums[1], sums[2] = whole, noise, spread * inverse_df[0]
    for j, weighed in enumerate(state.terms):
        terms[2 + j] = weighed
    for i, row in enumerate(state.second):
        means[i] = centre = state.first[i] * inverse
        for j, entry in enumerate(row):
            covariance[row_start(i) + j] = entry - centre * state.first[j]
