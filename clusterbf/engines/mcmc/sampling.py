"""The work of some chains in a round of warm-up or sampling, and their estimates.

Inclusion probabilities are Rao-Blackwellised: over a chain's models γ, term j's is the mean of

    P(j is in | the other terms of γ, y).

The Gibbs steps give that for each active term as they go. For the inactive terms it takes a pass
over all the columns, so it is evaluated at only a few of the draws.
"""

from collections.abc import Sequence

import numpy as np

from clusterbf.engines.mcmc import independence_moves
from clusterbf.engines.mcmc.chain import Chain, ScanSums, models_of
from clusterbf.engines.mcmc.kernel_inputs import PackedSchedule, Target
from clusterbf.engines.mcmc.state import CHAINS, ChainOutput, RoundPlan
from clusterbf.engines.mcmc.sums import UNIT, ChainSums
from clusterbf.models import Models

_FEWEST_SCANS_AT_A_RUNG = 12
_SCANS_FOR_A_CLIMB = 3
"""One more chain climbs to a mode for every so many scans of the round."""


def run_chains(
    target: Target,
    packed: PackedSchedule,
    plan: RoundPlan,
    subchains: range,
    seed: Sequence[int],
    stop: np.ndarray,
) -> tuple[ChainSums, tuple[ChainOutput, ...]]:
    """Each subchain samples the posterior, may climb to a mode, and samples any ladder's umbrellas.

    Subchain b belongs to chain b mod CHAINS. The first CHAINS of them also give a ChainOutput. They
    run in turn in one set of arrays, and so share the Bayes factors that a family has cached.
    """
    problem, active, numbers = target.problem, plan.schedule.active, np.array(subchains) % CHAINS
    starts = [np.array(start, np.int64) for start in plan.starts[numbers]]
    chain = Chain(target, packed, max(starts, key=len), np.random.default_rng(seed), stop)
    inclusion, rows = np.zeros((len(starts), problem.p)), []
    posteriors, draws, modes, mode_scores = [], [], [], []
    for subchain, start, estimate in zip(subchains, starts, inclusion, strict=True):
        chain.restart(start)
        posteriors.append(sums := _advance(chain, plan, plan.scans, plan.draws))
        draws += chain.draws
        conditional_seconds = 0.0
        if len(active) < problem.p:
            own, count = models_of(chain.draws), plan.conditional_draws
            thinned = own[:: -max(len(own) // count, 1)][:count]
            estimate[:] = target.marginal.inclusion_from(target.pair, thinned)
            conditional_seconds = target.marginal.inclusion_seconds(thinned)
        estimate[active] = sums.inclusion[: len(active)] / sums.tries[: len(active)]
        if subchain < min(plan.scans // _SCANS_FOR_A_CLIMB, CHAINS):
            modes.append(chain.quench().tolist())
            mode_scores.append(chain.score)
        rungs = [sums, *_umbrellas(chain, plan)]
        distances, hits = [each.distances for each in rungs], (sums, rungs[-1])
        work = chain.moves_tried, 1e9 * chain.seconds, 1e9 * conditional_seconds
        rows.append((sums.sizes, distances, [h.in_reference for h in hits], sums.saturated, work))

    fixed_point = np.rint(inclusion.clip(0, 1) / UNIT)
    fields = (np.array(field, np.int64) for field in (fixed_point, *zip(*rows, strict=True)))
    totals = ChainSums(target.pair, numbers, *fields)
    if subchains.start >= CHAINS:
        return totals, ()
    replacements = np.zeros(problem.p + 1)
    replacements[packed.table.single_term] = sum(
        each.replacements / each.scans for each in posteriors
    )
    output = ChainOutput(
        inclusion.astype(np.float32),
        Models.of(modes),
        np.array(mode_scores),
        *chain.found(),
        pair=target.pair,
        first=subchains.start,
        acceptance=np.sum([each.acceptance / each.tries for each in posteriors], axis=0),
        replacements=replacements[:-1],
        draws=models_of(draws),
    )
    return totals, (output,)


def _umbrellas(chain: Chain, plan: RoundPlan) -> list[ScanSums]:
    """By rung. It goes down the ladder from the centre, with a quarter of the scans as burn-in."""
    scans = max(plan.scans // (2 * len(plan.ladder) + 1), _FEWEST_SCANS_AT_A_RUNG)
    chain.model, descent = plan.centre, []
    for stiffness in plan.ladder[::-1].tolist():
        _advance(chain, plan, scans // 3, stiffness=stiffness)
        descent.append(_advance(chain, plan, scans, stiffness=stiffness))
    return descent[::-1]


def _advance(
    chain: Chain, plan: RoundPlan, scans: int, draws: int = 0, stiffness: float = 0.0
) -> ScanSums:
    """About so many scans, in equal runs that alternate with the plan's independence moves."""
    runs, sampler = 1, None
    if len(plan.size_proposal):
        runs = max(
            min(scans // independence_moves.FEWEST_SCANS_BETWEEN, plan.independence_steps), 1
        )
        sampler = independence_moves.IndependenceSampler(plan, stiffness)
    each = scans // runs
    first, *others = np.diff(np.arange(runs + 1) * min(draws, runs * each) // runs).tolist()
    sums = chain.run(each, first, centre=plan.centre, stiffness=stiffness)
    for count in others:
        if sampler:
            sampler.step(chain)
        sums = sums.plus(chain.run(each, count, centre=plan.centre, stiffness=stiffness))
    return sums
