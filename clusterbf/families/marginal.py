"""What the engines need of a family: each model's Bayes factor against the null model.

    B(γ) = p(y | γ)/p(y | null)

Only `fit` and `fit_seconds` are abstract. The other methods are plain defaults made from those,
which a family overrides where it has a faster way.
"""

from abc import ABC, abstractmethod
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from clusterbf._util.messages import Say
from clusterbf.errors import RunError
from clusterbf.models import ABSENT, Models
from clusterbf.posterior.estimate import DrawnAverages, ModelSample, Posterior, Ranking
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem

_AT_ONCE = 8192


class Evidence(NamedTuple):
    """By model: log B, the rank k, and Q = SSE/SSE0, which is NaN unless it is least squares."""

    log_bayes_factor: np.ndarray
    q: np.ndarray
    rank: np.ndarray


class MoveStage(NamedTuple):
    """A compiled function that gives a chain log B after a move, and its own first argument.

    Both are addresses. `owner` keeps the memory behind them alive.
    """

    function: int
    record: int
    owner: Any


class MarginalLikelihood(ABC):
    """For one Problem. Threads may share it. `pair` is a position among its pairs of priors."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def fit(self, prior: Prior, models: Models) -> Evidence: ...

    @abstractmethod
    def fit_seconds(self, columns: np.ndarray | float) -> np.ndarray:
        """The nominal cost on one core of fitting a model of so many candidate columns."""

    def compile(self, say: Say, for_chains: bool) -> None:
        """Compiles the family's kernels, if it has any, before the workers need them."""
        return

    def log_bayes_factors(self, prior: Prior, models: Models) -> np.ndarray:
        """Raises an InputError for a model whose Bayes factor is infinite."""
        return self.fit(prior, models).log_bayes_factor

    def fit_related(
        self,
        prior: Prior,
        terms: np.ndarray,
        starts: np.ndarray,
        turns: np.ndarray | None = None,
        stop: np.ndarray | None = None,
    ) -> Evidence:
        """`fit`, with hints for warm starts that a family is free to ignore.

        terms   (models, size) each model's terms in any order, padded with ABSENT
        starts  (models, 3) rows a, b and c, or −1: a good first guess is θ[a] + θ[b] − θ[c]
        turns   the order in which to fit the rows, so that those come first
        stop    once its entry is not zero, the rest may be left unfitted
        """
        return self.fit(prior, Models(np.sort(terms, axis=1)))

    def move_stage(self, prior: Prior, keys: np.ndarray, room: int) -> MoveStage | None:
        """For models of up to `room` columns. With None, a chain calls `fit` for each move."""
        return None

    def fault(self, model: np.ndarray) -> Exception:
        """The error for a chain that found no finite Bayes factor at or next to this model."""
        names = " + ".join(self.problem.terms[term] for term in model) or "the null model"
        return RunError(f"A model next to {names} has no finite Bayes factor.")

    def average_sample(
        self, pair: int, sample: ModelSample, posterior: Posterior, top: Ranking
    ) -> DrawnAverages | None:
        """Model-averaged coefficients from a weighted sample; None if the family gives none."""
        return None

    def average_draws(
        self, pair: int, draws: Models, chain: np.ndarray, posterior: Posterior, top: Ranking
    ) -> DrawnAverages | None:
        """The same from equally weighted draws, each of which belongs to a `chain`."""
        _, first, counts = np.unique(draws.places(), return_index=True, return_counts=True)
        weights, unknown = counts / len(draws), np.full(len(first), np.nan)
        sample = ModelSample(draws[first], weights, weights / len(draws), unknown)
        return self.average_sample(pair, sample, posterior, top)

    def scores_added(self, pair: int, models: Models) -> np.ndarray:
        """(models, p): log B + log P(model) once each term is added; −∞ for a term that is in."""
        scores = np.array([self._flipped(pair, model)[1] for model in models])
        return np.where(models.flags(self.problem.p), -np.inf, scores)

    def inclusion_from(self, pair: int, models: Models) -> np.ndarray:
        """Rao-Blackwellised inclusion probabilities: the mean of P(term is in | the others)."""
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
        problem, (prior, model_prior) = self.problem, self.problem.pairs[pair]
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
            logs[used] += self.fit_related(prior, rows[used], starts).log_bayes_factor
            own, scores[terms] = logs[0], logs[1:]
        return own, scores

    def survey_seconds(self, models: Models) -> float:
        """The nominal cost of `inclusion_from`."""
        each = self.fit_seconds(models.sum(self.problem.widths) + 1)
        each *= np.where(models.sizes == self.problem.space.max_size, models.sizes, 1)
        return float(self.problem.p * each.sum() + 1e-3 * len(models))
