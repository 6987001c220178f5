"""One chain's work in a round of warm-up or sampling, and its estimates.

Inclusion probabilities are Rao-Blackwellised: over the chain's models γ, term j's is the mean of

    P(j is in | the other terms of γ, y).

The Gibbs steps give that for each active term as they go. For the inactive terms it takes a pass
over all the columns, so it is evaluated at only a few of the draws.
"""

import numpy as np

from clusterbf.engines.mcmc import independence_moves, normalizer
from clusterbf.engines.mcmc.chain import Chain, ScanSums
from clusterbf.engines.mcmc.kernel_inputs import PackedSchedule, Target
from clusterbf.engines.mcmc.state import DRAWS_PER_CHAIN, ChainOutput, RoundPlan
from clusterbf.models import Models

_FEWEST_SCANS_BETWEEN_JUMPS = 8
_FEWEST_SCANS_AT_A_RUNG = 24


def run_chain(
    target: Target,
    packed: PackedSchedule,
    plan: RoundPlan,
    number: int,
    rng: np.random.Generator,
    stop: np.ndarray,
) -> ChainOutput:
    """Samples the posterior, climbs to a mode, and then samples the umbrellas of any ladder."""
    problem, active = target.problem, plan.schedule.active
    (start,) = plan.starts[number : number + 1]
    chain = Chain(target, packed, np.array(start, np.int64), rng, stop)
    sums = _advance(chain, plan, plan.scans, DRAWS_PER_CHAIN)
    draws, mode = Models.of([each.tolist() for each in chain.draws]), chain.quench()
    bridge = _bridge_means(chain, plan, sums)

    inclusion, thinned = np.zeros(problem.p, np.float32), draws[:0]
    if len(active) < problem.p:
        count = plan.conditional_draws
        thinned = draws[:: -max(len(draws) // count, 1)][:count]
        inclusion[:] = target.marginal.inclusion_from(target.pair, thinned)
    inclusion[active] = (sums.inclusion / sums.tries)[: len(active)]
    found, scores = chain.found()
    return ChainOutput(
        inclusion=inclusion,
        modes=Models.of([mode.tolist()]),
        found=found,
        scores=scores,
        moves_tried=chain.moves_tried,
        seconds=chain.seconds,
        conditional_seconds=target.marginal.inclusion_seconds(thinned),
        acceptance=sums.acceptance / sums.tries,
        sizes=sums.sizes / sums.scans,
        saturated=sums.saturated / sums.scans,
        reference_share=sums.in_reference / sums.scans,
        bridge=bridge,
        draws=draws,
    )


def _bridge_means(chain: Chain, plan: RoundPlan, posterior: ScanSums) -> np.ndarray:
    """Goes down the ladder from its centre. The first quarter of a rung's scans are burn-in."""
    scans = max(plan.scans // (2 * len(plan.ladder) + 1), _FEWEST_SCANS_AT_A_RUNG)
    chain.model, descent = plan.centre, []
    for stiffness in plan.ladder[::-1].tolist():
        _advance(chain, plan, scans // 3, stiffness=stiffness)
        descent.append(_advance(chain, plan, scans, stiffness=stiffness))
    rungs = [posterior, *reversed(descent)]
    scores = normalizer.umbrella_scores(plan.reference, plan.centre, plan.ladder.max(initial=0))
    return normalizer.bridge_means(
        plan.ladder,
        [sums.distances for sums in rungs],
        rungs[-1].in_reference / rungs[-1].scans,
        float(np.logaddexp.reduce(scores)),
    )


def _advance(
    chain: Chain, plan: RoundPlan, scans: int, draws: int = 0, stiffness: float = 0.0
) -> ScanSums:
    """About so many scans, in equal runs that alternate with the plan's independence moves."""
    runs, sampler = 1, None
    if len(plan.size_proposal):
        runs = max(min(scans // _FEWEST_SCANS_BETWEEN_JUMPS, plan.independence_steps), 1)
        sampler = independence_moves.IndependenceSampler(plan, stiffness)
    each = scans // runs
    first, *others = np.diff(np.arange(runs + 1) * min(draws, runs * each) // runs).tolist()
    sums = chain.run(each, first, centre=plan.centre, stiffness=stiffness)
    for count in others:
        if sampler:
            sampler.step(chain)
        sums = sums.plus(chain.run(each, count, centre=plan.centre, stiffness=stiffness))
    return sums
