"""Evaluating a move, and applying it to the chain's state.

A model γ of size |γ| has the log posterior weight, or *score*,

    log B(γ) + by_size[|γ|] + Σ log_odds[j] over its terms j + dilution × log det VᵀV.

For a linear model, B is a function of the rank and of Q, which is interpolated in tables. Those two
come from `cholesky` where that is accurate, and otherwise from `gram_schmidt`. Any other family
gives log B by its own stage.
"""

import math
from typing import NamedTuple

from clusterbf.kernel.common.arrays import LAST, STRETCH
from clusterbf.kernel.common.compiling import call
from clusterbf.kernel.common.elementary import log
from clusterbf.kernel.common.lanes import compiled, inlined, load, maximum, minimum, store
from clusterbf.kernel.common.piecewise import interpolate_one
from clusterbf.kernel.mcmc.arrays import (
    ALIASED,
    BASIS_COLUMNS,
    COLUMNS,
    DILUTION,
    DISTANCE,
    EFFECTIVE_SIZE,
    EXACT_FIT,
    FAULT,
    ILL_CONDITIONED,
    KEY,
    LOG_B,
    LOG_ODDS,
    NANOSECONDS,
    OVER_CAPACITY,
    RANK,
    SIZE,
    ChainState,
    ModelData,
    MoveTable,
    PriorTables,
    Q,
    ScanTask,
)
from clusterbf.kernel.mcmc.cholesky import (
    DECLINED,
    LEAST_PIVOT,
    LEAST_Q,
    add_column,
    drop_column,
    factorise,
    is_simple_pair,
    sweep_move,
    sweep_pair,
)
from clusterbf.kernel.mcmc.gram_schmidt import fit_by_gram_schmidt

_ALIASED_PENALTY = 1e10
"""A dilution prior rules out dependent columns. A finite penalty for each lets a search leave."""


class MoveFit(NamedTuple):
    """The model that a move leads to. `log_b` includes `dilution`, the log of that prior's factor.

    `refactorise` says that the Cholesky factor can't be updated to this model, and must be rebuilt.
    """

    rank: int
    q: float
    log_b: float
    dilution: float
    refactorise: bool


@inlined
def interpolate_log_b(priors: PriorTables, rank: int, x: float) -> float:
    """Reads the table of this rank at x = (1/Q − 1)/r, where r is 1 except under TESS."""
    point = x * load(priors.axis, 2 * rank + STRETCH) + 1.0
    point = minimum(point, load(priors.axis, 2 * rank + LAST))
    first, shift = load(priors.bins, 2 * rank), load(priors.bins, 2 * rank + 1)
    return interpolate_one(priors.series, first, shift, point)


@compiled
def log_bayes_factor(
    data: ModelData, priors: PriorTables, rank: int, q: float, effective: float
) -> float:
    """log B of a linear model whose columns have this mean effective sample size.

    Under TESS the table holds log B + (ν/2) log Q + (k/2) log r, for ν residual degrees of freedom.
    """
    q = maximum(minimum(q, 1.0), data.exact_q)
    if not priors.slope[rank] or rank in (0, data.residual_df):
        return interpolate_log_b(priors, rank, (1 - q) / q)
    r = maximum(priors.slope[rank] * (effective + 1), 1.0)
    return (
        interpolate_log_b(priors, rank, (1 - q) / (q * r))
        - data.residual_df / 2 * log(q)
        - rank / 2 * log(r)
    )


@inlined
def gram_schmidt_dilution(priors: PriorTables, chain: ChainState, rank: int) -> float:
    """The log of the dilution prior's factor, from the pivots of the last Gram-Schmidt fit."""
    listed = chain.counts[BASIS_COLUMNS] if priors.dilution else 0
    value = -_ALIASED_PENALTY * max(listed - rank, 0)
    for i in range(listed):
        value += priors.dilution * math.log(load(chain.pivots, i))
    return value


@inlined
def score(priors: PriorTables, chain: ChainState) -> float:
    """log B + log P of the chain's model."""
    return chain.values[LOG_B] + chain.values[LOG_ODDS] + priors.by_size[chain.counts[SIZE]]


@inlined
def fit_by_stage(chain: ChainState, first: int, last: int) -> MoveFit:
    """log B after the move, from the family's own function. The rank and Q are placeholders."""
    return MoveFit(0, 1.0, call(chain.stage, (chain.stage_record, chain, first, last)), 0.0, True)


@compiled
def _satisfies_constraints(data: ModelData, chain: ChainState, first: int, last: int) -> bool:
    """Whether heredity and the exclusive sets hold after a move."""
    size, holds = chain.counts[SIZE], True
    for i in range(first, last):
        chain.included[chain.move_terms[i]] ^= 1
    for i in range(first, last):
        term = chain.move_terms[i]
        for j in range(data.excluded_at[term], data.excluded_at[term + 1]):
            holds &= not chain.included[term] & chain.included[data.excluded[j]]
    for i in range(size + last - first if len(data.mains) else 0):
        term = chain.terms[i] if i < size else chain.move_terms[first + i - size]
        start, end, present = data.mains_at[term], data.mains_at[term + 1], 0
        for j in range(start, end):
            present += chain.included[data.mains[j]]
        holds &= (
            not chain.included[term]
            or present == end - start
            or (present > 0 and not data.strong_heredity)
        )
    for i in range(first, last):
        chain.included[chain.move_terms[i]] ^= 1
    return holds


@compiled
def evaluate_move(
    data: ModelData,
    priors: PriorTables,
    moves: MoveTable,
    task: ScanTask,
    chain: ChainState,
    first: int,
    last: int,
) -> tuple[float, MoveFit]:
    """The change in score plus bias that the move (first, last) would make, and the new fit.

    The change is −∞ if the move leads to a model that is not allowed.
    """
    size, columns, rank = chain.counts[SIZE], chain.counts[COLUMNS], chain.counts[RANK]
    effective, change = chain.values[EFFECTIVE_SIZE], -chain.values[LOG_B] - priors.by_size[size]
    moved = 0
    for i in range(first, last):
        term = chain.move_terms[i]
        sign = 1 - 2 * chain.included[term]
        width = data.first_column[term + 1] - data.first_column[term]
        size, columns, moved = size + sign, columns + sign * width, moved + width
        effective += sign * data.effective_size[term]
        change += sign * (priors.log_odds[term] + task.bias[term])
    allowed = size <= data.max_size and columns <= data.max_columns
    if allowed and len(data.mains) + len(data.excluded):
        allowed = _satisfies_constraints(data, chain, first, last)
    if allowed and columns > priors.capacity:
        allowed, chain.counts[FAULT] = False, OVER_CAPACITY
    if not allowed:
        return -math.inf, MoveFit(0, 0.0, 0.0, 0.0, False)
    if chain.stage:
        fit = fit_by_stage(chain, first, last)
        return change + fit.log_b + priors.by_size[size], fit

    q, refactorise, added = 0.0, False, columns - chain.counts[COLUMNS]
    column = data.first_column[chain.move_terms[first]]
    single, at = last - first == 1 and abs(added) == 1, chain.position[column]
    if chain.counts[ILL_CONDITIONED] or (priors.dilution and chain.counts[ALIASED]):
        rank = DECLINED
    elif single and added < 0 and chain.collinear[column]:
        q, refactorise = chain.values[Q], True
    elif single and at >= 0:
        q = chain.values[Q] - chain.sweep_y[at] ** 2 / chain.sweep_diagonal[at]
        chain.schur[0, 0] = chain.sweep_diagonal[at]
        rank = rank + added if added < 0 or chain.sweep_diagonal[at] >= LEAST_PIVOT else DECLINED
    elif last - first == 2 and is_simple_pair(data, chain, first):
        rank, q = sweep_pair(data, moves, chain, first)
    else:
        rank, q = sweep_move(data, moves, chain, first, last)
    dilution = chain.values[DILUTION]
    if rank == DECLINED or q < LEAST_Q:
        (rank, q), refactorise = fit_by_gram_schmidt(data, chain, first, last), True
        dilution = gram_schmidt_dilution(priors, chain, rank)
    elif priors.dilution:
        for i in range(moved):
            dilution += priors.dilution * math.log(abs(chain.schur[i, i]))
    chain.values[NANOSECONDS] += 40
    log_b = log_bayes_factor(data, priors, rank, q, effective / max(columns, 1)) + dilution
    return change + log_b + priors.by_size[size], MoveFit(rank, q, log_b, dilution, refactorise)


@inlined
def flip_term(
    data: ModelData, priors: PriorTables, task: ScanTask, chain: ChainState, term: int
) -> None:
    """Updates the list of terms and the sums over it, but not the fit."""
    size, sign = chain.counts[SIZE], 1 - 2 * chain.included[term]
    if sign > 0:
        chain.terms[size] = term
    else:
        kept = 0
        for i in range(size):
            other = load(chain.terms, i)
            store(chain.terms, kept, other)
            kept += other != term
    chain.included[term] ^= 1
    chain.counts[SIZE] += sign
    chain.counts[COLUMNS] += sign * (data.first_column[term + 1] - data.first_column[term])
    chain.counts[KEY] ^= data.term_keys[term]
    chain.counts[DISTANCE] += sign * (1 - 2 * task.in_centre[term])
    chain.values[EFFECTIVE_SIZE] += sign * data.effective_size[term]
    chain.values[LOG_ODDS] += sign * priors.log_odds[term]


@compiled
def apply_move(
    data: ModelData,
    priors: PriorTables,
    moves: MoveTable,
    task: ScanTask,
    chain: ChainState,
    first: int,
    last: int,
    fit: MoveFit,
) -> None:
    """Makes the move. Columns leave first, so that the factor never outgrows its arrays."""
    refactorise = fit.refactorise
    for i in range(first, last):
        term = chain.move_terms[i]
        if chain.included[term] and not refactorise:
            for column in range(data.first_column[term], data.first_column[term + 1]):
                drop_column(moves, chain, column)
    for i in range(first, last):
        term = chain.move_terms[i]
        flip_term(data, priors, task, chain, term)
        if chain.included[term]:
            for column in range(data.first_column[term], data.first_column[term + 1]):
                chain.collinear[column] = 0
                refactorise = refactorise or not add_column(data, moves, chain, column)
    adopt_fit(data, moves, chain, MoveFit(fit.rank, fit.q, fit.log_b, fit.dilution, refactorise))


@inlined
def adopt_fit(data: ModelData, moves: MoveTable, chain: ChainState, fit: MoveFit) -> None:
    """Records the fit of the chain's new model. An exact fit beyond chance is a fault."""
    chain.values[Q], chain.values[LOG_B], chain.values[DILUTION] = fit.q, fit.log_b, fit.dilution
    if fit.refactorise and not chain.stage:
        factorise(data, moves, chain, fit.rank)
        if fit.q < data.exact_q and fit.rank < data.exact_fit_rank[chain.counts[SIZE]]:
            chain.counts[FAULT] = EXACT_FIT
