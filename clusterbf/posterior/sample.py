"""Weighted samples of models, which stand for the posterior in every Monte Carlo average.

A posterior mean E[f] = Σ π(γ) f(γ) is estimated by Σ w(γ) f(γ) over a `ModelSample`, and the
variance of that by Σ v(γ) (f(γ) − E[f])², where v(γ) is the sampling variance of the weight w(γ).
The weights are of three kinds:

- **Exact**: w = π and v = 0, where all the models are listed.
- **Frequency**: the top models keep their exact π, and the draws share the rest equally.
- **Horvitz-Thompson**: every sampled model keeps its exact π. The remaining mass, which is known,
  is shared in proportion to π(1 − q)/q, where q is the probability that the model was sampled.

`Strata` holds a Horvitz-Thompson sample for each of some terms, given that term's inclusion.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from clusterbf.models import ABSENT, Models
from clusterbf.posterior.model_sets import distinct, holds, indicators

MAX_TOP_MODELS = 2048
"""The most top models that enter a sample with their exact probabilities."""
UNLIKELY = 1 / 16
"""The inclusion probability below which draws alone say too little of a term."""
PROBABILITY_ERROR = 1e-5
"""The relative error of a model's probability from a Cholesky fit and an interpolated integral."""

_DRAWS_PER_CALIBRATED_TERM, _MAX_CALIBRATED_TERMS = 20, 100
_CONTROL_RIDGE = 1e-4
_TINY = 1e-300


class Adjustment(NamedTuple):
    """What control variates make of r quantities.

    shift      (r) to be added to their weighted means
    residuals  (models, r) what the controls don't explain, from which the new errors follow
    variance   (r) what the errors of the controls' own means add
    """

    shift: np.ndarray
    residuals: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True, eq=False)
class ModelSample:
    """Models with `weights` that add up to 1, and the sampling `variance` of each weight.

    `log_bayes_factor` has theirs, if the run that made the sample knew them.
    """

    models: Models
    weights: np.ndarray
    variance: np.ndarray
    log_bayes_factor: np.ndarray | None = None

    @classmethod
    def exact(cls, models: Models, scores: np.ndarray) -> Self:
        """All the models of some set, with their probabilities within it."""
        possible = scores > -np.inf
        weights = np.exp(scores[possible] - scores.max(initial=-np.inf))
        return cls(models[possible], weights / weights.sum(), np.zeros(len(weights)))

    @classmethod
    def from_draws(
        cls, draws: Models, top: Models | None = None, top_probability: np.ndarray | float = 0
    ) -> Self:
        """Frequency weights. Draws of the `top` models are left out, as those count exactly."""
        top = draws[:0] if top is None else top
        models, which = distinct(Models.joined([top, draws]))
        counts, weights = np.bincount(which), np.zeros(len(models))
        counts[which[: len(top)]], weights[which[: len(top)]] = 0, top_probability
        weights += counts / max(counts.sum(), 1) * max(1 - weights.sum(), 0)
        return cls._of_counts(models, weights, counts)

    @classmethod
    def _of_counts(cls, models: Models, weights: np.ndarray, counts: np.ndarray) -> Self:
        weights = weights / weights.sum()
        return cls(models, weights, (counts > 0) * weights**2 / np.maximum(counts, 1))

    def __len__(self) -> int:
        return len(self.models)

    @property
    def counts(self) -> np.ndarray:
        """How many independent draws each weight is worth, w²/v; 0 for an exact weight."""
        counts = np.zeros(len(self))
        return np.divide(self.weights**2, self.variance, counts, where=self.variance > 0).round()

    def given(self, term: int) -> Self:
        """The models that hold this term, with their weights given that."""
        held = (self.models.positions == term).any(axis=1) & (self.weights > 0)
        total = self.weights[held].sum()
        return type(self)(
            self.models[held], self.weights[held] / total, self.variance[held] / total**2
        )

    def calibrated(self, inclusion: np.ndarray, variance: np.ndarray) -> Self:
        """The draws' weights, changed least so that they reproduce known inclusion probabilities.

        This is linear calibration, on the terms that are often enough both in and out. It takes
        out of an average the part of its error that goes with single terms. Each probability
        counts for less, the greater its own `variance`.
        """
        counts, p = self.counts, len(inclusion)
        draws, sampled = int(counts.sum()), self.weights * (counts > 0)
        if not sampled.any():
            return self
        terms = self.models.positions[self.models.positions != ABSENT]
        times = np.bincount(terms, np.repeat(counts, self.models.sizes), p)
        times = np.minimum(times, draws - times)
        most = min(draws // _DRAWS_PER_CALIBRATED_TERM, _MAX_CALIBRATED_TERMS)
        terms = np.argsort(-times, kind="stable")[:most]
        terms = terms[times[terms] >= _DRAWS_PER_CALIBRATED_TERM]
        held = holds(self.models, terms, p)
        centred = held - sampled @ held / sampled.sum()
        penalty = np.diag((variance[terms] + 1e-16) * draws / sampled.sum())
        gram = (centred.T * sampled) @ centred + penalty
        shortfall = inclusion[terms] - self.weights @ held
        change = centred @ np.linalg.lstsq(gram, shortfall, rcond=1e-8)[0]
        return self._of_counts(self.models, self.weights + sampled * np.maximum(change, -1), counts)

    def control_variates(
        self,
        values: np.ndarray,
        controls: np.ndarray,
        means: np.ndarray,
        variances: np.ndarray | float = 0.0,
    ) -> Adjustment:
        """Regresses `values` (models, r) on `controls` (models, s), whose true `means` are known.

        `variances` are those of the known means. The regression keeps the controls' precision.
        """
        total, precision = self.variance.sum(), controls.dtype
        shortfall, share = means - self.weights @ controls, self.variance / total
        root = np.sqrt(share)[:, None]
        values, controls = values - share @ values, controls - share.astype(precision) @ controls
        scaled, variances = controls * root.astype(precision), variances + np.zeros(len(means))
        gram = scaled.T @ scaled + np.diag(variances / total)
        gram += np.diag(_CONTROL_RIDGE * gram.diagonal() + 1e-10)
        slopes = np.linalg.solve(gram, scaled.T @ (values * root).astype(precision))
        residuals = values - controls @ slopes.astype(precision)
        return Adjustment(shortfall @ slopes, residuals, variances @ slopes**2)

    def strata(self, terms: np.ndarray, p: int) -> "Strata":
        """The models of a Horvitz-Thompson sample that hold each term. Term p is in all of them."""
        remainder = self.variance / np.maximum(self.weights, _TINY)
        logs = np.log(np.maximum([self.weights - remainder, remainder], _TINY))
        return Strata.holding(self.models, terms, p, logs[0], logs[1])


class StratumWeights(NamedTuple):
    """By entry of some `Strata`.

    weight       its share of its term's inclusion probability
    remainder    the part of that which stands for models that were not sampled
    unexplained  the share of its stratum that rests on too few models to show its own error
    """

    weight: np.ndarray
    remainder: np.ndarray
    unexplained: np.ndarray


@dataclass(frozen=True, eq=False)
class Strata:
    """For each of some terms, a sample of the models that hold it. Term p stands for all models.

    The arrays go by entry, which is a `term` and a position `model` among the `models`.

    log_probability  log π of that model
    log_remainder    log π(1 − q)/q: the mass that it stands for beyond its own
    """

    models: Models
    term: np.ndarray
    model: np.ndarray
    log_probability: np.ndarray
    log_remainder: np.ndarray

    @classmethod
    def holding(
        cls,
        models: Models,
        terms: np.ndarray,
        p: int,
        log_probability: np.ndarray,
        log_remainder: np.ndarray,
    ) -> Self:
        """From one sample, whose arrays go by model."""
        everywhere = Models(np.column_stack([models.positions, np.full(len(models), p)]))
        model, place = indicators(everywhere, p + 1)[:, terms].nonzero()
        return cls(models, terms[place], model, log_probability[model], log_remainder[model])

    def weights(self, inclusion: np.ndarray) -> StratumWeights:
        """Horvitz-Thompson weights, calibrated to the terms' known `inclusion` probabilities."""
        inclusion, term = np.append(inclusion, 1), self.term

        def normalised(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Each entry's share of its stratum, and the log of each stratum's total."""
            peak = np.full(len(inclusion), -np.inf)
            np.maximum.at(peak, term, logs)
            values = np.exp(logs - peak[term])
            sums = np.maximum(np.bincount(term, values, len(inclusion)), 1)
            return values / sums[term], peak + np.log(sums)

        own, log_sampled = normalised(self.log_probability)
        remainder, log_estimated = normalised(self.log_remainder)
        log_inclusion = np.log(np.maximum(inclusion, _TINY))
        rest = -np.expm1(np.minimum(log_sampled - log_inclusion, 0))
        rest[rest < PROBABILITY_ERROR] = 0
        # What an unlikely term's models fail to stand for may be in models unlike any of them.
        estimated = np.exp(np.minimum(log_estimated - log_inclusion, 0))
        missed = np.minimum(np.abs(rest - estimated), rest) * (inclusion < UNLIKELY)
        unexplained = rest * np.bincount(term, remainder**2, len(inclusion)) + missed
        remainder *= rest[term]
        return StratumWeights(own * (1 - rest[term]) + remainder, remainder, unexplained[term])

    def hajek_weights(self) -> np.ndarray:
        """π/q, normalised within each stratum. They suit inclusion probabilities that are rough."""
        logs = np.logaddexp(self.log_probability, self.log_remainder)
        np.logaddexp.at(totals := np.full(self.term.max(initial=0) + 1, -np.inf), self.term, logs)
        return np.exp(logs - totals[self.term])

    def samples(self, inclusion: np.ndarray, terms: np.ndarray) -> dict[int, ModelSample]:
        """The sample given each of these terms. It is empty if no model here holds the term."""
        (weight, remainder, _), samples = self.weights(inclusion), {}
        for term in terms.tolist():
            own = np.flatnonzero((self.term == term) & (weight > 0))
            models = self.models[self.model[own]]
            samples[term] = ModelSample(models, weight[own], weight[own] * remainder[own])
        return samples


def log_remainder(log_probability: np.ndarray, log_rate: np.ndarray) -> np.ndarray:
    """log π(1 − q)/q for models that are sampled with q = 1 − exp(−λ), from log π and log λ."""
    rate = np.exp(np.clip(log_rate, -30, 6))
    return np.asarray(log_probability - np.where(log_rate < -30, log_rate, np.log(np.expm1(rate))))


def horvitz_thompson(
    models: Models, log_probability: np.ndarray, log_rate: np.ndarray, p: int
) -> ModelSample:
    """Distinct models of p terms, each of which was sampled with probability q = 1 − exp(−λ).

    Each keeps its exact probability π, and 1 − Σπ is spread in proportion to π(1 − q)/q.
    """
    logs = log_probability, log_remainder(log_probability, log_rate)
    weight, remainder, _ = Strata.holding(models, np.array([p]), p, *logs).weights(np.ones(p))
    return ModelSample(models, weight, weight * remainder)


@dataclass(frozen=True, eq=False)
class TopAndDraws:
    """Some top models and then some posterior draws, with their exact probabilities.

    models           the distinct ones
    which            for each top model and then each draw, its position among those
    top              the number of top models
    log_probability  log π of each distinct model
    """

    models: Models
    which: np.ndarray
    top: int
    log_probability: np.ndarray

    @classmethod
    def of(
        cls, top: Models, draws: Models, log_probability: Callable[[Models], np.ndarray]
    ) -> Self:
        models, which = distinct(Models.joined([top, draws]))
        return cls(models, which, len(top), log_probability(models))

    @property
    def draws(self) -> np.ndarray:
        """Each draw's position among the `models`."""
        return self.which[self.top :]

    @property
    def log_rate(self) -> np.ndarray:
        """log λ, for the expected number λ of draws of each model. A top model has λ = ∞."""
        log_rate = self.log_probability + np.log(len(self.draws))
        log_rate[self.which[: self.top]] = np.inf
        return np.asarray(log_rate)

    def strata(self, terms: np.ndarray, p: int) -> Strata:
        """The models that hold each of these terms. Term p is in all of them."""
        logs = self.log_probability, log_remainder(self.log_probability, self.log_rate)
        return Strata.holding(self.models, terms, p, *logs)

    def horvitz_thompson(self, p: int) -> ModelSample:
        """The distinct models, in their order."""
        return horvitz_thompson(self.models, self.log_probability, self.log_rate, p)

    def frequencies(self) -> ModelSample:
        """The same models with the draws' frequencies, for a normaliser that is only estimated."""
        weights = np.bincount(self.draws, minlength=len(self.models)) / len(self.draws)
        return ModelSample(self.models, weights, weights / len(self.draws))


def given_any(
    samples: dict[int, ModelSample], terms: list[int], inclusion: np.ndarray
) -> tuple[ModelSample, float]:
    """The sample given that any of these terms is in, and the probability of that.

    It pools the `samples` given each term. A model with several of them is shared among those.
    """
    parts = [samples[term] for term in terms]
    models, mass = Models.joined([part.models for part in parts]), inclusion[terms].clip(_TINY)
    scale = np.repeat(mass, list(map(len, parts))) / models.sum(
        np.isin(range(len(inclusion)), terms)
    )
    weights = np.concatenate([part.weights for part in parts])
    pooled = ModelSample(models, weights, np.concatenate([part.variance for part in parts]))
    if not len(pooled):
        return pooled, float(mass.max())
    total = weights @ scale
    scale /= total
    return replace(pooled, weights=weights * scale, variance=pooled.variance * scale**2), min(
        total, 1
    )
