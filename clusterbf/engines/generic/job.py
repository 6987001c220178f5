"""The generic enumeration as a Job, and the posterior that it leaves."""

from dataclasses import dataclass

import numpy as np

from clusterbf._util.messages import Say
from clusterbf.engines.common.estimate import EnumerationEstimate
from clusterbf.engines.common.job import Enumeration
from clusterbf.engines.common.partial import PartialSums
from clusterbf.engines.generic.enumerator import GenericEnumerator
from clusterbf.engines.generic.plan import GenericPlan
from clusterbf.errors import InputError
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.posterior.records import ChunkedRecord, DrawnAverages, EnumerationRecord
from clusterbf.problem.problem import Problem
from clusterbf.result import Result


@dataclass(frozen=True, eq=False)
class GenericEstimate(EnumerationEstimate):
    record: ChunkedRecord

    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models:
        """Resamples the run's weighted sample, as a result has no rows to fit models again."""
        sample = self.record.averages[pair] if self.record.averages else None
        if not isinstance(sample, DrawnAverages):
            raise InputError("This result holds no sample of models to draw from.")
        return sample.drawn[rng.choice(len(sample.drawn), count, p=sample.weights)]


class GenericEnumeration(Enumeration[GenericPlan]):
    engine, plan_type = "generic", GenericPlan
    alternative = "--method sample would estimate the same posterior, with standard errors."

    def compile(self, say: Say) -> None:
        marginal_likelihood_of(self.problem).compile(say, for_chains=False)

    def enumerator(self) -> GenericEnumerator:
        return GenericEnumerator(self.plan)

    def result(
        self, problem: Problem, record: EnumerationRecord, total: PartialSums, shift: np.ndarray
    ) -> Result:
        """A large regression keeps no columns if it only steered the family's own fits."""
        chunked = ChunkedRecord(**vars(record), chunks=self.plan.chunks)
        if not problem.likelihood.least_squares:
            problem = problem.restricted_to(np.zeros(0, int))
        return Result(problem, GenericEstimate(problem, chunked))
