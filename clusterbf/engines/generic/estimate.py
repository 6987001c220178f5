"""What the walk through a logistic or Poisson regression's models says of the posterior."""

from dataclasses import dataclass

import numpy as np

from clusterbf.engines.common.estimate import EnumerationEstimate
from clusterbf.models import Models
from clusterbf.posterior.estimate import DrawnAverages
from clusterbf.posterior.records import ChunkedRecord


@dataclass(frozen=True, eq=False)
class GenericEstimate(EnumerationEstimate):
    record: ChunkedRecord

    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models:
        """From the run's weighted sample."""
        sample = self.record.averages[pair]
        assert isinstance(sample, DrawnAverages)
        return sample.drawn[rng.choice(len(sample.drawn), count, p=sample.weights)]
