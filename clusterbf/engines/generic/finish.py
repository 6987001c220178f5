"""From the total of all chunks to a Result."""

import numpy as np

from clusterbf.engines.capped.finish import size_sums
from clusterbf.engines.capped.partial import Partial
from clusterbf.engines.common.estimate import posteriors
from clusterbf.engines.generic.estimate import GenericEstimate
from clusterbf.engines.generic.job import ARRIVALS
from clusterbf.families.registry import (
    marginal_likelihood_of,
)
from clusterbf.models import Models
from clusterbf.posterior.estimate import ModelSample, Posterior, Ranking
from clusterbf.posterior.records import ChunkedRecord
from clusterbf.problem.problem import Problem
from clusterbf.result import Result


def walked_result(problem: Problem, total: Partial, chunks: int) -> Result:
    top, marginal, sums = total.top, marginal_likelihood_of(problem), size_sums(problem, total)
    every = Ranking(
        Models.joined([Models(top.model)]), top.log_bayes_factor, top.score, top.q, top.rank
    )
    ranked, averages = [], []
    for pair, posterior in enumerate(posteriors(problem, sums)):
        ranked.append(every[top.pair == pair])
        sample = _sample(problem, total, pair, posterior)
        if found := marginal.average_sample(pair, sample, posterior, ranked[-1]):
            averages.append(found)
    no_draws = (Models.of([]),) * len(ranked)
    record = ChunkedRecord(sums, tuple(ranked), tuple(averages), no_draws, chunks)
    problem = problem.keeping(np.zeros(0, int))
    return Result(problem, GenericEstimate(problem, record))


def _sample(problem: Problem, total: Partial, pair: int, posterior: Posterior) -> ModelSample:
    """The winners of an exponential race among all models, with Horvitz-Thompson weights.

    A model with the probability π was among them with the chance q = 1 − exp(−π · deadline). Each
    keeps its π, and the known remainder is shared out in proportion to π (1 − q)/q.
    """
    own = total.draws.pair == pair
    models, score = Models.joined([Models(total.draws.model[own])]), total.draws.score[own]
    log_b = total.draws.log_bayes_factor[own]
    logs = log_b + problem.pairs[pair][1].log_probability(models)
    count = min(ARRIVALS - 1, len(models))
    chance = np.ones(count)
    if count < len(models):
        chance = -np.expm1(-np.exp(np.minimum(logs[:count] - score[count], 100)))
    probability = np.exp(logs[:count] - posterior.log_normalizer)
    unseen = probability * (1 / chance - 1)
    weights = probability + unseen / max(unseen.sum(), 1e-300) * max(1 - probability.sum(), 0)
    variance = weights**2 * (1 - chance)
    return ModelSample(models[:count], weights / weights.sum(), variance, log_b[:count])
