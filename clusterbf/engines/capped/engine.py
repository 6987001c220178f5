"""Enumeration of the models of up to `max_size` terms, by Cholesky updates, for any p."""

from typing import cast

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.engines.base import AnalysisJob, Engine
from clusterbf.engines.capped.cost import nominal_seconds
from clusterbf.engines.capped.estimate import CappedEstimate
from clusterbf.posterior.records import ChunkedRecord, Record
from clusterbf.problem.problem import Problem


class CappedEngine(Engine):
    name = "capped"

    def supports(self, problem: Problem) -> bool:
        return problem.method == "exact" and problem.likelihood.least_squares

    def seconds(self, problem: Problem) -> float:
        return nominal_seconds(problem)

    def job(self, problem: Problem, chunk_bits: int | None, say: Say) -> AnalysisJob:
        from clusterbf.engines.capped.job import CappedEnumeration

        return CappedEnumeration.planned(problem, chunk_bits, say)

    def unpack_job(self, packed: Nested) -> AnalysisJob:
        from clusterbf.engines.capped.job import CappedEnumeration

        return CappedEnumeration.unpack(packed)

    def estimate(self, problem: Problem, record: Record) -> CappedEstimate | None:
        own = isinstance(record, ChunkedRecord) and self.supports(problem)
        return CappedEstimate(problem, cast(ChunkedRecord, record)) if own else None
