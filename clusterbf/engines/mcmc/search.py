"""Round 0: a multi-start local search for the posterior's modes.

Chains that all miss a mode agree with each other, so no standard error shows it. Hence the searches
start far apart, and climb to modes in three ways:

1. from the null model, from the terms that matter most in the full model, or from random terms;
2. from the best of those modes with a nearly collinear group of terms, which may matter only
   together;
3. from a mode with some of its terms banned for a while, as in a tabu search.
"""

from collections.abc import Sequence

import numpy as np

from clusterbf.engines.mcmc import effort, groups, independence_moves, moves, screening
from clusterbf.engines.mcmc.chain import Chain
from clusterbf.engines.mcmc.kernel_inputs import PackedSchedule, Target
from clusterbf.engines.mcmc.reference_set import EMPTY, best_distinct
from clusterbf.engines.mcmc.state import CONDITIONAL_MODES, SearchOutput
from clusterbf.engines.mcmc.terms import NO_TERMS, allowed_start, excluded_by, largest, with_mains
from clusterbf.models import Models

_MOST_SCREENINGS, _SCREENED_TERMS = 6, 96
_SCANS_BEFORE_QUENCH, _LARGEST_START, _GROUPS_CLIMBED = 2, 12, 3
"""For each unit of `effort.thoroughness`."""
_SINGLE_BANS = 2


def search(target: Target, numbers: range, seed: Sequence[int], stop: np.ndarray) -> SearchOutput:
    """The searches of these numbers, which decide their starts, their groups and their bans."""
    problem, rng = target.problem, np.random.default_rng(seed)
    climber, count = _Climber(target, rng, stop), effort.searches(problem)
    starts = [_start(target, number, rng) for number in numbers]
    firsts = [climber.climb(start) for start in sorted(starts, key=len, reverse=True)]

    best, own = (
        climber.best,
        np.flatnonzero(np.isin(np.arange(len(problem.columns)) % count, numbers)),
    )
    together = groups.best_groups(problem, best, own, rng)
    climbed = round(_GROUPS_CLIMBED * effort.thoroughness(problem) * len(numbers) / count)
    for group in together[: max(climbed, 2)]:
        terms = np.array([*group, *climber.best], np.int64)
        climber.climb(allowed_start(problem, terms, 2 * int(problem.widths[terms].sum())))

    for number, first in zip(numbers, firsts, strict=True):
        best = np.sort(climber.best)
        for term in best[number::count][:_SINGLE_BANS]:
            climber.climb_without(best, term[None])
        mode = first if number % 4 == 2 else best
        climber.climb_without(mode, rng.permutation(mode)[: len(mode) // (1 + number % 2) + 1])

    found = [(Models.of(climber.modes), np.array(climber.scores))]
    modes = best_distinct(problem, found, len(climber.modes))
    inclusion, log_masses, conditional_seconds = climber.inclusion, [], 0.0
    if len(modes):
        if not moves.all_active(problem):
            inclusion = target.marginal.inclusion_from(
                target.pair, modes.models[:CONDITIONAL_MODES]
            )
            conditional_seconds = target.marginal.inclusion_seconds(
                modes.models[:CONDITIONAL_MODES]
            )
        sizes = independence_moves.largest_size(problem, target.pair, modes.models[:1])
        for _ in range(
            numbers.start, min(numbers.stop, independence_moves.affordable(problem, sizes))
        ):
            log_masses.append(
                independence_moves.random_log_masses(problem, target.pair, sizes, rng)
            )
    climber.retire()
    return SearchOutput(
        inclusion.astype(np.float32),
        modes.models,
        modes.score,
        Models.joined([models for models, _ in climber.found]),
        np.concatenate([scores for _, scores in climber.found]),
        pair=target.pair,
        first=numbers.start,
        moves_tried=climber.moves_tried,
        seconds=climber.seconds,
        conditional_seconds=conditional_seconds,
        groups=together,
        log_masses=np.reshape(log_masses, (-1, problem.space.max_size + 1)),
    )


def _start(target: Target, number: int, rng: np.random.Generator) -> np.ndarray:
    problem = target.problem
    size = min(round(_LARGEST_START * effort.thoroughness(problem)), problem.residual_df * 2 // 3)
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
    """Local searches, with their modes, the good models that they meet and the work that they take.

    `inclusion` has the largest probability that any of their short chains gave each term.
    """

    def __init__(self, target: Target, rng: np.random.Generator, stop: np.ndarray) -> None:
        self.target, self.rng, self.stop = target, rng, stop
        self.modes: list[list[int]] = []
        self.scores: list[float] = []
        self.found: list[tuple[Models, np.ndarray]] = []
        self.moves_tried, self.seconds, self.inclusion = 0, 0.0, np.zeros(target.problem.p)
        self._chain: Chain | None = None

    @property
    def best(self) -> np.ndarray:
        return np.array(self.modes[int(np.round(self.scores, 6).argmax())], np.int64)

    def climb(self, model: np.ndarray, banned: np.ndarray = NO_TERMS) -> np.ndarray:
        """A mode near this model, by a short chain and then a quench. Unless banned, it is kept.

        Among many columns only the most promising terms are active, and they are screened again
        for as long as the score rises by 1 or more.
        """
        problem, best = self.target.problem, -np.inf
        scans = round(_SCANS_BEFORE_QUENCH * effort.thoroughness(problem))
        for _ in range(_MOST_SCREENINGS):
            chain, active = self._chain_at(model)
            sums = chain.run(scans, banned=banned)
            estimates = (sums.inclusion / sums.tries)[: len(active)]
            self.inclusion[active] = np.maximum(self.inclusion[active], estimates)
            model = chain.quench(banned)
            if len(active) == problem.p or chain.score < best + 1:
                break
            best = chain.score
        if not len(banned):
            self.modes.append(model.tolist())
            self.scores.append(chain.score)
        return model

    def climb_without(self, mode: np.ndarray, banned: np.ndarray) -> None:
        """Climbs while these terms are banned, and then on from there."""
        needs = self.target.problem.space.needs
        kept = [term for term in mode if not {term, *needs[term]} & set(banned)]
        if len(banned):
            self.climb(self.climb(np.array(kept, np.int64), banned))

    def retire(self) -> None:
        """Adds the present chain's models and work to the totals."""
        if self._chain:
            self.found.append(self._chain.found())
            self.moves_tried += self._chain.moves_tried
            self.seconds += self._chain.seconds
        self._chain = None

    def _chain_at(self, model: np.ndarray) -> tuple[Chain, np.ndarray]:
        """A chain in this model, and its active terms. If those are all, one chain serves."""
        problem, active = self.target.problem, np.arange(self.target.problem.p)
        if not moves.all_active(problem):
            self.retire()
            promising = largest(screening.score_statistics(problem, model), _SCREENED_TERMS)
            excluded = excluded_by(problem, model, _SCREENED_TERMS)
            active = with_mains(problem, [*model, *promising, *excluded])
        if not self._chain:
            packed = PackedSchedule(self.target, moves.pilot_schedule(problem, active, 1), EMPTY)
            self._chain = Chain(self.target, packed, model, self.rng, self.stop)
        self._chain.model = model
        return self._chain, active
