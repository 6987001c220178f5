"""What the engines need of a family: each model's Bayes factor against the null model.

    B(γ) = p(y | γ)/p(y | null)

Only `fit` and `fit_seconds` are abstract. The other methods are plain defaults made from those,
which a family overrides where it has a faster way. A family that can also state the posterior
moments of the coefficients within a model subclasses `MarginalWithMoments`, and gets
model-averaged coefficients from that alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from clusterbf._util.messages import Say
from clusterbf._util.slices import slices
from clusterbf.errors import InputError, RunError
from clusterbf.models import ABSENT, Models
from clusterbf.posterior.averaging import averages
from clusterbf.posterior.fitter import ModelFitter
from clusterbf.posterior.model_sets import blanked
from clusterbf.posterior.moments import ModelMoments
from clusterbf.posterior.neighbours import Drops, Flips, Neighbours
from clusterbf.posterior.records import DrawnAverages, Posterior, Ranking
from clusterbf.posterior.sample import ModelSample
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem

_FLIPS_AT_ONCE = 8192
_FLOPS_PER_SECOND = 3e10
"""Of a matrix product on one core, at the nominal rates."""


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
    def fit(self, prior: Prior, models: Models) -> Evidence:
        """Each model's Bayes factor, under this prior on the coefficients."""

    @abstractmethod
    def fit_seconds(self, columns: np.ndarray | float) -> np.ndarray:
        """The nominal cost on one core of fitting a model of so many candidate columns."""

    def compile(self, say: Say, for_chains: bool) -> None:
        """Compiles the family's kernels, if it has any, before the workers need them."""
        return

    def log_bayes_factors(self, prior: Prior, models: Models) -> np.ndarray:
        """Raises an InputError for a model whose Bayes factor is infinite."""
        return self.fit(prior, models).log_bayes_factor

    def approximate_log_bayes_factors(self, prior: Prior, models: Models) -> np.ndarray:
        """For Monte Carlo weights, which need only about six digits."""
        return self.fit(prior, models).log_bayes_factor

    def moments(self, prior: Prior, models: Models, exact: bool = False) -> ModelMoments:
        """The posterior moments of the coefficients in each model; to six digits unless `exact`."""
        raise InputError(f"Coefficients are not available for the family {self.problem.family}.")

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

    def fit_for_sums(
        self,
        prior: Prior,
        terms: np.ndarray,
        starts: np.ndarray,
        turns: np.ndarray,
        stop: np.ndarray,
    ) -> Evidence:
        """`fit_related` for an enumeration, in which a model of no weight may be approximated."""
        return self.fit_related(prior, terms, starts, turns, stop)

    def move_stage(self, prior: Prior, keys: np.ndarray, room: int) -> MoveStage | None:
        """For models of up to `room` columns. With None, a chain calls `fit` for each move."""
        return None

    def fault(self, model: np.ndarray) -> Exception:
        """The error for a chain that found no finite Bayes factor at or next to this model."""
        names = " + ".join(self.problem.terms[term] for term in model) or "the null model"
        return RunError(f"A model next to {names} has no finite Bayes factor.")

    def fitter(self, pair: int) -> ModelFitter:
        return ModelFitter(self, *self.problem.pairs[pair])

    def neighbours(self, pair: int) -> Neighbours:
        return _FittedNeighbours(self, pair)

    def scores_added(self, pair: int, models: Models) -> np.ndarray:
        """(models, p): log B + log P(γ) with each term added; −∞ if it is in, or not allowed."""
        scores = np.zeros((len(models), self.problem.p))
        for flips in self.neighbours(pair).flips(models, drops=False):
            scores[flips.positions] = flips.added
        return scores

    def inclusion_from(self, pair: int, models: Models) -> np.ndarray:
        """(p) Rao-Blackwellised inclusion probabilities, from these posterior draws."""
        return self.neighbours(pair).inclusion(models)

    def inclusion_seconds(self, models: Models) -> float:
        """The nominal cost of `inclusion_from`."""
        bases = np.maximum(self.neighbours(0).base_counts(models) - 1, 1)
        each = bases * self.fit_seconds(models.sum(self.problem.widths) + 1)
        return float(self.problem.p * each.sum() + 1e-3 * len(models))

    def average_sample(
        self, pair: int, sample: ModelSample, posterior: Posterior, top: Ranking
    ) -> DrawnAverages | None:
        """What a result stores of a weighted sample of models. The default has no coefficients."""
        return averages.sample_alone(sample)

    def average_draws(
        self, pair: int, draws: Models, chain: np.ndarray, posterior: Posterior, top: Ranking
    ) -> DrawnAverages | None:
        """The same from equally weighted draws, each of which belongs to an independent `chain`."""
        return self.average_sample(pair, ModelSample.from_draws(draws), posterior, top)


class MarginalWithMoments(MarginalLikelihood):
    """Its `moments` give model-averaged coefficients, by `posterior.averaging`."""

    @abstractmethod
    def moments(self, prior: Prior, models: Models, exact: bool = False) -> ModelMoments: ...

    def average_sample(
        self, pair: int, sample: ModelSample, posterior: Posterior, top: Ranking
    ) -> DrawnAverages | None:
        if not self.problem.average:
            return averages.sample_alone(sample)
        rng = np.random.default_rng(pair)
        return averages.average_sample(self.fitter(pair), sample, posterior, rng)

    def average_draws(
        self, pair: int, draws: Models, chain: np.ndarray, posterior: Posterior, top: Ranking
    ) -> DrawnAverages | None:
        if not self.problem.average:
            return None
        exact = self.problem.method == "exact"
        rng, known = (
            np.random.default_rng(pair if exact else self.problem.seed),
            top if exact else None,
        )
        return averages.average_draws(self.neighbours(pair), draws, chain, posterior, rng, known)


class _FittedNeighbours(Neighbours):
    """Each neighbour is fitted on its own, with a warm start from its base."""

    def __init__(self, marginal: MarginalLikelihood, pair: int) -> None:
        super().__init__(marginal.fitter(pair))
        self._marginal = marginal
        self._known: dict[tuple[int, ...], tuple[float, np.ndarray]] = {}

    def flops(self, draws: Models) -> float:
        return _FLOPS_PER_SECOND * self._marginal.inclusion_seconds(draws) / len(draws)

    def flips(self, models: Models, drops: bool = True) -> Iterator[Flips]:
        for position, model in enumerate(models):
            if model not in self._known:
                self._known[model] = self._scores(np.array(model, np.int64))
            (own, flipped), held = self._known[model], np.array(model, np.intp)
            added, at = flipped[None].copy(), np.array([position])
            added[0, held] = -np.inf
            yield Flips(
                at, models[at], np.array([own]), added, Drops(0 * held, held, flipped[held])
            )

    def _scores(self, model: np.ndarray) -> tuple[float, np.ndarray]:
        """The model's own, and (p) that of the model with each term added or dropped."""
        scores, own = np.full(self.problem.p, -np.inf), 0.0
        for part in slices(self.problem.p, _FLIPS_AT_ONCE):
            terms = np.append(ABSENT, np.arange(part.start, part.stop))
            rows = blanked(np.tile(model, (len(terms), 1)), terms[:, None])
            rows = np.column_stack([rows, np.where(np.isin(terms, model), ABSENT, terms)])
            logs = self.fitter.log_prior(Models(np.sort(rows, axis=1)))
            used = np.append(0, 1 + np.flatnonzero(logs[1:] > -np.inf))
            starts = np.full((len(used), 3), -1)
            starts[1:, 0] = 0
            logs[used] += self._marginal.fit_related(self.fitter.prior, rows[used], starts)[0]
            own, scores[part] = logs[0], logs[1:]
        return own, scores
