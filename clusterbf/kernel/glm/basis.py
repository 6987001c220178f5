"""A model's orthonormal basis, by classical Gram-Schmidt with reorthogonalisation.

The model's columns X are factored as X = ZR with the null model's information on Z the identity. In
the basis Z the g-prior is N(0, gI), and Newton's method is well conditioned. Linearly dependent
columns add no vector. The basis is reused for the columns with which this model and the last begin.
"""

import math

import numpy as np

from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.lanes import add, broadcast, compiled, inlined, lane_sum, load, store
from clusterbf.kernel.glm.arrays import Observations, Workspace
from clusterbf.kernel.glm.linear_algebra import basis_times, inner_products

_REORTHOGONALISE_BELOW = 1e-2
"""A pass that leaves less than this share of a column's square is repeated."""


@inlined
def _append(rows: Observations, work: Workspace, place: int) -> None:
    """Orthogonalises the model's column at this place against those before it."""
    column, rank = work.columns[place], work.ranks[place]
    vector, coordinates = work.basis[rank * rows.stride :], work.coordinates[place]
    source, before, squares = rows.columns[column * rows.stride :], 1.0, 1.0
    first, height = rows.metric_start, rows.extent - rows.metric_start
    for at in range(rows.extent):
        store(vector, at, load(source, at))
    for j in range(rank + 1):
        store(coordinates, j, 0.0)
    while True:
        for at in range(first, rows.extent):
            store(work.change, at - first, load(vector, at) * load(rows.null_weight, at))
        inner_products(work.basis[first:], rows.stride, rank, work.change, height, work.gradient)
        basis_times(rows, work, work.gradient, rank, rows.extent, work.change)
        for j in range(rank):
            store(coordinates, j, load(coordinates, j) + load(work.gradient, j))
        sums = broadcast(0.0)
        for at in range(rows.extent):
            left = load(vector, at) - load(work.change, at)
            store(vector, at, left)
            sums += left * left * load(rows.null_weight, at)
        before, squares = squares, lane_sum(sums)
        if (
            squares > _REORTHOGONALISE_BELOW * before
            or squares <= rows.rank_thresholds[column] ** 2
        ):
            break
    independent = squares > rows.rank_thresholds[column] ** 2
    work.basis_columns[place], work.ranks[place + 1] = column, rank + independent
    if independent:
        coordinates[rank] = math.sqrt(squares)
        score, scale = broadcast(0.0), 1 / coordinates[rank]
        for at in range(rows.extent):
            store(vector, at, load(vector, at) * scale)
        for at in range(rows.length):
            score += load(vector, at) * load(rows.null_residual, at)
        work.null_score[rank] = lane_sum(score)


@compiled
def orthonormalise(rows: Observations, work: Workspace, width: int) -> int:
    """Makes the basis of the first `width` of `work.columns`, and returns their rank."""
    compact()
    place = unliteral(0)
    while place < width and work.basis_columns[place] == work.columns[place]:
        place += 1
    if place < width:
        for each in range(place, width):
            _append(rows, work, each)
        work.basis_columns[width] = -1
    return work.ranks[width]


@inlined
def start_in_basis(work: Workspace, width: int) -> None:
    """Sets `work.theta` to R times the model's coefficients in `work.start`."""
    for j in range(work.ranks[width]):
        store(work.theta, j, 0.0)
    for place in range(width):
        value, coordinates = work.start[work.columns[place]], work.coordinates[place]
        for j in range(work.ranks[place + 1]):
            add(work.theta, j, value * load(coordinates, j))


@compiled
def to_columns(work: Workspace, theta: np.ndarray, width: int, out: np.ndarray) -> None:
    """Solves R × out = θ by back substitution. A dependent column gets the coefficient 0."""
    compact()
    left = work.step
    for j in range(work.ranks[width]):
        store(left, j, load(theta, j))
    for place in range(width - 1, -1, -1):
        own, coordinates, value = work.ranks[place], work.coordinates[place], 0.0
        if work.ranks[place + 1] > own:
            value = load(left, own) / load(coordinates, own)
            for j in range(own):
                add(left, j, -value * load(coordinates, j))
        out[place] = value


@inlined
def append_term(rows: Observations, work: Workspace, width: int, term: int) -> int:
    """Puts a term's columns after the first `width` of `work.columns`. Returns the new width."""
    for column in range(rows.first_column[term], rows.first_column[term + 1]):
        work.columns[width] = column
        width += 1
    return width


@inlined
def set_model(rows: Observations, work: Workspace, terms: np.ndarray) -> int:
    """Sets `work.columns` for a model whose `terms` are padded with −1. Returns their number."""
    width = rows.k0
    for term in terms:
        if term >= 0:
            width = append_term(rows, work, width, term)
    return width
