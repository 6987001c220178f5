"""The interface of an engine: one way to compute the posterior over the models of a Problem.

An engine says what it supports and what that would cost, makes the Job that the driver carries out,
and reads its own kind of stored record. No engine imports another, and `choice` alone knows them
all.
"""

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

    def supports(self, problem: Problem) -> bool:
        """Whether it can do this problem, by the problem's `method`."""

    def seconds(self, problem: Problem) -> float:
        """Its cost on one core, from counted work at nominal rates, so the same on any machine."""

    def job(self, problem: Problem, chunk_bits: int | None, say: Say) -> AnalysisJob:
        """The job, with chunks of 2^`chunk_bits` models, or of the engine's own choice."""

    def unpack_job(self, packed: Nested) -> AnalysisJob:
        """The inverse of its job's `pack`."""

    def estimate(self, problem: Problem, record: Record) -> Estimate | None:
        """The posterior that a stored record gives, or None if it is another engine's."""
