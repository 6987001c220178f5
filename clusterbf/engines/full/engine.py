"""Full enumeration of up to 62 terms, by updates of a QR factorisation along a binary tree."""

from typing import cast

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.engines.base import AnalysisJob, Engine
from clusterbf.engines.full.cost import nominal_seconds
from clusterbf.engines.full.estimate import FullEstimate
from clusterbf.models import TERMS_IN_A_WORD
from clusterbf.posterior.records import FullRecord, Record
from clusterbf.problem.problem import Problem


class FullEngine(Engine):
    name = "full"

    def supports(self, problem: Problem) -> bool:
        narrow = problem.p <= TERMS_IN_A_WORD and not problem.regression.large
        return problem.method == "exact" and problem.likelihood.least_squares and narrow

    def seconds(self, problem: Problem) -> float:
        return nominal_seconds(problem)

    def job(self, problem: Problem, chunk_bits: int | None, say: Say) -> AnalysisJob:
        from clusterbf.engines.full.job import FullEnumeration

        return FullEnumeration.planned(problem, chunk_bits, say)

    def unpack_job(self, packed: Nested) -> AnalysisJob:
        from clusterbf.engines.full.job import FullEnumeration

        return FullEnumeration.unpack(packed)

    def estimate(self, problem: Problem, record: Record) -> FullEstimate | None:
        own = isinstance(record, FullRecord) and self.supports(problem)
        return FullEstimate(problem, cast(FullRecord, record)) if own else None
