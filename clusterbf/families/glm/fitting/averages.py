"""From a weighted sample of models to draws of the coefficients, and to their summaries.

Models are picked from the sample by systematic resampling. Each pick stands for a few draws of
(g, θ) from that model's exact posterior, by `kernel.glm.hmc`. A coefficient's mean is its inclusion
probability times its mean given inclusion. For a term that few of the picks hold, the latter comes
from further picks, among the models that hold it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clusterbf.families.glm.fitting.cost import draw_seconds, fit_seconds
from clusterbf.families.glm.fitting.fitter import Fitter
from clusterbf.families.glm.fitting.separation import separating_sets
from clusterbf.families.glm.fitting.summaries import BATCHES, Summaries, summarise
from clusterbf.families.glm.posterior.sample import ModelDraws, PosteriorSample
from clusterbf.models import ABSENT, Models
from clusterbf.posterior.estimate import ModelSample, Posterior
from clusterbf.posterior.rescaling import holding
from clusterbf.problem.problem import Problem

_DRAWS_PER_PICK = 8
_FEWEST_PICKS, _MOST_PICKS, _SECONDS = 256, 2048, 4.0
"""For the whole posterior. Between these, it gets as many as take so long at nominal costs."""
_FEWEST_PICKS_OF_A_TERM, _PICKS_AT_ONCE = 8, 4096
_COVERAGE = 0.2
"""The sample stands for a term if it holds its inclusion probability to within this share."""


class _Strata(NamedTuple):
    """Weighted models, each in one of some strata, which are numbered in ascending order."""

    models: Models
    weights: np.ndarray
    stratum: np.ndarray


def average(
    fitter: Fitter, pair: int, sample: ModelSample, posterior: Posterior, top: Models
) -> PosteriorSample:
    problem, reported = fitter.problem, fitter.problem.reported
    resampler, picks = _Resampler(fitter, pair, posterior), _affordable_picks(problem, sample)
    rows, whole = np.arange(len(reported.names)), np.zeros(len(sample.weights), int)
    joint, batch = resampler.draw(_Strata(sample.models, sample.weights, whole), picks)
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

    median = Models.from_flags(posterior.inclusion[None] > 0.5)
    singles = Models.joined([top[:1], median])
    singles = singles[np.unique(singles.places(), return_index=True)[1]]
    alone = _Strata(singles, np.ones(len(singles)), np.arange(len(singles)))
    best = Models.joined([top[: picks // 2], median])
    fits = {prior.name: fitter.fit(prior, best.positions) for prior in problem.priors}
    modes, widths = fits[resampler.prior.name].estimates, best.sum(problem.widths)
    heaviest = np.argsort(-joint.counts, kind="stable")

    inclusion = reported.inclusion(posterior.inclusion, by_set)
    errors = 0 * posterior.inclusion if posterior.errors is None else posterior.errors.inclusion
    inclusion_se = reported.inclusion(errors, np.zeros(len(reported.sets)), always=0)
    mean, variance, mean_se = np.nan_to_num([given.mean, given.variance, given.mean_se])
    return PosteriorSample(
        mean=inclusion * mean,
        mean_se=np.hypot(inclusion * mean_se, inclusion_se * mean),
        variance=inclusion * (variance + np.maximum(1 - inclusion, 0) * mean**2),
        inclusion=inclusion,
        mean_given=given.mean,
        variance_given=given.variance,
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
        drawn_log_bayes_factor=sample.log_bayes_factor,
        best=best,
        best_log_bayes_factor=np.array([each.log_bayes_factor for each in fits.values()]),
        best_modes=modes[np.arange(modes.shape[1]) < problem.regression.k0 + widths[:, None]],
    )


def _affordable_picks(problem: Problem, sample: ModelSample) -> int:
    """How many models to resample for the whole posterior: a power of two."""
    columns = float(sample.weights @ sample.models.sum(problem.widths))
    each = 2 * fit_seconds(problem, columns) + 2 * _DRAWS_PER_PICK * draw_seconds(problem, columns)
    return 1 << int(np.log2(np.clip(_SECONDS / each, _FEWEST_PICKS, _MOST_PICKS)))


def _unlikely(probability: np.ndarray, picks: int) -> Iterator[tuple[np.ndarray, int]]:
    """Batches of the terms and sets that need a sample of their own, each with that sample's size.

    The 16 likeliest need `picks`/8 resampled models that hold them, and the r-th about 2·`picks`/r.
    Those whose probability gives them as many among the whole posterior's `picks` are left out.
    """
    order = np.argsort(-probability.round(12), kind="stable")
    due = picks >> np.log2(8 * np.maximum(np.arange(len(order)) / 8, 1)).astype(int)
    due = np.maximum(due, _FEWEST_PICKS_OF_A_TERM)
    for count in np.unique(due).tolist():
        sources = np.sort(order[(due == count) & (probability[order] * picks < count)])
        for first in range(0, len(sources), step := _PICKS_AT_ONCE // count):
            yield sources[first : first + step], count


class _Resampler:
    """Systematic resampling of models, and draws within them, under one pair of priors."""

    def __init__(self, fitter: Fitter, pair: int, posterior: Posterior) -> None:
        self.fitter, self.problem, self.posterior = fitter, fitter.problem, posterior
        self.prior, self.model_prior = self.problem.pairs[pair]
        self.rng = np.random.default_rng(self.problem.seed)

    def draw(self, strata: _Strata, picks: int) -> tuple[ModelDraws, np.ndarray]:
        """So many picks' draws from each stratum in turn, and each draw's batch.

        A model's picks make one chain, which is cut into consecutive batches from a random one on.
        """
        order = np.lexsort((strata.models.places(), strata.stratum))
        _, stratum = np.unique(strata.stratum[order], return_inverse=True)
        shares = strata.weights[order] / np.bincount(stratum, strata.weights[order])[stratum]
        points = (np.arange(picks * (stratum[-1] + 1)) + self.rng.uniform(0.001, 0.999)) / picks
        picked, repeats = np.unique(shares.cumsum().searchsorted(points), return_counts=True)
        models, counts = strata.models[order[picked]], repeats * _DRAWS_PER_PICK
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
        mass, variance = sample.weights @ held, sample.variance @ held
        covered = np.abs(mass - probability[sources]) < _COVERAGE * probability[sources]
        added = (sources < problem.p) & ~(covered & (mass**2 >= picks * variance))
        model, place = held.nonzero()
        used = ~added[place] & (sample.weights[model] > 0)
        model, place = model[used], place[used]
        parts = [_Strata(sample.models[model], sample.weights[model], sources[place])]
        if added.any():
            parts.append(self._by_adding(sample, sources[added], picks))
        models, weights, stratum = zip(*parts, strict=True)
        strata = _Strata(Models.joined(models), np.concatenate(weights), np.concatenate(stratum))
        present = np.unique(strata.stratum)
        rows = np.flatnonzero(np.isin(problem.reported.source, present))
        if not len(rows):
            return None
        draws, batch = self.draw(strata, picks)
        first = present.searchsorted(problem.reported.source[rows]) * picks * _DRAWS_PER_PICK
        draw = (first[:, None] + np.arange(picks * _DRAWS_PER_PICK)).ravel()
        place = np.arange(len(rows)).repeat(picks * _DRAWS_PER_PICK)
        counted = csr_array((np.ones(len(draw), bool), (draw, place)), (len(batch), len(rows)))
        return rows, summarise(problem, self.prior, draws, batch, rows, counted)

    def _by_adding(self, sample: ModelSample, terms: np.ndarray, count: int) -> _Strata:
        """Each term is added to so many base models, which are drawn from the sample.

        A distinct model of probability π has the Horvitz-Thompson weight π/(1 − exp(−count · q)).
        Its proposal probability q is summed over the distinct bases that led to it.
        """
        drawn = self.rng.choice(len(sample.weights), count, p=sample.weights)
        distinct, base = np.unique(drawn, return_inverse=True)
        bases, base, term = sample.models[distinct], np.tile(base, len(terms)), terms.repeat(count)
        models, log_choices = _with_terms(self.problem, bases[base], term, self.rng)
        possible = self.problem.space.allows(models)
        possible &= self.model_prior.log_probability(models) > -np.inf
        ways = np.column_stack([term, models.places(), base])[possible]
        ways, way = np.unique(ways, axis=0, return_index=True)
        way = np.flatnonzero(possible)[way]
        _, first, model = np.unique(ways[:, :2], axis=0, return_index=True, return_inverse=True)
        log_q = np.full(len(first), -np.inf)
        log_ways = self._log_probability(bases)[base[way]] - log_choices[way]
        np.logaddexp.at(log_q, model.ravel(), log_ways)
        models, term = models[way[first]], term[way[first]]
        log_seen = np.log(-np.expm1(-count * np.exp(log_q.clip(-700, 0))))
        logs, peak = self._log_probability(models) - log_seen, np.full(self.problem.p, -np.inf)
        np.maximum.at(peak, term, logs)
        return _Strata(models, np.exp(logs - peak[term]), term)

    def _log_probability(self, models: Models) -> np.ndarray:
        log_b = self.fitter.fit(self.prior, models.positions).log_bayes_factor
        log_prior = self.model_prior.log_probability(models)
        return np.asarray(log_b + log_prior - self.posterior.log_normalizer)


def _with_terms(
    problem: Problem, bases: Models, term: np.ndarray, rng: np.random.Generator
) -> tuple[Models, np.ndarray]:
    """Each base with its term and that term's main effects, and without its exclusive rivals.

    Other terms leave at random until the model is allowed. After each, one more leaves at even
    odds, since models that a full one outweighs can matter once it is ruled out. The log of the
    number of ways in which they could have left comes second.
    """
    (terms, which), space = np.unique(term, return_inverse=True), problem.space
    wanted = Models.of([(j, *space.needs[j]) for j in terms.tolist()]).positions[which]
    rivals = Models.of([space.rivals[j] for j in terms.tolist()]).positions[which]
    others, log_choices = bases.positions.astype(np.int32), np.zeros(len(term))
    for column in np.hstack([wanted, rivals]).T:
        others[others == column[:, None]] = ABSENT
    again = np.zeros(len(term), bool)
    while True:
        models, held = Models(np.sort(np.hstack([others, wanted]), axis=1)), others != ABSENT
        if not (leaves := (again | ~space.allows(models)) & held.any(axis=1)).any():
            return models, log_choices
        log_choices[leaves] += np.log(2 * held[leaves].sum(axis=1))
        others[leaves, (held[leaves] + rng.random(held[leaves].shape)).argmax(axis=1)] = ABSENT
        again = leaves & (rng.random(len(term)) < 0.5)
