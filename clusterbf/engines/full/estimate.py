"""The posterior after a full enumeration."""

from dataclasses import dataclass

import numpy as np

from clusterbf.engines.common.estimate import EnumerationEstimate
from clusterbf.models import Models
from clusterbf.posterior.records import FullRecord


@dataclass(frozen=True, eq=False)
class FullEstimate(EnumerationEstimate):
    """Only further draws need the kernel, so it is imported for those alone."""

    record: FullRecord

    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models:
        from clusterbf.engines.full.draws import draw_models

        log_normalizer = self.posterior(*self.problem.pairs[pair]).log_normalizer
        return draw_models(
            self.problem, self.record.subtrees, pair, log_normalizer, count, rng, workers
        )
