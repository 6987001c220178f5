"""Least-squares fits by square-root-free Cholesky updates of VᵀV, with running error estimates.

For each column a node keeps s, the squared length of its residual, and c, that residual's product
with y. Adding the column gives Q − c²/s. When a column with s₀ and c₀ is added, another whose
residual has the product a with it is updated to

    s − a²/s₀,    c − a c₀/s₀,    e + (a/s₀)² e₀,

where e estimates the rounding error of s, in units of ε. Cross-products lose digits where a column,
or y, is nearly spanned by others. Where the estimate is too large beside s or Q, the step is made
by `gram_schmidt` instead.
"""

from typing import NamedTuple

import numpy as np

from clusterbf.kernel.capped.arrays import (
    BASE,
    BASIS_INVERSE,
    BATCH,
    BUILT,
    COLUMNS,
    EFFECTIVE,
    ERROR,
    HEAD_COLUMNS,
    INVERSE,
    KEY,
    LANES,
    LEAST_RANK,
    LEVELS,
    LOWEST,
    MOST_RANK,
    MULTIPLES,
    NODE_ROWS,
    PIVOT_ERROR,
    RANK,
    SIZE,
    SLOPE,
    TERM,
    CappedScratch,
    Heads,
    Q,
    TailRange,
    Terms,
)
from clusterbf.kernel.capped.gram_schmidt import (
    build_basis,
    commit_level,
    orthogonalise,
    project,
    refresh_crosses,
    unless_saturated,
)
from clusterbf.kernel.common.compiling import in_any_order, unliteral
from clusterbf.kernel.common.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    compiled,
    from_bits,
    inlined,
    lane_max,
    lane_min,
    load,
    minimum,
    out_of_line,
    store,
    to_bits,
    where,
)
from clusterbf.kernel.common.rng import splitmix64

INNER_ERROR_SHARE = 0.125
"""The share of the allowed error that a node may have if it has children."""
_REFRESH_ABOVE = 8.0
"""The products with y are computed afresh once Q's error is so many times ε·Q."""


class Elimination(NamedTuple):
    """A level to eliminate from some columns, with the depths that are read and written.

    If `direct`, its products come from the Gram-Schmidt basis, and else from VᵀV.
    """

    level: int
    source: int
    target: int
    direct: bool


@in_any_order
def fill_row(terms: Terms, scratch: CappedScratch, column: int, first: int, last: int) -> None:
    """Computes the entries `first` to `last` − 1 of a row of VᵀV, in `scratch.row`."""
    out_of_line()
    own = terms.vectors[terms.source[column]]
    for j in range(first, last):
        other, product = terms.vectors[terms.source[j]], 0.0
        for row in range(len(own)):
            product += load(own, row) * load(other, row)
        scratch.row[j] = product


@inlined
def find_row(
    terms: Terms, chunk: TailRange, scratch: CappedScratch, level: int, first: int, last: int
) -> int:
    """The row of `chunk.gram` for a level's column. It is −1 if `scratch.row` had to be filled."""
    column = scratch.column[level, 0]
    if 0 <= column - chunk.first_row < len(chunk.gram):
        return int(column - chunk.first_row)
    fill_row(terms, scratch, column, first, last)
    return -1


@inlined
def product_with(scratch: CappedScratch, row: np.ndarray, level: int, j: int, base: int) -> Lanes:
    """The product of column j with a level's orthogonal vector, from the level's row of VᵀV."""
    product, at = broadcast(load(row, j)), level * scratch.step_rows + MULTIPLES
    for earlier in range(level):
        product -= load(scratch.steps, at + earlier) * load(
            scratch.products, earlier * scratch.span + j - base
        )
    return product


@inlined
def reduced(
    scratch: CappedScratch, level: int, at: int, product: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """s, c and e in the row `at`, once the level is eliminated."""
    steps, own = scratch.steps, level * scratch.step_rows
    multiple = product * load(steps, own + INVERSE)
    return (
        load(scratch.squares, at) - product * multiple,
        load(scratch.crosses, at) - product * load(steps, own + SLOPE),
        load(scratch.errors, at) + multiple * multiple * load(steps, own + PIVOT_ERROR),
    )


@inlined
def fit_one(
    terms: Terms, scratch: CappedScratch, depth: int, left: tuple[Lanes, Lanes, Lanes], share: float
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Q with a column added to a node, Q's error, the inverse of the pivot, and a margin.

    `left` is the column's s, c and e. The errors are within their limits in the lanes where the
    margin is positive.
    """
    square, cross, error = left
    inverse = 1.0 / square
    slope = cross * inverse
    q = load(scratch.nodes, depth * NODE_ROWS + Q) - cross * slope
    loss = load(scratch.nodes, depth * NODE_ROWS + ERROR) + slope * slope * error
    margin = minimum(square * terms.max_pivot_error - error, q * (share * terms.max_q_error) - loss)
    return q, loss, inverse, margin


@inlined
def error_floor(terms: Terms) -> float:
    """The least error that a Q is given, so that a nearly exact fit always goes to Gram-Schmidt."""
    return 2.0 * terms.exact_fit * terms.max_q_error


@inlined
def residual_products(
    scratch: CappedScratch, depth: int, column: int
) -> tuple[Lanes, Lanes, Lanes]:
    """s, c and e of a column, at the node at `depth`."""
    at = depth * scratch.span + column - scratch.state[BASE]
    return load(scratch.squares, at), load(scratch.crosses, at), load(scratch.errors, at)


@compiled
def extend(
    terms: Terms,
    chunk: TailRange,
    scratch: CappedScratch,
    elimination: Elimination,
    first: int,
    last: int,
) -> None:
    """Eliminates a level from the columns `first` to `last` − 1."""
    out_of_line()
    (level, source, target, direct), span, base = elimination, scratch.span, scratch.state[BASE]
    products, to = scratch.products, level * span - base
    if direct:
        project(terms, scratch.basis, level * terms.vectors.shape[1], products, to, first, last)
    else:
        found = find_row(terms, chunk, scratch, level, first, last)
        row = scratch.row if found < 0 else chunk.gram[found]
        for j in range(first, last):
            store(products, to + j, product_with(scratch, row, level, j, base))
    for j in range(first - base, last - base):
        product = load(products, level * span + j)
        square, cross, error = reduced(scratch, level, source * span + j, product)
        store(scratch.squares, target * span + j, square)
        store(scratch.crosses, target * span + j, cross)
        store(scratch.errors, target * span + j, error)


@inlined
def note_ranks(path: np.ndarray, rank: Lanes) -> None:
    """Records the least and the greatest rank among a node's lanes."""
    present = from_bits(path[LANES])
    path[LEAST_RANK] = int(lane_min(where(present, rank, np.inf)))
    path[MOST_RANK] = int(lane_max(where(present, rank, 0.0)))


@inlined
def open_node(terms: Terms, scratch: CappedScratch, depth: int, term: int, lanes: int) -> None:
    """Starts the path's entry for a child of the node at `depth`, with none of its columns yet."""
    parent, child = scratch.path[depth], scratch.path[depth + 1]
    child[TERM], child[LANES], child[LEVELS] = term, lanes, parent[LEVELS]
    child[COLUMNS] = parent[COLUMNS] + terms.edge[term + 1] - terms.edge[term]
    child[LEAST_RANK], child[MOST_RANK] = parent[LEAST_RANK], parent[MOST_RANK]
    if parent[LEAST_RANK] < parent[MOST_RANK]:
        note_ranks(child, load(scratch.nodes, depth * NODE_ROWS + RANK))
    child[KEY] = splitmix64(parent[KEY], term)
    scratch.state[BUILT] = min(scratch.state[BUILT], parent[LEVELS])


@compiled
def cholesky_step(
    terms: Terms, scratch: CappedScratch, source: int, target: int, column: int, share: float
) -> bool:
    """Adds a column to the node at the depth `source`, or returns False if that loses digits."""
    out_of_line()
    path, steps, nodes = scratch.path[target], scratch.steps, scratch.nodes
    level, left = path[LEVELS], residual_products(scratch, source, column)
    scratch.column[level, 0] = column
    q, loss, inverse, margin = fit_one(terms, scratch, source, left, share)
    if path[LANES] & ~to_bits(margin > 0.0):
        return False
    at, own = level * scratch.step_rows, column - scratch.state[BASE]
    store(steps, at + INVERSE, inverse)
    store(steps, at + SLOPE, left[1] * inverse)
    store(steps, at + PIVOT_ERROR, left[2])
    for earlier in range(level):
        product = load(scratch.products, earlier * scratch.span + own)
        multiple = product * load(steps, earlier * scratch.step_rows + INVERSE)
        store(steps, at + MULTIPLES + earlier, multiple)
    store(nodes, target * NODE_ROWS + Q, where(from_bits(path[LANES]), q, np.inf))
    store(nodes, target * NODE_ROWS + ERROR, loss)
    store(nodes, target * NODE_ROWS + RANK, load(nodes, source * NODE_ROWS + RANK) + 1.0)
    path[LEVELS] += 1
    path[LEAST_RANK] += 1
    path[MOST_RANK] += 1
    return True


@compiled
def gram_schmidt_step(
    terms: Terms,
    chunk: TailRange,
    scratch: CappedScratch,
    elimination: Elimination,
    first: int,
    last: int,
) -> None:
    """Adds the basis's last level to a node, and eliminates it from some columns."""
    out_of_line()
    level, source, depth, _ = elimination
    path, nodes, node = scratch.path[depth], scratch.nodes, depth * NODE_ROWS
    commit_level(terms, scratch, level, depth)
    note_ranks(path, load(nodes, node + RANK))
    path[LEVELS], present = level + 1, from_bits(path[LANES])
    q, error = (
        where(present, load(nodes, node + Q), np.inf),
        load(nodes, source * NODE_ROWS + ERROR),
    )
    if first < last:
        extend(terms, chunk, scratch, elimination, first, last)
        if to_bits(error > q * _REFRESH_ABOVE):
            refresh_crosses(terms, scratch, level + 1, depth, first, last)
            error = q + error_floor(terms)
    store(nodes, node + Q, q)
    store(nodes, node + ERROR, error)


@compiled
def enter(
    terms: Terms,
    chunk: TailRange,
    scratch: CappedScratch,
    depth: int,
    term: int,
    lanes: int,
    first: int,
) -> None:
    """Makes the child that adds a term to the node at `depth`, with its columns from `first` up."""
    out_of_line()
    open_node(terms, scratch, depth, term, lanes)
    source, share = depth, INNER_ERROR_SHARE if first < terms.edge[term] else 1.0
    for column in range(terms.edge[term + 1] - 1, terms.edge[term] - 1, -1):
        level = scratch.path[depth + 1, LEVELS]
        reorthogonalise = not cholesky_step(terms, scratch, source, depth + 1, column, share)
        elimination = Elimination(level, source, depth + 1, reorthogonalise)
        if reorthogonalise:
            rank = load(scratch.nodes, source * NODE_ROWS + RANK)
            store(scratch.nodes, (depth + 1) * NODE_ROWS + RANK, rank)
            build_basis(terms, scratch, level, depth + 1)
            gram_schmidt_step(terms, chunk, scratch, elimination, first, column)
        elif first < column:
            extend(terms, chunk, scratch, elimination, first, column)
        source = depth + 1


@compiled
def list_heads(terms: Terms, heads: Heads, scratch: CappedScratch) -> int:
    """Records the terms and columns of the batch's heads. Returns the most columns that one has."""
    batch, head, levels = scratch.state[BATCH], scratch.head, 0
    for lane in range(WIDTH):
        columns, effective, lowest = 0, 0.0, 0
        for level in range(len(scratch.column)):
            scratch.column[level, lane] = -1
        for position in range(scratch.state[SIZE] if lane < heads.filled[batch] else 0):
            lowest = heads.terms[batch, lane, position]
            scratch.holds[lowest] |= 1 << lane
            effective += terms.effective[lowest]
            for column in range(terms.edge[lowest], terms.edge[lowest + 1]):
                scratch.column[columns, lane] = column
                columns += 1
        head[LOWEST, lane], head[HEAD_COLUMNS, lane] = lowest, columns
        head[EFFECTIVE, lane], levels = effective, max(levels, columns)
    return levels


@compiled
def fit_heads(
    terms: Terms, chunk: TailRange, scratch: CappedScratch, levels: int, last: int
) -> None:
    """Makes the node at depth 0 by Gram-Schmidt, with the columns from BASE to `last` − 1."""
    out_of_line()
    rows, base, path = terms.vectors.shape[1], scratch.state[BASE], scratch.path[0]
    path[LEVELS] = path[COLUMNS] = path[LEAST_RANK] = path[MOST_RANK] = 0
    for row in range(rows):
        store(scratch.residuals, row, terms.vectors[-1, row])
    for j in range(base, last):
        store(scratch.squares, j - base, terms.squares[j])
        store(scratch.crosses, j - base, terms.crosses[j])
        # So a pivot near the threshold for dependence always goes to Gram-Schmidt.
        store(scratch.errors, j - base, 1.0 + 2.0 * terms.min_pivot[j] * terms.max_pivot_error)
    store(scratch.nodes, Q, where(from_bits(path[LANES]), 1.0, np.inf))
    store(scratch.nodes, ERROR, 1.0 + error_floor(terms))
    store(scratch.nodes, RANK, 0.0)
    root = unliteral(0)
    for level in range(levels):
        min_pivot = level * scratch.step_rows + BASIS_INVERSE
        for lane in range(WIDTH):
            column = scratch.column[level, lane]
            vector = terms.vectors[terms.source[column]]
            scratch.steps[min_pivot, lane] = terms.min_pivot[column]
            for row in range(rows):
                scratch.basis[level * rows + row, lane] = vector[row] if column >= 0 else 0.0
        store(
            scratch.steps,
            min_pivot,
            unless_saturated(terms, scratch, root, load(scratch.steps, min_pivot)),
        )
        orthogonalise(terms, scratch, level)
        gram_schmidt_step(
            terms, chunk, scratch, Elimination(level, root, root, unliteral(True)), base, last
        )


@compiled
def fit_last(
    terms: Terms, chunk: TailRange, scratch: CappedScratch, depth: int, first: int, last: int
) -> bool:
    """Fills `scratch.q` for single columns added to a node, whose last elimination was deferred.

    This fused loop fits most models. Returns whether every error is within its limit.
    """
    out_of_line()
    level, base = scratch.path[depth, LEVELS] - 1, scratch.state[BASE]
    found = find_row(terms, chunk, scratch, level, first, last)
    row, at = scratch.row if found < 0 else chunk.gram[found], (depth - 1) * scratch.span - base
    zero = shortfall = broadcast(0.0)
    for j in range(first, last):
        left = reduced(scratch, level, at + j, product_with(scratch, row, level, j, base))
        q, _, _, margin = fit_one(terms, scratch, depth, left, 1.0)
        store(scratch.q, j - first, q)
        shortfall += minimum(zero, margin)
    return not scratch.path[depth, LANES] & ~to_bits(shortfall >= 0.0)
