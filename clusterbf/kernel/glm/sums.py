"""Sums over the rows, and the small systems that they give."""

import numpy as np

from clusterbf.kernel.common.lanes import (
    Lanes,
    inlined,
    load,
    out_of_line,
    spread,
    step,
    store,
    total,
)
from clusterbf.kernel.glm.arrays import Rows, Work

TILE = 32
"""Rows of lanes whose columns stay in the cache together."""
_LEAST_PIVOT = 1e-13
"""Beside the largest entry of the diagonal."""


@step
def combine(rows: Rows, work: Work, weights: np.ndarray, rank: int, out: np.ndarray) -> None:
    """A sum of the basis's first vectors."""
    out_of_line()
    for at in range(0, rows.length, 2):
        one = two = spread(0.0)
        for j in range(rank):
            weight = load(weights, j)
            one += load(work.basis, j * rows.stride + at) * weight
            two += load(work.basis, j * rows.stride + at + 1) * weight
        store(out, at, one)
        store(out, at + 1, two)


Four = tuple[Lanes, Lanes, Lanes, Lanes]


@inlined
def plus(sums: Four, x: Lanes, basis: np.ndarray, at: int, stride: int) -> Four:
    return (
        sums[0] + x * load(basis, at),
        sums[1] + x * load(basis, at + stride),
        sums[2] + x * load(basis, at + 2 * stride),
        sums[3] + x * load(basis, at + 3 * stride),
    )


@inlined
def add_totals(out: np.ndarray, j: int, sums: Four) -> None:
    store(out, j, load(out, j) + total(sums[0]))
    store(out, j + 1, load(out, j + 1) + total(sums[1]))
    store(out, j + 2, load(out, j + 2) + total(sums[2]))
    store(out, j + 3, load(out, j + 3) + total(sums[3]))


@step
def add_products(rows: Rows, work: Work, vector: np.ndarray, rank: int, first: int) -> None:
    """Adds a tile of the vector's products with the basis to `work.gradient`, or starts it."""
    out_of_line()
    zero = spread(0.0)
    if not first:
        for j in range(rank + 3):
            store(work.gradient, j, 0.0)
    for j in range(0, rank, 4):
        sums = zero, zero, zero, zero
        for at in range(first, min(first + TILE, rows.length)):
            sums = plus(sums, load(vector, at), work.basis, j * rows.stride + at, rows.stride)
        add_totals(work.gradient, j, sums)


@step
def add_hessian(rows: Rows, work: Work, rank: int, first: int) -> None:
    """Likewise for the basis's cross-products under `work.weight`."""
    out_of_line()
    basis, stride, zero = work.basis, rows.stride, spread(0.0)
    for i in range(0, rank, 2):
        upper, lower = work.hessian[i], work.hessian[i + 1]
        for j in range(0, min(i + 2, rank), 4):
            if not first:
                for each in range(j, j + 4):
                    store(upper, each, 0.0)
                    store(lower, each, 0.0)
            one = two = zero, zero, zero, zero
            for at in range(first, min(first + TILE, rows.length)):
                weight, own = load(work.weight, at), i * stride + at
                x, y = weight * load(basis, own), weight * load(basis, own + stride)
                one = plus(one, x, basis, j * stride + at, stride)
                two = plus(two, y, basis, j * stride + at, stride)
            add_totals(upper, j, one)
            add_totals(lower, j, two)


@step
def factorise(rows: Rows, work: Work, rank: int, ridge: float) -> bool:
    """LDLᵀ of the Hessian, with the ridge added for the candidates.

    Returns whether some direction has no pivot. A step doesn't move along those.
    """
    out_of_line()
    floor, flat, scaled = 0.0, False, work.step
    for i in range(rank):
        floor = max(floor, _LEAST_PIVOT * load(work.hessian[i], i))
    for i in range(rank):
        row, given = work.factor[i], work.hessian[i]
        pivot = load(given, i) + (ridge if i >= rows.first[0] else 0.0)
        for j in range(i):
            value, other = load(given, j), work.factor[j]
            for each in range(j):
                value -= load(scaled, each) * load(other, each)
            store(scaled, j, value)
            store(row, j, value * load(other, j))
            pivot -= value * load(row, j)
        flat |= not pivot > floor
        store(row, i, 1 / pivot if pivot > floor else 0.0)
    return flat


@step
def solve(work: Work, rank: int) -> tuple[float, float]:
    """Newton's step. Returns gᵀH⁻¹g, and the largest gradient that has no pivot."""
    out_of_line()
    decrement, unmet, found = 0.0, 0.0, work.step
    for i in range(rank):
        row, value = work.factor[i], load(work.gradient, i)
        for j in range(i):
            value -= load(row, j) * load(found, j)
        store(found, i, value)
        decrement += value * value * load(row, i)
        unmet = unmet if load(row, i) else max(unmet, abs(value))
    for i in range(rank):
        store(found, i, load(found, i) * load(work.factor[i], i))
    for i in range(rank - 1, 0, -1):
        row, value = work.factor[i], load(found, i)
        for j in range(i):
            store(found, j, load(found, j) - value * load(row, j))
    return decrement, unmet
