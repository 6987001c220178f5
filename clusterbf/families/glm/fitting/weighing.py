"""What the sampler needs of a logistic or Poisson regression: `sampling.weighing` has the rest."""

from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import expit

from clusterbf.families.glm.fitting.averages import ModelSample, average
from clusterbf.families.glm.fitting.cost import fit_seconds
from clusterbf.families.glm.fitting.fitter import fitter_of
from clusterbf.families.glm.posterior.sample import PosteriorSample
from clusterbf.kernel.glm import chained, entries
from clusterbf.kernel.loading import load_kernel, load_stage
from clusterbf.messages import Say
from clusterbf.models import ABSENT, Models
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem
from clusterbf.results.estimate import Posterior, Ranking

_CACHED, _WORDS = 2**16, 512
_AT_ONCE = 8192


class ByFitting:
    warm_up_scans = 16, 192

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.can_fit = bool(problem.likelihood and problem.likelihood.rows)

    def compile(self, say: Say) -> None:
        load_kernel(entries, say)
        load_kernel(chained, say)
        load_stage(chained.weigh_move, say)

    def ranks(self, room: int) -> range:
        return range(1)

    def fault(self, model: np.ndarray) -> Exception:
        return fitter_of(self.problem).failure(model, "a model next to")

    def exactly(self, prior: Prior, models: Models) -> np.ndarray:
        return self.fitted(prior, models)[0]

    def for_chain(self, prior: Prior, keys: np.ndarray, room: int) -> tuple[int, int, Any]:
        fitter, k0 = fitter_of(self.problem), self.problem.regression.k0
        own = chained.Chained(
            fitter.rows,
            fitter.new_work(k0 + room),
            fitter.hyperprior(prior, room),
            keys,
            nanoseconds=1e9 * fit_seconds(self.problem, np.arange(-k0, room + 1)),
            keys=np.zeros(_CACHED, np.int64),
            log_b=np.zeros(_CACHED),
            fitted=np.zeros((2, 3), np.int64),
            columns=np.zeros((2, k0 + room), np.int64),
            estimates=np.zeros((2, k0 + room)),
        )
        load_kernel(chained).lay_out(own, laid_out := np.zeros(_WORDS, np.int64))
        return load_stage(chained.weigh_move), laid_out.ctypes.data, (laid_out, own)

    def fitted(self, prior: Prior, models: Models) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        fits = fitter_of(self.problem).fit(prior, models.positions)
        return fits.log_bayes_factor, np.ones(len(models)), fits.rank

    def scores_added(self, pair: int, models: Models) -> np.ndarray:
        scores = np.array([self._flipped(pair, model)[1] for model in models])
        return np.where(models.flags(self.problem.p), -np.inf, scores)

    def inclusion_from(self, pair: int, models: Models) -> np.ndarray:
        """As in `results.linear.neighbours`, where a full model is one of the largest size."""
        _, first, counts = np.unique(models.places(), return_index=True, return_counts=True)
        total, cap = np.zeros(self.problem.p), self.problem.space.max_size
        given = cache(partial(self._given_base, pair))
        for model, count in zip(models[first], counts, strict=True):
            if len(model) < cap:
                total += count * given(model)
                continue
            cut = np.array([given(model[:i] + model[i + 1 :]) for i in range(cap)])
            chance = cut.sum(axis=0) / (cap + 1)
            chance[list(model)] = cut[range(cap), model]
            total += count * chance
        return total / len(models)

    def _given_base(self, pair: int, base: tuple[int, ...]) -> np.ndarray:
        """For a term outside, P(the draw was the base with it); inside, that against the rest."""
        (own, flipped), cap = self._flipped(pair, base), self.problem.space.max_size
        added = flipped.copy()
        added[list(base)] = -np.inf
        peak = max(own, added.max(), -1e300)
        weights = np.exp(added - peak)
        others = (weights.sum() - weights) / (cap + 1) * (len(base) + 1 == cap)
        chance = weights / np.maximum(weights + others + np.exp(own - peak), 1e-300)
        chance[list(base)] = expit(max(own, -1e300) - flipped[list(base)])
        return np.asarray(chance)

    def _flipped(self, pair: int, model: tuple[int, ...]) -> tuple[float, np.ndarray]:
        """The score of a model, and of what flipping each term makes of it."""
        problem, fitter, (prior, model_prior) = (
            self.problem,
            fitter_of(self.problem),
            self.problem.pairs[pair],
        )
        held, scores, own = np.array(model, np.int64), np.full(problem.p, -np.inf), 0.0
        for terms in np.array_split(np.arange(problem.p), 1 + problem.p // _AT_ONCE):
            rows = np.column_stack([np.tile(held, (len(terms) + 1, 1)), np.append(ABSENT, terms)])
            leaving = rows[:, :-1] == rows[:, -1:]
            rows[:, :-1][leaving] = rows[leaving.any(axis=1), -1] = ABSENT
            models = Models(np.sort(rows, axis=1))
            logs = np.where(
                problem.space.allows(models), model_prior.log_probability(models), -np.inf
            )
            used = np.append(0, 1 + np.flatnonzero(logs[1:] > -np.inf))
            starts = np.full((len(used), 3), -1)
            starts[1:, 0] = 0
            logs[used] += fitter.fit(prior, rows[used], starts).log_bayes_factor
            own, scores[terms] = logs[0], logs[1:]
        return own, scores

    def survey_seconds(self, models: Models) -> float:
        each = fit_seconds(self.problem, models.sum(self.problem.widths) + 1)
        each *= np.where(models.sizes == self.problem.space.max_size, models.sizes, 1)
        return float(self.problem.p * each.sum() + 1e-3 * len(models))

    def far_masses(self, pair: int, rng: np.random.Generator) -> np.ndarray:
        """No model fits anything at no cost, so there is nothing to leap to."""
        return np.full(self.problem.space.max_size + 1, -np.inf)

    def averages(
        self, pair: int, draws: Models, chain: np.ndarray, posterior: Posterior, top: Ranking
    ) -> PosteriorSample:
        _, first, counts = np.unique(draws.places(), return_index=True, return_counts=True)
        weights, unknown = counts / len(draws), np.full(len(first), np.nan)
        sample = ModelSample(draws[first], weights, weights / len(draws), unknown)
        return average(fitter_of(self.problem), pair, sample, posterior, top.models)
