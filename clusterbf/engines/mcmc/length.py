"""The length of the next round, its subchains and chunks, and the forecast for those after it.

To take a standard error from e after N scans to the precision ε takes N (e/ε)² in all. A round that
is long enough is shared out: each chain splits into *subchains*, which start from its last model
and run independently. Their mean stands for the chain, as for nested R-hat's superchains, so the
variance between chains still covers whatever the subchains inherit from their start.
"""

import math
from dataclasses import replace

import numpy as np

from clusterbf.engines.mcmc import convergence, effort, independence_moves
from clusterbf.engines.mcmc.state import CHAINS, DRAWS_PER_CHAIN, SamplerState
from clusterbf.problem.problem import Problem

MOST_GROWTH = 32
"""A round has at most so many times the scans on which its length is estimated."""
CONDITIONAL_DRAW_WEIGHT = 1e-4
"""In a term's mean over rounds: of a draw while it was inactive, beside a scan while active."""
_SAFETY_FACTOR = 1.3
"""On the scans that the precision is expected to take."""
_FEWEST_SCANS, _WARM_UP_DRAWS = 8, 4
_FEWEST_CONDITIONAL_DRAWS, _CHEAP_DRAW_SECONDS = 8, 2e-3
"""Cheap draws are three times as many, since an inactive term's conditional is very skewed."""
_SHORTEST_SUBCHAIN, _AUTOCORRELATION_TIMES = 256, 50
"""A subchain has at least so many scans, and so many times the longest autocorrelation time."""
_FEWEST_CHUNKS = 4
_LONG_SECONDS = 2.0
"""More work than this is done half at first, as the largest of many noisy errors overstates it."""
_CHAIN_SECONDS = 1e-4
"""The nominal cost of a subchain beside its runs."""


def of_warm_up(problem: Problem, state: SamplerState, budget: float) -> SamplerState:
    """Within a tenth of the budget."""
    affordable = int(budget / 10 / CHAINS / state.scan_seconds)
    scans = max(min(effort.warm_up_scans(problem), affordable), _FEWEST_SCANS)
    seconds = CHAINS * (scans * state.scan_seconds + 2 * state.draw_seconds + 3 * _CHAIN_SECONDS)
    adapted = state.scan_seconds / 3  # Adaptation drops most of the pilot's moves.
    later = CHAINS * effort.typical_scans(problem, adapted) * adapted
    plan = replace(
        state.plan,
        scans=scans,
        draws=_WARM_UP_DRAWS,
        conditional_draws=2,
        chunks=min(effort.chunks(seconds), CHAINS),
        seconds=seconds,
    )
    return replace(state, plan=plan, later_seconds=min(later, budget))


def of_sampling(problem: Problem, state: SamplerState, budget: float) -> SamplerState:
    """The scans and conditional draws that the precision should take, within the budget."""
    means, plan, keep = state.means, state.plan, state.keep
    # By term: the work that is still needed, as a multiple of that behind its mean.
    needed = _SAFETY_FACTOR * (convergence.inclusion_errors(means) / problem.precision) ** 2
    needed = np.maximum(needed, 2 * convergence.disagreement(means.inclusion, means.scans)) - keep
    fewest = effort.fewest_scans(problem, state.scan_seconds) - keep * means.scans
    in_all = max(means.scans * max(needed[means.active].max(), 0.25), fewest)
    growth = 4 if state.sampling and not keep else MOST_GROWTH
    wanted = min(in_all, max(growth * means.scans, fewest))
    if in_all > 2 * means.scans and CHAINS * in_all * state.scan_seconds > _LONG_SECONDS:
        wanted = min(wanted, max(in_all / 2, fewest))
    inactive = np.delete(needed * means.weights, np.union1d(means.active, plan.schedule.active))
    fewest_draws = _FEWEST_CONDITIONAL_DRAWS * (
        3 if state.draw_seconds < _CHEAP_DRAW_SECONDS else 1
    )
    all_draws = max(inactive.max(initial=0) / CONDITIONAL_DRAW_WEIGHT, fewest_draws)

    def seconds_for(scans: float, draws: float) -> float:
        return CHAINS * (scans * state.scan_seconds + draws * state.draw_seconds)

    left = max(budget - state.seconds, 0)
    draws = min(all_draws, MOST_GROWTH * plan.subchains * plan.conditional_draws)
    cut = min(left / seconds_for(wanted, draws), 1)
    wanted, draws = cut * wanted, cut * draws
    shortest = max(_AUTOCORRELATION_TIMES * convergence.longest_time(means), _SHORTEST_SUBCHAIN)
    chunks = effort.chunks(seconds_for(wanted, draws))
    subchains = int(np.clip(min(chunks / CHAINS, wanted / shortest), 1, effort.MOST_SUBCHAINS))
    wanted, draws = wanted / subchains, min(draws / subchains, DRAWS_PER_CHAIN)
    cut = min(CHAINS * effort.LONGEST_CHUNK_SECONDS / max(seconds_for(wanted, draws), 1), 1)
    scans, draws = max(int(cut * wanted), _FEWEST_SCANS), math.ceil(max(cut * draws, 1))
    seconds = subchains * (seconds_for(scans, draws) + CHAINS * _CHAIN_SECONDS)
    steps = independence_moves.steps_needed(state.large_odds, problem.precision)
    plan = replace(
        plan,
        scans=scans,
        subchains=subchains,
        chunks=CHAINS * subchains if subchains > 1 else min(max(chunks, _FEWEST_CHUNKS), CHAINS),
        seconds=seconds,
        draws=DRAWS_PER_CHAIN,
        conditional_draws=draws,
        independence_steps=max(steps // (CHAINS * subchains), independence_moves.FEWEST_STEPS),
    )
    later = min(seconds_for(in_all, all_draws), left) - seconds
    return replace(state, plan=plan, later_seconds=max(later, 0))
