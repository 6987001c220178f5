"""Round 0: a multi-start local search for the posterior's modes.

Chains that all miss a mode agree with each other, so no standard error shows it. Hence the searches
start far apart, and each climbs to three modes:

1. from the null model, from the terms that matter most in the full model, or from random terms;
2. from that mode with the best pairs of correlated columns, which may matter only together;
3. from the second mode with some of its terms banned for a while, as in a tabu search.
"""

import numpy as np

from clusterbf.engines.mcmc import independence_moves, moves, reference_set, screening
from clusterbf.engines.mcmc.chain import Chain
from clusterbf.engines.mcmc.kernel_inputs import PackedSchedule, Target
from clusterbf.engines.mcmc.state import SEARCHES, SearchOutput
from clusterbf.engines.mcmc.terms import NO_TERMS, allowed_start, excluded_by, largest, with_mains
from clusterbf.models import Models

_SCANS_BEFORE_QUENCH = 16
_MOST_SCREENINGS, _SCREENED_TERMS = 6, 96
_LARGEST_START, _PAIRS = 48, 4


def search(target: Target, number: int, rng: np.random.Generator, stop: np.ndarray) -> SearchOutput:
    """The search of this number, which decides its start, its share of the pairs, and its bans."""
    problem, climber = target.problem, _Climber(target, rng, stop)
    first = climber.climb(_start(target, number, rng))

    pairs = screening.best_pairs(problem, first, slice(number, None, SEARCHES), _PAIRS, rng)
    widest = int(problem.widths[first].sum() + problem.widths[pairs].sum()) + _LARGEST_START
    second = climber.climb(allowed_start(problem, [*pairs.ravel(), *first], widest))

    banned = rng.permutation(second)[: (1, 2, len(second) // 2 + 1, len(second))[number % 4]]
    kept = [term for term in second if not {term, *problem.space.needs[term]} & set(banned)]
    third = climber.climb(climber.climb(np.array(kept, np.int64), banned))

    modes = Models.of([each.tolist() for each in (first, second, third)])
    modes = modes[np.isfinite(target.model_prior.log_probability(modes))]
    inclusion, log_masses = np.zeros(problem.p, np.float32), np.zeros(0)
    if len(modes):
        inclusion[:] = target.marginal.inclusion_from(target.pair, modes)
    if number < independence_moves.affordable_estimates(problem):
        log_masses = independence_moves.random_log_masses(problem, target.pair, rng)
    found, scores = zip(*climber.found, strict=True)
    return SearchOutput(
        inclusion=inclusion,
        modes=modes,
        found=Models.joined(found),
        scores=np.concatenate(scores),
        moves_tried=climber.moves_tried,
        seconds=climber.seconds,
        conditional_seconds=target.marginal.inclusion_seconds(modes),
        pairs=Models.of(pairs[pairs[:, 0] != pairs[:, 1]].tolist()),
        log_mass_by_size=log_masses,
    )


def _start(target: Target, number: int, rng: np.random.Generator) -> np.ndarray:
    problem = target.problem
    size = min(_LARGEST_START, problem.residual_df * 2 // 3)
    if number == 0:
        terms = NO_TERMS
    elif number == 1:
        terms = largest(screening.full_model_statistics(problem), size)
    elif number % 4 == 2:  # A draw from the prior on the model's size.
        dimension = target.model_prior.dimension[: size + 1] + 1e-300
        shuffled = rng.permutation(problem.p)
        terms = shuffled[: rng.choice(len(dimension), p=dimension / dimension.sum())]
    else:  # Some of the terms that are best alone.
        likely = largest(screening.score_statistics(problem, NO_TERMS), 2 * size)
        terms = rng.permutation(likely)[: rng.integers(1, size // 2 + 2)]
    return allowed_start(problem, terms, max(size, int(problem.widths.max())))


class _Climber:
    """Local searches, with the good models that they meet and the work that they take."""

    def __init__(self, target: Target, rng: np.random.Generator, stop: np.ndarray) -> None:
        self.target, self.rng, self.stop = target, rng, stop
        self.found: list[tuple[Models, np.ndarray]] = []
        self.moves_tried, self.seconds = 0, 0.0

    def climb(self, model: np.ndarray, banned: np.ndarray = NO_TERMS) -> np.ndarray:
        """A mode near this model, by a short chain and then a quench.

        Among many columns only the most promising terms are active, and they are screened again
        for as long as the score rises by 1 or more.
        """
        problem, best = self.target.problem, -np.inf
        for _ in range(_MOST_SCREENINGS):
            active = np.arange(problem.p)
            if len(problem.columns) > moves.ALL_ACTIVE_COLUMNS:
                promising = largest(screening.score_statistics(problem, model), _SCREENED_TERMS)
                excluded = excluded_by(problem, model, _SCREENED_TERMS)
                active = with_mains(problem, [*model, *promising, *excluded])
            schedule = moves.pilot_schedule(problem, active, 1)
            packed = PackedSchedule(problem, schedule, reference_set.EMPTY)
            chain = Chain(self.target, packed, model, self.rng, self.stop)
            chain.run(_SCANS_BEFORE_QUENCH, banned=banned)
            model = chain.quench(banned)
            self.found.append(chain.found())
            self.moves_tried += chain.moves_tried
            self.seconds += chain.seconds
            if len(active) == problem.p or chain.score < best + 1:
                break
            best = chain.score
        return model
