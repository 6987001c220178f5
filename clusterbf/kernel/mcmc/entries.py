"""The transition kernel: systematic-scan Gibbs sampling, with add-delete-swap Metropolis steps.

**Gibbs steps.** A move pairs the current model γ with the model γ′ that flipping its terms gives.
With w the target's weight, the step goes to γ′ with the probability

    a = w(γ′)/(w(γ) + w(γ′)).

The conditional probabilities a and 1 − a are summed as they are, which gives Rao-Blackwellised
estimates of the inclusion probabilities.

The uniform variable u that decides a step is not drawn afresh. Each move keeps its own, and

    if u + a ≤ 1:   stay,        and u ← u + a;
    otherwise:      go to γ′,    and u ← (u + a − 1)(1 − a)/a.

This deterministic map preserves the product of the target and the uniform distribution of u. As in
systematic resampling, it spaces a move's flips far more evenly than independent draws would.

**Metropolis-Hastings steps** follow each scan. Those that add, delete or swap reach all the terms,
active or not. Those that replace a term weigh all the active ones first, so that near copies take
each other's place in one step, however many they are.
"""

import math

import numpy as np

from clusterbf.kernel.common.arrays import Ints
from clusterbf.kernel.common.compiling import unliteral
from clusterbf.kernel.common.elementary import exp
from clusterbf.kernel.common.lanes import (
    add,
    compiled,
    inlined,
    load,
    maximum,
    minimum,
    store,
    where,
)
from clusterbf.kernel.common.references import refer
from clusterbf.kernel.common.rng import splitmix64
from clusterbf.kernel.mcmc.arrays import (
    ALIASED,
    COLUMNS,
    DILUTION,
    DISTANCE,
    EFFECTIVE_SIZE,
    FAULT,
    ILL_CONDITIONED,
    KEY,
    LEVELS,
    LOG_B,
    LOG_ODDS,
    NANOSECONDS,
    RANDOM_COUNT,
    RANK,
    SEED,
    SIZE,
    ChainState,
    ModelData,
    MoveTable,
    PriorTables,
    Q,
    ScanTally,
    ScanTask,
)
from clusterbf.kernel.mcmc.cholesky import DECLINED, LEAST_PIVOT, LEAST_Q
from clusterbf.kernel.mcmc.gram_schmidt import fit_by_gram_schmidt
from clusterbf.kernel.mcmc.moves import (
    MoveFit,
    adopt_fit,
    apply_move,
    evaluate_move,
    fit_by_stage,
    flip_term,
    gram_schmidt_dilution,
    interpolate_log_b,
    log_bayes_factor,
    score,
)
from clusterbf.kernel.mcmc.replacements import (
    NO_CANDIDATE,
    place_at,
    tally_replacements,
    weigh_replacements,
)

_SCANS_BETWEEN_REFITS = 256
"""Then the auxiliary uniforms are redrawn, and the model is refitted to clear rounding errors."""
_LEAST_GAIN = 1e-3
"""In score, for a climb to go on."""
_ADD, _DELETE = 0, 1
"""Kinds of Metropolis proposal. The third is a swap, which does both."""


@compiled
def _uniform(chain: ChainState) -> float:
    """The next number of the chain's SplitMix64 stream, in [0, 1)."""
    bits = splitmix64(chain.counts[SEED], chain.counts[RANDOM_COUNT] - 1)
    chain.counts[RANDOM_COUNT] += 1
    return (bits >> 11 & (1 << 53) - 1) * 2.0**-53


@compiled
def _in_reference_set(moves: MoveTable, chain: ChainState) -> bool:
    """Looks the model's key up, by linear probing."""
    key, mask = chain.counts[KEY], len(moves.reference_keys) - 1
    at = key >> 20 & mask
    while moves.reference_keys[at] and moves.reference_keys[at] != key:
        at = at + 1 & mask
    return moves.reference_keys[at] == key


@compiled
def _write_model(chain: ChainState, row: np.ndarray) -> None:
    """Its size, and then its terms."""
    row[0] = chain.counts[SIZE]
    for i in range(row[0]):
        row[i + 1] = chain.terms[i]


@inlined
def _cache_if_good(
    priors: PriorTables, moves: MoveTable, chain: ChainState, tally: ScanTally
) -> None:
    """Keeps a model that could join the reference set. In a collision the better one stays."""
    own = score(priors, chain)
    if own >= moves.least_score and not _in_reference_set(moves, chain):
        at = chain.counts[KEY] * tally.cache_multiplier >> 32 & len(tally.cache_scores) - 1
        if own > tally.cache_scores[at] and tally.cache_keys[at] != chain.counts[KEY]:
            tally.cache_keys[at], tally.cache_scores[at] = chain.counts[KEY], own
            _write_model(chain, tally.cache_models[at])


@inlined
def _has_whole_factor(chain: ChainState) -> bool:
    """Whether the Cholesky factor is in use, with a coefficient for each of the model's columns."""
    return not (chain.stage or chain.counts[ILL_CONDITIONED] or chain.counts[ALIASED])


@inlined
def _allows_simple_flips(data: ModelData, priors: PriorTables, chain: ChainState) -> bool:
    """Whether the flip of one column needs none of `evaluate_move`'s special cases."""
    room = chain.counts[COLUMNS] < min(priors.capacity, data.max_columns)
    free = not (len(data.mains) or priors.slope[1]) if _has_whole_factor(chain) else False
    return room and free and chain.counts[SIZE] < data.max_size


@inlined
def _gibbs_step(
    chain: ChainState, tally: ScanTally, move: int, inside: bool, change: float
) -> bool:
    """Whether to make a move that would change the log weight by so much.

    `inside` says whether the move's first term is in the model now.
    """
    odds = exp(-abs(change))
    likely = 1 / (1 + odds)
    accept = where(change > 0, likely, odds * likely)
    reject = where(change > 0, odds * likely, likely)
    add(tally.inclusion, move, where(inside, reject, accept))
    add(tally.acceptance, move, accept)
    advanced = load(chain.uniforms, move) + accept
    if advanced > 1:
        store(chain.uniforms, move, minimum((advanced - 1) / accept, 1.0) * reject)
        return True
    store(chain.uniforms, move, advanced)
    return False


@compiled
def _simple_flips(
    priors: PriorTables,
    moves: MoveTable,
    task: ScanTask,
    chain: ChainState,
    tally: ScanTally,
    first: int,
    end: int,
) -> tuple[int, MoveFit]:
    """The fast path: Gibbs steps for flips of one column, from the move `first` up to `end`.

    Returns the first move that is accepted, with its fit, or that needs `evaluate_move`, with the
    rank DECLINED. If there is neither, it returns `end`.
    """
    q, rank, size = chain.values[Q], chain.counts[RANK], chain.counts[SIZE]
    here, y = chain.values[LOG_B] + priors.by_size[size], len(moves.active) - 1
    up, down = priors.by_size[size + 1] - here, priors.by_size[size - 1] - here
    for move in range(first, end):
        at = load(chain.position, load(moves.single_column, move))
        pivot, cross = load(chain.sweep_diagonal, at), load(chain.sweep_y, at)
        square = cross * cross
        if (
            (at == y)
            | (abs(pivot) < LEAST_PIVOT)
            | ((q - LEAST_Q) * abs(pivot) < square * (at < y))
        ):
            return move, MoveFit(DECLINED, 0.0, 0.0, 0.0, False)
        other = where(at > y, rank - 1, rank + 1)
        log_b = interpolate_log_b(priors, other, maximum(pivot / (q * pivot - square) - 1, 0.0))
        term_log_odds, dilution = load(chain.move_log_odds, move), 0.0
        if priors.dilution:
            dilution = chain.values[DILUTION] + priors.dilution * math.log(abs(pivot))
            log_b += dilution
        change = log_b + where(at > y, down - term_log_odds, up + term_log_odds)
        if _gibbs_step(chain, tally, move, at > y, change * task.inverse_temperature):
            return move, MoveFit(other, q - square / pivot, log_b, dilution, False)
    return end, MoveFit(DECLINED, 0.0, 0.0, 0.0, False)


@compiled
def _scan(
    data: ModelData,
    priors: PriorTables,
    moves: MoveTable,
    task: ScanTask,
    chain: ChainState,
    tally: ScanTally,
    end: int,
) -> None:
    """A Gibbs step for each of the first `end` moves in turn."""
    move = 0
    while move < end and not chain.counts[FAULT]:
        fit = MoveFit(DECLINED, 0.0, 0.0, 0.0, False)
        if _allows_simple_flips(data, priors, chain):
            move, fit = _simple_flips(priors, moves, task, chain, tally, move, end)
            if move == end:
                break
        first, last, accepted = load(moves.starts, move), load(moves.starts, move + 1), True
        if fit.rank == DECLINED:
            change, fit = evaluate_move(data, priors, moves, task, chain, first, last)
            inside = chain.included[chain.move_terms[first]] > 0
            accepted = _gibbs_step(chain, tally, move, inside, change * task.inverse_temperature)
        if accepted:
            apply_move(data, priors, moves, task, chain, first, last, fit)
            _cache_if_good(priors, moves, chain, tally)
        move += 1
    chain.values[NANOSECONDS] += 10 * end
    tally.moves_tried[0] += end


@compiled
def _metropolis_step(
    data: ModelData,
    priors: PriorTables,
    moves: MoveTable,
    task: ScanTask,
    chain: ChainState,
    tally: ScanTally,
) -> None:
    """Proposes to add a term, to delete one, or to swap two, each with probability 1/3.

    The term that leaves is uniform among the model's, and the one that enters is drawn from
    `moves.proposal`. `ratio` is the Hastings ratio of the reverse proposal to this one.
    """
    size = chain.counts[SIZE]
    first = moves.starts[len(moves.starts) - 1]
    kind = int(3 * _uniform(chain))
    last, ratio = first, 1.0
    if kind != _ADD:
        if not size:
            return
        chain.move_terms[last] = leaving = chain.terms[int(size * _uniform(chain))]
        last, ratio = last + 1, moves.proposal[leaving] * size
    if kind != _DELETE:
        target, low, high = _uniform(chain), 0, len(moves.proposal) - 1
        while low < high:
            middle = low + high >> 1
            low, high = (low, middle) if moves.proposal_cdf[middle] > target else (middle + 1, high)
        if chain.included[low]:
            return
        chain.move_terms[last] = low
        last, ratio = last + 1, ratio / (moves.proposal[low] * (size + (kind == _ADD)))
    change, fit = evaluate_move(data, priors, moves, task, chain, first, last)
    chain.values[NANOSECONDS] += 80
    tally.moves_tried[0] += 1
    if _uniform(chain) < ratio * exp(minimum(change * task.inverse_temperature, 100.0)):
        apply_move(data, priors, moves, task, chain, first, last, fit)
        _cache_if_good(priors, moves, chain, tally)


@compiled
def _replacement_step(
    data: ModelData,
    priors: PriorTables,
    moves: MoveTable,
    task: ScanTask,
    chain: ChainState,
    tally: ScanTally,
) -> None:
    """A Metropolised Gibbs step (Liu, 1996) for a term j that is uniform among the model's.

    With the weights w of `replacements` and their sum W, term i is proposed with the probability
    wᵢ/(W − wⱼ). The Hastings ratio makes up for what the weights leave out, such as constraints.
    They need the whole Cholesky factor, so the step neither leaves nor enters a model without one.
    """
    size, first = chain.counts[SIZE], moves.starts[len(moves.starts) - 1]
    if not (size and _has_whole_factor(chain)):
        return
    chain.move_terms[first] = leaving = chain.terms[int(size * _uniform(chain))]
    column = data.first_column[leaving]
    place = moves.active_index[column]
    if place < 0 or moves.single_term[place] < 0:
        return
    own, others = weigh_replacements(data, moves, task, chain, column)
    if not others:
        return
    dropped = evaluate_move(data, priors, moves, task, chain, first, first + 1)[0]
    tally_replacements(moves, chain, tally, place, own, own + dropped, others)
    tally.moves_tried[0] += 1
    place = place_at(moves, chain, others * _uniform(chain))
    chain.move_terms[first + 1] = entering = moves.single_term[place]
    if entering < 0 or chain.included[entering]:
        return
    change, fit = evaluate_move(data, priors, moves, task, chain, first, first + 2)
    weight = chain.weights[place]
    rest = math.log(maximum(others - weight, 0.0)) - own
    log_back = -maximum(rest, 0.0) - math.log(1 + exp(-abs(rest)))  # Of wⱼ/(W − wᵢ).
    log_ratio = change * task.inverse_temperature + log_back - math.log(weight / others)
    if math.log(_uniform(chain)) < log_ratio and not fit.refactorise:
        apply_move(data, priors, moves, task, chain, first, first + 2, fit)
        _cache_if_good(priors, moves, chain, tally)
        if not _has_whole_factor(chain):
            fit = evaluate_move(data, priors, moves, task, chain, first, first + 2)[1]
            apply_move(data, priors, moves, task, chain, first, first + 2, fit)


@compiled
def _refit(
    data: ModelData, priors: PriorTables, moves: MoveTable, chain: ChainState, refactorise: bool
) -> None:
    """Fits the chain's model from scratch."""
    if chain.stage:
        adopt_fit(data, moves, chain, fit_by_stage(chain, unliteral(0), unliteral(0)))
        return
    rank, q = fit_by_gram_schmidt(data, chain, 0, 0)
    effective = chain.values[EFFECTIVE_SIZE] / max(chain.counts[COLUMNS], 1)
    dilution = gram_schmidt_dilution(priors, chain, rank)
    log_b = log_bayes_factor(data, priors, rank, q, effective) + dilution
    adopt_fit(data, moves, chain, MoveFit(rank, q, log_b, dilution, refactorise))


def run(
    data: ModelData,
    priors: PriorTables,
    moves: MoveTable,
    task: ScanTask,
    chain: ChainState,
    tally: ScanTally,
    start: Ints,
) -> None:
    """Runs the task's scans from the model `start`, unless a fault or a stop ends them.

    Scan s takes the moves up to the level given by the trailing zero bits of s. The draws are
    evenly spaced, and the last is the model in which the run ends.
    """
    data, priors, moves, task = refer(data), refer(priors), refer(moves), refer(task)
    chain, tally = refer(chain), refer(tally)
    while chain.counts[SIZE]:
        flip_term(data, priors, task, chain, chain.terms[chain.counts[SIZE] - 1])
    chain.counts[DISTANCE] = task.centre_size
    chain.values[EFFECTIVE_SIZE] = 0
    chain.values[LOG_ODDS] = 0
    for term in start:
        flip_term(data, priors, task, chain, term)
    _refit(data, priors, moves, chain, task.scans > 0)
    _cache_if_good(priors, moves, chain, tally)
    for move in range(len(chain.move_log_odds)):
        term = chain.move_terms[moves.starts[move]]
        chain.move_log_odds[move] = priors.log_odds[term] + task.bias[term]
    for place in range(moves.span):
        term = moves.single_term[place]
        log_odds = priors.log_odds[term] + task.bias[term]
        chain.column_log_odds[place] = log_odds if term >= 0 else NO_CANDIDATE
    due, replacements_due, drawn = 0.0, 0.0, 0
    for scan in range(task.scans):
        if not scan % _SCANS_BETWEEN_REFITS:
            for move in range(len(chain.uniforms)):
                chain.uniforms[move] = _uniform(chain)
            if scan:
                _refit(data, priors, moves, chain, True)
        level, before = 0, score(priors, chain)
        while level < LEVELS - 1 and (task.climbs or not scan >> level & 1):
            level += 1
        _scan(data, priors, moves, task, chain, tally, moves.level_ends[level])
        due += task.proposals
        while due >= 1 and not chain.counts[FAULT]:
            _metropolis_step(data, priors, moves, task, chain, tally)
            due -= 1
        replacements_due += task.replacements
        while replacements_due >= 1 and not chain.counts[FAULT]:
            _replacement_step(data, priors, moves, task, chain, tally)
            replacements_due -= 1
        at_mode = task.climbs and score(priors, chain) < before + _LEAST_GAIN
        if chain.counts[FAULT] or task.stop[0] or at_mode:
            return
        tally.sizes[chain.counts[SIZE]] += 1
        tally.distances[chain.counts[DISTANCE]] += 1
        tally.saturated[0] += chain.counts[RANK] == data.residual_df
        tally.in_reference[0] += _in_reference_set(moves, chain)
        if (scan + 1) * len(tally.draws) >= (drawn + 1) * task.scans:
            _write_model(chain, tally.draws[drawn])
            drawn += 1


ENTRIES = (run,)
