"""What a result stores of a generalised linear model's posterior: draws, and no rows."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from clusterbf.families.glm.posterior.theta import theta_matrix
from clusterbf.models import Models
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.records import DrawnAverages
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.hyperpriors import Continuous
from clusterbf.problem.problem import Problem

NORMAL_SCORES = np.linspace(-4, 4, 65)
"""A coefficient's quantiles are stored at the probabilities Φ of these."""
MEDIAN_AND_SD = ndtr([0, -1, 1])
"""Probabilities: the median's, and those of the ends of the central 68% interval."""


@dataclass(frozen=True, eq=False)
class ModelDraws:
    """Equally weighted draws of (model, g, θ), in a run for each of some models.

    counts     by model, its number of draws
    separated  by model, whether its maximum likelihood estimate is infinite
    g          by draw
    values     θ at each draw's own columns, one draw after another
    nuisance   by draw, the estimate given θ of a parameter that is profiled out; or else empty
    """

    models: Models
    counts: np.ndarray
    separated: np.ndarray
    g: np.ndarray
    values: np.ndarray
    nuisance: np.ndarray

    @property
    def model(self) -> np.ndarray:
        """By draw, its row of `models`."""
        return np.arange(len(self.counts)).repeat(self.counts)

    def theta(self, problem: Problem) -> csr_array:
        """(draws, k0 + c)."""
        return theta_matrix(problem, self.models[self.model], self.values)

    def heavy_tailed(self, prior: Prior) -> np.ndarray:
        """By draw, whether its model's posterior may have no mean.

        Along a separating direction the likelihood levels off and leaves the prior's tail, which
        for a mixture over g is as heavy as Cauchy's.
        """
        return np.asarray(self.separated[self.model] & isinstance(prior.hyperprior(1), Continuous))


@dataclass(frozen=True)
class GlmAverages(DrawnAverages):
    """What every format stores. `slopes` is E[θ], and `noise` is 0.

    positive    by coefficient, P(β > 0) given inclusion
    separating  minimal sets of terms that separate the outcomes
    """

    positive: np.ndarray
    separating: Models


@dataclass(frozen=True)
class PosteriorSample(GlmAverages):
    """The first three are by coefficient, given inclusion.

    positive_se   the Monte Carlo error of `positive`
    quantiles     (coefficients, NORMAL_SCORES)
    heavy_tailed  flags those whose `mean_given` is a median, and whose `variance_given` is the
                  square of half the central 68% interval
    joint         draws from the whole posterior
    singles       draws within the best model, and within the median probability model
    drawn_log_bayes_factor  of the models in `drawn`, or NaN
    best                    the best models, and the median probability model
    best_log_bayes_factor   (priors, best): theirs, under each prior of the run
    best_modes              their posterior modes, laid out as `ModelDraws.values`
    """

    positive_se: np.ndarray
    quantiles: np.ndarray
    heavy_tailed: np.ndarray
    joint: ModelDraws
    singles: ModelDraws
    drawn_log_bayes_factor: np.ndarray
    best: Models
    best_log_bayes_factor: np.ndarray
    best_modes: np.ndarray


def kept(view: ModelPosterior, purpose: str) -> GlmAverages:
    """The view's averages, which are there even if the run was not to average."""
    return cast(GlmAverages, view.estimate.averages(view.require_pair(purpose)))


def interpolated(quantiles: np.ndarray, probabilities: np.ndarray | list[float]) -> np.ndarray:
    """From rows of stored quantiles, linearly in the normal score."""
    last = len(NORMAL_SCORES) - 1
    place = np.interp(ndtri(probabilities), NORMAL_SCORES, np.arange(last + 1))
    below = np.minimum(place.astype(int), last - 1)
    low, high = quantiles[..., below], quantiles[..., below + 1]
    return np.asarray(low + (place - below) * (high - low))
