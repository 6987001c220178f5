"""A run of one chain. `clusterbf.kernel.common.loading` compiles it for these annotations.

A scan's moves are Gibbs steps, with no random number. Each move has a clock, which gains the
probability a of making the move, and the move is made when the clock passes 1. The clock then goes
to the same place in [0, 1 − a) that it reached in [1, 1 + a). That keeps the posterior, with
uniform clocks, as it is, and spaces the flips far more evenly than chance would.
"""

import math

import numpy as np

from clusterbf.kernel.common.arrays import Ints
from clusterbf.kernel.common.compiling import variable
from clusterbf.kernel.common.elementary import exp
from clusterbf.kernel.common.lanes import add, inlined, larger, load, smaller, step, store, where
from clusterbf.kernel.common.references import refer
from clusterbf.kernel.mcmc.cholesky import DECLINED, LEAST_PIVOT, LEAST_Q
from clusterbf.kernel.mcmc.gram_schmidt import fit_carefully
from clusterbf.kernel.mcmc.moving import (
    Fit,
    by_fitter,
    careful_dilution,
    flip,
    log_bayes_factor,
    make,
    score,
    settle,
    table,
    weigh,
)
from clusterbf.kernel.mcmc.records import (
    COLUMNS,
    DELICATE,
    DILUTION,
    DISTANCE,
    EFFECTIVE,
    FAULT,
    KEY,
    LEVELS,
    LOG_B,
    NANOSECONDS,
    PASSENGERS,
    RANK,
    SIZE,
    TILT,
    Chain,
    Data,
    Moves,
    Priors,
    Q,
    Tally,
    Task,
)
from clusterbf.kernel.mcmc.vectors import uniform

_REFRESH = 256
"""After so many scans, the clocks are drawn and the fit is made anew."""


@step
def _is_known(moves: Moves, chain: Chain) -> bool:
    key, mask = chain.counts[KEY], len(moves.known) - 1
    at = key >> 20 & mask
    while moves.known[at] and moves.known[at] != key:
        at = at + 1 & mask
    return moves.known[at] == key


@step
def _write(chain: Chain, row: np.ndarray) -> None:
    row[0] = chain.counts[SIZE]
    for i in range(row[0]):
        row[i + 1] = chain.terms[i]


@inlined
def _notice(priors: Priors, moves: Moves, chain: Chain, tally: Tally) -> None:
    """Of two good models that want one place in the cache, the better has it."""
    own = score(priors, chain)
    if own >= moves.floor and not _is_known(moves, chain):
        at = chain.counts[KEY] * tally.keys[len(tally.scores)] >> 32 & len(tally.scores) - 1
        if own > tally.scores[at] and tally.keys[at] != chain.counts[KEY]:
            tally.keys[at], tally.scores[at] = chain.counts[KEY], own
            _write(chain, tally.found[at])


@inlined
def _is_plain(data: Data, priors: Priors, chain: Chain) -> bool:
    """Whether a flip of one column needs none of `weigh`'s other cases."""
    room = chain.counts[COLUMNS] < min(priors.room, data.max_columns)
    free = not (chain.fitter or len(data.needs) or priors.slope[1] or chain.counts[DELICATE])
    return room and free and chain.counts[SIZE] < data.max_size and not chain.counts[PASSENGERS]


@inlined
def _tick(chain: Chain, tally: Tally, move: int, inside: bool, change: float) -> bool:
    """Whether a move is to be made, which would change the log weight by so much."""
    odds = exp(-abs(change))
    likely = 1 / (1 + odds)
    go, stay = where(change > 0, likely, odds * likely), where(change > 0, odds * likely, likely)
    add(tally.inclusion, move, where(inside, stay, go))
    add(tally.flow, move, go)
    clock = load(chain.clocks, move) + go
    if clock > 1:
        store(chain.clocks, move, smaller((clock - 1) / go, 1.0) * stay)
        return True
    store(chain.clocks, move, clock)
    return False


@step
def _plain_flips(
    priors: Priors, moves: Moves, task: Task, chain: Chain, tally: Tally, first: int, end: int
) -> tuple[int, Fit]:
    """Goes through flips of one column, to the first that is to be made or needs `weigh`.

    The fit's rank is DECLINED in the second case.
    """
    q, rank, size = chain.value[Q], chain.counts[RANK], chain.counts[SIZE]
    here, y = chain.value[LOG_B] + priors.by_size[size], len(moves.active) - 1
    up, down = priors.by_size[size + 1] - here, priors.by_size[size - 1] - here
    for move in range(first, end):
        at = load(chain.position, load(moves.single, move))
        left, along = load(chain.left, at), load(chain.along, at)
        square = along * along
        if (at == y) | (abs(left) < LEAST_PIVOT) | ((q - LEAST_Q) * abs(left) < square * (at < y)):
            return move, Fit(DECLINED, 0.0, 0.0, 0.0, False)
        other = where(at > y, rank - 1, rank + 1)
        log_b = table(priors, other, larger(left / (q * left - square) - 1, 0.0))
        lean, dilution = load(chain.lean, move), 0.0
        if priors.dilution:
            dilution = chain.value[DILUTION] + priors.dilution * math.log(abs(left))
            log_b += dilution
        change = log_b + where(at > y, down - lean, up + lean)
        if _tick(chain, tally, move, at > y, change * task.power):
            return move, Fit(other, q - square / left, log_b, dilution, False)
    return end, Fit(DECLINED, 0.0, 0.0, 0.0, False)


@step
def _scan(
    data: Data, priors: Priors, moves: Moves, task: Task, chain: Chain, tally: Tally, end: int
) -> None:
    move = 0
    while move < end and not chain.counts[FAULT]:
        fit = Fit(DECLINED, 0.0, 0.0, 0.0, False)
        if _is_plain(data, priors, chain):
            move, fit = _plain_flips(priors, moves, task, chain, tally, move, end)
            if move == end:
                break
        first, last, due = load(moves.at, move), load(moves.at, move + 1), True
        if fit.rank == DECLINED:
            change, fit = weigh(data, priors, moves, task, chain, first, last)
            due = _tick(chain, tally, move, chain.held[chain.moved[first]] > 0, change * task.power)
        if due:
            make(data, priors, moves, task, chain, first, last, fit)
            _notice(priors, moves, chain, tally)
        move += 1
    chain.value[NANOSECONDS] += 10 * end


@step
def _propose(
    data: Data, priors: Priors, moves: Moves, task: Task, chain: Chain, tally: Tally
) -> None:
    """A Metropolis step among all the terms: one enters, one leaves, or both."""
    size, first, kind = chain.counts[SIZE], moves.at[len(moves.at) - 1], int(3 * uniform(chain))
    last, ratio = first, 1.0
    if kind != 0:
        if not size:
            return
        chain.moved[last] = leaving = chain.terms[int(size * uniform(chain))]
        last, ratio = last + 1, moves.chance[leaving] * size
    if kind != 1:
        target, low, high = uniform(chain), 0, len(moves.chance) - 1
        while low < high:
            middle = low + high >> 1
            low, high = (low, middle) if moves.cumulative[middle] > target else (middle + 1, high)
        if chain.held[low]:
            return
        chain.moved[last] = low
        last, ratio = last + 1, ratio / (moves.chance[low] * (size + (kind == 0)))
    change, fit = weigh(data, priors, moves, task, chain, first, last)
    chain.value[NANOSECONDS] += 80
    if uniform(chain) < ratio * exp(smaller(change * task.power, 100.0)):
        make(data, priors, moves, task, chain, first, last, fit)
        _notice(priors, moves, chain, tally)


@step
def _fit_anew(data: Data, priors: Priors, moves: Moves, chain: Chain, quick: bool) -> None:
    if chain.fitter:
        settle(data, moves, chain, by_fitter(chain, variable(0), variable(0)))
        return
    rank, q = fit_carefully(data, chain, 0, 0)
    effective = chain.value[EFFECTIVE] / max(chain.counts[COLUMNS], 1)
    dilution = careful_dilution(priors, chain, rank)
    log_b = log_bayes_factor(data, priors, rank, q, effective) + dilution
    settle(data, moves, chain, Fit(rank, q, log_b, dilution, quick))


def run(
    data: Data, priors: Priors, moves: Moves, task: Task, chain: Chain, tally: Tally, start: Ints
) -> None:
    """From the model `start`, until the scans are done or there is a FAULT or a stop."""
    data, priors, moves, task = refer(data), refer(priors), refer(moves), refer(task)
    chain, tally = refer(chain), refer(tally)
    while chain.counts[SIZE]:
        flip(data, priors, task, chain, chain.terms[chain.counts[SIZE] - 1])
    chain.counts[DISTANCE], chain.value[EFFECTIVE], chain.value[TILT] = task.away, 0, 0
    for term in start:
        flip(data, priors, task, chain, term)
    _fit_anew(data, priors, moves, chain, task.scans > 0)
    _notice(priors, moves, chain, tally)
    for move in range(len(chain.lean)):
        term = chain.moved[moves.at[move]]
        chain.lean[move] = priors.tilt[term] + task.pull[term]
    due, drawn = 0.0, 0
    for scan in range(task.scans):
        if not scan % _REFRESH:
            for move in range(len(chain.clocks)):
                chain.clocks[move] = uniform(chain)
            if scan:
                _fit_anew(data, priors, moves, chain, True)
        level = 0
        while level < LEVELS - 1 and not scan >> level & 1:
            level += 1
        _scan(data, priors, moves, task, chain, tally, moves.ends[level])
        due += task.tries
        while due >= 1 and not chain.counts[FAULT]:
            _propose(data, priors, moves, task, chain, tally)
            due -= 1
        if chain.counts[FAULT] or task.stop[0]:
            return
        tally.sizes[chain.counts[SIZE]] += 1
        tally.distances[chain.counts[DISTANCE]] += 1
        tally.saturated[0] += chain.counts[RANK] == data.residual_df
        tally.known[0] += _is_known(moves, chain)
        if (scan + 1) * len(tally.draws) >= (drawn + 1) * task.scans:
            _write(chain, tally.draws[drawn])
            drawn += 1


ENTRIES = (run,)
