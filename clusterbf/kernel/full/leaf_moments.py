"""The recursion of `kernel.full.moments`, unrolled for the last levels of the tree.

Here the moments are raw sums about zero, which need no division. Centring them at the end gives a
variance a relative error of up to ε(n − k0)/Q, so runs with a close fit don't use this.
"""

from typing import NamedTuple

from clusterbf.kernel.full.arrays import row_start
from clusterbf.kernel.full.codegen import Array, Value, unrolled
from clusterbf.kernel.full.leaves import Triangle, read_positions, read_triangle, without
from clusterbf.kernel.full.moments import MIN_WEIGHT


class _RawMoments(NamedTuple):
    """Weighted sums over the models of a subtree, for x = (−t, β₁, …, β_c).

    sums    Σ w, Σ w E[u + tQ] and (n − k0 − 2) Σ w E[tσ²]
    first   Σ w E[x]
    second  the lower triangle of Σ w E[xxᵀ]
    terms   Σ w with and without each term
    """

    sums: list[Value]
    first: list[Value]
    second: Triangle
    terms: list[Value]


def _added(inside: list[Value], outside: list[Value]) -> list[Value]:
    """The elementwise sum, where `outside` is padded with zeros."""
    return [a + b for a, b in zip(inside, outside, strict=False)] + inside[len(outside) :]


def _dot(left: list[Value], right: list[Value]) -> Value:
    first, *rest = (a * b for a, b in zip(left, right, strict=True))
    return sum(rest, first)


def _extended(state: _RawMoments, row: list[Value], inverse_df: Value) -> _RawMoments:
    """Appends to x the coefficient of the column with this row of the triangle."""
    *u, pivot = row
    second, size = state.second, range(len(u))
    products = [_dot(u, [second[max(i, j)][min(i, j)] for j in size]) for i in size]
    own = _dot([*u, state.sums[2]], [*products, inverse_df / pivot])
    last = [*(-product for product in products), own]
    return state._replace(first=[*state.first, -_dot(u, state.first)], second=[*second, last])


@unrolled
def average_leaves(
    widths: tuple[int, ...],
    entries: Array,
    position: Array,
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
    """Computes a node's state, and writes it to the last four arrays."""
    positions = read_positions(position, widths)

    def one_model(leaf: int) -> _RawMoments:
        at = positions[leaf]
        w, ratio, u = weight[at] * factors[group[leaf]], q[at], mean[at]
        w, ratio = (w > MIN_WEIGHT).choose(w, 0), (ratio > 1).choose(1, ratio)
        t, weighted_variance, explained = 1 - u, w * variance[at], 1 - ratio
        shrunk = w * t
        noise = w * u + shrunk * ratio
        return _RawMoments(
            [w, noise, t * noise - weighted_variance * explained],
            [-shrunk],
            [[weighted_variance + shrunk * t]],
            [],
        )

    def below(rows: Triangle, depth: int, leaf: int) -> _RawMoments:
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
        return _RawMoments(
            _added(inside.sums, outside.sums),
            _added(inside.first, outside.first),
            [*shared, *inside.second[len(outside.second) :]],
            [*_added(inside.terms, outside.terms), inside.sums[0], outside.sums[0]],
        )

    state = below(read_triangle(entries, widths), len(widths), 0)
    whole, noise, spread = state.sums
    inverse = 1 / (whole > MIN_WEIGHT).choose(whole, MIN_WEIGHT)
    sums[0], sums[1], sums[2] = whole, noise, spread * inverse_df[0]
    for j, weighed in enumerate(state.terms):
        terms[2 + j] = weighed
    for i, row in enumerate(state.second):
        means[i] = centre = state.first[i] * inverse
        for j, entry in enumerate(row):
            covariance[row_start(i) + j] = entry - centre * state.first[j]
