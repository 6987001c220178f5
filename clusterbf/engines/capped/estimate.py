"""What a capped walk says of the posterior."""

from dataclasses import dataclass

import numpy as np

from clusterbf.engines.capped.draws import walk_again
from clusterbf.engines.common.estimate import EnumerationEstimate
from clusterbf.models import Models
from clusterbf.posterior.records import ChunkedRecord


@dataclass(frozen=True, eq=False)
class CappedEstimate(EnumerationEstimate):
    """Only new draws need the kernel."""

    record: ChunkedRecord

    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models:
        """A large result lacks the columns to walk again, so it shuffles and repeats its own."""
        problem, stored = self.problem, self.record.draws[pair]
        if problem.regression.large:
            return stored[rng.permutation(np.resize(rng.permutation(len(stored)), count))]
        whole = self.posterior(*problem.pairs[pair]).log_normalizer
        return walk_again(problem, pair, whole, count, int(rng.integers(1, 2**63)), workers)
