"""The linear algebra of a Newton step: Zθ, the gradient Zᵀr, the Hessian ZᵀWZ, and its LDLᵀ solve.

Z is the model's orthonormal basis, and `rank` counts its vectors, the k0 fixed ones included. The
sums over observations are unrolled over blocks of 4 or 3 × 3 columns, and left for the compiler to
vectorise: as `Lanes`, so many sums would not fit in the registers of AVX2.
"""

import numpy as np

from clusterbf.kernel.common.compiling import in_any_order
from clusterbf.kernel.common.lanes import (
    WIDTH,
    broadcast,
    compiled,
    flat,
    inlined,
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


@in_any_order
def inner_products(
    vectors: np.ndarray, stride: int, count: int, other: np.ndarray, length: int, out: np.ndarray
) -> None:
    """Sets `out` to Zᵀ × other, for the first `count` of the vectors Z."""
    out_of_line()
    z, apart = flat(vectors), stride * WIDTH
    for j in range(0, count, 4):
        a = b = c = d = 0.0
        for at in range(length * WIDTH):
            x, own = load(flat(other), at), j * apart + at
            a, b = a + x * load(z, own), b + x * load(z, own + apart)
            c, d = c + x * load(z, own + 2 * apart), d + x * load(z, own + 3 * apart)
        for each, total in enumerate((a, b, c, d)):
            store(out, j + each, total)


@in_any_order
def _add_block(
    left: np.ndarray,
    right: np.ndarray,
    apart: int,
    weights: np.ndarray,
    count: int,
    out: np.ndarray,
) -> None:
    """Adds LᵀWR to the top left of `out`, for three vectors on each side, so many numbers apart."""
    out_of_line()
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
    for at in range(count):
        weight = load(weights, at)
        x0, y0 = weight * load(left, at), load(right, at)
        x1, y1 = weight * load(left, at + apart), load(right, at + apart)
        x2, y2 = weight * load(left, at + 2 * apart), load(right, at + 2 * apart)
        s00, s01, s02 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2
        s10, s11, s12 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2
        s20, s21, s22 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2
    for i, sums in enumerate(((s00, s01, s02), (s10, s11, s12), (s20, s21, s22))):
        for j, total in enumerate(sums):
            out[i, j] += total


@compiled
def cross_products(
    vectors: np.ndarray, stride: int, count: int, weights: np.ndarray, length: int, out: np.ndarray
) -> None:
    """Sets the lower triangle of `out` to ZᵀWZ, for the first `count` of the vectors Z."""
    out_of_line()
    for i in range(count + 2):
        for j in range(min(i + 3, count + 2)):
            out[i, j] = 0.0
    for first in range(0, length, _TILE):
        numbers = min(_TILE, length - first) * WIDTH
        for i in range(0, count, 3):
            for j in range(0, i + 1, 3):
                left, right = vectors[i * stride + first], vectors[j * stride + first]
                _add_block(left, right, stride * WIDTH, weights[first], numbers, out[i:, j:])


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
