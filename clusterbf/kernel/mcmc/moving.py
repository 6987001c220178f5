"""Weighing a move, and making it."""

import math
from typing import NamedTuple

from clusterbf.kernel.common.arrays import LAST, STRETCH
from clusterbf.kernel.common.compiling import call
from clusterbf.kernel.common.elementary import log
from clusterbf.kernel.common.lanes import inlined, larger, load, smaller, step, store
from clusterbf.kernel.common.piecewise import interpolate_one
from clusterbf.kernel.mcmc.cholesky import (
    DECLINED,
    LEAST_PIVOT,
    LEAST_Q,
    add_column,
    drop_column,
    is_plain_pair,
    refit,
    try_move,
    try_pair,
)
from clusterbf.kernel.mcmc.gram_schmidt import fit_carefully
from clusterbf.kernel.mcmc.records import (
    COLUMNS,
    DELICATE,
    DILUTION,
    DISTANCE,
    EFFECTIVE,
    EXACT,
    FAULT,
    KEY,
    LISTED,
    LOG_B,
    NANOSECONDS,
    NO_ROOM,
    PASSENGERS,
    RANK,
    SIZE,
    TILT,
    Chain,
    Data,
    Moves,
    Priors,
    Q,
    Task,
)

_DEPENDENT = 1e10
"""Under a dilution, the penalty for each dependent column, which leads a search back."""


class Fit(NamedTuple):
    """`careful` says that the quick fit can't follow a move to this model.

    `log_b` includes `dilution`.
    """

    rank: int
    q: float
    log_b: float
    dilution: float
    careful: bool


@inlined
def table(priors: Priors, rank: int, x: float) -> float:
    """At x = (1/Q − 1)/r, as `weights` describes it."""
    point = x * load(priors.axis, 2 * rank + STRETCH) + 1.0
    point = smaller(point, load(priors.axis, 2 * rank + LAST))
    first, shift = load(priors.bins, 2 * rank), load(priors.bins, 2 * rank + 1)
    return interpolate_one(priors.series, first, shift, point)


@step
def log_bayes_factor(data: Data, priors: Priors, rank: int, q: float, effective: float) -> float:
    q = larger(smaller(q, 1.0), data.exact_fit)
    if not priors.slope[rank] or rank in (0, data.residual_df):
        return table(priors, rank, (1 - q) / q)
    r = larger(priors.slope[rank] * (effective + 1), 1.0)
    return (
        table(priors, rank, (1 - q) / (q * r)) - data.residual_df / 2 * log(q) - rank / 2 * log(r)
    )


@inlined
def careful_dilution(priors: Priors, chain: Chain, rank: int) -> float:
    """After a careful fit."""
    listed = chain.counts[LISTED] if priors.dilution else 0
    value = -_DEPENDENT * max(listed - rank, 0)
    for i in range(listed):
        value += priors.dilution * math.log(load(chain.pivots, i))
    return value


@inlined
def score(priors: Priors, chain: Chain) -> float:
    return chain.value[LOG_B] + chain.value[TILT] + priors.by_size[chain.counts[SIZE]]


@inlined
def by_fitter(chain: Chain, first: int, last: int) -> Fit:
    return Fit(0, 1.0, call(chain.fitter, (chain.fitter_record, chain, first, last)), 0.0, True)


@step
def _keeps_rules(data: Data, chain: Chain, first: int, last: int) -> bool:
    """Whether heredity and the exclusive sets hold after a move."""
    size, holds = chain.counts[SIZE], True
    for i in range(first, last):
        chain.held[chain.moved[i]] ^= 1
    for i in range(first, last):
        term = chain.moved[i]
        for j in range(data.rivals_at[term], data.rivals_at[term + 1]):
            holds &= not chain.held[term] & chain.held[data.rivals[j]]
    for i in range(size + last - first if len(data.needs) else 0):
        term = chain.terms[i] if i < size else chain.moved[first + i - size]
        start, end, present = data.needs_at[term], data.needs_at[term + 1], 0
        for j in range(start, end):
            present += chain.held[data.needs[j]]
        holds &= not chain.held[term] or present == end - start or (present > 0 and not data.strong)
    for i in range(first, last):
        chain.held[chain.moved[i]] ^= 1
    return holds


@step
def weigh(
    data: Data, priors: Priors, moves: Moves, task: Task, chain: Chain, first: int, last: int
) -> tuple[float, Fit]:
    """The change in the log weight that flipping moved[first:last] would make, and the new fit."""
    size, columns, rank = chain.counts[SIZE], chain.counts[COLUMNS], chain.counts[RANK]
    effective, change = chain.value[EFFECTIVE], -chain.value[LOG_B] - priors.by_size[size]
    moved = 0
    for i in range(first, last):
        term = chain.moved[i]
        sign, width = 1 - 2 * chain.held[term], data.first[term + 1] - data.first[term]
        size, columns, moved = size + sign, columns + sign * width, moved + width
        effective += sign * data.effective[term]
        change += sign * (priors.tilt[term] + task.pull[term])
    allowed = size <= data.max_size and columns <= data.max_columns
    if allowed and len(data.needs) + len(data.rivals):
        allowed = _keeps_rules(data, chain, first, last)
    if allowed and columns > priors.room:
        allowed, chain.counts[FAULT] = False, NO_ROOM
    if not allowed:
        return -math.inf, Fit(0, 0.0, 0.0, 0.0, False)
    if chain.fitter:
        fit = by_fitter(chain, first, last)
        return change + fit.log_b + priors.by_size[size], fit

    q, careful, added = 0.0, False, columns - chain.counts[COLUMNS]
    column = data.first[chain.moved[first]]
    single, at = last - first == 1 and abs(added) == 1, chain.position[column]
    if chain.counts[DELICATE] or (priors.dilution and chain.counts[PASSENGERS]):
        rank = DECLINED
    elif single and added < 0 and chain.tied[column]:
        q, careful = chain.value[Q], True
    elif single and at >= 0:
        q = chain.value[Q] - chain.along[at] ** 2 / chain.left[at]
        chain.system[0, 0] = chain.left[at]
        rank = rank + added if added < 0 or chain.left[at] >= LEAST_PIVOT else DECLINED
    elif last - first == 2 and is_plain_pair(data, chain, first):
        rank, q = try_pair(data, moves, chain, first)
    else:
        rank, q = try_move(data, moves, chain, first, last)
    dilution = chain.value[DILUTION]
    if rank == DECLINED or q < LEAST_Q:
        (rank, q), careful = fit_carefully(data, chain, first, last), True
        dilution = careful_dilution(priors, chain, rank)
    elif priors.dilution:
        for i in range(moved):
            dilution += priors.dilution * math.log(abs(chain.system[i, i]))
    chain.value[NANOSECONDS] += 40
    log_b = log_bayes_factor(data, priors, rank, q, effective / max(columns, 1)) + dilution
    return change + log_b + priors.by_size[size], Fit(rank, q, log_b, dilution, careful)


@inlined
def flip(data: Data, priors: Priors, task: Task, chain: Chain, term: int) -> None:
    """In the list of terms and the sums over it, and not in the fit."""
    size, sign = chain.counts[SIZE], 1 - 2 * chain.held[term]
    if sign > 0:
        chain.terms[size] = term
    else:
        kept = 0
        for i in range(size):
            other = load(chain.terms, i)
            store(chain.terms, kept, other)
            kept += other != term
    chain.held[term] ^= 1
    chain.counts[SIZE] += sign
    chain.counts[COLUMNS] += sign * (data.first[term + 1] - data.first[term])
    chain.counts[KEY] ^= data.keys[term]
    chain.counts[DISTANCE] += sign * (1 - 2 * task.home[term])
    chain.value[EFFECTIVE] += sign * data.effective[term]
    chain.value[TILT] += sign * priors.tilt[term]


@step
def make(
    data: Data,
    priors: Priors,
    moves: Moves,
    task: Task,
    chain: Chain,
    first: int,
    last: int,
    fit: Fit,
) -> None:
    """Columns leave first, so that the fit never holds more than it will."""
    careful = fit.careful
    for i in range(first, last):
        term = chain.moved[i]
        if chain.held[term] and not careful:
            for column in range(data.first[term], data.first[term + 1]):
                drop_column(moves, chain, column)
    for i in range(first, last):
        term = chain.moved[i]
        flip(data, priors, task, chain, term)
        if chain.held[term]:
            for column in range(data.first[term], data.first[term + 1]):
                chain.tied[column] = 0
                careful = careful or not add_column(data, moves, chain, column)
    settle(data, moves, chain, Fit(fit.rank, fit.q, fit.log_b, fit.dilution, careful))


@inlined
def settle(data: Data, moves: Moves, chain: Chain, fit: Fit) -> None:
    chain.value[Q], chain.value[LOG_B], chain.value[DILUTION] = fit.q, fit.log_b, fit.dilution
    if fit.careful and not chain.fitter:
        refit(data, moves, chain, fit.rank)
        if fit.q < data.exact_fit and fit.rank < data.telling[chain.counts[SIZE]]:
            chain.counts[FAULT] = EXACT
