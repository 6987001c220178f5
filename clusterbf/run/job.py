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
        partials = [job.receive(compute([i], hint, stop)) for i in range(chunks)]    # map
        total = job.conclude(total, job.merge(partials))                             # reduce
    outcome = job.finish(total)

The job alone decides on the chunks and on further rounds, and only from totals. So the outcome
doesn't depend on the backend or the number of workers, and a stopped run can resume on others.

A stopped run can also be handed to a *successor*: a job that differs only in its target precision.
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
from clusterbf.run.timing import UNTIMED, Timing, pooled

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

    @property
    def holds_gil(self) -> bool:
        """Whether the map step spends so long in Python that each core needs its own process."""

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

    def receive(self, partial: Any) -> Any:
        """What the driver keeps of a task's partial. Bulky output can go to disk here.

        Its files belong in the checkpoint folder, with names that start with `OUTPUT_PREFIX`.
        """

    def merge(self, partials: Sequence[Any]) -> Any:
        """The reduce step. It is associative and commutative, and `merge([])` is its identity."""

    def conclude(self, before: Any, whole: Any) -> Any:
        """The total after a round, given the partial `whole` of all its chunks."""

    def finish(self, total: Any) -> Outcome:
        """The outcome, from the total after the last round."""

    def provisional(self, total: Any) -> Outcome | None:
        """The outcome so far of a run that wants more rounds, or None if there is none yet."""

    def continued(self, total: Any) -> Any:
        """From the total of a job that differs only in its target precision, this job's own.

        That total may be of no rounds, or of all that the other job wanted.
        """

    def pack(self) -> Nested:
        """The job as arrays and text, for a checkpoint. `Checkpoints` is given the inverse."""

    def pack_partial(self, partial: Any) -> Nested:
        """A partial or a total as arrays and text."""

    def unpack_partial(self, packed: Nested) -> Any:
        """The inverse of `pack_partial`."""


class FinishedChunks(NamedTuple):
    """The numbers of some finished chunks of one round, their merged partial and their timing."""

    chunks: np.ndarray
    partial: Any
    timing: Timing = UNTIMED


class RunLabels(NamedTuple):
    """The hashes of the job that began a run. They label its files under any successor too."""

    analysis: str
    fingerprint: str


def share_done(done: float, left: float) -> float:
    """Of an unfinished run, so it is never shown as 100%: a job may want more than it forecast."""
    return min(done / (done + left), 0.999) if done else 0.0


@dataclass(frozen=True, eq=False)
class Round:
    """One map-reduce pass of a job, counted from 0.

    before     the total of the earlier rounds
    timing     of those rounds
    inherited  the run's labels, if they may be another job's
    successor  the job that takes over after this round, if any
    """

    job: Job
    number: int
    before: Any
    timing: Timing = UNTIMED
    inherited: RunLabels | None = None
    successor: Job | None = None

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

    @cached_property
    def other_rounds(self) -> tuple[float, float]:
        """The nominal seconds of the earlier rounds, and a forecast for the later ones."""
        earlier, later = self.job.other_rounds(self.before)
        if self.successor:
            later = max(self.skipped().work_to_end - float(self.work.sum()), 0.0)
        return earlier, later

    @property
    def work_to_end(self) -> float:
        """The nominal seconds of this round and the later ones."""
        return float(self.work.sum()) + self.other_rounds[1]

    @property
    def last_job(self) -> Job:
        """The job whose outcome the run will have."""
        return self.successor or self.job

    @property
    def labels(self) -> RunLabels:
        return self.inherited or RunLabels(self.job.analysis, self.job.fingerprint)

    @property
    def fingerprint(self) -> str:
        """Identifies this round of this run, in checkpoints and in SLURM submissions."""
        return f"{self.labels.fingerprint}/{self.number}"

    def of_same_run(self, fingerprint: str) -> bool:
        """Whether the round with that fingerprint belongs to the same run as this one."""
        return fingerprint.rpartition("/")[0] == self.labels.fingerprint

    def merge(self, parts: Sequence[FinishedChunks]) -> FinishedChunks:
        """The job's merge, with a record of which chunks went into it."""
        return FinishedChunks(
            np.concatenate([np.zeros(0, np.int64), *(part.chunks for part in parts)]),
            self.job.merge([part.partial for part in parts]),
            pooled(part.timing for part in parts),
        )

    def following(self, done: FinishedChunks) -> "Round":
        """The next round. Raises a RunError unless `done` holds each chunk exactly once."""
        if not np.array_equal(np.sort(done.chunks), np.arange(self.chunks)):
            raise RunError(
                f"The {self.chunks} chunks were not each counted once. No result was written."
            )
        total = self.job.conclude(self.before, done.partial) if self.chunks else self.before
        return self._next(total, pooled([self.timing, done.timing]))

    def skipped(self) -> "Round":
        """The next round, if this one is left out."""
        return self._next(self.before, self.timing)

    def _next(self, total: Any, timing: Timing) -> "Round":
        if job := self.successor:
            return Round(job, self.number + 1, job.continued(total), timing, self.labels)
        return Round(self.job, self.number + 1, total, timing, self.inherited)
