"""Enumeration by a separate fit of each model, for any family."""

from typing import cast

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.engines.base import AnalysisJob, Engine
from clusterbf.engines.generic.cost import nominal_seconds
from clusterbf.engines.generic.estimate import GenericEstimate
from clusterbf.posterior.records import ChunkedRecord, Record
from clusterbf.problem.problem import Problem


class GenericEngine(Engine):
    name = "generic"

    def supports(self, problem: Problem) -> bool:
        return problem.method == "exact" and not problem.likelihood.least_squares

    def seconds(self, problem: Problem) -> float:
        return nominal_seconds(problem)

    def job(self, problem: Problem, chunk_bits: int | None, say: Say) -> AnalysisJob:
        from clusterbf.engines.generic.job import GenericEnumeration

        return GenericEnumeration.planned(problem, chunk_bits, say)

    def unpack_job(self, packed: Nested) -> AnalysisJob:
        from clusterbf.engines.generic.job import GenericEnumeration

        return GenericEnumeration.unpack(packed)

    def estimate(self, problem: Problem, record: Record) -> GenericEstimate | None:
        own = isinstance(record, ChunkedRecord) and self.supports(problem)
        return GenericEstimate(problem, cast(ChunkedRecord, record)) if own else None
