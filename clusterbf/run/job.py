"""All that the driver, the checkpoints and the backends know of the work that they carry out.

A job is done in *rounds*. A round is cut into *chunks*, numbered from 0, which can be done in any
order and anywhere. Some chunks come to a *partial*, and partials merge. Once a round is whole, the
job says from the total so far whether it wants another. So what is done never depends on the
workers, the backend, or a stop and a resume.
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
"""From chunks, a hint and a flag `stop` to their partial, or to None once `stop[0]` is set.

Any number of threads may call it at once.
"""


class Outcome(Protocol):
    def save(self, path: Path, force: bool) -> None: ...


class Job(Protocol):
    """It is pickled once for each worker. Partials and hints are pickled for each task."""

    @property
    def analysis(self) -> str:
        """A fingerprint of what is asked."""

    @property
    def fingerprint(self) -> str:
        """Of that, and of the cut into chunks."""

    @property
    def subject(self) -> str:
        """What it covers."""

    @property
    def advice(self) -> str:
        """What would shorten it, if it is too long."""

    @property
    def alternative(self) -> str:
        """A quicker way to offer beside a long forecast, or nothing."""

    def aim(self, before: Any) -> str:
        """What the round that follows the total `before` is for, for the forecast."""

    def work(self, before: Any) -> np.ndarray:
        """Rough seconds for each chunk of the round that follows the total `before`.

        There are none when the job is done.
        """

    def hint(self, before: Any, since: Any) -> Any:
        """What workers are told, from the total of the earlier rounds and of this one so far.

        `since` depends on timing, so it may spare work, but must not change the final total.
        """

    def compile(self, say: Say) -> None:
        """Fills the cache, so that the workers need not each compile."""

    def worker(self, say: Say) -> Compute:
        """Prepares to compute in this process."""

    def merge(self, partials: Sequence[Any]) -> Any:
        """In any order, and of none too."""

    def conclude(self, before: Any, whole: Any) -> Any:
        """The total after a round, from the one before it and the partial of all its chunks."""

    def finish(self, total: Any) -> Outcome: ...

    def pack(self) -> Nested:
        """For a checkpoint. Whoever opens the checkpoints supplies the inverse."""

    def pack_partial(self, partial: Any) -> Nested: ...

    def unpack_partial(self, packed: Nested) -> Any: ...


class Done(NamedTuple):
    """Some chunks of one round, and their partial."""

    chunks: np.ndarray
    partial: Any


@dataclass(frozen=True, eq=False)
class Round:
    """`before` is the total of the rounds before this one."""

    job: Job
    number: int
    before: Any

    @classmethod
    def first(cls, job: Job) -> "Round":
        return cls(job, 0, job.merge([]))

    @cached_property
    def work(self) -> np.ndarray:
        return self.job.work(self.before)

    @property
    def chunks(self) -> int:
        return len(self.work)

    @property
    def fingerprint(self) -> str:
        return f"{self.job.fingerprint}/{self.number}"

    def merge(self, parts: Sequence[Done]) -> Done:
        chunks = np.concatenate([np.zeros(0, np.int64), *(part.chunks for part in parts)])
        return Done(chunks, self.job.merge([part.partial for part in parts]))

    def following(self, done: Done) -> "Round":
        """The next round, which has no chunks if the job is done."""
        if not np.array_equal(np.sort(done.chunks), np.arange(self.chunks)):
            raise RunError(
                f"The {self.chunks} chunks were not each counted once. No result was written."
            )
        return Round(self.job, self.number + 1, self.job.conclude(self.before, done.partial))
