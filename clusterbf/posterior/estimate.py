"""What a result needs of an engine: the posterior over models, from the engine's record."""

from typing import Protocol

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.records import Averages, DrawnAverages, Posterior, Ranking, Record
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior


class Estimate(Protocol):
    """A finished run. `pair` is a position among the Problem's pairs of priors."""

    @property
    def record(self) -> Record:
        """What a result file stores."""

    @property
    def evaluated(self) -> np.ndarray:
        """The number of models of each size whose Bayes factors were computed."""

    def posterior(self, prior: Prior, model_prior: ModelPrior) -> Posterior:
        """Under a prior of the run. Raises an InputError if the record can't serve the pair."""

    def top(self, prior: Prior, model_prior: ModelPrior) -> Ranking:
        """The most probable models, best first, as far as the record settles them."""

    def averages(self, pair: int) -> Averages | DrawnAverages:
        """The model averages. Under least squares there are none unless the Problem asks."""

    def kept_draws(self, pair: int) -> Models:
        """Independent posterior draws that the run made, in a random order. There may be none."""

    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models:
        """So many posterior draws. This can cost another pass over the models."""
