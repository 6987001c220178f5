"""From a weighted sample of models to draws of the coefficients, and to their summaries.

Models are picked from the sample by systematic resampling. Each pick stands for a few draws of
(g, θ) from that model's exact posterior, by `kernel.glm.hmc`. A coefficient's mean is its inclusion
probability times its mean given inclusion. For a term that few of the picks hold, the latter comes
from further picks: among the sample's models that hold it, or those of `posterior.insertion`.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clusterbf.families.glm.fitting.cost import draw_seconds, fit_seconds
from clusterbf.families.glm.fitting.fitter import Fitter
from clusterbf.families.glm.fitting.separation import separating_sets
from clusterbf.families.glm.fitting.summaries import BATCHES, Summaries, summarise
from clusterbf.families.glm.posterior.sample import ModelDraws, PosteriorSample
from clusterbf.families.marginal import MarginalLikelihood
from clusterbf.models import Models
from clusterbf.posterior.fitter import ModelFitter
from clusterbf.posterior.insertion import insert_terms, is_covered, resampled
from clusterbf.posterior.model_sets import distinct
from clusterbf.posterior.records import CoefficientMoments, Posterior
from clusterbf.posterior.rescaling import holding
from clusterbf.posterior.sample import ModelSample
from clusterbf.problem.problem import Problem

_DRAWS_PER_PICK = 8
_MIN_PICKS, _MAX_PICKS, _SECONDS = 256, 2048, 4.0
"""For the whole posterior. Between these, it gets as many as take so long at nominal costs."""
_MIN_PICKS_PER_TERM, _PICKS_AT_ONCE = 8, 4096


class _Pools(NamedTuple):
    """Weighted models to resample from, each in one `stratum`. Strata are numbered in any way."""

    models: Models
    weights: np.ndarray
    stratum: np.ndarray


def average(
    marginal: MarginalLikelihood,
    fitter: Fitter,
    pair: int,
    sample: ModelSample,
    posterior: Posterior,
    top: Models,
) -> PosteriorSample:
    """The draws and summaries that a result stores, under one pair of priors."""
    problem, reported = marginal.problem, marginal.problem.reported
    resampler = _Resampler(marginal, fitter, pair, posterior)
    picks = _affordable_picks(problem, sample)
    rows, whole = np.arange(len(reported.names)), np.zeros(len(sample.weights), int)
    joint, batch = resampler.draw(_Pools(sample.models, sample.weights, whole), picks)
    held = holding(problem, joint.models, reported.source)[joint.model]
    given = summarise(problem, resampler.prior, joint, batch, rows, held)

    of_sets = holding(problem, sample.models, problem.p + np.arange(len(reported.sets)))
    by_set = sample.weights @ of_sets
    by_source = np.append(posterior.inclusion, by_set)
    for sources, count in _unlikely(by_source, picks) if problem.average else ():
        if found := resampler.given_inclusion(sample, by_source, sources, count):
            rows, conditional = found
            for field, values in zip(given, conditional, strict=True):
                field[rows] = values

    median = posterior.median_model
    singles = distinct(Models.joined([top[:1], median]))[0]
    alone = _Pools(singles, np.ones(len(singles)), np.arange(len(singles)))
    best = Models.joined([top[: picks // 2], median])
    fits = {prior.name: fitter.fit(prior, best.positions) for prior in problem.priors}
    modes, widths = fits[resampler.prior.name].estimates, best.sum(problem.widths)
    heaviest = np.argsort(-joint.counts, kind="stable")

    inclusion = reported.inclusion(posterior.inclusion, by_set)
    inclusion_se = reported.inclusion(posterior.inclusion_se, 0 * by_set, always=0)
    mean, variance, mean_se = np.nan_to_num([given.mean, given.variance, given.mean_se])
    mean_se, known = np.hypot(inclusion * mean_se, inclusion_se * mean), ~np.isnan(given.mean)
    log_b = sample.log_bayes_factor
    return PosteriorSample(
        *CoefficientMoments.from_conditional(inclusion, mean, variance, mean_se, known),
        slopes=joint.theta(problem).mean(axis=0),
        noise=0.0,
        drawn=sample.models,
        weights=sample.weights,
        covariance=np.zeros((0, 0)),
        positive=given.positive,
        weight_variance=sample.variance,
        separating=separating_sets(fitter, joint.models[heaviest[joint.separated[heaviest]]]),
        positive_se=given.positive_se,
        quantiles=given.quantiles,
        heavy_tailed=given.heavy_tailed,
        joint=joint,
        singles=resampler.draw(alone, picks // 4)[0],
        drawn_log_bayes_factor=np.full(len(sample), np.nan) if log_b is None else log_b,
        best=best,
        best_log_bayes_factor=np.array([each.log_bayes_factor for each in fits.values()]),
        best_modes=modes[np.arange(modes.shape[1]) < problem.regression.k0 + widths[:, None]],
    )


def _affordable_picks(problem: Problem, sample: ModelSample) -> int:
    """How many models to resample for the whole posterior: a power of two."""
    columns = float(sample.weights @ sample.models.sum(problem.widths))
    each = 2 * fit_seconds(problem, columns) + 2 * _DRAWS_PER_PICK * draw_seconds(problem, columns)
    return 1 << int(np.log2(np.clip(_SECONDS / each, _MIN_PICKS, _MAX_PICKS)))


def _unlikely(probability: np.ndarray, picks: int) -> Iterator[tuple[np.ndarray, int]]:
    """Batches of the terms and sets that need a sample of their own, each with that sample's size.

    The 16 likeliest need `picks`/8 resampled models that hold them, and the r-th about 2·`picks`/r.
    Those whose probability gives them as many among the whole posterior's `picks` are left out.
    """
    order = np.argsort(-probability.round(12), kind="stable")
    due = picks >> np.log2(8 * np.maximum(np.arange(len(order)) / 8, 1)).astype(int)
    due = np.maximum(due, _MIN_PICKS_PER_TERM)
    for count in np.unique(due).tolist():
        sources = np.sort(order[(due == count) & (probability[order] * picks < count)])
        for first in range(0, len(sources), step := _PICKS_AT_ONCE // count):
            yield sources[first : first + step], count


class _Resampler:
    """Systematic resampling of models, and draws within them, under one pair of priors."""

    def __init__(
        self, marginal: MarginalLikelihood, fitter: Fitter, pair: int, posterior: Posterior
    ) -> None:
        self.marginal, self.problem, self.posterior = marginal, marginal.problem, posterior
        self.fitter = fitter
        self.prior, self.model_prior = self.problem.pairs[pair]
        self.rng = np.random.default_rng(self.problem.seed)

    def draw(self, pools: _Pools, picks: int) -> tuple[ModelDraws, np.ndarray]:
        """So many picks' draws from each stratum in turn, and each draw's batch.

        A model's picks make one chain, which is cut into consecutive batches from a random one on.
        """
        order = np.lexsort((pools.models.unique_inverse(), pools.stratum))
        _, stratum = np.unique(pools.stratum[order], return_inverse=True)
        shares = pools.weights[order] / np.bincount(stratum, pools.weights[order])[stratum]
        points = (np.arange(picks * (stratum[-1] + 1)) + self.rng.uniform(0.001, 0.999)) / picks
        picked, repeats = np.unique(shares.cumsum().searchsorted(points), return_counts=True)
        models, counts = pools.models[order[picked]], repeats * _DRAWS_PER_PICK
        draws = self.fitter.draw(self.prior, models, counts, self.rng)
        model = np.arange(len(repeats)).repeat(repeats)
        along = (np.arange(len(model)) - (repeats.cumsum() - repeats)[model]) / repeats[model]
        batch = (BATCHES * (along + self.rng.random(len(repeats))[model])).astype(int) % BATCHES
        return draws, batch.repeat(_DRAWS_PER_PICK)

    def given_inclusion(
        self, sample: ModelSample, probability: np.ndarray, sources: np.ndarray, picks: int
    ) -> tuple[np.ndarray, Summaries] | None:
        """The coefficients of these terms and sets, and their summaries from picks of their own.

        A term's picks are from the sample if that has enough models with it, and else by adding it.
        It is None if no allowed model holds any of them.
        """
        problem = self.problem
        held = holding(problem, sample.models, sources)
        added = (sources < problem.p) & ~is_covered(sample, held, probability[sources], picks)
        model, place = held.nonzero()
        used = ~added[place] & (sample.weights[model] > 0)
        model, place = model[used], place[used]
        parts = [_Pools(sample.models[model], sample.weights[model], sources[place])]
        if added.any():
            parts.append(self._by_adding(sample, sources[added], picks))
        models, weights, stratum = zip(*parts, strict=True)
        pools = _Pools(Models.joined(models), np.concatenate(weights), np.concatenate(stratum))
        present = np.unique(pools.stratum)
        rows = np.flatnonzero(np.isin(problem.reported.source, present))
        if not len(rows):
            return None
        draws, batch = self.draw(pools, picks)
        first = present.searchsorted(problem.reported.source[rows]) * picks * _DRAWS_PER_PICK
        draw = (first[:, None] + np.arange(picks * _DRAWS_PER_PICK)).ravel()
        place = np.arange(len(rows)).repeat(picks * _DRAWS_PER_PICK)
        counted = csr_array((np.ones(len(draw), bool), (draw, place)), (len(batch), len(rows)))
        return rows, summarise(problem, self.prior, draws, batch, rows, counted)

    def _by_adding(self, sample: ModelSample, terms: np.ndarray, count: int) -> _Pools:
        """About so many models for each term, with their Hájek weights."""
        fitter = ModelFitter(self.marginal, self.prior, self.model_prior)
        bases = resampled(fitter, self.posterior, sample, count, self.rng)
        strata, _ = insert_terms(
            fitter,
            self.posterior,
            bases,
            terms,
            partial(self.marginal.fit, self.prior),
            count,
            double_swaps=True,
        )
        return _Pools(strata.models[strata.model], strata.hajek_weights(), strata.term)
