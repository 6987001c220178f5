"""From a round's runs to the next round's plan, or to the end.

All that is decided here follows from the runs and from counted work, never from a clock. So the
result is the same on every backend, and after a resume.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clusterbf._util.messages import duration
from clusterbf.engines.mcmc import independence_moves, moves, normalizer, screening
from clusterbf.engines.mcmc.ranking import nothing_known, ranked, with_finds
from clusterbf.engines.mcmc.state import CHAINS, DRAWS, FIRST_KEPT, Plan, Pool, Run, Standing
from clusterbf.errors import InputError
from clusterbf.io.values import listed
from clusterbf.models import Models
from clusterbf.problem.problem import Problem

BUDGET_SECONDS = 1200.0
"""At nominal costs on one core, for each pair, at a precision of 0.001 or coarser."""
_FEWEST_SCANS, _FEWEST_SURVEYS, _FEWEST_LEAPS = 16, 4, 16
_MOST_GROWTH, _MARGIN = 100, 1.2
_LONGEST_CHAIN = 300.0
"""Seconds in one round, which is the most that a killed run loses of a chain."""
_APART, _FEWEST_EFFECTIVE, _MOST_QUARRELS = 0.1, 7, 4
_SURVEY_WEIGHT = 1e-4
"""Of a round in which a term was only surveyed, beside one in which it was active."""


def errors(by_chain: np.ndarray) -> np.ndarray:
    """The standard errors of the chains' means."""
    return np.asarray(by_chain.std(axis=0, ddof=1) / math.sqrt(len(by_chain)), float)


def budget(problem: Problem) -> float:
    return BUDGET_SECONDS * max(1e-3 / problem.precision, 1) ** 2


def after_search(problem: Problem, pair: int, runs: Sequence[Run]) -> Standing:
    """The chains start from the modes in turn, whatever those weigh."""
    modes = _best_first(problem, pair, runs)
    if not len(modes):
        raise InputError(
            f"The search reached no size that the model prior {problem.pairs[pair][1].name} "
            "allows. Give the smaller sizes some probability too."
        )
    merit = np.max([run.inclusion for run in runs], axis=0)
    held = modes.terms
    if len(problem.columns) > moves.ALL_ACTIVE:
        held = np.union1d(
            held, screening.substitutes(problem, held[np.argsort(-merit[held])[:64]], 4)
        )
    sets = Models.joined([moves.between(modes), *(run.draws for run in runs)])
    active = moves.choose_active(problem, merit, np.union1d(held, sets.terms))
    scan = moves.trial_scan(problem, active, 4, sets)
    known, nothing = with_finds(problem, pair, nothing_known(), runs), np.zeros(0)
    seconds = sum(run.seconds + run.survey_seconds for run in runs)
    each = len(scan.levels) * sum(run.seconds for run in runs) / sum(run.weighed for run in runs)
    scans = _affordable(problem, _warm_up_scans(problem)[0], each)
    plan = Plan(
        scan=scan,
        scans=scans,
        seconds=scans * each + runs[0].survey_seconds,
        surveys=_FEWEST_SURVEYS,
        starts=modes[np.arange(CHAINS) % len(modes)],
        known=known,
        home=_best(known.models),
        ladder=nothing,
        leaps=nothing,
        turns=0,
    )
    probed = [run.sizes for run in runs if len(run.sizes)]
    masses = np.logaddexp.reduce(probed) - math.log(len(probed))
    empty = Pool(0, nothing, nothing, nothing, nothing, nothing, Models.of([]))
    return Standing(plan, empty, masses, sum(run.weighed for run in runs), seconds, 0, "")


def after_round(
    problem: Problem, pair: int, number: int, before: Standing, runs: Sequence[Run]
) -> Standing:
    plan = before.plan
    inclusion = np.array([run.inclusion for run in runs])
    disputed = plan.scan.active[_is_disputed(inclusion[:, plan.scan.active])]
    counts = number >= FIRST_KEPT
    pool = _pooled(before.pool, plan, inclusion, runs)
    now = replace(
        before,
        plan=replace(plan, known=with_finds(problem, pair, plan.known, runs)),
        pool=pool,
        weighed=before.weighed + sum(run.weighed for run in runs),
        seconds=before.seconds + sum(run.seconds + run.survey_seconds for run in runs),
        quarrels=before.quarrels + (counts and len(disputed) > 0),
    )
    if counts and (doubt := _verdict(problem, now, disputed)) is not None:
        return replace(now, plan=replace(now.plan, scans=0), doubt=doubt)
    keeps = counts and not len(disputed) and normalizer.is_found(pool.bridge)
    following = _next_plan(problem, pair, now, runs, keeps, number)
    following = _lengthened(problem, following, now, runs, keeps, number)
    return replace(now, plan=following, pool=pool if keeps else replace(pool, scans=0))


def _is_disputed(by_chain: np.ndarray) -> np.ndarray:
    """The terms on which the chains differ as much as if each had made only a few draws."""
    mean = by_chain.mean(axis=0)
    few = _FEWEST_EFFECTIVE * by_chain.var(axis=0) > mean * (1 - mean)
    return np.asarray(few & (np.ptp(by_chain, axis=0) > _APART))


def _verdict(problem: Problem, now: Standing, disputed: np.ndarray) -> str | None:
    """None to go on. Otherwise the doubt, which is empty if there is none."""
    worst = errors(now.pool.inclusion).max()
    spent = now.seconds > 0.9 * budget(problem)
    if len(disputed) and (spent or now.quarrels >= _MOST_QUARRELS):
        return (
            f"The chains disagree on {listed([problem.terms[term] for term in disputed])}: they "
            "stay in different groups of models, so neither the probabilities nor their errors "
            "can be trusted. A smaller --max-size or fewer terms may help."
        )
    if not normalizer.is_found(now.pool.bridge):
        lost = "The budget ran out before the normaliser could be estimated: it is a lower bound."
        return lost if spent else None
    if not len(disputed) and worst <= problem.precision:
        return _unvisited(problem, now)
    if spent:
        return _unvisited(problem, now) or (
            f"The budget of {duration(budget(problem))} of one core's work ran out with standard "
            f"errors of up to {worst:.2g}, above the --precision of {problem.precision:g}. The "
            "budget grows as --precision falls below 0.001; a smaller --max-size may help too."
        )
    return None


def _unvisited(problem: Problem, now: Standing) -> str:
    """A doubt if random large models weigh much, and no chain has got among them."""
    far = np.flatnonzero(now.plan.leaps)
    if not len(far) or now.pool.sizes[:, far].any():
        return ""
    odds = np.logaddexp.reduce(now.far_masses[far]) - normalizer.estimate(now.pool.bridge)[0]
    if odds < math.log(problem.precision):
        return ""
    return (
        f"Models of {far[0]} terms or more seem to hold much probability, and no chain reached "
        "them. Rule them out with --max-size, or give a model prior that favours fewer terms."
    )


def _pooled(pool: Pool, plan: Plan, inclusion: np.ndarray, runs: Sequence[Run]) -> Pool:
    weights = np.full(inclusion.shape[1], _SURVEY_WEIGHT * plan.surveys)
    weights[plan.scan.active] = plan.scans
    new = Pool(
        plan.scans,
        weights,
        inclusion,
        np.array([run.sizes for run in runs]),
        np.array([run.saturated for run in runs]),
        np.array([run.bridge for run in runs]),
        Models.joined([run.draws for run in runs]),
    )
    if not pool.scans:
        return new
    scans, by_term = pool.scans + new.scans, (weights / (pool.weights + weights)).astype(np.float32)
    share = new.scans / scans
    return Pool(
        scans,
        pool.weights + weights,
        pool.inclusion + by_term * (new.inclusion - pool.inclusion),
        pool.sizes + share * (new.sizes - pool.sizes),
        pool.saturated + share * (new.saturated - pool.saturated),
        np.logaddexp(pool.bridge + math.log1p(-share), new.bridge + math.log(share)),
        new.draws if len(new.draws) >= len(pool.draws) else pool.draws,
    )


def _next_plan(
    problem: Problem, pair: int, now: Standing, runs: Sequence[Run], keeps: bool, number: int
) -> Plan:
    """The moves. While the pool is kept, so are the ladder and the active terms."""
    plan, pool = now.plan, now.pool
    inclusion, sizes = pool.inclusion.mean(axis=0, dtype=float).clip(0, 1), pool.sizes.mean(axis=0)
    merit = inclusion + 2 * errors(pool.inclusion)
    scan = moves.tuned(
        problem,
        plan.scan,
        np.mean([run.flow for run in runs], axis=0),
        inclusion,
        errors(pool.inclusion),
        moves.choose_active(problem, merit, plan.scan.active[: None if keeps else 0]),
        moves.between(_best_first(problem, pair, runs)),
        float(sizes[-1]),
    )
    plan = replace(plan, scan=scan, starts=Models.joined([run.draws[-1:] for run in runs]))
    if keeps:
        return plan
    home, share = _best(plan.known.models), float(np.mean([run.known_share for run in runs]))
    ladder = normalizer.choose_ladder(share, normalizer.distances(pool.draws, home))
    least = np.logaddexp.reduce(plan.known.score) - math.log(max(share, 1 / CHAINS / plan.scans))
    odds = independence_moves.far_shares(now.far_masses, len(home), least)
    return replace(
        plan,
        home=home,
        ladder=ladder if number + 1 >= FIRST_KEPT else ladder[:0],
        leaps=independence_moves.proposal(odds),
        turns=max(independence_moves.turns(odds, problem.precision) // CHAINS, _FEWEST_LEAPS),
    )


def _lengthened(
    problem: Problem, plan: Plan, now: Standing, runs: Sequence[Run], keeps: bool, number: int
) -> Plan:
    """With as many scans and surveys as the precision should take, and the budget allows."""
    last, pool = now.plan, now.pool
    each = float(np.mean([run.seconds for run in runs])) / last.scans
    each *= max(len(plan.scan.active) / len(last.scan.active), 1) ** 1.5
    survey = float(np.mean([run.survey_seconds for run in runs])) / last.surveys
    if number + 1 < FIRST_KEPT:
        few = _affordable(problem, _warm_up_scans(problem)[number], each)
        return replace(plan, scans=few, seconds=few * each + survey * plan.surveys)
    short = _MARGIN * (errors(pool.inclusion) / problem.precision) ** 2 - keeps
    scans = pool.scans * min(max(short[last.scan.active].max(), 0.25), _MOST_GROWTH)
    if number >= FIRST_KEPT and not keeps:
        scans = min(scans, 4 * pool.scans)
    scans = max(scans, 2 / problem.precision * (not keeps), DRAWS)
    scanned = np.union1d(last.scan.active, plan.scan.active)
    surveys = np.delete(short * pool.weights, scanned).max(initial=0) / _SURVEY_WEIGHT
    surveys = min(max(surveys, _FEWEST_SURVEYS), DRAWS)
    each *= 1.7 if len(plan.ladder) > len(last.ladder) else 1
    left = min((budget(problem) - now.seconds) / CHAINS, _LONGEST_CHAIN)
    cut = min(left / (scans * each + surveys * survey), 1)
    scans, surveys = max(int(cut * scans), _FEWEST_SCANS), max(int(cut * surveys), 1)
    return replace(plan, scans=scans, surveys=surveys, seconds=scans * each + surveys * survey)


def _affordable(problem: Problem, scans: int, each: float) -> int:
    return max(min(scans, int(budget(problem) / 10 / CHAINS / each)), _FEWEST_SCANS)


def _best_first(problem: Problem, pair: int, runs: Sequence[Run]) -> Models:
    modes = ranked(problem, pair, moves.distinct(Models.joined([run.modes for run in runs])))
    return modes.models[np.argsort(-modes.score.round(6), kind="stable")]


def _best(models: Models) -> np.ndarray:
    return np.array(next(iter(models[:1])), np.int64)


def _warm_up_scans(problem: Problem) -> tuple[int, int]:
    """In the first two rounds. There are fewer where each move takes an iterative fit."""
    return (64, 512) if problem.likelihood.least_squares else (16, 192)
