"""The reference set: the best models found so far, each with its score log B + log P.

It anchors the estimate of the normalising constant, and gives the result's top models. Its scores
are from the chains' fast fits, which are good enough for the first. So the models are fitted again
only for the result, and until then their other columns in a Ranking are blank.
"""

from collections.abc import Sequence

import numpy as np

from clusterbf.engines.common.top import as_list
from clusterbf.engines.mcmc.state import Output
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import ABSENT, Models
from clusterbf.posterior.model_sets import edited
from clusterbf.posterior.records import Ranking
from clusterbf.problem.problem import Problem

_SMALLEST_SIZE = 2000
_LEAST_SCORE = -5e8
"""The kernel gives a model that the prior rules out a finite score below this."""
_NEIGHBOURHOOD_PASSES, _FEWEST_EXPANDED, _MOST_EXPANDED = 3, 4, 96
_NEIGHBOURHOOD_SECONDS = 1.0
"""The nominal cost of a pass of the last search around the top models."""
_PRECISION_OF_FULL_SEARCH, _LEAST_SHARE_OF_SEARCH = 0.005, 1 / 4
"""At a coarser precision the search shrinks in proportion, down to this share."""
_ROOM_FOR_TIES = 200
"""Models beyond the top ones, so that rounding does not choose among copies at the last place."""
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


def modes_of(problem: Problem, outputs: Sequence[Output]) -> Ranking:
    """The distinct local modes that a round has found, best first."""
    modes = [(each.modes, each.mode_scores) for each in outputs]
    return best_distinct(problem, modes, reference_size(problem))


def extended(problem: Problem, reference: Ranking, outputs: Sequence[Output]) -> Ranking:
    """The best of the reference set and of what a round has found."""
    lists = [(reference.models, reference.score), *((each.found, each.scores) for each in outputs)]
    return best_distinct(problem, lists, reference_size(problem))


def best_distinct(
    problem: Problem, lists: Sequence[tuple[Models, np.ndarray]], size: int
) -> Ranking:
    """The best `size` allowed models of some scored lists, each once."""
    models, scores = zip(*lists, strict=True)
    every, score = Models.joined(models), np.concatenate(scores)
    first = np.unique(model_keys(every, problem.p), return_index=True)[1]
    first = first[score[first] > _LEAST_SCORE]
    best = first[np.argsort(-score[first].round(6), kind="stable")][:size]
    blank = np.full(len(best), np.nan)
    return Ranking(every[best], blank, score[best], blank, np.zeros(len(best), np.int64))


def scored(problem: Problem, pair: int, models: Models) -> Ranking:
    """The models in the order given, each with the family's own fit and Bayes factor."""
    if not len(models):
        return EMPTY
    prior, model_prior = problem.pairs[pair]
    log_b, q, rank = marginal_likelihood_of(problem).fit(prior, models)
    return Ranking(models, log_b, log_b + model_prior.log_probability(models), q, rank)


def top_models(problem: Problem, pair: int, reference: Ranking) -> Ranking:
    """The result's top models, after a best-first search for good ones that no chain has entered.

    Each pass adds and drops every term in those of the best few that are not yet expanded. Their
    number follows from the cost of that and from the precision.
    """
    marginal, size = marginal_likelihood_of(problem), problem.top + _ROOM_FOR_TIES
    top = _best(scored(problem, pair, reference.models[:size]), size)
    affordable = _NEIGHBOURHOOD_SECONDS / marginal.inclusion_seconds(top.models[:1])
    share = np.clip(_PRECISION_OF_FULL_SEARCH / problem.precision, _LEAST_SHARE_OF_SEARCH, 1)
    count = max(int(share * min(affordable, _MOST_EXPANDED)), _FEWEST_EXPANDED)
    expanded = np.zeros(0, np.int64)
    for _ in range(_NEIGHBOURHOOD_PASSES):
        keys = model_keys(top.models[: min(count, problem.top)], problem.p)
        if not len(fresh := np.flatnonzero(~np.isin(keys, expanded))):
            break
        expanded, bases = np.append(expanded, keys[fresh]), top.models[fresh]
        base, place = (bases.positions != ABSENT).nonzero()
        smaller = edited(bases[base], bases.positions[base, place])
        added = marginal.scores_added(pair, bases)
        larger, scores = _best_added(bases, added, 2 * reference_size(problem))
        models = Models.joined([larger, smaller])
        scores = np.append(scores, marginal.fitter(pair).scores(smaller))
        top = _merged(problem, pair, top, models, scores, size)
    return as_list(problem, top)[: problem.top]


def _best_added(bases: Models, added: np.ndarray, count: int) -> tuple[Models, np.ndarray]:
    """About so many of the best models that are a base with a term added, and their scores."""
    scores, place = added.ravel(), max(added.size - count, 0)
    at = np.flatnonzero((scores >= np.partition(scores, place)[place]) & (scores > -np.inf))
    base, term = np.divmod(at, added.shape[1])
    return edited(bases[base], add=term), scores[at]


def _merged(
    problem: Problem,
    pair: int,
    reference: Ranking,
    models: Models,
    rough_scores: np.ndarray,
    size: int,
) -> Ranking:
    """The best `size` of both, best first. A model is fitted only if its rough score gets it in."""
    keys, known = model_keys(models, problem.p), model_keys(reference.models, problem.p)
    unknown = ~np.isin(keys, known)
    found = best_distinct(problem, [(models[unknown], rough_scores[unknown])], size)
    best = np.argsort(-np.append(reference.score, found.score), kind="stable")[:size]
    new = found.models[: np.count_nonzero(best >= len(reference))]
    flops = len(problem.regression.factor) * (new.sum(problem.widths) ** 2.0).cumsum()
    new = new[: max(int(np.searchsorted(flops, _MOST_FLOPS)), 16)]
    return _best(Ranking.joined([reference, scored(problem, pair, new)]), size)


def _best(ranking: Ranking, size: int) -> Ranking:
    order = np.argsort(-ranking.score, kind="stable")[:size]
    return ranking[order[np.isfinite(ranking.score[order])]]
