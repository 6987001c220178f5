"""The linear algebra of a Newton step: Zθ, the gradient Zᵀr, the Hessian ZᵀWZ, and its LDLᵀ solve.

Z is the model's orthonormal basis, and `rank` counts its vectors, the k0 fixed ones included. The
sums over observations go tile by tile, and are unrolled over blocks of 4 or 2 × 4 columns.
"""

import numpy as np

from clusterbf.kernel.common.lanes import (
    Lanes,
    broadcast,
    compiled,
    inlined,
    lane_sum,
    load,
    out_of_line,
    store,
)
from clusterbf.kernel.glm.arrays import Observations, Workspace

_TILE = 32
"""The rows of lanes in one tile, whose part of the whole basis stays in the cache."""
_LEAST_PIVOT = 1e-13
"""Relative to the largest entry of the diagonal. A smaller pivot counts as zero."""


@compiled
def basis_times(
    rows: Observations, work: Workspace, weights: np.ndarray, rank: int, end: int, out: np.ndarray
) -> None:
    """Sets `out` to Z × weights, in the rows of lanes before `end`, which is even."""
    out_of_line()
    for at in range(0, end, 2):
        one = two = broadcast(0.0)
        for j in range(rank):
            weight = load(weights, j)
            one += load(work.basis, j * rows.stride + at) * weight
            two += load(work.basis, j * rows.stride + at + 1) * weight
        store(out, at, one)
        store(out, at + 1, two)


@inlined
def candidate_squares(rows: Observations, theta: np.ndarray, rank: int) -> float:
    """|β|², for θ = (α, β) of this length."""
    squares = 0.0
    for j in range(rows.k0, rank):
        squares += theta[j] ** 2
    return squares


_Four = tuple[Lanes, Lanes, Lanes, Lanes]


@inlined
def _accumulate(sums: _Four, x: Lanes, basis: np.ndarray, at: int, stride: int) -> _Four:
    """Adds x times each of four neighbouring basis vectors to its sum."""
    return (
        sums[0] + x * load(basis, at),
        sums[1] + x * load(basis, at + stride),
        sums[2] + x * load(basis, at + 2 * stride),
        sums[3] + x * load(basis, at + 3 * stride),
    )


@inlined
def _add_totals(out: np.ndarray, j: int, sums: _Four) -> None:
    """Adds the four sums, each totalled over its lanes, to out[j : j + 4]."""
    store(out, j, load(out, j) + lane_sum(sums[0]))
    store(out, j + 1, load(out, j + 1) + lane_sum(sums[1]))
    store(out, j + 2, load(out, j + 2) + lane_sum(sums[2]))
    store(out, j + 3, load(out, j + 3) + lane_sum(sums[3]))


@compiled
def inner_products(
    vectors: np.ndarray, stride: int, count: int, other: np.ndarray, length: int, out: np.ndarray
) -> None:
    """Sets `out` to Zᵀ × other, for the first `count` of the vectors Z."""
    out_of_line()
    zero = broadcast(0.0)
    for j in range(count + 3):
        store(out, j, 0.0)
    for first in range(0, length, _TILE):
        for j in range(0, count, 4):
            sums = zero, zero, zero, zero
            for at in range(first, min(first + _TILE, length)):
                sums = _accumulate(sums, load(other, at), vectors, j * stride + at, stride)
            _add_totals(out, j, sums)


@compiled
def cross_products(
    vectors: np.ndarray, stride: int, count: int, weights: np.ndarray, length: int, out: np.ndarray
) -> None:
    """Sets the lower triangle of `out` to ZᵀWZ, for the first `count` of the vectors Z."""
    out_of_line()
    zero = broadcast(0.0)
    for first in range(0, length, _TILE):
        for i in range(0, count, 2):
            upper, lower = out[i], out[i + 1]
            for j in range(0, min(i + 2, count), 4):
                if not first:
                    for each in range(j, j + 4):
                        store(upper, each, 0.0)
                        store(lower, each, 0.0)
                one = two = zero, zero, zero, zero
                for at in range(first, min(first + _TILE, length)):
                    weight, own = load(weights, at), i * stride + at
                    x, y = weight * load(vectors, own), weight * load(vectors, own + stride)
                    one = _accumulate(one, x, vectors, j * stride + at, stride)
                    two = _accumulate(two, y, vectors, j * stride + at, stride)
                _add_totals(upper, j, one)
                _add_totals(lower, j, two)


@compiled
def factorise(rows: Observations, work: Workspace, rank: int, ridge: float) -> bool:
    """Sets `work.factor` to the LDLᵀ factors of H, with the ridge added to the diagonal for β.

    Returns whether the matrix is singular. A step doesn't move along a direction that has no pivot.
    """
    out_of_line()
    floor, singular, scaled = 0.0, False, work.step
    for i in range(rank):
        floor = max(floor, _LEAST_PIVOT * load(work.hessian[i], i))
    for i in range(rank):
        row, given = work.factor[i], work.hessian[i]
        pivot = load(given, i) + (ridge if i >= rows.k0 else 0.0)
        for j in range(i):
            value, other = load(given, j), work.factor[j]
            for each in range(j):
                value -= load(scaled, each) * load(other, each)
            store(scaled, j, value)
            store(row, j, value * load(other, j))
            pivot -= value * load(row, j)
        singular |= not pivot > floor
        store(row, i, 1 / pivot if pivot > floor else 0.0)
    return singular


@compiled
def solve(work: Workspace, rank: int) -> tuple[float, float]:
    """Sets `work.step` to H⁻¹g for the gradient g, by forward and back substitution.

    Returns the squared Newton decrement gᵀH⁻¹g, and the largest gradient in a direction with no
    pivot.
    """
    out_of_line()
    decrement, unresolved, found = 0.0, 0.0, work.step
    for i in range(rank):
        row, value = work.factor[i], load(work.gradient, i)
        for j in range(i):
            value -= load(row, j) * load(found, j)
        store(found, i, value)
        decrement += value * value * load(row, i)
        unresolved = unresolved if load(row, i) else max(unresolved, abs(value))
    for i in range(rank):
        store(found, i, load(found, i) * load(work.factor[i], i))
    for i in range(rank - 1, 0, -1):
        row, value = work.factor[i], load(found, i)
        for j in range(i):
            store(found, j, load(found, j) - value * load(row, j))
    return decrement, unresolved
