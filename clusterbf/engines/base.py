"""The interface of an engine: one way through the models of a Problem."""

from typing import Protocol

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.posterior.estimate import Estimate
from clusterbf.posterior.records import Record
from clusterbf.problem.problem import Problem
from clusterbf.run.job import Job


class AnalysisJob(Job, Protocol):
    """A Job whose outcome is a Result. Its packed form names its engine, under "engine"."""

    @property
    def problem(self) -> Problem: ...


class Engine(Protocol):
    """Importing an engine is cheap: it imports its kernel only when it makes a job."""

    name: str

    def supports(self, problem: Problem) -> bool: ...

    def seconds(self, problem: Problem) -> float:
        """Its cost on one core, from counted work at nominal rates, so the same on any machine."""

    def job(self, problem: Problem, chunk_bits: int | None, say: Say) -> AnalysisJob:
        """With chunks of 2^`chunk_bits` models, or of its own choice."""

    def unpack_job(self, packed: Nested) -> AnalysisJob: ...

    def estimate(self, problem: Problem, record: Record) -> Estimate | None:
        """The posterior that a stored record gives, or None if it is another engine's."""
