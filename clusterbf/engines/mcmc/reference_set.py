"""The reference set: the best models found so far, each with its exact score log B + log P.

It gives the result's top models, and anchors the estimate of the normalising constant. The chains
nominate models by the scores of their fast fits, and those that would join are fitted again.
"""

from collections.abc import Sequence

import numpy as np

from clusterbf.engines.mcmc.state import Output
from clusterbf.engines.mcmc.terms import largest
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.posterior.records import Ranking
from clusterbf.problem.problem import Problem

_SMALLEST_SIZE = 2000
_NEIGHBOURHOOD_PASSES = 3
_MOST_FLOPS = 5e9
"""A limit on rows × columns², summed over the models that join at one time."""

EMPTY = Ranking(Models.of([]), np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, np.int64))


def reference_size(problem: Problem) -> int:
    """The most models that the set holds."""
    return max(problem.top, _SMALLEST_SIZE)


def term_keys(p: int) -> np.ndarray:
    """Random words for Zobrist hashing. They are even, so that no model's key is 0."""
    return np.random.default_rng(0).integers(-(2**62), 2**62, p) * 2


def model_keys(models: Models, p: int) -> np.ndarray:
    """1 xor the keys of a model's terms, as the kernel computes it."""
    return np.asarray(1 ^ np.bitwise_xor.reduce(np.append(term_keys(p), 0)[models.positions], 1))


def scored(problem: Problem, pair: int, models: Models) -> Ranking:
    """The models in the order given, each with the family's own fit and Bayes factor."""
    if not len(models):
        return EMPTY
    prior, model_prior = problem.pairs[pair]
    log_b, q, rank = marginal_likelihood_of(problem).fit(prior, models)
    return Ranking(models, log_b, log_b + model_prior.log_probability(models), q, rank)


def with_found(
    problem: Problem, pair: int, reference: Ranking, outputs: Sequence[Output]
) -> Ranking:
    """The best of the reference set and of the models that a round has found."""
    found = Models.joined([each.found for each in outputs])
    return _merged(
        problem, pair, reference, found, np.concatenate([each.scores for each in outputs])
    )


def with_neighbours(problem: Problem, pair: int, reference: Ranking, count: int) -> Ranking:
    """A best-first search for good models that no chain has entered.

    Each pass adds and drops every term, in the best `count` top models not yet expanded.
    """
    expanded = np.zeros(0, np.int64)
    for _ in range(_NEIGHBOURHOOD_PASSES):
        keys = model_keys(reference.models[: problem.top], problem.p)
        fresh = np.flatnonzero(~np.isin(keys, expanded))[:count]
        if not len(fresh):
            break
        expanded, bases = np.append(expanded, keys[fresh]), reference.models[fresh]
        added = marginal_likelihood_of(problem).scores_added(pair, bases)
        rows, terms = np.divmod(largest(added.ravel(), reference_size(problem)), problem.p)
        larger = Models(np.sort(np.column_stack([bases.positions[rows], terms]), axis=1))
        reference = _merged(problem, pair, reference, larger, added[rows, terms])
        smaller = Models.of(
            [model[:i] + model[i + 1 :] for model in bases for i in range(len(model))]
        )
        smaller = smaller[problem.space.allows(smaller)]
        reference = _merged(problem, pair, reference, smaller, np.full(len(smaller), np.inf))
    return reference


def _merged(
    problem: Problem, pair: int, reference: Ranking, models: Models, rough_scores: np.ndarray
) -> Ranking:
    """The best of both, best first. A model is fitted only if its rough score would get it in."""
    size, keys = reference_size(problem), model_keys(models, problem.p)
    first = np.unique(keys, return_index=True)[1]
    is_new = ~np.isin(keys[first], model_keys(reference.models, problem.p))
    first = first[is_new & (rough_scores[first] > -np.inf)]
    best = np.argsort(-np.append(reference.score, rough_scores[first]), kind="stable")[:size]
    new = models[first[best[best >= len(reference)] - len(reference)]]
    flops = len(problem.regression.factor) * (new.sum(problem.widths) ** 2.0).cumsum()
    new = new[: max(int(np.searchsorted(flops, _MOST_FLOPS)), 16)]
    every = Ranking.joined([reference, scored(problem, pair, new)])
    order = np.argsort(-every.score, kind="stable")[:size]
    return every[order[np.isfinite(every.score[order])]]
