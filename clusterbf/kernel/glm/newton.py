"""The maximum of ℓ(α, β) − ridge · |β|²/2, by Newton's method.

With a ridge of 1/g that is the posterior mode, and with none the maximum likelihood estimate.

A weight changes by at most the factor exp |Δη|. So the largest change in η says when a full step is
safe, and a Hessian is kept for as long as the steps shrink quickly. Under separation and with no
ridge η never settles, while ℓ does: the fit then goes on until it has ℓ's supremum to rounding.
"""

import math

from clusterbf.kernel.common.compiling import compact, variable
from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    add,
    greatest,
    inlined,
    larger,
    load,
    out_of_line,
    smaller,
    spread,
    step,
    store,
    total,
    where,
)
from clusterbf.kernel.glm.arrays import FAILED, FINITE, SEPARATED, Rows, Work
from clusterbf.kernel.glm.sums import TILE, add_hessian, add_products, combine, factorise, solve

_MOST_STEPS = 1000
_STALE, _SAFE, _SETTLED = 0.3, 1.0, 1e-3
"""Changes in η."""
_ERROR, _SLOW = 1.5e-7, 0.02
"""Of the estimate, in standard errors; and a step beside the last."""
_NO_GAIN, _UNMET, _DAMPING = 1e-13, 1e-5, 1e-11
_LARGEST_ETA, _MOST_RISE = 300.0, 30.0
"""Of a log mean, and in one step. It may fall by any amount."""


@step
def evaluate(rows: Rows, work: Work, rank: int, fresh: bool) -> None:
    """The weights and the gradient at `work.eta`, and a `fresh` Hessian."""
    out_of_line()
    for first in range(0, rows.length, TILE):
        tile = range(first, min(first + TILE, rows.length))
        if rows.binomial:
            for at in tile:
                eta = load(work.eta, at) + load(rows.offset, at)
                store(work.tail, at, exp(smaller(eta, 0.0 - eta)))
            for at in tile:
                eta, size = load(work.eta, at) + load(rows.offset, at), load(rows.size, at)
                tail, events = load(work.tail, at), load(rows.events, at)
                likelier = 1.0 / (1.0 + tail)
                rarer = size * tail * likelier
                store(work.weight, at, rarer * likelier)
                store(work.residual, at, where(eta > 0.0, events - size + rarer, events - rarer))
        else:
            for at in tile:
                mean = load(rows.size, at) * exp(smaller(load(work.eta, at), _LARGEST_ETA))
                store(work.weight, at, mean)
                store(work.residual, at, load(rows.events, at) - mean)
        add_products(rows, work, work.residual, rank, first)
        if fresh:
            add_hessian(rows, work, rank, first)


@step
def objective(rows: Rows, work: Work, rank: int, ridge: float) -> float:
    """ℓ less the null model's, at the last evaluation, and less the ridge's penalty."""
    out_of_line()
    sums = spread(0.0)
    for at in range(rows.length):
        eta, events, size = load(work.eta, at), load(rows.events, at), load(rows.size, at)
        if rows.binomial:
            eta += load(rows.offset, at)
            sums += where(eta > 0.0, events - size, events) * eta - size * log(
                1.0 + load(work.tail, at)
            )
        else:
            sums += events * eta - (load(work.weight, at) - size)
    penalty = 0.0
    for j in range(rows.first[0], rank if ridge else 0):
        penalty += ridge / 2 * work.theta[j] ** 2
    return total(sums) - rows.null_likelihood - penalty


@inlined
def _largest_change(rows: Rows, work: Work) -> float:
    most = spread(0.0)
    for at in range(rows.length):
        change = load(work.change, at)
        most = larger(most, larger(change, 0.0 - change))
    return greatest(most)


@step
def _move(rows: Rows, work: Work, rank: int, share: float) -> None:
    out_of_line()
    for at in range(rows.length):
        add(work.eta, at, load(work.change, at) * share)
    for j in range(rank):
        add(work.theta, j, load(work.step, j) * share)


@inlined
def _search(rows: Rows, work: Work, rank: int, ridge: float, change: float, gain: float) -> None:
    """Halves a long step until it gains, or is safe."""
    before, rise = objective(rows, work, rank, ridge), spread(_MOST_RISE)
    for at in range(0 if rows.binomial else rows.length):
        rise = larger(rise, load(work.change, at) + smaller(load(work.eta, at), 0.0))
    share = _MOST_RISE / greatest(rise)
    _move(rows, work, rank, share)
    while share * change > _SAFE:
        evaluate(rows, work, variable(0), variable(False))
        wanted = 0.1 * share * gain - 1e-14 * (1e3 + abs(before) + abs(rows.null_likelihood))
        if objective(rows, work, rank, ridge) - before >= wanted:
            break
        share /= 2
        _move(rows, work, rank, -share)


@inlined
def _damp(rows: Rows, work: Work, rank: int, ridge: float) -> None:
    largest = 1.0
    for j in range(rank):
        largest = max(largest, work.hessian[j, j])
    for j in range(rank):
        work.hessian[j, j] += _DAMPING * largest
    factorise(rows, work, rank, ridge)


@step
def _maximise(
    rows: Rows, work: Work, rank: int, ridge: float, warm: bool, patient: bool
) -> tuple[float, int]:
    """As `find_mode`, in one attempt.

    Where a direction has a gradient and no pivot, it gives up, or if `patient` takes a damped step.
    """
    compact()
    combine(rows, work, work.theta, rank, work.eta)
    drift, flat, last, slow = math.inf, False, 0.0, False
    if warm:
        drift, flat = 0.0, factorise(rows, work, rank, ridge)
    for _ in range(_MOST_STEPS):
        fresh = slow or drift > _STALE
        evaluate(rows, work, rank, fresh)
        for j in range(rows.first[0], rank if ridge else 0):
            work.gradient[j] -= ridge * work.theta[j]
        if fresh:
            drift, flat = 0.0, factorise(rows, work, rank, ridge)
        decrement, unmet = solve(work, rank)
        damped = patient and unmet >= _UNMET
        if damped:
            _damp(rows, work, rank, ridge)
            decrement, unmet = solve(work, rank)
        if not (unmet < _UNMET and decrement < math.inf):
            break
        combine(rows, work, work.step, rank, work.change)
        change = _largest_change(rows, work)
        drift += change
        # The next step's length beside this one's: what the last two show, or else its bound.
        ratio = drift if fresh or not last else min(drift, 2.5 * math.sqrt(decrement / last))
        settled = change < _SETTLED and decrement * ratio * ratio < _ERROR**2
        last, slow = decrement, damped or (not fresh and ratio > 2.5 * _SLOW)
        if not damped and (settled or (decrement < _NO_GAIN and change >= _SETTLED)):
            gain = objective(rows, work, rank, ridge) + decrement / 2
            if settled:
                _follow(rows, work)
                _move(rows, work, rank, 1.0)
            return gain, FINITE if settled and not flat else SEPARATED
        if change > _SAFE:
            _search(rows, work, rank, ridge, change, decrement)
        else:
            _move(rows, work, rank, 1.0)
    return 0.0, FAILED


@inlined
def _follow(rows: Rows, work: Work) -> None:
    """Takes the weights along a last, tiny step."""
    for at in range(rows.length):
        slope = spread(1.0)
        if rows.binomial:
            tail = load(work.tail, at)
            slope = (1.0 - tail) / (1.0 + tail)
            slope = where(load(work.eta, at) + load(rows.offset, at) > 0.0, 0.0 - slope, slope)
        add(work.weight, at, load(work.weight, at) * slope * load(work.change, at))


@step
def find_mode(rows: Rows, work: Work, rank: int, ridge: float, warm: bool) -> tuple[float, int]:
    """From `work.theta` or, if that fails, from the null model.

    `warm` says that `work.hessian` is that at `work.theta`. Returns the maximum less ℓ₀, and
    FINITE, SEPARATED or FAILED. It leaves θ, η and the weights at the maximum.
    """
    compact()
    gain, state = _maximise(rows, work, rank, ridge, warm, variable(False))
    if state == FAILED:
        for j in range(rank):
            store(work.theta, j, 0.0)
        gain, state = _maximise(rows, work, rank, ridge, variable(False), variable(True))
    return gain, state


@step
def factorise_at_mode(rows: Rows, work: Work, rank: int, ridge: float) -> None:
    """The Hessian under the weights that `find_mode` left, and its factors."""
    compact()
    for first in range(0, rows.length, TILE):
        add_hessian(rows, work, rank, first)
    factorise(rows, work, rank, ridge)
