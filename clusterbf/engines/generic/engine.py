"""Enumeration by a separate fit of each model, where the least-squares kernels don't serve."""

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.engines.base import Engine
from clusterbf.engines.generic.job import GenericEnumeration, GenericEstimate
from clusterbf.engines.generic.plan import make_plan, nominal_seconds
from clusterbf.posterior.records import ChunkedRecord, Record
from clusterbf.problem.problem import Problem


class GenericEngine(Engine):
    name = GenericEnumeration.engine

    def supports(self, problem: Problem) -> bool:
        return problem.method == "exact" and not problem.weighed_by_least_squares

    def seconds(self, problem: Problem) -> float:
        return nominal_seconds(problem)

    def job(self, problem: Problem, chunk_bits: int | None, say: Say) -> GenericEnumeration:
        return GenericEnumeration(make_plan(problem, chunk_bits))

    def unpack_job(self, packed: Nested) -> GenericEnumeration:
        return GenericEnumeration.unpack(packed)

    def estimate(self, problem: Problem, record: Record) -> GenericEstimate | None:
        if isinstance(record, ChunkedRecord) and self.supports(problem):
            return GenericEstimate(problem, record)
        return None
