"""One chain's round."""

import math

import numpy as np

from clusterbf.engines.mcmc import normalizer
from clusterbf.engines.mcmc.chain import Chain, Sums
from clusterbf.engines.mcmc.rules import Prepared, Rules
from clusterbf.engines.mcmc.state import DRAWS, Plan, Run
from clusterbf.models import Models

_FEWEST_BETWEEN_LEAPS = 8
_FEWEST_AT_A_RUNG = 24


def run_chain(
    rules: Rules,
    prepared: Prepared,
    plan: Plan,
    number: int,
    rng: np.random.Generator,
    stop: np.ndarray,
) -> Run:
    problem, active = rules.problem, plan.scan.active
    (start,) = plan.starts[number : number + 1]
    chain = Chain(rules, prepared, np.array(start, np.int64), rng, stop)
    sums = _advance(chain, plan, plan.scans, DRAWS)
    draws, mode = Models.of([each.tolist() for each in chain.draws]), chain.quench()
    bridge = _bridge(chain, plan, sums)

    inclusion, surveyed = np.zeros(problem.p, np.float32), draws[:0]
    if len(active) < problem.p:
        surveyed = draws[:: -max(len(draws) // plan.surveys, 1)][: plan.surveys]
        inclusion[:] = rules.marginal.inclusion_from(rules.pair, surveyed)
    inclusion[active] = (sums.inclusion / sums.tries)[: len(active)]
    found, scores = chain.finds()
    return Run(
        inclusion=inclusion,
        flow=sums.flow / sums.tries,
        sizes=sums.sizes / sums.scans,
        saturated=sums.saturated / sums.scans,
        known_share=sums.known / sums.scans,
        bridge=bridge,
        draws=draws,
        modes=Models.of([mode.tolist()]),
        found=found,
        scores=scores,
        weighed=chain.weighed,
        seconds=chain.seconds,
        survey_seconds=rules.marginal.survey_seconds(surveyed),
    )


def _bridge(chain: Chain, plan: Plan, plain: Sums) -> np.ndarray:
    """Down the ladder from `home`, with a quarter of each rung's scans to settle."""
    scans = max(plan.scans // (2 * len(plan.ladder) + 1), _FEWEST_AT_A_RUNG)
    chain.model, rungs = plan.home, []
    for pull in plan.ladder[::-1].tolist():
        _advance(chain, plan, scans // 3, pull=pull)
        rungs.append(_advance(chain, plan, scans, pull=pull))
    rungs = [plain, *reversed(rungs)]
    weight = normalizer.log_weight_at(plan.known, plan.home, plan.ladder.max(initial=0))
    histograms = [sums.distances for sums in rungs]
    return normalizer.bridge(plan.ladder, histograms, rungs[-1].known / rungs[-1].scans, weight)


def _advance(chain: Chain, plan: Plan, scans: int, draws: int = 0, pull: float = 0.0) -> Sums:
    if len(plan.leaps):
        return _with_leaps(chain, plan, scans, draws, pull)
    return chain.run(scans, min(draws, scans), toward=plan.home, pull=pull)


def _with_leaps(chain: Chain, plan: Plan, scans: int, draws: int, pull: float) -> Sums:
    """Independence Metropolis steps, as `leaps` describes them, between short runs."""
    problem, rng = chain.problem, chain.rng
    near = plan.known[plan.leaps[plan.known.models.sizes] == 0]
    scores = near.score - pull * normalizer.distances(near.models, plan.home)
    whole = np.logaddexp.reduce(scores)
    by_known, by_size = np.exp(scores - whole).cumsum(), plan.leaps.cumsum()

    def far_weight() -> float:
        """The log of the chain's far model's weight over its chance of being proposed."""
        size, away = len(chain.model), len(np.setxor1d(chain.model, plan.home))
        log_chance = math.log(plan.leaps[size]) - math.log(math.comb(problem.p, size))
        return chain.score - pull * away - log_chance

    def pick(cumulative: np.ndarray) -> int:
        return int(np.searchsorted(cumulative, rng.random() * cumulative[-1], "right"))

    def leap() -> None:
        here, threshold = chain.model, -rng.exponential()
        if plan.leaps[len(here)]:
            if threshold < whole - far_weight():
                there = near.models.positions[pick(by_known)]
                chain.model = there[there >= 0].astype(np.int64)
        elif chain.is_known:
            chain.model = np.sort(rng.choice(problem.p, pick(by_size), replace=False))
            if allowed := problem.space.allows(Models(chain.model[None]))[0]:
                chain.run(0)
            if not (allowed and threshold < far_weight() - whole):
                chain.model = here

    turns = max(min(scans // _FEWEST_BETWEEN_LEAPS, plan.turns), 1)
    between = scans // turns
    drawn = np.diff(np.arange(turns + 1) * min(draws, turns * between) // turns).tolist()
    sums = chain.run(between, drawn[0], toward=plan.home, pull=pull)
    for count in drawn[1:]:
        if len(near):
            leap()
        sums = sums.plus(chain.run(between, count, toward=plan.home, pull=pull))
    return sums
