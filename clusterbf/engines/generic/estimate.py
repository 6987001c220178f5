"""What the walk through a logistic or Poisson regression's models says of the posterior."""

from dataclasses import dataclass

import numpy as np

from clusterbf.enumeration.estimate import Summed
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior
from clusterbf.results.estimate import DrawnAverages
from clusterbf.results.store.records import CappedRecord


@dataclass(frozen=True, eq=False)
class FittedWalk(Summed):
    record: CappedRecord

    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models:
        """From the run's weighted sample."""
        sample = self.record.averages[pair]
        assert isinstance(sample, DrawnAverages)
        return sample.drawn[rng.choice(len(sample.drawn), count, p=sample.weights)]

    def refit(self, prior: Prior, models: Models) -> np.ndarray:
        from clusterbf.families.glm.fitting.weighing import ByFitting

        return ByFitting(self.problem).exactly(prior, models)
