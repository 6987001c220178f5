"""Steps down the tree, by Cholesky's method on VᵀV, with no square root.

Cross-products lose digits where a column, or y, is nearly spanned by others. So each square comes
with an estimate of its rounding error: the sum of the squared multiples that were taken from it.
Where that is too large beside the square, the step is made by `careful` instead.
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
    Chunk,
    Heads,
    Q,
    Scratch,
    Terms,
)
from clusterbf.kernel.capped.gram_schmidt import (
    build_basis,
    orthogonalise,
    project,
    renew_crosses,
    settle,
    unless_saturated,
)
from clusterbf.kernel.common.compiling import in_any_order, variable
from clusterbf.kernel.common.lanes import (
    WIDTH,
    Lanes,
    from_bits,
    greatest,
    inlined,
    least,
    load,
    out_of_line,
    smaller,
    spread,
    step,
    store,
    to_bits,
    where,
)
from clusterbf.kernel.common.rng import mix

INNER = 0.125
"""The share of the allowed loss that a node may have if it has children."""
_WORTH_RENEWING = 8.0


class Move(NamedTuple):
    """A level to take out of columns, the depths read and written, and if the basis has it."""

    level: int
    source: int
    target: int
    direct: bool


@in_any_order
def fill_row(terms: Terms, scratch: Scratch, column: int, first: int, last: int) -> None:
    out_of_line()
    own = terms.vectors[terms.source[column]]
    for j in range(first, last):
        other, product = terms.vectors[terms.source[j]], 0.0
        for row in range(len(own)):
            product += load(own, row) * load(other, row)
        scratch.row[j] = product


@inlined
def find_row(
    terms: Terms, chunk: Chunk, scratch: Scratch, level: int, first: int, last: int
) -> int:
    """The row of `chunk.gram` for a level's column. It is −1 if `scratch.row` had to be filled."""
    column = scratch.column[level, 0]
    if 0 <= column - chunk.first_row < len(chunk.gram):
        return int(column - chunk.first_row)
    fill_row(terms, scratch, column, first, last)
    return -1


@inlined
def product_with(scratch: Scratch, row: np.ndarray, level: int, j: int, base: int) -> Lanes:
    product, at = spread(load(row, j)), level * scratch.step_rows + MULTIPLES
    for earlier in range(level):
        product -= load(scratch.steps, at + earlier) * load(
            scratch.products, earlier * scratch.span + j - base
        )
    return product


@inlined
def reduced(scratch: Scratch, level: int, at: int, product: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The square, cross and error in the row `at`, once the level is taken out."""
    steps, own = scratch.steps, level * scratch.step_rows
    multiple = product * load(steps, own + INVERSE)
    return (
        load(scratch.squares, at) - product * multiple,
        load(scratch.crosses, at) - product * load(steps, own + SLOPE),
        load(scratch.errors, at) + multiple * multiple * load(steps, own + PIVOT_ERROR),
    )


@inlined
def fit_one(
    terms: Terms, scratch: Scratch, depth: int, left: tuple[Lanes, Lanes, Lanes], share: float
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Q with a column added to a node, its error, the pivot's inverse, and a margin.

    The fit can be trusted in the lanes where the margin is positive.
    """
    square, cross, error = left
    inverse = 1.0 / square
    slope = cross * inverse
    q = load(scratch.nodes, depth * NODE_ROWS + Q) - cross * slope
    loss = load(scratch.nodes, depth * NODE_ROWS + ERROR) + slope * slope * error
    margin = smaller(square * terms.most_pivot_loss - error, q * (share * terms.most_loss) - loss)
    return q, loss, inverse, margin


@inlined
def least_error(terms: Terms) -> float:
    """With this, a Q near that of an exact fit is never trusted."""
    return 2.0 * terms.exact_fit * terms.most_loss


@inlined
def left_of(scratch: Scratch, depth: int, column: int) -> tuple[Lanes, Lanes, Lanes]:
    at = depth * scratch.span + column - scratch.state[BASE]
    return load(scratch.squares, at), load(scratch.crosses, at), load(scratch.errors, at)


@step
def extend(terms: Terms, chunk: Chunk, scratch: Scratch, move: Move, first: int, last: int) -> None:
    """Takes a level out of some columns."""
    out_of_line()
    (level, source, target, direct), span, base = move, scratch.span, scratch.state[BASE]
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
    present = from_bits(path[LANES])
    path[LEAST_RANK] = int(least(where(present, rank, np.inf)))
    path[MOST_RANK] = int(greatest(where(present, rank, 0.0)))


@inlined
def open_node(terms: Terms, scratch: Scratch, depth: int, term: int, lanes: int) -> None:
    """Starts the path's entry for a child of the node at `depth`, with none of its columns yet."""
    parent, child = scratch.path[depth], scratch.path[depth + 1]
    child[TERM], child[LANES], child[LEVELS] = term, lanes, parent[LEVELS]
    child[COLUMNS] = parent[COLUMNS] + terms.edge[term + 1] - terms.edge[term]
    child[LEAST_RANK], child[MOST_RANK] = parent[LEAST_RANK], parent[MOST_RANK]
    if parent[LEAST_RANK] < parent[MOST_RANK]:
        note_ranks(child, load(scratch.nodes, depth * NODE_ROWS + RANK))
    child[KEY] = mix(parent[KEY], term)
    scratch.state[BUILT] = min(scratch.state[BUILT], parent[LEVELS])


@step
def quick_step(
    terms: Terms, scratch: Scratch, source: int, target: int, column: int, share: float
) -> bool:
    """Adds a column to the node at the depth `source`, unless that would lose digits."""
    out_of_line()
    path, steps, nodes = scratch.path[target], scratch.steps, scratch.nodes
    level, left = path[LEVELS], left_of(scratch, source, column)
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


@step
def careful_step(
    terms: Terms, chunk: Chunk, scratch: Scratch, move: Move, first: int, last: int
) -> None:
    """Adds the basis's last level to a node, and takes it out of some columns."""
    out_of_line()
    level, source, depth, _ = move
    path, nodes, node = scratch.path[depth], scratch.nodes, depth * NODE_ROWS
    settle(terms, scratch, level, depth)
    note_ranks(path, load(nodes, node + RANK))
    path[LEVELS], present = level + 1, from_bits(path[LANES])
    q, error = (
        where(present, load(nodes, node + Q), np.inf),
        load(nodes, source * NODE_ROWS + ERROR),
    )
    if first < last:
        extend(terms, chunk, scratch, move, first, last)
        if to_bits(error > q * _WORTH_RENEWING):
            renew_crosses(terms, scratch, level + 1, depth, first, last)
            error = q + least_error(terms)
    store(nodes, node + Q, q)
    store(nodes, node + ERROR, error)


@step
def enter(
    terms: Terms, chunk: Chunk, scratch: Scratch, depth: int, term: int, lanes: int, first: int
) -> None:
    """Makes the child that adds a term to the node at `depth`, with its columns from `first` up."""
    out_of_line()
    open_node(terms, scratch, depth, term, lanes)
    source, share = depth, INNER if first < terms.edge[term] else 1.0
    for column in range(terms.edge[term + 1] - 1, terms.edge[term] - 1, -1):
        level = scratch.path[depth + 1, LEVELS]
        careful = not quick_step(terms, scratch, source, depth + 1, column, share)
        move = Move(level, source, depth + 1, careful)
        if careful:
            rank = load(scratch.nodes, source * NODE_ROWS + RANK)
            store(scratch.nodes, (depth + 1) * NODE_ROWS + RANK, rank)
            build_basis(terms, scratch, level, depth + 1)
            careful_step(terms, chunk, scratch, move, first, column)
        elif first < column:
            extend(terms, chunk, scratch, move, first, column)
        source = depth + 1


@step
def list_heads(terms: Terms, heads: Heads, scratch: Scratch) -> int:
    """Notes the terms and columns of the batch's heads. Returns the most columns that one has."""
    batch, head, levels = scratch.state[BATCH], scratch.head, 0
    for lane in range(WIDTH):
        columns, effective, lowest = 0, 0.0, 0
        for level in range(len(scratch.column)):
            scratch.column[level, lane] = -1
        for place in range(scratch.state[SIZE] if lane < heads.filled[batch] else 0):
            lowest = heads.terms[batch, lane, place]
            scratch.holds[lowest] |= 1 << lane
            effective += terms.effective[lowest]
            for column in range(terms.edge[lowest], terms.edge[lowest + 1]):
                scratch.column[columns, lane] = column
                columns += 1
        head[LOWEST, lane], head[HEAD_COLUMNS, lane] = lowest, columns
        head[EFFECTIVE, lane], levels = effective, max(levels, columns)
    return levels


@step
def fit_heads(terms: Terms, chunk: Chunk, scratch: Scratch, levels: int, last: int) -> None:
    """Makes the node at depth 0, with the columns from BASE to `last` − 1."""
    out_of_line()
    rows, base, path = terms.vectors.shape[1], scratch.state[BASE], scratch.path[0]
    path[LEVELS] = path[COLUMNS] = path[LEAST_RANK] = path[MOST_RANK] = 0
    for row in range(rows):
        store(scratch.residuals, row, terms.vectors[-1, row])
    for j in range(base, last):
        store(scratch.squares, j - base, terms.squares[j])
        store(scratch.crosses, j - base, terms.crosses[j])
        # So a pivot near its floor is never trusted.
        store(scratch.errors, j - base, 1.0 + 2.0 * terms.floors[j] * terms.most_pivot_loss)
    store(scratch.nodes, Q, where(from_bits(path[LANES]), 1.0, np.inf))
    store(scratch.nodes, ERROR, 1.0 + least_error(terms))
    store(scratch.nodes, RANK, 0.0)
    root = variable(0)
    for level in range(levels):
        floor = level * scratch.step_rows + BASIS_INVERSE
        for lane in range(WIDTH):
            column = scratch.column[level, lane]
            vector = terms.vectors[terms.source[column]]
            scratch.steps[floor, lane] = terms.floors[column]
            for row in range(rows):
                scratch.basis[level * rows + row, lane] = vector[row] if column >= 0 else 0.0
        store(
            scratch.steps, floor, unless_saturated(terms, scratch, root, load(scratch.steps, floor))
        )
        orthogonalise(terms, scratch, level)
        careful_step(terms, chunk, scratch, Move(level, root, root, variable(True)), base, last)


@step
def fit_last(
    terms: Terms, chunk: Chunk, scratch: Scratch, depth: int, first: int, last: int
) -> bool:
    """Fills `scratch.q` for single columns below a node whose last level isn't taken out of them.

    Most models come this way. Returns whether all can be trusted.
    """
    out_of_line()
    level, base = scratch.path[depth, LEVELS] - 1, scratch.state[BASE]
    found = find_row(terms, chunk, scratch, level, first, last)
    row, at = scratch.row if found < 0 else chunk.gram[found], (depth - 1) * scratch.span - base
    zero = shortfall = spread(0.0)
    for j in range(first, last):
        left = reduced(scratch, level, at + j, product_with(scratch, row, level, j, base))
        q, _, _, margin = fit_one(terms, scratch, depth, left, 1.0)
        store(scratch.q, j - first, q)
        shortfall += smaller(zero, margin)
    return not scratch.path[depth, LANES] & ~to_bits(shortfall >= 0.0)
