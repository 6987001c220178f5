"""A finished run under one pair of priors, in plain arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clusterbf._util.blas import one_thread
from clusterbf.errors import InputError
from clusterbf.families.gaussian.drawn import Drawn
from clusterbf.families.gaussian.mixture import Mixture, few, of_all, of_drawn
from clusterbf.models import Models
from clusterbf.posterior.estimate import (
    Averages,
    DrawnAverages,
    Errors,
    Estimate,
    Posterior,
    Ranking,
    Signs,
)
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.problem import Problem

Answers = Any
"""The family's answers to the questions that depend on it."""

_DRAWS = 20_000
_LEAST_OUT, _LEAST_OUT_SAMPLED = 1e-10, 1e-6
"""Of 1 − inclusion. The sampler keeps its probabilities in single precision."""
MANY_TERMS = 100
"""With more, a table or figure for reading keeps to the most probable."""


@dataclass(frozen=True, eq=False)
class View:
    """The pair need not be one of the run's, but the estimate must be able to serve it."""

    problem: Problem
    estimate: Estimate
    prior: Prior
    model_prior: ModelPrior
    answers_of: Callable[["View"], Answers]

    @property
    def names(self) -> tuple[str, str]:
        return self.prior.name, self.model_prior.name

    @cached_property
    def pair(self) -> int | None:
        return self.problem.position(self.prior, self.model_prior)

    @cached_property
    def posterior(self) -> Posterior:
        return self.estimate.posterior(self.prior, self.model_prior)

    @cached_property
    def top(self) -> Ranking:
        return self.estimate.top(self.prior, self.model_prior)

    @cached_property
    def errors(self) -> Errors:
        """Zero unless the models were sampled."""
        posterior = self.posterior
        return posterior.errors or Errors(0.0, 0 * posterior.inclusion, 0 * posterior.dimension, "")

    @property
    def sampled(self) -> bool:
        return self.problem.method == "sample"

    def most_probable(self, count: int) -> np.ndarray:
        """The positions of so many terms, the most probable first."""
        return np.argsort(-self.posterior.inclusion.round(12), kind="stable")[:count]

    @property
    def dimension_se(self) -> np.ndarray:
        return self._to_p(self.errors.dimension)

    @property
    def dimension(self) -> np.ndarray:
        """Users get every size from 0 to p, whatever the cap."""
        return self._to_p(self.posterior.dimension)

    @property
    def prior_dimension(self) -> np.ndarray:
        return self._to_p(self.model_prior.dimension)

    def _to_p(self, by_size: np.ndarray) -> np.ndarray:
        return np.pad(by_size, (0, self.problem.p + 1 - len(by_size)))

    @cached_property
    def refitted(self) -> Mixture:
        """The averages again, in the form that keeps their digits along any row."""
        if few(self.problem):
            return of_all(self.problem, self.prior, self.model_prior)
        pair, rng = self.require_pair("Coefficients"), np.random.default_rng(0)
        return of_drawn(
            self.problem, self.prior, self.estimate.draw_models(pair, _DRAWS, rng, None)
        )

    @cached_property
    def mixed(self) -> Drawn:
        """The models behind DrawnAverages, fitted."""
        averages = self.require_averages("Coefficients")
        assert isinstance(averages, DrawnAverages)
        return Drawn(self.problem, self.prior, averages.drawn, averages.weights)

    @cached_property
    def signs(self) -> Signs:
        """BLAS rounds otherwise on more threads, and these numbers are in every result's JSON."""
        with one_thread():
            return self.answers.signs()

    @cached_property
    def answers(self) -> Answers:
        """To the questions that depend on the family."""
        return self.answers_of(self)

    @cached_property
    def r_squared(self) -> float | None:
        """If the result has one."""
        with one_thread():
            return self.answers.r_squared() if self.averaged else None

    @property
    def mean_size(self) -> float:
        return float(self.posterior.inclusion.sum())

    @property
    def prior_mean_size(self) -> float:
        return float(self.model_prior.inclusion.sum())

    @property
    def inclusion_bayes_factors(self) -> np.ndarray:
        """Infinite where the chance of being out is lost in rounding, or among skipped models."""
        inside, before = self.posterior.inclusion, self.model_prior.inclusion
        outside, least = 1 - inside, _LEAST_OUT_SAMPLED if self.sampled else _LEAST_OUT
        if self.averaged and isinstance(averages := self.require_averages(""), Averages):
            outside, least = np.diag(averages.only), 1e-240
        outside = np.where(outside > max(least, self.posterior.omitted_mass_bound), outside, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = inside / outside * (1 - before) / before
        return np.where((before > 0) & (before < 1 - _LEAST_OUT), factors, np.nan)

    @property
    def top_proved(self) -> int:
        """How many of the first in `top` no skipped model can be above."""
        proved = np.count_nonzero(self.top.score >= self.posterior.omitted_score)
        return 0 if self.sampled else int(proved)

    @property
    def median_model(self) -> Models:
        return Models.from_flags(self.posterior.inclusion[None] > 0.5)

    @property
    def averaged(self) -> bool:
        return self.problem.average and self.pair is not None

    @property
    def averaged_by_draws(self) -> bool:
        averages = self.require_averages("") if self.averaged else None
        return isinstance(averages, DrawnAverages) and bool(averages.mean_se.any())

    def probability(self, score: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(score - self.posterior.log_normalizer, 0))

    def score(self, ranked: Ranking) -> np.ndarray:
        """Under this pair, of models that were ranked under any."""
        log_bayes_factor = self.answers.log_bayes_factors(ranked)
        return log_bayes_factor + self.model_prior.log_probability(ranked.models)

    def terms(self, models: Models) -> list[tuple[str, ...]]:
        return [tuple(map(self.problem.terms.__getitem__, model)) for model in models]

    def require_top(self) -> Ranking:
        if len(self.top) == 0:
            raise InputError(self.short_top())
        return self.top

    def require_pair(self, purpose: str) -> int:
        if self.pair is None:
            raise InputError(
                f"{purpose} need a pass over the models under the model prior "
                f"{self.model_prior.name}, which was not part of this run. Add it with "
                "--model-prior (model_prior= in Python) and run again."
            )
        return self.pair

    def require_averages(self, purpose: str) -> Averages | DrawnAverages:
        if not self.problem.average:
            raise InputError(
                f"{purpose} need model averaging, which this run did not do. Run it again, without "
                "--no-average or with --average (average=True in Python)."
            )
        return self.estimate.averages(self.require_pair(purpose))

    def short_top(self) -> str:
        """What to tell a user whose model prior the stored top K can't fully answer for."""
        count = len(self.top)
        known = f"settle only the top {count:,}" if count else "can't tell which models are best"
        return (
            f"Under the model prior {self.model_prior.name}, the stored models {known}. For more, "
            "run again with that --model-prior, or with a larger --top."
        )


def label(terms: tuple[str, ...]) -> str:
    """A model as text."""
    return " + ".join(terms) or "(null model)"
