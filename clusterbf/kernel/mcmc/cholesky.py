"""A fit from cross-products, in which a flip costs O(1) to weigh and O(k × active columns) to make.

Each of k `rows` stands for one vector of an orthonormal basis of the model. It has that vector's
products with the active columns and y, and from `span` on, its coefficients on the model's columns.
By position, `left` is a column's squared residual and `along` its residual product with y; for a
coefficient they are −(VᵀV)⁻¹ and −β̂. Either way, flipping it makes Q − along²/left.

Cross-products square the condition number. So this fit declines a move that would cost it digits,
and stands aside while the model is DELICATE. A dependent column has no coefficient: it is one of
the PASSENGERS, and is `tied` with those that it depends on.
"""

import math

from clusterbf.kernel.common.lanes import WIDTH, inlined, least, load, smaller, spread, step, store
from clusterbf.kernel.mcmc.records import (
    DELICATE,
    NANOSECONDS,
    PASSENGERS,
    RANK,
    SIZE,
    Chain,
    Data,
    Moves,
    Q,
)
from clusterbf.kernel.mcmc.vectors import dot, put, take, whole_lanes

LEAST_PIVOT, LEAST_Q = 1e-5, 1e-7
DECLINED = -1
_TIED = 1e-18
"""The squared share of a dependent column that is more than rounding error."""


@inlined
def _product(data: Data, moves: Moves, a: int, b: int) -> float:
    if moves.place[a] >= 0 and moves.place[b] >= 0:
        return moves.gram[moves.place[a] * moves.span + moves.place[b]]
    return dot(data.factor, a * data.length, data.factor, b * data.length, data.length)


@step
def _coordinates(data: Data, moves: Moves, chain: Chain, column: int, rank: int, row: int) -> None:
    """Puts the rows' entries for a column in gathered[row], be it active or not."""
    out, at = chain.gathered[row], chain.position[column]
    if at >= 0:
        for t in range(rank):
            store(out, t, load(chain.rows, t * chain.stride + at))
        return
    for slot in range(rank):
        chain.weights[slot] = _product(data, moves, column, chain.slots[slot])
    for t in range(rank):
        out[t] = dot(chain.rows, t * chain.stride + moves.span, chain.weights, 0, rank)
    chain.value[NANOSECONDS] += rank * (20 + 0.15 * (data.length + rank)) + 0.5 * data.length


@step
def try_move(data: Data, moves: Moves, chain: Chain, first: int, last: int) -> tuple[int, float]:
    """The rank and Q after a move, by elimination on its columns alone, or DECLINED.

    The pivots stay on the diagonal of `system`. Their product is the determinant's ratio, in size.
    """
    rank, count, leaving = chain.counts[RANK], 0, 0
    for inside in (1, 0):
        leaving = count
        for i in range(first, last):
            term = chain.moved[i]
            for column in range(data.first[term], data.first[term + 1]):
                if chain.held[term] == inside:
                    if inside and chain.tied[column]:
                        return DECLINED, 0.0
                    chain.picked[count] = column
                    count += 1
    chain.picked[count], system = moves.active[len(moves.active) - 1], chain.system
    for a in range(count + 1):
        _coordinates(data, moves, chain, chain.picked[a], rank, a)
        for b in range(a + 1):
            whole = _product(data, moves, chain.picked[a], chain.picked[b]) if b >= leaving else 0.0
            system[a, b] = whole - dot(chain.gathered[a], 0, chain.gathered[b], 0, rank)
    chain.value[NANOSECONDS] += (count + 1) ** 2 * (12 + 0.1 * (rank + count))
    for pivot in range(count):
        if pivot >= leaving and system[pivot, pivot] < LEAST_PIVOT:
            return DECLINED, 0.0
        for a in range(pivot + 1, count + 1):
            share = system[a, pivot] / system[pivot, pivot]
            for b in range(pivot + 1, a + 1):
                system[a, b] -= share * system[b, pivot]
    return rank + count - 2 * leaving, system[count, count]


@inlined
def is_plain_pair(data: Data, chain: Chain, first: int) -> bool:
    plain = True
    for i in range(first, first + 2):
        term = chain.moved[i]
        column = data.first[term]
        plain &= data.first[term + 1] == column + 1 and chain.position[column] >= 0
        plain &= not (chain.held[term] and chain.tied[column])
    return plain


@inlined
def try_pair(data: Data, moves: Moves, chain: Chain, first: int) -> tuple[int, float]:
    """`try_move` for two columns that have positions. A coefficient's is the later one."""
    one, other = (
        chain.position[data.first[chain.moved[first]]],
        chain.position[data.first[chain.moved[first + 1]]],
    )
    a, b, rank = max(one, other), min(one, other), chain.counts[RANK]
    between = moves.gram[a * moves.span + b] if a < moves.span else 0.0
    for at in range(0, rank * chain.stride, chain.stride):
        between -= load(chain.rows, at + a) * load(chain.rows, at + b)
    share = between / chain.left[a]
    left, along = chain.left[b] - share * between, chain.along[b] - share * chain.along[a]
    if (a < moves.span and chain.left[a] < LEAST_PIVOT) or (b < moves.span and left < LEAST_PIVOT):
        return DECLINED, 0.0
    q = chain.value[Q] - chain.along[a] ** 2 / chain.left[a] - along * along / left
    chain.system[0, 0], chain.system[1, 1] = chain.left[a], left
    return rank + 2 - 2 * (a >= moves.span) - 2 * (b >= moves.span), q


@step
def add_column(data: Data, moves: Moves, chain: Chain, column: int) -> bool:
    """False, with nothing changed, if too little is left of it."""
    rank, span, stride, rows = chain.counts[RANK], moves.span, chain.stride, chain.rows
    on_rows, place = chain.gathered[0], moves.place[column]
    _coordinates(data, moves, chain, column, rank, 0)
    left = load(chain.left, place) if place >= 0 else 1 - dot(on_rows, 0, on_rows, 0, rank)
    if left < LEAST_PIVOT:
        return False
    products, start = moves.gram, place * span
    if place < 0:
        products, start = chain.spare, 0
        for i in range(len(moves.active)):
            products[i] = _product(data, moves, column, moves.active[i])
        chain.value[NANOSECONDS] += len(moves.active) * (10 + 0.15 * data.length)
    scale, new, end = 1 / math.sqrt(left), rank * stride, span + whole_lanes(rank + 1)
    for at in range(0, end, WIDTH):
        row = take(products, start + at) if at < span else spread(0.0)
        for t in range(rank):
            row -= take(rows, t * stride + at) * load(on_rows, t)
        put(rows, new + at, row * scale)
    with_y, lowest = load(rows, new + len(moves.active) - 1), spread(0.0)
    for at in range(0, end, WIDTH):
        row = take(rows, new + at)
        rest = take(chain.left, at) - row * row
        put(chain.left, at, rest)
        put(chain.along, at, take(chain.along, at) - row * with_y)
        lowest = smaller(lowest, rest)
    slot = span + rank
    rows[new + slot], chain.left[slot], chain.along[slot] = scale, -1 / left, -scale * with_y
    chain.position[column], chain.slots[rank], chain.counts[RANK] = slot, column, rank + 1
    chain.counts[DELICATE] |= least(lowest) < -1 / LEAST_PIVOT
    chain.value[NANOSECONDS] += 40 + 0.05 * rank * end
    return True


@step
def drop_column(moves: Moves, chain: Chain, column: int) -> None:
    """Reflects the direction that only this column gives into the last row, and lets that go."""
    last, stride, rows, unit = chain.counts[RANK] - 1, chain.stride, chain.rows, chain.weights
    slot, square, with_y = chain.position[column], 0.0, 0.0
    for t in range(last + 1):
        entry = load(rows, t * stride + slot)
        store(unit, t, entry)
        square += entry * entry
        with_y += entry * load(rows, t * stride + len(moves.active) - 1)
    length, end = math.sqrt(square), moves.span + whole_lanes(last + 1)
    scale, share = 1 / length, 1 / (length + abs(load(unit, last)))
    sign = math.copysign(1.0, load(unit, last))
    for at in range(0, end, WIDTH):
        gone = spread(0.0)
        for t in range(last + 1):
            gone += take(rows, t * stride + at) * load(unit, t)
        gone *= scale
        put(chain.left, at, take(chain.left, at) + gone * gone)
        put(chain.along, at, take(chain.along, at) + gone * (with_y * scale))
        mirror = (gone + take(rows, last * stride + at) * sign) * share
        for t in range(last):
            put(rows, t * stride + at, take(rows, t * stride + at) - mirror * load(unit, t))
    freed, other = moves.span + last, chain.slots[last]
    for at in range(0, (last + 1) * stride, stride):
        store(rows, at + slot, load(rows, at + freed))
        store(rows, at + freed, 0.0)
    chain.left[slot], chain.along[slot] = chain.left[freed], chain.along[freed]
    chain.left[freed] = chain.along[freed] = 0
    chain.slots[slot - moves.span], chain.position[other] = other, slot
    chain.position[column], chain.counts[RANK] = moves.place[column], last
    chain.value[NANOSECONDS] += 60 + 0.12 * last * end


@step
def refit(data: Data, moves: Moves, chain: Chain, rank: int) -> None:
    """From nothing, for the current model, whose rank and Q a careful fit has found."""
    y = len(moves.active) - 1
    for at in range(moves.span + whole_lanes(len(chain.slots))):
        chain.left[at] = 1.0 * (at <= y)
        chain.along[at] = moves.gram[y * moves.span + at] if at <= y else 0.0
    for slot in range(len(chain.slots)):
        former = chain.slots[slot]
        if former >= 0:
            chain.position[former] = moves.place[former]
            chain.slots[slot] = -1
            for at in range(moves.span, chain.stride):
                chain.rows[slot * chain.stride + at] = 0
    chain.counts[RANK] = chain.counts[PASSENGERS] = 0
    chain.counts[DELICATE] = chain.value[Q] < LEAST_Q
    for i in range(chain.counts[SIZE]):
        for column in range(data.first[chain.terms[i]], data.first[chain.terms[i] + 1]):
            chain.tied[column] = 0
            if not chain.counts[DELICATE] and not add_column(data, moves, chain, column):
                _tie(data, moves, chain, column)
    chain.counts[DELICATE] |= chain.counts[RANK] != rank
    chain.counts[RANK] = rank


@step
def _tie(data: Data, moves: Moves, chain: Chain, passenger: int) -> None:
    rank = chain.counts[RANK]
    _coordinates(data, moves, chain, passenger, rank, 0)
    for slot in range(rank):
        share = 0.0
        for t in range(rank):
            share += chain.rows[t * chain.stride + moves.span + slot] * chain.gathered[0, t]
        chain.tied[chain.slots[slot]] |= share * share > -_TIED * chain.left[moves.span + slot]
    chain.tied[passenger] = 1
    chain.counts[PASSENGERS] += 1
