"""A model's orthonormal basis, by Gram-Schmidt. What it shares with the last is kept."""

import math

import numpy as np

from clusterbf.kernel.common.compiling import compact, variable
from clusterbf.kernel.common.lanes import add, inlined, load, spread, step, store, total
from clusterbf.kernel.glm.arrays import Rows, Work
from clusterbf.kernel.glm.sums import TILE, add_products, combine

_MOSTLY_LEFT = 1e-2
"""Of a column's square. With less, it is projected again."""


@inlined
def _append(rows: Rows, work: Work, place: int) -> None:
    column, rank = work.wanted[place], work.ranks[place]
    vector, coordinates = work.basis[rank * rows.stride :], work.coordinates[place]
    source, before, squares = rows.columns[column * rows.stride :], 1.0, 1.0
    for at in range(rows.length):
        store(vector, at, load(source, at))
    for j in range(rank + 1):
        store(coordinates, j, 0.0)
    while True:
        for at in range(rows.length):
            store(work.residual, at, load(vector, at) * load(rows.null_weight, at))
        for first in range(0, rows.length, TILE):
            add_products(rows, work, work.residual, rank, first)
        combine(rows, work, work.gradient, rank, work.change)
        for j in range(rank):
            store(coordinates, j, load(coordinates, j) + load(work.gradient, j))
        sums = spread(0.0)
        for at in range(rows.length):
            left = load(vector, at) - load(work.change, at)
            store(vector, at, left)
            sums += left * left * load(rows.null_weight, at)
        before, squares = squares, total(sums)
        if squares > _MOSTLY_LEFT * before or squares <= rows.floors[column] ** 2:
            break
    independent = squares > rows.floors[column] ** 2
    work.listed[place], work.ranks[place + 1] = column, rank + independent
    if independent:
        coordinates[rank] = math.sqrt(squares)
        score = spread(0.0)
        for at in range(rows.length):
            store(vector, at, load(vector, at) * (1 / coordinates[rank]))
            score += load(vector, at) * load(rows.null_residual, at)
        work.null_score[rank] = total(score)


@step
def make_basis(rows: Rows, work: Work, width: int) -> int:
    """Of the first `width` wanted columns. Returns their rank."""
    compact()
    place = variable(0)
    while place < width and work.listed[place] == work.wanted[place]:
        place += 1
    if place < width:
        for each in range(place, width):
            _append(rows, work, each)
        work.listed[width] = -1
    return work.ranks[width]


@inlined
def from_columns(work: Work, width: int) -> None:
    """Sets `work.theta` to the coefficients of `work.by_column`, in the basis."""
    for j in range(work.ranks[width]):
        store(work.theta, j, 0.0)
    for place in range(width):
        value, coordinates = work.by_column[work.wanted[place]], work.coordinates[place]
        for j in range(work.ranks[place + 1]):
            add(work.theta, j, value * load(coordinates, j))


@step
def to_columns(work: Work, theta: np.ndarray, width: int, out: np.ndarray) -> None:
    """The wanted columns' coefficients, by back substitution. A dependent column gets 0."""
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
def want(rows: Rows, work: Work, width: int, term: int) -> int:
    """Lists a term's columns after the first `width`. Returns the new width."""
    for column in range(rows.first[term], rows.first[term + 1]):
        work.wanted[width] = column
        width += 1
    return width


@inlined
def want_terms(rows: Rows, work: Work, terms: np.ndarray) -> int:
    """Lists the columns of a model, whose `terms` are padded with −1. Returns their number."""
    width = rows.first[0]
    for term in terms:
        if term >= 0:
            width = want(rows, work, width, term)
    return width
