"""Adaptation between rounds: from all the chains' output to the next round's plan, or to the end.

A round's moves are fixed before it starts, so each round leaves the posterior invariant. Its length
follows from the errors so far: to take a standard error from e after N scans to the precision ε
takes N (e/ε)² in all. The estimates start afresh after the warm-up, and after any round in which
the chains disagreed or the normalising constant had no estimate.

Every decision follows from the chains' output and from counted work, never from a clock. So a seed
gives the same result on every backend, and after a resume.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clusterbf.engines.mcmc import (
    convergence,
    independence_moves,
    moves,
    normalizer,
    reference_set,
    screening,
)
from clusterbf.engines.mcmc.convergence import standard_errors
from clusterbf.engines.mcmc.state import (
    CHAINS,
    DRAWS_PER_CHAIN,
    FIRST_KEPT_ROUND,
    ChainMeans,
    ChainOutput,
    Output,
    RoundPlan,
    SamplerState,
    SearchOutput,
)
from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.problem.problem import Problem

BUDGET_SECONDS = 1200.0
"""At nominal costs on one core, for each pair of priors, at a precision of 0.001 or coarser."""
MOST_GROWTH = 100
"""A round has at most so many times the scans on which its length is estimated."""
_SAFETY_FACTOR = 1.2
"""On the scans that the precision is expected to take."""
_LONGEST_CHAIN_SECONDS = 300.0
"""In one round, which is the most that a killed run loses of a chain."""
_FEWEST_SCANS, _FEWEST_CONDITIONAL_DRAWS, _FEWEST_INDEPENDENCE_STEPS = 16, 4, 16
_CONDITIONAL_DRAW_WEIGHT = 1e-4
"""In a term's mean over rounds: of a draw while it was inactive, beside a scan while active."""
_LADDER_COST = 1.7
"""A round's cost with a ladder of umbrellas, over that without."""


def budget_seconds(problem: Problem) -> float:
    """The work that one pair of priors may take. Below 0.001 it grows as 1/precision²."""
    return BUDGET_SECONDS * max(1e-3 / problem.precision, 1) ** 2


def after_search(problem: Problem, pair: int, outputs: Sequence[SearchOutput]) -> SamplerState:
    """The first state. The chains start from all the modes in turn, so they are overdispersed."""
    modes = _modes_best_first(problem, pair, outputs)
    if not len(modes):
        raise InputError(
            f"The search reached no size that the model prior {problem.pairs[pair][1].name} "
            "allows. Give the smaller sizes some probability too."
        )
    inclusion, needed = np.max([each.inclusion for each in outputs], axis=0), modes.terms
    if len(problem.columns) > moves.ALL_ACTIVE_COLUMNS:
        likeliest = needed[np.argsort(-inclusion[needed])[:64]]
        needed = np.union1d(needed, screening.close_substitutes(problem, likeliest, 4))
    sets = Models.joined([moves.mode_differences(modes), *(each.pairs for each in outputs)])
    active = moves.choose_active(problem, inclusion, np.union1d(needed, sets.terms))
    schedule = moves.pilot_schedule(problem, active, 4, sets)

    moves_tried = sum(each.moves_tried for each in outputs)
    scan_seconds = len(schedule.levels) * sum(each.seconds for each in outputs) / moves_tried
    scans, empty = _warm_up_scans(problem, 1, scan_seconds), np.zeros(0)
    reference = reference_set.with_found(problem, pair, reference_set.EMPTY, outputs)
    plan = RoundPlan(
        schedule=schedule,
        scans=scans,
        seconds=scans * scan_seconds + outputs[0].conditional_seconds,
        conditional_draws=_FEWEST_CONDITIONAL_DRAWS,
        starts=modes[np.arange(CHAINS) % len(modes)],
        reference=reference,
        centre=_first_model(reference.models),
        ladder=empty,
        size_proposal=empty,
        independence_steps=0,
    )
    log_masses = [each.log_mass_by_size for each in outputs if len(each.log_mass_by_size)]
    return SamplerState(
        plan=plan,
        means=ChainMeans(0, empty, empty, empty, empty, empty, Models.of([])),
        log_mass_by_size=np.logaddexp.reduce(log_masses) - math.log(len(log_masses)),
        moves_tried=moves_tried,
        seconds=_total_seconds(outputs),
        disagreements=0,
        warning="",
    )


def after_round(
    problem: Problem, pair: int, number: int, before: SamplerState, outputs: Sequence[ChainOutput]
) -> SamplerState:
    """The state after the round of this number, from the output of its chains in order."""
    plan, active = before.plan, before.plan.schedule.active
    unmixed = active[convergence.disagree(np.array([each.inclusion[active] for each in outputs]))]
    sampling = number >= FIRST_KEPT_ROUND
    means = _pooled(before.means, _round_means(plan, outputs))
    state = replace(
        before,
        plan=replace(
            plan, reference=reference_set.with_found(problem, pair, plan.reference, outputs)
        ),
        means=means,
        moves_tried=before.moves_tried + sum(each.moves_tried for each in outputs),
        seconds=before.seconds + _total_seconds(outputs),
        disagreements=before.disagreements + (sampling and len(unmixed) > 0),
    )
    if sampling:
        warning = convergence.stopping_warning(problem, state, unmixed, budget_seconds(problem))
        if warning is not None:
            return replace(state, plan=replace(state.plan, scans=0), warning=warning)

    keep = sampling and not len(unmixed) and normalizer.is_estimable(means.bridge)
    plan = _adapt_moves(problem, pair, state, outputs, keep)
    if not keep:
        plan = _adapt_global_moves(problem, plan, state, outputs, number + 1)
    plan = _adapt_length(problem, plan, state, outputs, keep, number + 1)
    return replace(state, plan=plan, means=means if keep else replace(means, scans=0))


def _round_means(plan: RoundPlan, outputs: Sequence[ChainOutput]) -> ChainMeans:
    inclusion = np.array([each.inclusion for each in outputs])
    weights = np.full(inclusion.shape[1], _CONDITIONAL_DRAW_WEIGHT * plan.conditional_draws)
    weights[plan.schedule.active] = plan.scans
    return ChainMeans(
        scans=plan.scans,
        weights=weights,
        inclusion=inclusion,
        sizes=np.array([each.sizes for each in outputs]),
        saturated=np.array([each.saturated for each in outputs]),
        bridge=np.array([each.bridge for each in outputs]),
        draws=Models.joined([each.draws for each in outputs]),
    )


def _pooled(old: ChainMeans, new: ChainMeans) -> ChainMeans:
    """The weighted mean of both, chain by chain."""
    if not old.scans:
        return new
    scans, weights = old.scans + new.scans, old.weights + new.weights
    share, by_term = new.scans / scans, (new.weights / weights).astype(np.float32)
    return ChainMeans(
        scans=scans,
        weights=weights,
        inclusion=old.inclusion + by_term * (new.inclusion - old.inclusion),
        sizes=old.sizes + share * (new.sizes - old.sizes),
        saturated=old.saturated + share * (new.saturated - old.saturated),
        bridge=np.logaddexp(old.bridge + math.log1p(-share), new.bridge + math.log(share)),
        draws=new.draws if len(new.draws) >= len(old.draws) else old.draws,
    )


def _adapt_moves(
    problem: Problem, pair: int, state: SamplerState, outputs: Sequence[ChainOutput], keep: bool
) -> RoundPlan:
    """A new schedule, from where the chains stopped. If the means are kept, so are active terms."""
    last, means = state.plan.schedule, state.means
    inclusion = means.inclusion.mean(axis=0, dtype=float).clip(0, 1)
    errors = standard_errors(means.inclusion)
    schedule = moves.adapted_schedule(
        problem,
        last,
        acceptance=np.mean([each.acceptance for each in outputs], axis=0),
        inclusion=inclusion,
        errors=errors,
        active=moves.choose_active(
            problem, inclusion + 2 * errors, last.active[: None if keep else 0]
        ),
        untried=moves.mode_differences(_modes_best_first(problem, pair, outputs)),
        share_at_cap=float(means.sizes.mean(axis=0)[-1]),
    )
    starts = Models.joined([each.draws[-1:] for each in outputs])
    return replace(state.plan, schedule=schedule, starts=starts)


def _adapt_global_moves(
    problem: Problem,
    plan: RoundPlan,
    state: SamplerState,
    outputs: Sequence[ChainOutput],
    following: int,
) -> RoundPlan:
    """The umbrellas and the independence moves of the round whose number is `following`.

    They change only when the means start afresh, since bridges on different ladders can't be
    pooled.
    """
    centre = _first_model(plan.reference.models)
    share = float(np.mean([each.reference_share for each in outputs]))
    ladder = normalizer.choose_ladder(
        share, normalizer.hamming_distances(state.means.draws, centre)
    )
    log_share = math.log(max(share, 1 / CHAINS / plan.scans))
    log_normalizer = np.logaddexp.reduce(plan.reference.score) - log_share
    odds = independence_moves.large_size_odds(state.log_mass_by_size, len(centre), log_normalizer)
    steps = independence_moves.steps_needed(odds, problem.precision) // CHAINS
    return replace(
        plan,
        centre=centre,
        ladder=ladder if following >= FIRST_KEPT_ROUND else ladder[:0],
        size_proposal=independence_moves.size_proposal(odds),
        independence_steps=max(steps, _FEWEST_INDEPENDENCE_STEPS),
    )


def _adapt_length(
    problem: Problem,
    plan: RoundPlan,
    state: SamplerState,
    outputs: Sequence[ChainOutput],
    keep: bool,
    following: int,
) -> RoundPlan:
    """The scans and conditional draws that the precision should take, within the budget."""
    last, means = state.plan, state.means
    scan_seconds = float(np.mean([each.seconds for each in outputs])) / last.scans
    scan_seconds *= max(len(plan.schedule.active) / len(last.schedule.active), 1) ** 1.5
    draw_seconds = float(np.mean([each.conditional_seconds for each in outputs]))
    draw_seconds /= last.conditional_draws
    if following < FIRST_KEPT_ROUND:
        scans = _warm_up_scans(problem, following, scan_seconds)
        seconds = scans * scan_seconds + draw_seconds * plan.conditional_draws
        return replace(plan, scans=scans, seconds=seconds)

    # By term: the work that is still needed, as a multiple of that behind its mean.
    needed = _SAFETY_FACTOR * (standard_errors(means.inclusion) / problem.precision) ** 2 - keep
    wanted = means.scans * min(max(needed[last.schedule.active].max(), 0.25), MOST_GROWTH)
    if following > FIRST_KEPT_ROUND and not keep:
        wanted = min(wanted, 4 * means.scans)
    wanted = max(wanted, 2 / problem.precision * (not keep), DRAWS_PER_CHAIN)
    active = np.union1d(last.schedule.active, plan.schedule.active)
    draws = np.delete(needed * means.weights, active).max(initial=0) / _CONDITIONAL_DRAW_WEIGHT
    draws = min(max(draws, _FEWEST_CONDITIONAL_DRAWS), DRAWS_PER_CHAIN)

    scan_seconds *= _LADDER_COST if len(plan.ladder) > len(last.ladder) else 1
    allowed = min((budget_seconds(problem) - state.seconds) / CHAINS, _LONGEST_CHAIN_SECONDS)
    cut = min(allowed / (wanted * scan_seconds + draws * draw_seconds), 1)
    scans, draws = max(int(cut * wanted), _FEWEST_SCANS), max(int(cut * draws), 1)
    seconds = scans * scan_seconds + draws * draw_seconds
    return replace(plan, scans=scans, conditional_draws=draws, seconds=seconds)


def _warm_up_scans(problem: Problem, number: int, scan_seconds: float) -> int:
    """For round 1 or 2, within a tenth of the budget. Fewer if each move takes an iterative fit."""
    usual = ((64, 512) if problem.weighed_by_least_squares else (16, 192))[number - 1]
    affordable = int(budget_seconds(problem) / 10 / CHAINS / scan_seconds)
    return max(min(usual, affordable), _FEWEST_SCANS)


def _total_seconds(outputs: Sequence[Output]) -> float:
    return sum(each.seconds + each.conditional_seconds for each in outputs)


def _modes_best_first(problem: Problem, pair: int, outputs: Sequence[Output]) -> Models:
    distinct = moves.distinct(Models.joined([each.modes for each in outputs]))
    modes = reference_set.scored(problem, pair, distinct)
    return modes.models[np.argsort(-modes.score.round(6), kind="stable")]


def _first_model(models: Models) -> np.ndarray:
    return np.array(next(iter(models[:1])), np.int64)
