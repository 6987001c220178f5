"""Markov chain Monte Carlo over the models, for any family and any p."""

import math

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.engines.base import AnalysisJob, Engine
from clusterbf.engines.mcmc.estimate import McmcEstimate
from clusterbf.posterior.records import Record, SampleRecord
from clusterbf.problem.problem import Problem


class McmcEngine(Engine):
    """It serves the problems whose method is "sample": see `clusterbf.engines.mcmc`."""

    name = "mcmc"

    def supports(self, problem: Problem) -> bool:
        return problem.method == "sample"

    def seconds(self, problem: Problem) -> float:
        """It runs until it reaches a precision, so no count of work bounds it."""
        return math.inf

    def job(self, problem: Problem, chunk_bits: int | None, say: Say) -> AnalysisJob:
        from clusterbf.engines.mcmc.job import McmcJob

        return McmcJob.planned(problem)

    def unpack_job(self, packed: Nested) -> AnalysisJob:
        from clusterbf.engines.mcmc.job import McmcJob

        return McmcJob.unpack(packed)

    def estimate(self, problem: Problem, record: Record) -> McmcEstimate | None:
        if isinstance(record, SampleRecord) and self.supports(problem):
            return McmcEstimate(problem, record)
        return None
