"""The most probable models, and how many of them the stored ones can vouch for."""

from dataclasses import dataclass

import numpy as np

from clusterbf.engine.partial import Partial, floor, relative
from clusterbf.engine.problem import EXACT_FIT, Problem
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior, members

_ROUNDING = 64 * np.finfo(float).eps
_WIDEST_TIE = 1e-8
_SLACK = 1e-6
"""More than the relative error of a sum by size."""


@dataclass(frozen=True)
class Ranking:
    """Models by index, with log B, score = log B + log P(model), Q and k."""

    model: np.ndarray
    log_bayes_factor: np.ndarray
    score: np.ndarray
    q: np.ndarray
    rank: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Ranking":
        return Ranking(*(column[rows] for column in vars(self).values()))


def stored(problem: Problem, total: Partial, pair: int) -> Ranking:
    """The top K of one of the run's pairs, best first."""
    top = total.top
    every = Ranking(top.model, top.log_bayes_factor, top.score, top.q, top.rank)
    return _in_order(problem, every.take(top.pair == pair))


def rescored(
    problem: Problem, total: Partial, prior: Prior, model_prior: ModelPrior, channel: int
) -> Ranking:
    """The best models under a model prior that the run didn't have, as far as they are provable.

    The stored models are ranked anew, and kept while no other walked model can be above them.
    """
    pairs = [i for i, pair in enumerate(problem.pairs) if problem.channel(*pair) == channel]
    top = total.top
    rows = np.flatnonzero(np.isin(top.pair, pairs))
    rows = rows[np.unique(top.model[rows], return_index=True)[1]]
    models, log_b = top.model[rows], top.log_bayes_factor[rows]
    score = log_b + model_prior.log_probability(models)
    known = Ranking(models, log_b, score, top.q[rows], top.rank[rows])
    rival = (_heaviest_unlisted(problem, total, known, pairs, channel) + model_prior.by_size).max()
    return _in_order(problem, known.take(score >= rival)).take(slice(problem.top))


def _heaviest_unlisted(
    problem: Problem, total: Partial, known: Ranking, pairs: list[int], channel: int
) -> np.ndarray:
    """For each size, a bound on the log weight of a walked model that isn't among `known`.

    It weighs no more than what the known ones leave of the size's sum, and it fell short of the
    last place in each pair's top K.
    """
    held = members(known.model, problem.p)
    size = held.sum(axis=1)
    scale, whole = total.scale[channel], total.total[channel]
    weight = relative(known.log_bayes_factor + held @ problem.channels[channel][1], scale[size])
    left = whole - np.bincount(size, weight, problem.p + 1)
    with np.errstate(divide="ignore"):
        bound = scale + np.log(np.maximum(left, 0) + _SLACK * whole)
    floors = floor(problem, total)
    for pair in pairs:
        by_size = problem.pairs[pair][1].by_size
        possible = np.isfinite(by_size)
        bound[possible] = np.minimum(bound[possible], floors[pair] - by_size[possible])
    bound[np.bincount(size, minlength=problem.p + 1) == total.walked] = -np.inf
    return bound


def _in_order(problem: Problem, models: Ranking) -> Ranking:
    """Best first. Scores that differ by rounding alone are made one, and go by model index."""
    possible = models.take(np.isfinite(models.score))
    ranked = possible.take(np.argsort(-possible.score, kind="stable"))
    sensitivity = problem.regression.n / np.sqrt(np.where(ranked.q > EXACT_FIT, ranked.q, 1))
    rounding = np.minimum(_ROUNDING * (sensitivity + np.abs(ranked.score)), _WIDEST_TIE)
    leads = -np.diff(ranked.score, prepend=np.inf) > rounding
    tie = leads.cumsum() - 1
    ordered = ranked.take(np.lexsort((ranked.model, tie)))
    ordered.score[:] = ranked.score[leads][tie]
    return ordered
