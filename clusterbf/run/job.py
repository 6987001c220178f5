"""The interface between a computation and what runs it: an iterated map-reduce.

The driver, the checkpoints and the backends know a computation only as a `Job`. Its words:

round    One map-reduce pass. The full enumeration has one. A sampler has as many as its target
         precision needs.
chunk    The smallest unit of a round's work, numbered from 0. Chunks are independent, so they can
         be computed in any order and on any machine.
task     Some chunks that are sent to a worker in one message.
partial  The partial result of some chunks. Partials merge, in any order and any grouping.
total    The state that one round hands to the next.
hint     What the driver tells workers with each task, such as a bound for pruning.

Run serially, a job is:

    total, compute = job.merge([]), job.worker(say)
    while chunks := len(job.work(total)):
        hint = job.hint(total, job.merge([]))
        partials = [compute([chunk], hint, stop) for chunk in range(chunks)]     # map
        total = job.conclude(total, job.merge(partials))                         # reduce
    outcome = job.finish(total)

The job alone decides on the chunks and on further rounds, and only from totals. So the outcome
doesn't depend on the backend or the number of workers, and a stopped run can resume on others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.errors import RunError

Compute = Callable[[Sequence[int], Any, np.ndarray], Any]
"""The map step: `compute(chunks, hint, stop)` returns the chunks' partial.

`stop` is an int64 array of shape (1,), so that compiled code can poll it. Once it is not zero,
the call may return None at once. Any number of threads may call the function at the same time.
"""


class Outcome(Protocol):
    """What a finished job gives. For an analysis it is a Result."""

    def save(self, path: Path, force: bool) -> None:
        """Writes it in one step. Only with `force` may that replace another analysis."""


class Job(Protocol):
    """A map-reduce computation. In its methods, `before` is the total of the earlier rounds.

    The job is pickled once for each worker process. Partials and hints are pickled for each task.
    """

    @property
    def analysis(self) -> str:
        """A hash of the data and settings. Checkpoints of another analysis are refused."""

    @property
    def fingerprint(self) -> str:
        """A hash of the analysis and its division into chunks. Partials merge only within one."""

    @property
    def subject(self) -> str:
        """What it covers, for messages, as in "65,536 models of 16 terms"."""

    @property
    def advice(self) -> str:
        """The options that would shorten it, for a forecast of several days."""

    @property
    def alternative(self) -> str:
        """A sentence that offers a quicker method beside a long forecast. It may be empty."""

    def aim(self, before: Any) -> str:
        """What the next round is for, as in "Warming up". The forecast starts with it."""

    def work(self, before: Any) -> np.ndarray:
        """(chunks,) the estimated seconds of each chunk of the next round. Empty at the end."""

    def other_rounds(self, before: Any) -> tuple[float, float]:
        """The seconds of the earlier rounds, and a forecast for those after the next one."""

    def hint(self, before: Any, since: Any) -> Any:
        """What workers are told with a task. `since` is this round's partial so far.

        `since` depends on timing, so it may save work, but must not change the round's total.
        """

    def compile(self, say: Say) -> None:
        """Fills the cache of compiled kernels, so that the workers need not each compile."""

    def worker(self, say: Say) -> Compute:
        """Sets up the map step in this process."""

    def merge(self, partials: Sequence[Any]) -> Any:
        """The reduce step. It is associative and commutative, and `merge([])` is its identity."""

    def conclude(self, before: Any, whole: Any) -> Any:
        """The total after a round, given the partial `whole` of all its chunks."""

    def finish(self, total: Any) -> Outcome:
        """The outcome, from the total after the last round."""

    def provisional(self, total: Any) -> Outcome | None:
        """The outcome so far of a run that wants more rounds, or None if there is none yet."""

    def continued(self, total: Any) -> Any:
        """From the total of a job that differs only in its target precision, this job's own."""

    def pack(self) -> Nested:
        """The job as arrays and text, for a checkpoint. `Checkpoints` is given the inverse."""

    def pack_partial(self, partial: Any) -> Nested:
        """A partial or a total as arrays and text."""

    def unpack_partial(self, packed: Nested) -> Any:
        """The inverse of `pack_partial`."""


class FinishedChunks(NamedTuple):
    """The numbers of some finished chunks of one round, and their merged partial."""

    chunks: np.ndarray
    partial: Any


@dataclass(frozen=True, eq=False)
class Round:
    """One map-reduce pass of a job, counted from 0. `before` is the total of the earlier ones."""

    job: Job
    number: int
    before: Any

    @classmethod
    def first(cls, job: Job) -> "Round":
        return cls(job, 0, job.merge([]))

    @cached_property
    def work(self) -> np.ndarray:
        """(chunks,) each chunk's estimated seconds on one core."""
        return self.job.work(self.before)

    @property
    def chunks(self) -> int:
        """Their number. It is 0 once the job needs no further round."""
        return len(self.work)

    @property
    def fingerprint(self) -> str:
        """Identifies this round of this job, in checkpoints and in SLURM submissions."""
        return f"{self.job.fingerprint}/{self.number}"

    def of_same_job(self, fingerprint: str) -> bool:
        """Whether the round with that fingerprint belongs to the same job as this one."""
        return fingerprint.rpartition("/")[0] == self.job.fingerprint

    def merge(self, parts: Sequence[FinishedChunks]) -> FinishedChunks:
        """The job's merge, with a record of which chunks went into it."""
        chunks = np.concatenate([np.zeros(0, np.int64), *(part.chunks for part in parts)])
        return FinishedChunks(chunks, self.job.merge([part.partial for part in parts]))

    def following(self, done: FinishedChunks) -> "Round":
        """The next round. Raises a RunError unless `done` holds each chunk exactly once."""
        if not np.array_equal(np.sort(done.chunks), np.arange(self.chunks)):
            raise RunError(
                f"The {self.chunks} chunks were not each counted once. No result was written."
            )
        return Round(self.job, self.number + 1, self.job.conclude(self.before, done.partial))
