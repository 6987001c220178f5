"""Evaluating further models under one pair of priors, through whatever a family supplies."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.moments import ModelMoments
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.problem import Problem


class MarginalFits(Protocol):
    """The part of `families.marginal.MarginalLikelihood` that the estimators here call."""

    @property
    def problem(self) -> Problem: ...

    def fit_seconds(self, columns: np.ndarray | float) -> np.ndarray: ...

    def log_bayes_factors(self, prior: Prior, models: Models) -> np.ndarray: ...

    def approximate_log_bayes_factors(self, prior: Prior, models: Models) -> np.ndarray: ...

    def moments(self, prior: Prior, models: Models, exact: bool = False) -> ModelMoments: ...


@dataclass(frozen=True, eq=False)
class ModelFitter:
    """Scores, probabilities and moments of any models, to about six digits."""

    marginal: MarginalFits
    prior: Prior
    model_prior: ModelPrior

    @property
    def problem(self) -> Problem:
        return self.marginal.problem

    @property
    def size_cap(self) -> int:
        """The largest size that has any prior probability."""
        return int(np.flatnonzero(np.isfinite(self.model_prior.by_size))[-1])

    def log_prior(self, models: Models) -> np.ndarray:
        """log P(γ), which is −∞ for a model that is not allowed."""
        logs = np.full(len(models), -np.inf)
        if (allowed := self.problem.space.allows(models)).any():
            logs[allowed] = self.model_prior.log_probability(models[allowed])
        return logs

    def possible(self, models: Models) -> np.ndarray:
        """Flags the models that have any prior probability."""
        return self.log_prior(models) > -np.inf

    def scores(self, models: Models) -> np.ndarray:
        """log B(γ) + log P(γ). A model with no prior probability is not fitted."""
        scores = self.log_prior(models)
        if (possible := scores > -np.inf).any():
            fitted = self.marginal.approximate_log_bayes_factors(self.prior, models[possible])
            scores[possible] += fitted
        return scores

    def moments(self, models: Models, exact: bool = False) -> ModelMoments:
        return self.marginal.moments(self.prior, models, exact)

    def scores_of(self, fitted: ModelMoments) -> np.ndarray:
        """The scores of allowed models that are fitted already."""
        return np.asarray(fitted.log_bayes_factor + self.model_prior.log_probability(fitted.models))
