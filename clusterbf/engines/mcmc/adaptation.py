"""Adaptation between rounds: from all the chains' output to the next round's plan, or to the end.

A round's moves are fixed before it starts, so each round leaves the posterior invariant. The
estimates start afresh after the warm-up, and after any round in which the chains disagreed or the
normalising constant had no estimate.

Every decision follows from the chains' output and from counted work, never from a clock. So a seed
gives the same result on every backend, and after a resume.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clusterbf.engines.mcmc import (
    convergence,
    effort,
    independence_moves,
    length,
    moves,
    normalizer,
    reference_set,
    screening,
)
from clusterbf.engines.mcmc.state import (
    CHAINS,
    CONDITIONAL_MODES,
    FIRST_KEPT_ROUND,
    ChainMeans,
    ChainOutput,
    RoundPlan,
    SamplerState,
    SearchOutput,
)
from clusterbf.engines.mcmc.sums import UNIT, ChainSums
from clusterbf.engines.mcmc.terms import NO_TERMS, largest
from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.problem.problem import Problem

BUDGET_SECONDS = 1200.0
"""At nominal costs on one core, for each pair of priors, at a precision of 0.001 or coarser."""
_PAIRED_TERMS = 32
"""For each unit of `effort.thoroughness`: the likeliest terms, whose pairs the warm-up tries."""
_LADDER_COST = 1.7
"""A round's cost with a ladder of umbrellas, over that without."""


def budget_seconds(problem: Problem) -> float:
    """The work that one pair of priors may take. Below 0.001 it grows as 1/precision²."""
    return BUDGET_SECONDS * max(1e-3 / problem.precision, 1) ** 2


def after_search(problem: Problem, pair: int, outputs: Sequence[SearchOutput]) -> SamplerState:
    """The first state. The chains start from all the modes in turn, so they are overdispersed."""
    modes = reference_set.modes_of(problem, outputs).models
    if not len(modes):
        raise InputError(
            f"The search reached no size that the model prior {problem.pairs[pair][1].name} "
            "allows. Give the smaller sizes some probability too."
        )
    inclusion, needed = np.max([each.inclusion for each in outputs], axis=0), modes.terms
    if not moves.all_active(problem):
        likeliest = needed[np.argsort(-inclusion[needed])[:64]]
        needed = np.union1d(needed, screening.close_substitutes(problem, likeliest, 4))
    differences = moves.mode_differences(modes)
    sets = Models.joined([differences, *(each.groups for each in outputs)])
    active = moves.choose_active(problem, inclusion, np.union1d(needed, sets.terms))
    paired = active
    if problem.widths[active].sum() > moves.MOST_PAIRED_COLUMNS:
        count = round(_PAIRED_TERMS * effort.thoroughness(problem) ** 1.5)
        paired = np.sort(active[largest(inclusion[active], count)])
    schedule = moves.pilot_schedule(problem, active, 4, sets, paired, often=len(differences))

    moves_tried, empty = sum(each.moves_tried for each in outputs), np.zeros(0)
    seconds = sum(each.seconds for each in outputs)
    reference = reference_set.extended(problem, reference_set.EMPTY, outputs)
    starts, centre = modes[np.arange(CHAINS) % len(modes)], _first_model(reference.models)
    log_masses = np.concatenate([each.log_masses for each in outputs])
    state = SamplerState(
        plan=RoundPlan(schedule, starts, reference, centre, ladder=empty, size_proposal=empty),
        means=ChainMeans(0, empty, NO_TERMS, empty, empty, empty, empty, empty, Models.of([])),
        log_mass_by_size=np.logaddexp.reduce(log_masses) - math.log(max(len(log_masses), 1)),
        moves_tried=moves_tried,
        seconds=seconds + sum(each.conditional_seconds for each in outputs),
        scan_seconds=moves.moves_in_a_scan(schedule) * seconds / moves_tried,
        draw_seconds=outputs[0].conditional_seconds / CONDITIONAL_MODES * (len(active) < problem.p),
    )
    return length.of_warm_up(problem, state, budget_seconds(problem))


def after_round(
    problem: Problem,
    number: int,
    before: SamplerState,
    sums: ChainSums,
    outputs: Sequence[ChainOutput],
) -> SamplerState:
    """The state after the round of this number, from its sums and its chains' output in order."""
    plan, sampling = before.plan, number >= FIRST_KEPT_ROUND
    latest = _round_means(plan, sums, outputs)
    means = _pooled(before.means, latest) if before.keep else latest
    mixed = not len(convergence.unmixed_terms(means))
    moves_tried, seconds, conditional_seconds = sums.work.sum(axis=0, dtype=float) / [1, 1e9, 1e9]
    each = len(latest.draws) // CHAINS
    state = replace(
        before,
        plan=replace(
            plan,
            starts=latest.draws[each - 1 :: each],
            reference=reference_set.extended(problem, plan.reference, outputs),
        ),
        means=means,
        moves_tried=before.moves_tried + int(moves_tried),
        seconds=before.seconds + seconds + conditional_seconds,
        scan_seconds=seconds / CHAINS / latest.scans,
        draw_seconds=conditional_seconds / CHAINS / plan.subchains / plan.conditional_draws,
        sampling=sampling,
        keep=sampling and mixed and normalizer.is_estimable(means.bridge),
        disagreements=before.disagreements
        + (sampling and not mixed and means.scans >= convergence.LONG_ROUND_SCANS),
    )
    if _stopping_warning(problem, state) is None:
        state = _adapt_moves(problem, state, outputs, 1e9 * seconds / moves_tried)
        if not state.keep:
            share = sums.in_reference[:, 0].sum() / sums.sizes.sum()
            state = _adapt_global_moves(problem, state, share, _log_weight(plan))
    return planned(problem, state)


def planned(problem: Problem, state: SamplerState) -> SamplerState:
    """The state with the length of the next round for the problem's precision, or else finished."""
    if not state.means.scans:
        return length.of_warm_up(problem, state, budget_seconds(problem))
    if (warning := _stopping_warning(problem, state)) is None:
        return length.of_sampling(problem, replace(state, warning=""), budget_seconds(problem))
    plan = replace(state.plan, scans=0, chunks=0, seconds=0.0)
    return replace(state, plan=plan, later_seconds=0.0, warning=warning)


def _stopping_warning(problem: Problem, state: SamplerState) -> str | None:
    if not state.sampling:
        return None
    return convergence.stopping_warning(problem, state, budget_seconds(problem))


def _round_means(plan: RoundPlan, sums: ChainSums, outputs: Sequence[ChainOutput]) -> ChainMeans:
    """A probability that is too small for fixed point comes from the first subchains alone."""
    schedule, scans = plan.schedule, sums.sizes.sum(axis=1)
    inclusion = (sums.inclusion * (UNIT / plan.subchains)).astype(np.float32)
    first = np.concatenate([each.inclusion for each in outputs])
    np.copyto(inclusion, first, where=inclusion < 1e6 * UNIT)
    weights = np.full(first.shape[1], length.CONDITIONAL_DRAW_WEIGHT * plan.conditional_draws)
    weights[schedule.active] = plan.scans
    acceptance, replacements = _rates(outputs)
    sizes = sums.sizes / scans[:, None]
    jumps = replacements * (sizes.mean(axis=0) @ np.arange(sizes.shape[1])) / schedule.replacements
    members = schedule.sets.positions[schedule.sets.positions >= 0]
    np.add.at(jumps, members, np.repeat(acceptance[len(schedule.active) :], schedule.sets.sizes))
    scores = normalizer.umbrella_scores(plan.reference, plan.centre, plan.ladder.max(initial=0))
    return ChainMeans(
        scans=plan.scans * plan.subchains,
        weights=weights * plan.subchains,
        active=schedule.active,
        jumps=jumps,
        inclusion=inclusion,
        sizes=sizes,
        saturated=sums.saturated / scans,
        bridge=normalizer.bridge_means(
            plan.ladder, sums.distances, sums.in_reference[:, 1], np.logaddexp.reduce(scores)
        ),
        draws=Models.joined([each.draws for each in outputs]),
    )


def _rates(outputs: Sequence[ChainOutput]) -> tuple[np.ndarray, np.ndarray]:
    """The chains' mean `acceptance` and `replacements`."""
    acceptance = np.sum([each.acceptance for each in outputs], axis=0)
    return acceptance / CHAINS, np.sum([each.replacements for each in outputs], axis=0) / CHAINS


def _pooled(old: ChainMeans, new: ChainMeans) -> ChainMeans:
    """The weighted mean of both, chain by chain."""
    scans, weights = old.scans + new.scans, old.weights + new.weights
    share, by_term = new.scans / scans, (new.weights / weights).astype(np.float32)
    return ChainMeans(
        scans=scans,
        weights=weights,
        active=new.active,
        jumps=old.jumps + share * (new.jumps - old.jumps),
        inclusion=old.inclusion + by_term * (new.inclusion - old.inclusion),
        sizes=old.sizes + share * (new.sizes - old.sizes),
        saturated=old.saturated + share * (new.saturated - old.saturated),
        bridge=np.logaddexp(old.bridge + math.log1p(-share), new.bridge + math.log(share)),
        draws=new.draws if len(new.draws) >= len(old.draws) else old.draws,
    )


def _adapt_moves(
    problem: Problem, state: SamplerState, outputs: Sequence[ChainOutput], move_cost: float
) -> SamplerState:
    """A new schedule. If the means are kept, so are the active terms."""
    last, means = state.plan.schedule, state.means
    inclusion = means.inclusion.mean(axis=0, dtype=float).clip(0, 1)
    errors, (acceptance, replacements) = convergence.inclusion_errors(means), _rates(outputs)
    share_at_cap = float(means.sizes[:, -1].mean())
    schedule, cost_ratio = moves.adapted_schedule(
        problem,
        last,
        acceptance=acceptance,
        replacements=replacements / last.replacements,
        inclusion=inclusion,
        errors=errors,
        scans=means.scans,
        fit_cost=0 if problem.weighed_by_least_squares else move_cost,
        active=moves.choose_active(
            problem, inclusion + 2 * errors, last.active[: None if state.keep else 0]
        ),
        untried=moves.mode_differences(reference_set.modes_of(problem, outputs).models),
        share_at_cap=share_at_cap,
    )
    plan = replace(state.plan, schedule=schedule)
    return replace(state, plan=plan, scan_seconds=state.scan_seconds * cost_ratio)


def _adapt_global_moves(
    problem: Problem, state: SamplerState, share: float, log_weight: float
) -> SamplerState:
    """The umbrellas and the independence moves, from the last reference set's share and weight.

    They change only when the means start afresh, since bridges on different ladders can't be
    pooled.
    """
    plan, centre = state.plan, _first_model(state.plan.reference.models)
    log_normalizer = log_weight - math.log(max(share, 1 / CHAINS / state.means.scans))
    next_share = math.exp(min(_log_weight(plan) - log_normalizer, 0)) if share else 0.0
    distances = normalizer.hamming_distances(state.means.draws, centre)
    ladder = normalizer.choose_ladder(next_share, distances)
    odds = independence_moves.large_size_odds(
        state.log_mass_by_size - log_normalizer, len(centre), problem.precision
    )
    if len(odds) and independence_moves.reached_locally(odds, state.means.sizes, len(centre)):
        odds = odds[:0]
    proposal = independence_moves.size_proposal(odds)
    scan_seconds = state.scan_seconds * (_LADDER_COST if len(ladder) > len(plan.ladder) else 1)
    if not len(plan.size_proposal):
        scans = CHAINS * effort.typical_scans(problem, scan_seconds)
        scan_seconds += independence_moves.seconds_a_scan(odds.sum(), problem.precision, scans)
    return replace(
        state,
        plan=replace(plan, centre=centre, ladder=ladder, size_proposal=proposal),
        scan_seconds=scan_seconds,
        large_odds=float(odds.sum()),
    )


def _log_weight(plan: RoundPlan) -> float:
    return float(np.logaddexp.reduce(plan.reference.score))


def _first_model(models: Models) -> np.ndarray:
    return np.array(next(iter(models[:1])), np.int64)
