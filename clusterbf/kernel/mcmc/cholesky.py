"""Least-squares fits of neighbouring models, by updating and downdating a Cholesky factor.

This is the sweep operator in square-root form. Let V be the model's k independent columns, A the
active columns with y last, and U = VCᵀ an orthonormal basis of V, so that CᵀC = (VᵀV)⁻¹. The k
`rows` of the chain's state are

    [UᵀA | C],      with C starting at the position `span`.

Beside them it keeps the diagonal, and the column for y, of the cross-products swept on V:

                        sweep_diagonal d      sweep_y s
    column a of A       aᵀa − |Uᵀa|²          aᵀy − (Uᵀa)ᵀUᵀy
    coefficient j       −[(VᵀV)⁻¹]ⱼⱼ          −β̂ⱼ

Adding the column, or dropping the coefficient, takes Q to Q − s²/d. So a flip costs O(1) to
evaluate, and O(k × active columns) to make. Adding appends a row, as in Cholesky's method. Dropping
is a Householder reflection, after which C is no longer triangular, and need not be.

Cross-products square the condition number. So a move with a pivot below LEAST_PIVOT is DECLINED,
and the factor is out of use while the model is ILL_CONDITIONED. `gram_schmidt` serves those cases.
A linearly dependent (ALIASED) column has no coefficient. It and the columns that it depends on are
flagged as `collinear`, since dropping any one of them changes neither the rank nor Q.
"""

import math

from clusterbf.kernel.common.lanes import (
    WIDTH,
    broadcast,
    compiled,
    inlined,
    lane_min,
    load,
    minimum,
    store,
)
from clusterbf.kernel.mcmc.arrays import (
    ALIASED,
    ILL_CONDITIONED,
    NANOSECONDS,
    RANK,
    SIZE,
    ChainState,
    ModelData,
    MoveTable,
    Q,
)
from clusterbf.kernel.mcmc.vectors import dot, load_lanes, padded_to_lanes, store_lanes

LEAST_PIVOT, LEAST_Q = 1e-5, 1e-7
"""Below these, a fit from cross-products has too few correct digits."""
DECLINED = -1
"""In place of a rank: the move needs another way of fitting."""
_LEAST_COLLINEAR_SHARE = 1e-18
"""A column that supplies less of a dependent one's square has no part in the dependency."""


@inlined
def _cross_product(data: ModelData, moves: MoveTable, a: int, b: int) -> float:
    """Of two columns: from the Gram matrix if both are active, and otherwise computed."""
    if moves.active_index[a] >= 0 and moves.active_index[b] >= 0:
        return moves.gram[moves.active_index[a] * moves.span + moves.active_index[b]]
    return dot(data.factor, a * data.length, data.factor, b * data.length, data.length)


@compiled
def _coordinates(
    data: ModelData, moves: MoveTable, chain: ChainState, column: int, rank: int, row: int
) -> None:
    """Sets `chain.coordinates[row]` to a column's entries in the rows; Uᵀa = CVᵀa if inactive."""
    out, at = chain.coordinates[row], chain.position[column]
    if at >= 0:
        for t in range(rank):
            store(out, t, load(chain.rows, t * chain.stride + at))
        return
    for slot in range(rank):
        chain.by_row[slot] = _cross_product(data, moves, column, chain.slots[slot])
    for t in range(rank):
        out[t] = dot(chain.rows, t * chain.stride + moves.span, chain.by_row, 0, rank)
    chain.values[NANOSECONDS] += rank * (20 + 0.15 * (data.length + rank)) + 0.5 * data.length


@compiled
def sweep_move(
    data: ModelData, moves: MoveTable, chain: ChainState, first: int, last: int
) -> tuple[int, float]:
    """The rank and Q after any move, or DECLINED, by Gaussian elimination on its columns alone.

    The pivots stay on the diagonal of `chain.schur`. Up to its sign, their product is the factor by
    which the move multiplies det VᵀV.
    """
    rank, count, leaving = chain.counts[RANK], 0, 0
    for inside in (1, 0):
        leaving = count
        for i in range(first, last):
            term = chain.move_terms[i]
            for column in range(data.first_column[term], data.first_column[term + 1]):
                if chain.included[term] == inside:
                    if inside and chain.collinear[column]:
                        return DECLINED, 0.0
                    chain.move_columns[count] = column
                    count += 1
    chain.move_columns[count], system = moves.active[len(moves.active) - 1], chain.schur
    for a in range(count + 1):
        _coordinates(data, moves, chain, chain.move_columns[a], rank, a)
        for b in range(a + 1):
            whole = (
                _cross_product(data, moves, chain.move_columns[a], chain.move_columns[b])
                if b >= leaving
                else 0.0
            )
            system[a, b] = whole - dot(chain.coordinates[a], 0, chain.coordinates[b], 0, rank)
    chain.values[NANOSECONDS] += (count + 1) ** 2 * (12 + 0.1 * (rank + count))
    for pivot in range(count):
        if pivot >= leaving and system[pivot, pivot] < LEAST_PIVOT:
            return DECLINED, 0.0
        for a in range(pivot + 1, count + 1):
            share = system[a, pivot] / system[pivot, pivot]
            for b in range(pivot + 1, a + 1):
                system[a, b] -= share * system[b, pivot]
    return rank + count - 2 * leaving, system[count, count]


@inlined
def is_simple_pair(data: ModelData, chain: ChainState, first: int) -> bool:
    """Whether `sweep_pair` can evaluate the move of two terms that starts at `first`."""
    simple = True
    for i in range(first, first + 2):
        term = chain.move_terms[i]
        column = data.first_column[term]
        simple &= data.first_column[term + 1] == column + 1 and chain.position[column] >= 0
        simple &= not (chain.included[term] and chain.collinear[column])
    return simple


@inlined
def sweep_pair(
    data: ModelData, moves: MoveTable, chain: ChainState, first: int
) -> tuple[int, float]:
    """`sweep_move` in closed form, for two columns that are each active or in the model."""
    one = chain.position[data.first_column[chain.move_terms[first]]]
    other = chain.position[data.first_column[chain.move_terms[first + 1]]]
    a, b, rank = max(one, other), min(one, other), chain.counts[RANK]
    between = moves.gram[a * moves.span + b] if a < moves.span else 0.0
    for at in range(0, rank * chain.stride, chain.stride):
        between -= load(chain.rows, at + a) * load(chain.rows, at + b)
    share = between / chain.sweep_diagonal[a]
    pivot = chain.sweep_diagonal[b] - share * between
    cross = chain.sweep_y[b] - share * chain.sweep_y[a]
    if (a < moves.span and chain.sweep_diagonal[a] < LEAST_PIVOT) or (
        b < moves.span and pivot < LEAST_PIVOT
    ):
        return DECLINED, 0.0
    q = chain.values[Q] - chain.sweep_y[a] ** 2 / chain.sweep_diagonal[a] - cross * cross / pivot
    chain.schur[0, 0], chain.schur[1, 1] = chain.sweep_diagonal[a], pivot
    return rank + 2 - 2 * (a >= moves.span) - 2 * (b >= moves.span), q


@compiled
def add_column(data: ModelData, moves: MoveTable, chain: ChainState, column: int) -> bool:
    """The Cholesky update. Returns False, and changes nothing, if the pivot is too small."""
    rank, span, stride, rows = chain.counts[RANK], moves.span, chain.stride, chain.rows
    on_rows, place = chain.coordinates[0], moves.active_index[column]
    _coordinates(data, moves, chain, column, rank, 0)
    pivot = (
        load(chain.sweep_diagonal, place) if place >= 0 else 1 - dot(on_rows, 0, on_rows, 0, rank)
    )
    if pivot < LEAST_PIVOT:
        return False
    products, start = moves.gram, place * span
    if place < 0:
        products, start = chain.spare_row, 0
        for i in range(len(moves.active)):
            products[i] = _cross_product(data, moves, column, moves.active[i])
        chain.values[NANOSECONDS] += len(moves.active) * (10 + 0.15 * data.length)
    scale, new, end = 1 / math.sqrt(pivot), rank * stride, span + padded_to_lanes(rank + 1)
    for at in range(0, end, WIDTH):
        row = load_lanes(products, start + at) if at < span else broadcast(0.0)
        for t in range(rank):
            row -= load_lanes(rows, t * stride + at) * load(on_rows, t)
        store_lanes(rows, new + at, row * scale)
    with_y, lowest = load(rows, new + len(moves.active) - 1), broadcast(0.0)
    for at in range(0, end, WIDTH):
        row = load_lanes(rows, new + at)
        rest = load_lanes(chain.sweep_diagonal, at) - row * row
        store_lanes(chain.sweep_diagonal, at, rest)
        store_lanes(chain.sweep_y, at, load_lanes(chain.sweep_y, at) - row * with_y)
        lowest = minimum(lowest, rest)
    slot = span + rank
    rows[new + slot] = scale
    chain.sweep_diagonal[slot] = -1 / pivot
    chain.sweep_y[slot] = -scale * with_y
    chain.position[column], chain.slots[rank], chain.counts[RANK] = slot, column, rank + 1
    chain.counts[ILL_CONDITIONED] |= lane_min(lowest) < -1 / LEAST_PIVOT
    chain.values[NANOSECONDS] += 40 + 0.05 * rank * end
    return True


@compiled
def drop_column(moves: MoveTable, chain: ChainState, column: int) -> None:
    """The downdate, by a Householder reflection of the rows.

    The reflection takes the direction that only this column spans into the last row, which is then
    deleted. The last coefficient moves into the slot that is freed.
    """
    last, stride, rows, direction = chain.counts[RANK] - 1, chain.stride, chain.rows, chain.by_row
    slot, square, with_y = chain.position[column], 0.0, 0.0
    for t in range(last + 1):
        entry = load(rows, t * stride + slot)
        store(direction, t, entry)
        square += entry * entry
        with_y += entry * load(rows, t * stride + len(moves.active) - 1)
    length, end = math.sqrt(square), moves.span + padded_to_lanes(last + 1)
    scale, share = 1 / length, 1 / (length + abs(load(direction, last)))
    sign = math.copysign(1.0, load(direction, last))
    for at in range(0, end, WIDTH):
        removed = broadcast(0.0)
        for t in range(last + 1):
            removed += load_lanes(rows, t * stride + at) * load(direction, t)
        removed *= scale
        store_lanes(
            chain.sweep_diagonal, at, load_lanes(chain.sweep_diagonal, at) + removed * removed
        )
        store_lanes(chain.sweep_y, at, load_lanes(chain.sweep_y, at) + removed * (with_y * scale))
        reflected = (removed + load_lanes(rows, last * stride + at) * sign) * share
        for t in range(last):
            store_lanes(
                rows,
                t * stride + at,
                load_lanes(rows, t * stride + at) - reflected * load(direction, t),
            )
    freed, other = moves.span + last, chain.slots[last]
    for at in range(0, (last + 1) * stride, stride):
        store(rows, at + slot, load(rows, at + freed))
        store(rows, at + freed, 0.0)
    chain.sweep_diagonal[slot] = chain.sweep_diagonal[freed]
    chain.sweep_y[slot] = chain.sweep_y[freed]
    chain.sweep_diagonal[freed] = chain.sweep_y[freed] = 0
    chain.slots[slot - moves.span], chain.position[other] = other, slot
    chain.position[column], chain.counts[RANK] = moves.active_index[column], last
    chain.values[NANOSECONDS] += 60 + 0.12 * last * end


@compiled
def factorise(data: ModelData, moves: MoveTable, chain: ChainState, rank: int) -> None:
    """Rebuilds the factor for the chain's model, whose rank and Q Gram-Schmidt has found."""
    y = len(moves.active) - 1
    for at in range(moves.span + padded_to_lanes(len(chain.slots))):
        chain.sweep_diagonal[at] = 1.0 * (at <= y)
        chain.sweep_y[at] = moves.gram[y * moves.span + at] if at <= y else 0.0
    for slot in range(len(chain.slots)):
        former = chain.slots[slot]
        if former >= 0:
            chain.position[former] = moves.active_index[former]
            chain.slots[slot] = -1
            for at in range(moves.span, chain.stride):
                chain.rows[slot * chain.stride + at] = 0
    chain.counts[RANK] = chain.counts[ALIASED] = 0
    chain.counts[ILL_CONDITIONED] = chain.values[Q] < LEAST_Q
    for i in range(chain.counts[SIZE]):
        for column in range(
            data.first_column[chain.terms[i]], data.first_column[chain.terms[i] + 1]
        ):
            chain.collinear[column] = 0
            if not chain.counts[ILL_CONDITIONED] and not add_column(data, moves, chain, column):
                _mark_aliased(data, moves, chain, column)
    chain.counts[ILL_CONDITIONED] |= chain.counts[RANK] != rank
    chain.counts[RANK] = rank


@compiled
def _mark_aliased(data: ModelData, moves: MoveTable, chain: ChainState, aliased: int) -> None:
    """Flags a dependent column, and those on which its regression has a coefficient."""
    rank = chain.counts[RANK]
    _coordinates(data, moves, chain, aliased, rank, 0)
    for slot in range(rank):
        share = 0.0
        for t in range(rank):
            share += chain.rows[t * chain.stride + moves.span + slot] * chain.coordinates[0, t]
        chain.collinear[chain.slots[slot]] |= (
            share * share > -_LEAST_COLLINEAR_SHARE * chain.sweep_diagonal[moves.span + slot]
        )
    chain.collinear[aliased] = 1
    chain.counts[ALIASED] += 1
