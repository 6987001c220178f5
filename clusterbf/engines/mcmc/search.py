"""The search for the posterior's modes, from starts that lie far apart.

Chains that all miss a mode agree with each other, so no standard error shows it. Hence a search
starts from nothing, from the terms that matter most beside all the others, or at random. It then
adds the best pairs of correlated columns, which may matter only together, and last it bans terms
of the mode that it found, to find what else would do.
"""

import numpy as np

from clusterbf.engines.mcmc import independence_moves, screening
from clusterbf.engines.mcmc.chain import NOWHERE, Chain
from clusterbf.engines.mcmc.moves import ALL_ACTIVE, trial_scan
from clusterbf.engines.mcmc.ranking import nothing_known
from clusterbf.engines.mcmc.rules import Prepared, Rules
from clusterbf.engines.mcmc.state import SEARCHES, Run
from clusterbf.engines.mcmc.terms import allowed_start, leading, rivals_of, with_mains
from clusterbf.models import Models

_SCANS, _TURNS, _SCREENED = 16, 6, 96
_LARGEST_START, _PAIRS = 48, 4


def search(rules: Rules, pair: int, number: int, rng: np.random.Generator, stop: np.ndarray) -> Run:
    problem, climber = rules.problem, _Climber(rules, rng, stop)
    first = climber.settle(_start(rules, number, rng))
    pairs = screening.best_pairs(problem, first, slice(number, None, SEARCHES), _PAIRS, rng)
    widest = int(problem.widths[first].sum() + problem.widths[pairs].sum()) + _LARGEST_START
    second = climber.settle(allowed_start(problem, [*pairs.ravel(), *first], widest))
    banned = rng.permutation(second)[: (1, 2, len(second) // 2 + 1, len(second))[number % 4]]
    kept = [term for term in second if not {term, *problem.space.needs[term]} & set(banned)]
    third = climber.settle(climber.settle(np.array(kept, np.int64), banned))
    modes = Models.of([each.tolist() for each in (first, second, third)])
    modes = modes[np.isfinite(rules.model_prior.log_probability(modes))]
    models, scores = zip(*climber.finds, strict=True)
    inclusion = np.zeros(problem.p, np.float32)
    if len(modes):
        inclusion[:] = rules.marginal.inclusion_from(pair, modes)
    return Run(
        inclusion=inclusion,
        flow=np.zeros(0),
        sizes=independence_moves.random_masses(problem, pair, rng)
        if number < independence_moves.probes(problem)
        else NOWHERE,
        saturated=0.0,
        known_share=0.0,
        bridge=np.zeros(0),
        draws=Models.of(pairs[pairs[:, 0] != pairs[:, 1]].tolist()),
        modes=modes,
        found=Models.joined(models),
        scores=np.concatenate(scores),
        weighed=climber.weighed,
        seconds=climber.seconds,
        survey_seconds=rules.marginal.survey_seconds(modes),
    )


def _start(rules: Rules, number: int, rng: np.random.Generator) -> np.ndarray:
    problem, size = rules.problem, min(_LARGEST_START, rules.problem.residual_df * 2 // 3)
    if number == 0:
        terms = NOWHERE
    elif number == 1:
        terms = leading(screening.joint_merit(problem), size)
    elif number % 4 == 2:
        dimension = rules.model_prior.dimension[: size + 1] + 1e-300
        terms = rng.permutation(problem.p)[
            : rng.choice(len(dimension), p=dimension / dimension.sum())
        ]
    else:
        likely = leading(screening.gains(problem, NOWHERE), 2 * size)
        terms = rng.permutation(likely)[: rng.integers(1, size // 2 + 2)]
    return allowed_start(problem, terms, max(size, int(problem.widths.max())))


class _Climber:
    def __init__(self, rules: Rules, rng: np.random.Generator, stop: np.ndarray) -> None:
        self.rules, self.rng, self.stop = rules, rng, stop
        self.finds: list[tuple[Models, np.ndarray]] = []
        self.weighed, self.seconds = 0, 0.0

    def settle(self, model: np.ndarray, banned: np.ndarray = NOWHERE) -> np.ndarray:
        """A mode near this model. Among many terms, the most promising take turns."""
        problem, best = self.rules.problem, -np.inf
        for _ in range(_TURNS):
            active = np.arange(problem.p)
            if len(problem.columns) > ALL_ACTIVE:
                promising = leading(screening.gains(problem, model), _SCREENED)
                rivals = rivals_of(problem, model, _SCREENED)
                active = with_mains(problem, [*model, *promising, *rivals])
            prepared = Prepared(problem, trial_scan(problem, active, 1), nothing_known())
            chain = Chain(self.rules, prepared, model, self.rng, self.stop)
            chain.run(_SCANS, banned=banned)
            model = chain.quench(banned)
            self.finds.append(chain.finds())
            self.weighed, self.seconds = self.weighed + chain.weighed, self.seconds + chain.seconds
            if len(active) == problem.p or chain.score < best + 1:
                break
            best = chain.score
        return model
