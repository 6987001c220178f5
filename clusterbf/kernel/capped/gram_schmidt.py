"""Least-squares fits by modified Gram-Schmidt with one reorthogonalisation, in every lane.

They work on the columns themselves, so they don't square the condition number. They fit the heads,
and the models whose Cholesky update would lose digits, and they decide every rank and exact fit.
The basis is orthogonal but not normalised.
"""

import numpy as np

from clusterbf.kernel.capped.arrays import (
    BASE,
    BASIS_INVERSE,
    BUILT,
    INVERSE,
    MULTIPLES,
    NODE_ROWS,
    PIVOT_ERROR,
    RANK,
    SLOPE,
    CappedScratch,
    Q,
    Terms,
)
from clusterbf.kernel.common.lanes import (
    Lanes,
    add,
    broadcast,
    compiled,
    inlined,
    load,
    out_of_line,
    store,
    where,
)

_ROWS_IN_CACHE = 208


@inlined
def dot(left: np.ndarray, at: int, right: np.ndarray, other: int, rows: int) -> Lanes:
    result = broadcast(0.0)
    for row in range(rows):
        result += load(left, at + row) * load(right, other + row)
    return result


@compiled
def subtract_projection(
    scratch: CappedScratch, vectors: np.ndarray, at: int, rows: int, level: int, to: int
) -> None:
    """Makes a vector orthogonal to a level's, and adds the coefficient to row `to` of `steps`."""
    out_of_line()
    basis, first = scratch.basis, level * rows
    inverse = load(scratch.steps, level * scratch.step_rows + BASIS_INVERSE)
    multiple = dot(basis, first, vectors, at, rows) * inverse
    add(scratch.steps, to, multiple)
    for row in range(rows):
        store(vectors, at + row, load(vectors, at + row) - multiple * load(basis, first + row))


@compiled
def orthogonalise(terms: Terms, scratch: CappedScratch, level: int) -> None:
    """Orthogonalises the column in a level's rows of `basis`, and updates the residual of y.

    On entry, the level's row BASIS_INVERSE holds the column's `min_pivot`.
    """
    out_of_line()
    rows, steps, at = terms.vectors.shape[1], scratch.steps, level * scratch.step_rows
    basis, residuals = scratch.basis, scratch.residuals
    for earlier in range(level):
        store(steps, at + MULTIPLES + earlier, 0.0)
    for turn in range(2 * level):
        subtract_projection(
            scratch, basis, level * rows, rows, turn % level, at + MULTIPLES + turn % level
        )
    square = dot(basis, level * rows, basis, level * rows, rows)
    inverse = where(square > load(steps, at + BASIS_INVERSE), 1.0 / square, 0.0)
    store(steps, at + BASIS_INVERSE, inverse)
    store(steps, at + SLOPE, 0.0)
    for row in range(level * rows, (level + 1) * rows):
        store(residuals, row + rows, load(residuals, row))
    subtract_projection(scratch, residuals, (level + 1) * rows, rows, level, at + SLOPE)
    scratch.state[BUILT] = level + 1


@compiled
def build_basis(terms: Terms, scratch: CappedScratch, level: int, depth: int) -> None:
    """Brings the basis up to date as far as a tail's level, which is the next at this depth."""
    out_of_line()
    rows = terms.vectors.shape[1]
    for each in range(scratch.state[BUILT], level + 1):
        column = scratch.column[each, 0]
        vector = terms.vectors[terms.source[column]]
        for row in range(rows):
            store(scratch.basis, each * rows + row, load(vector, row))
        min_pivot = broadcast(terms.min_pivot[column])
        if each == level:
            min_pivot = unless_saturated(terms, scratch, depth, min_pivot)
        store(scratch.steps, each * scratch.step_rows + BASIS_INVERSE, min_pivot)
        orthogonalise(terms, scratch, each)


@inlined
def unless_saturated(terms: Terms, scratch: CappedScratch, depth: int, min_pivot: Lanes) -> Lanes:
    """`min_pivot`, or ∞ where the node is saturated, as every further column is then dependent."""
    return where(
        load(scratch.nodes, depth * NODE_ROWS + RANK) < terms.residual_df, min_pivot, np.inf
    )


@compiled
def commit_level(terms: Terms, scratch: CappedScratch, level: int, depth: int) -> None:
    """Updates the rank and Q of the node at `depth` for the basis's last level."""
    out_of_line()
    rows, steps, at = terms.vectors.shape[1], scratch.steps, level * scratch.step_rows
    nodes, node, left = scratch.nodes, depth * NODE_ROWS, (level + 1) * rows
    inverse = load(steps, at + BASIS_INVERSE)
    store(steps, at + INVERSE, inverse)
    store(steps, at + PIVOT_ERROR, where(inverse > 0.0, 1.0 / inverse, 0.0))
    rank = load(nodes, node + RANK) + where(inverse > 0.0, 1.0, 0.0)
    q = dot(scratch.residuals, left, scratch.residuals, left, rows)
    store(nodes, node + RANK, rank)
    store(nodes, node + Q, where(rank < terms.residual_df, q, 0.0))


@compiled
def project(
    terms: Terms, vectors: np.ndarray, at: int, out: np.ndarray, to: int, first: int, last: int
) -> None:
    """The product of a vector with each column j, into the row `to` + j. Two go at once."""
    out_of_line()
    rows = terms.vectors.shape[1]
    for start in range(0, rows, _ROWS_IN_CACHE):
        for j in range(first, last, 2):
            other = min(j + 1, last - 1)
            a, b = terms.vectors[terms.source[j]], terms.vectors[terms.source[other]]
            with_a = with_b = broadcast(0.0)
            if start:
                with_a, with_b = load(out, to + j), load(out, to + other)
            for row in range(start, min(start + _ROWS_IN_CACHE, rows)):
                entry = load(vectors, at + row)
                with_a += entry * load(a, row)
                with_b += entry * load(b, row)
            store(out, to + j, with_a)
            store(out, to + other, with_b)


@compiled
def refresh_crosses(
    terms: Terms, scratch: CappedScratch, levels: int, depth: int, first: int, last: int
) -> None:
    """Recomputes the columns' products with y from the node's residual.

    Their errors then scale with that small residual, so the models below a close fit can use
    Cholesky updates again.
    """
    out_of_line()
    rows = terms.vectors.shape[1]
    for level in range(levels):
        subtract_projection(
            scratch, scratch.residuals, levels * rows, rows, level, len(scratch.steps) - 1
        )
    to = depth * scratch.span - scratch.state[BASE]
    project(terms, scratch.residuals, levels * rows, scratch.crosses, to, first, last)
