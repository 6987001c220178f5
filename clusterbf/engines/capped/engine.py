"""Enumeration of the models of up to `max_size` terms, by Cholesky updates, for any p."""

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.engines.base import Engine
from clusterbf.engines.capped.cost import nominal_seconds
from clusterbf.engines.capped.job import CappedEnumeration, CappedEstimate
from clusterbf.engines.capped.planner import make_plan
from clusterbf.posterior.records import ChunkedRecord, Record
from clusterbf.problem.problem import Problem


class CappedEngine(Engine):
    name = CappedEnumeration.engine

    def supports(self, problem: Problem) -> bool:
        return problem.method == "exact" and problem.weighed_by_least_squares

    def seconds(self, problem: Problem) -> float:
        return nominal_seconds(problem)

    def job(self, problem: Problem, chunk_bits: int | None, say: Say) -> CappedEnumeration:
        return CappedEnumeration(make_plan(problem, chunk_bits))

    def unpack_job(self, packed: Nested) -> CappedEnumeration:
        return CappedEnumeration.unpack(packed)

    def estimate(self, problem: Problem, record: Record) -> CappedEstimate | None:
        if isinstance(record, ChunkedRecord) and self.supports(problem):
            return CappedEstimate(problem, record)
        return None
