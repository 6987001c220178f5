"""The compiled binomial and Poisson log likelihoods, as the stage of `kernel.glm.likelihood`.

η is 0 in the null model. For one observation with y events:

    binomial, of m trials and with the null model's logit o, where π = expit(η + o):
        ℓ = y (η + o) − m log(1 + exp(η + o)),    ℓ′ = y − mπ,    −ℓ″ = mπ(1 − π)
    Poisson, with the null model's mean m, where μ = m exp η:
        ℓ = yη − (μ − m),                         ℓ′ = y − μ,     −ℓ″ = μ
"""

from typing import Annotated, Any, NamedTuple

from clusterbf.kernel.common.arrays import Int, Reals2
from clusterbf.kernel.common.elementary import exp, log
from clusterbf.kernel.common.lanes import (
    add,
    broadcast,
    inlined,
    lane_sum,
    load,
    minimum,
    store,
    where,
)
from clusterbf.kernel.common.references import Reference
from clusterbf.kernel.glm.arrays import Workspace, as_vector
from clusterbf.kernel.glm.likelihood import (
    ADVANCE,
    GRADIENT,
    LONGEST_STEP,
    VALUE,
    longest_log_link_step,
)
from clusterbf.kernel.glm.linear_algebra import cross_products

_LARGEST_ETA = 300.0
"""A bound on a Poisson η, which prevents overflow."""


class Events(NamedTuple):
    """The stage's record. All its arrays are vectors."""

    binomial: Int
    events: Reals2  # y
    size: Reals2  # m
    offset: Reals2  # o
    weight: Reals2  # −ℓ″
    odds: Reals2  # of the less likely outcome, exp(−|logit|), which can't overflow


def new_record(rows: Any, room: int) -> Events:
    """For one thread, from `GlmRows`."""
    given = rows.events, rows.size, rows.offset, rows.weight, rows.weight
    return Events(int(rows.has_trials), *map(as_vector, given))


@inlined
def _binomial_gradient(rows: Events, work: Workspace) -> None:
    for at in range(len(rows.events)):
        logit = load(work.eta, at) + load(rows.offset, at)
        store(rows.odds, at, exp(minimum(logit, 0.0 - logit)))
    for at in range(len(rows.events)):
        logit, size = load(work.eta, at) + load(rows.offset, at), load(rows.size, at)
        odds, events = load(rows.odds, at), load(rows.events, at)
        likelier = 1.0 / (1.0 + odds)
        rarer = size * odds * likelier
        store(rows.weight, at, rarer * likelier)
        store(work.residual, at, where(logit > 0.0, events - size + rarer, events - rarer))


@inlined
def _binomial_value(rows: Events, work: Workspace) -> float:
    sums = broadcast(0.0)
    for at in range(len(rows.events)):
        logit, size = load(work.eta, at) + load(rows.offset, at), load(rows.size, at)
        events, odds = load(rows.events, at), load(rows.odds, at)
        sums += where(logit > 0.0, events - size, events) * logit - size * log(1.0 + odds)
    return lane_sum(sums)


@inlined
def _poisson_gradient(rows: Events, work: Workspace) -> None:
    for at in range(len(rows.events)):
        mean = load(rows.size, at) * exp(minimum(load(work.eta, at), _LARGEST_ETA))
        store(rows.weight, at, mean)
        store(work.residual, at, load(rows.events, at) - mean)


@inlined
def _poisson_value(rows: Events, work: Workspace) -> float:
    sums = broadcast(0.0)
    for at in range(len(rows.events)):
        excess = load(rows.weight, at) - load(rows.size, at)
        sums += load(rows.events, at) * load(work.eta, at) - excess
    return lane_sum(sums)


@inlined
def _advance(rows: Events, work: Workspace) -> None:
    """d log(−ℓ″)/dη is 1 − 2π for the binomial, and 1 for the Poisson."""
    for at in range(len(rows.events)):
        change = load(work.change, at)
        if rows.binomial:
            odds, logit = load(rows.odds, at), load(work.eta, at) - change + load(rows.offset, at)
            change *= where(logit > 0.0, odds - 1.0, 1.0 - odds) / (1.0 + odds)
        add(rows.weight, at, load(rows.weight, at) * change)


def likelihood(rows: Events, work: Annotated[Workspace, Reference], task: Int, rank: Int) -> float:
    """The stage."""
    if task == GRADIENT and rows.binomial:
        _binomial_gradient(rows, work)
    elif task == GRADIENT:
        _poisson_gradient(rows, work)
    elif task == VALUE:
        return _binomial_value(rows, work) if rows.binomial else _poisson_value(rows, work)
    elif task == LONGEST_STEP:
        return 1.0 if rows.binomial else longest_log_link_step(work)
    elif task == ADVANCE:
        _advance(rows, work)
    else:
        cross_products(work.basis, work.stride, rank, rows.weight, len(rows.weight), work.hessian)
    return 0.0
