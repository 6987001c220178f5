"""The best models that the chains have met."""

from collections.abc import Sequence

import numpy as np

from clusterbf.engines.mcmc.state import Run
from clusterbf.engines.mcmc.terms import leading
from clusterbf.families.registry import (
    marginal_likelihood_of,
)
from clusterbf.models import Models
from clusterbf.posterior.estimate import Ranking
from clusterbf.problem.problem import Problem

_FEWEST_KNOWN = 2000
_OPENINGS = 3
_MOST_FITTING = 5e9
"""Of length × k², summed over the models that join the list at one time."""


def most_known(problem: Problem) -> int:
    return max(problem.top, _FEWEST_KNOWN)


def term_keys(p: int) -> np.ndarray:
    """Even, so that no model's key is 0."""
    return np.random.default_rng(0).integers(-(2**62), 2**62, p) * 2


def keys_of(models: Models, p: int) -> np.ndarray:
    return np.asarray(1 ^ np.bitwise_xor.reduce(np.append(term_keys(p), 0)[models.positions], 1))


def nothing_known() -> Ranking:
    return Ranking(Models.of([]), np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, np.int64))


def ranked(problem: Problem, pair: int, models: Models) -> Ranking:
    """By a fit and an integral for each."""
    if not len(models):
        return nothing_known()
    prior, model_prior = problem.pairs[pair]
    log_b, q, rank = marginal_likelihood_of(problem).fit(prior, models)
    return Ranking(models, log_b, log_b + model_prior.log_probability(models), q, rank)


def with_finds(problem: Problem, pair: int, known: Ranking, runs: Sequence[Run]) -> Ranking:
    """The best of the known models and of those that the runs found."""
    scores = np.concatenate([run.scores for run in runs])
    return _with(problem, pair, known, Models.joined([run.found for run in runs]), scores)


def with_neighbours(problem: Problem, pair: int, known: Ranking, count: int) -> Ranking:
    """With the good models that are one term from its best, which no chain may have entered."""
    opened = np.zeros(0, np.int64)
    for _ in range(_OPENINGS):
        keys = keys_of(known.models[: problem.top], problem.p)
        fresh = np.flatnonzero(~np.isin(keys, opened))[:count]
        if not len(fresh):
            break
        opened, bases = np.append(opened, keys[fresh]), known.models[fresh]
        added = marginal_likelihood_of(problem).scores_added(pair, bases)
        rows, terms = np.divmod(leading(added.ravel(), most_known(problem)), problem.p)
        larger = Models(np.sort(np.column_stack([bases.positions[rows], terms]), axis=1))
        known = _with(problem, pair, known, larger, added[rows, terms])
        smaller = Models.of(
            [model[:i] + model[i + 1 :] for model in bases for i in range(len(model))]
        )
        smaller = smaller[problem.space.allows(smaller)]
        known = _with(problem, pair, known, smaller, np.full(len(smaller), np.inf))
    return known


def _with(
    problem: Problem, pair: int, known: Ranking, models: Models, rough: np.ndarray
) -> Ranking:
    """Only those of the models are fitted whose `rough` scores would get them in."""
    keys = keys_of(models, problem.p)
    first = np.unique(keys, return_index=True)[1]
    first = first[
        ~np.isin(keys[first], keys_of(known.models, problem.p)) & (rough[first] > -np.inf)
    ]
    best = np.argsort(-np.append(known.score, rough[first]), kind="stable")[: most_known(problem)]
    new = models[first[best[best >= len(known)] - len(known)]]
    work = len(problem.regression.factor) * (new.sum(problem.widths) ** 2.0).cumsum()
    new = new[: max(int(np.searchsorted(work, _MOST_FITTING)), 16)]
    every = Ranking.joined([known, ranked(problem, pair, new)])
    order = np.argsort(-every.score, kind="stable")[: most_known(problem)]
    return every[order[np.isfinite(every.score[order])]]
