"""Ranks the most probable models, also under a model prior that the run did not have."""

from dataclasses import replace

import numpy as np

from clusterbf.engines.common.partial import relative
from clusterbf.posterior.records import EnumerationRecord, Ranking
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.problem import Problem
from clusterbf.problem.regression import EXACT_FIT

_SCORE_ROUNDING = 64 * np.finfo(float).eps
_MAX_TIE_WIDTH = 1e-8
_SUM_SLACK = 1e-6
"""More than the relative error of a sum by size."""


def rescored(
    problem: Problem, record: EnumerationRecord, channel: int, model_prior: ModelPrior
) -> Ranking:
    """The best models under a new model prior, as far as the stored ones prove them to be.

    The stored models are ranked anew, and kept while no other evaluated model can be above them.
    """
    pairs = np.flatnonzero(record.sums.channel == channel).tolist()
    known = Ranking.joined([record.top[pair] for pair in pairs]).distinct()
    known = replace(known, score=known.log_bayes_factor + model_prior.log_probability(known.models))
    bound = (_heaviest_unlisted(problem, record, known, pairs) + model_prior.by_size).max()
    return as_list(problem, known[known.score >= bound])[: problem.top]


def _heaviest_unlisted(
    problem: Problem, record: EnumerationRecord, known: Ranking, pairs: list[int]
) -> np.ndarray:
    """For each size, an upper bound on the log weight of an evaluated model that isn't `known`.

    It weighs no more than what the known ones leave of the size's sum, and it fell short of the
    last place in each full top K. The `pairs` share a channel.
    """
    sums, size = record.sums, known.models.sizes
    channel, model_prior = sums.channel[pairs[0]], problem.pairs[pairs[0]][1]
    scale, whole = sums.scale[channel], sums.total[channel]
    weight = relative(known.log_bayes_factor + model_prior.log_weight(known.models), scale[size])
    left = whole - np.bincount(size, weight, len(whole))
    with np.errstate(divide="ignore"):
        bound = scale + np.log(np.maximum(left, 0) + _SUM_SLACK * whole)
    for pair in pairs:
        by_size, top = problem.pairs[pair][1].by_size, record.top[pair]
        threshold = top.score.min() if len(top) == problem.top else -np.inf
        possible = np.isfinite(by_size)
        bound[possible] = np.minimum(bound[possible], threshold - by_size[possible])
    bound[np.bincount(size, minlength=len(whole)) == sums.evaluated] = -np.inf
    return bound


def as_list(problem: Problem, models: Ranking) -> Ranking:
    """The possible models, best first, in an order that does not depend on rounding.

    A score's rounding error is about ε(n/√Q + |score|). Scores that are closer than that are made
    equal, and go by model index.
    """
    possible = models[np.isfinite(models.score)]
    ranked = possible[np.argsort(-possible.score, kind="stable")]
    sensitivity = problem.regression.n / np.sqrt(np.where(ranked.q > EXACT_FIT, ranked.q, 1))
    rounding = np.minimum(_SCORE_ROUNDING * (sensitivity + np.abs(ranked.score)), _MAX_TIE_WIDTH)
    starts_tie = -np.diff(ranked.score, prepend=np.inf) > rounding
    if starts_tie.all():
        return ranked
    tie = starts_tie.cumsum() - 1
    return replace(
        ranked[np.lexsort((ranked.models.unique_inverse(), tie))],
        score=ranked.score[starts_tie][tie],
    )
