"""The most probable models, and how many of them the stored ones can vouch for."""

from dataclasses import replace

import numpy as np

from clusterbf.engines.common.partial import relative
from clusterbf.posterior.estimate import Ranking
from clusterbf.posterior.records import EnumerationRecord
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.problem import Problem
from clusterbf.problem.regression import EXACT_FIT

_ROUNDING = 64 * np.finfo(float).eps
_WIDEST_TIE = 1e-8
_SLACK = 1e-6
"""More than the relative error of a sum by size."""


def rescored(
    problem: Problem, record: EnumerationRecord, channel: int, model_prior: ModelPrior
) -> Ranking:
    """The best models under a model prior that the run didn't have, as far as they are provable.

    The stored models are ranked anew, and kept while no other walked model can be above them.
    """
    pairs = np.flatnonzero(record.sums.channel == channel).tolist()
    known = Ranking.joined([record.top[pair] for pair in pairs]).distinct()
    known = replace(known, score=known.log_bayes_factor + model_prior.log_probability(known.models))
    rival = (_heaviest_unlisted(problem, record, known, pairs) + model_prior.by_size).max()
    return as_list(problem, known[known.score >= rival])[: problem.top]


def _heaviest_unlisted(
    problem: Problem, record: EnumerationRecord, known: Ranking, pairs: list[int]
) -> np.ndarray:
    """For each size, a bound on the log weight of a walked model that isn't among `known`.

    It weighs no more than what the known ones leave of the size's sum, and it fell short of the
    last place in each full top K. The pairs share a channel.
    """
    sums, size = record.sums, known.models.sizes
    channel, model_prior = sums.channel[pairs[0]], problem.pairs[pairs[0]][1]
    scale, whole = sums.scale[channel], sums.total[channel]
    weight = relative(known.log_bayes_factor + model_prior.log_weight(known.models), scale[size])
    left = whole - np.bincount(size, weight, len(whole))
    with np.errstate(divide="ignore"):
        bound = scale + np.log(np.maximum(left, 0) + _SLACK * whole)
    for pair in pairs:
        by_size, top = problem.pairs[pair][1].by_size, record.top[pair]
        floor = top.score.min() if len(top) == problem.top else -np.inf
        possible = np.isfinite(by_size)
        bound[possible] = np.minimum(bound[possible], floor - by_size[possible])
    bound[np.bincount(size, minlength=len(whole)) == sums.walked] = -np.inf
    return bound


def as_list(problem: Problem, models: Ranking) -> Ranking:
    """Best first. Scores that differ by rounding alone are made one, and go by model index."""
    possible = models[np.isfinite(models.score)]
    ranked = possible[np.argsort(-possible.score, kind="stable")]
    sensitivity = problem.regression.n / np.sqrt(np.where(ranked.q > EXACT_FIT, ranked.q, 1))
    rounding = np.minimum(_ROUNDING * (sensitivity + np.abs(ranked.score)), _WIDEST_TIE)
    leads = -np.diff(ranked.score, prepend=np.inf) > rounding
    if leads.all():
        return ranked
    tie = leads.cumsum() - 1
    return replace(
        ranked[np.lexsort((ranked.models.places(), tie))], score=ranked.score[leads][tie]
    )
