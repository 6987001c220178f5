"""The binomial and Poisson log likelihoods ℓ, and their derivatives in the linear predictor η.

η is `work.eta`, which is 0 in the null model. For one observation with y events:

    binomial, of m trials and with the null model's logit o, where π = expit(η + o):
        ℓ = y (η + o) − m log(1 + exp(η + o)),    ℓ′ = y − mπ,    −ℓ″ = mπ(1 − π)
    Poisson, with the null model's mean m, where μ = m exp η:
        ℓ = yη − (μ − m),                         ℓ′ = y − μ,     −ℓ″ = μ

y, m and o are the `events`, `size` and `offset` of the Observations. The four public functions are
all that Newton's method, Laplace's approximation and Hamiltonian Monte Carlo know of them. Those
rely on ℓ being concave, with |ℓ‴| ≤ |ℓ″|.
"""

from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    add,
    broadcast,
    inlined,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    store,
    where,
)
from clusterbf.kernel.glm.arrays import Observations, Workspace

BINOMIAL, POISSON = range(2)

_LARGEST_ETA, _LARGEST_RISE = 300.0, 30.0
"""Bounds on a Poisson η, and on its rise above max(η, 0) in one step, which prevent overflow."""


@inlined
def _binomial_derivatives(rows: Observations, work: Workspace, first: int, end: int) -> None:
    """In terms of the odds of the less likely outcome, exp(−|logit|), which can't overflow."""
    for at in range(first, end):
        logit = load(work.eta, at) + load(rows.offset, at)
        store(work.odds, at, exp(minimum(logit, 0.0 - logit)))
    for at in range(first, end):
        logit, size = load(work.eta, at) + load(rows.offset, at), load(rows.size, at)
        odds, events = load(work.odds, at), load(rows.events, at)
        likelier = 1.0 / (1.0 + odds)
        rarer = size * odds * likelier
        store(work.weight, at, rarer * likelier)
        store(work.residual, at, where(logit > 0.0, events - size + rarer, events - rarer))


@inlined
def _binomial_log_likelihood(rows: Observations, work: Workspace) -> float:
    sums = broadcast(0.0)
    for at in range(rows.length):
        logit, size = load(work.eta, at) + load(rows.offset, at), load(rows.size, at)
        events, odds = load(rows.events, at), load(work.odds, at)
        sums += where(logit > 0.0, events - size, events) * logit - size * log(1.0 + odds)
    return lane_sum(sums)


@inlined
def _binomial_advance_weights(rows: Observations, work: Workspace) -> None:
    """d log(−ℓ″)/dη = 1 − 2π."""
    for at in range(rows.length):
        odds = load(work.odds, at)
        slope = (1.0 - odds) / (1.0 + odds)
        slope = where(load(work.eta, at) + load(rows.offset, at) > 0.0, 0.0 - slope, slope)
        add(work.weight, at, load(work.weight, at) * slope * load(work.change, at))


@inlined
def _poisson_derivatives(rows: Observations, work: Workspace, first: int, end: int) -> None:
    for at in range(first, end):
        mean = load(rows.size, at) * exp(minimum(load(work.eta, at), _LARGEST_ETA))
        store(work.weight, at, mean)
        store(work.residual, at, load(rows.events, at) - mean)


@inlined
def _poisson_log_likelihood(rows: Observations, work: Workspace) -> float:
    sums = broadcast(0.0)
    for at in range(rows.length):
        excess = load(work.weight, at) - load(rows.size, at)
        sums += load(rows.events, at) * load(work.eta, at) - excess
    return lane_sum(sums)


@inlined
def _poisson_advance_weights(rows: Observations, work: Workspace) -> None:
    """d log(−ℓ″)/dη = 1."""
    for at in range(rows.length):
        add(work.weight, at, load(work.weight, at) * load(work.change, at))


@inlined
def _poisson_longest_step(rows: Observations, work: Workspace) -> float:
    rise = broadcast(_LARGEST_RISE)
    for at in range(rows.length):
        rise = maximum(rise, load(work.change, at) + minimum(load(work.eta, at), 0.0))
    return _LARGEST_RISE / lane_max(rise)


@inlined
def set_derivatives(rows: Observations, work: Workspace, first: int, end: int) -> None:
    """Sets `work.residual` to ℓ′ and `work.weight` to −ℓ″, in these rows of the vectors."""
    if rows.distribution == BINOMIAL:
        _binomial_derivatives(rows, work, first, end)
    else:
        _poisson_derivatives(rows, work, first, end)


@inlined
def log_likelihood(rows: Observations, work: Workspace) -> float:
    """The sum of ℓ, at the η for which the derivatives were last set."""
    if rows.distribution == BINOMIAL:
        return _binomial_log_likelihood(rows, work)
    return _poisson_log_likelihood(rows, work)


@inlined
def advance_weights(rows: Observations, work: Workspace) -> None:
    """Takes `work.weight` from η to η + `work.change`, to first order."""
    if rows.distribution == BINOMIAL:
        _binomial_advance_weights(rows, work)
    else:
        _poisson_advance_weights(rows, work)


@inlined
def longest_step(rows: Observations, work: Workspace) -> float:
    """The fraction of `work.change`, at most 1, from which a line search may start."""
    return 1.0 if rows.distribution == BINOMIAL else _poisson_longest_step(rows, work)
