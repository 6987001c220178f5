"""The record of what was submitted: a numbered folder RESULT.h5.slurm/N for each submission.

shard.sh, merge.sh         the batch scripts
shard-I.log, merge.log     their output
shards.json                the round, each shard's chunks, and the `Attempt`
options.json               the options with which to submit again
jobs.json                  SLURM's job numbers, once sbatch has given them
shard-I.done, cancelled, given-up.txt    markers: see `Submission`
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from clusterbf._util.files import write_bytes
from clusterbf._util.messages import Say
from clusterbf.backends.slurm import commands
from clusterbf.backends.slurm.commands import JobId, Task
from clusterbf.errors import InputError, RunError


def slurm_folder(out: Path) -> Path:
    return out.with_name(out.name + ".slurm")


class Attempt(NamedTuple):
    """Where a submission stands in a series of retries. A new round starts a new series.

    missing  the number of the round's chunks that were not saved when it was submitted
    retry    its number among the retries: 0 for the user's own submission, and for a new round's
    stalled  whether the attempt before it saved nothing
    faults   the kinds of permanent failure among that attempt's tasks
    """

    missing: int = 0
    retry: int = 0
    stalled: bool = False
    faults: Sequence[str] = ()


@dataclass(frozen=True)
class Submission:
    """One job array and its merge job for the result `out`, as their folder records them."""

    out: Path
    number: int

    @property
    def folder(self) -> Path:
        return slurm_folder(self.out) / str(self.number)

    @cached_property
    def assignment(self) -> dict[str, Any]:
        """The fingerprint of the "round", and for each of the "shards" its chunks."""
        return self._read("shards.json")

    @property
    def attempt(self) -> Attempt:
        return Attempt(**self.assignment.get("attempt", {}))

    @property
    def sent(self) -> bool:
        """Whether SLURM got it, which is not so after a dry run or a refusal."""
        return (self.folder / "jobs.json").exists()

    @property
    def cancelled(self) -> Path:
        """A marker file. Once it is there, none of the jobs starts work or submits more."""
        return self.folder / "cancelled"

    @property
    def given_up(self) -> Path:
        """The file in which the merge job says why it did not submit the rest."""
        return self.folder / "given-up.txt"

    def options(self) -> dict[str, Any]:
        """The options of the `submit` command, with which retries and later rounds are sent."""
        return dict(self._read("options.json"))

    def jobs(self) -> list[JobId]:
        """The array and the merge job; none after a dry run."""
        return [JobId(*job) for job in self._read("jobs.json")] if self.sent else []

    def has_merge_job(self) -> bool:
        return any(job.script.endswith("merge.sh") for job in self.jobs())

    def log(self, shard: int | None) -> Path:
        """A shard's log, or the merge job's for None. Under a backslash all shards share one."""
        if shard is None:
            return self.folder / "merge.log"
        shared = self.folder / "shard-%a.log"
        return shared if shared.exists() else self.folder / f"shard-{shard}.log"

    def done_mark(self, shard: int) -> Path:
        """A marker file, for waiting and for finding causes. Only checkpoints prove work done."""
        return self.folder / f"shard-{shard}.done"

    def write(self, name: str, content: Any) -> None:
        write_bytes(self.folder / name, json.dumps(content).encode())

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self.folder / name).read_bytes())
        except (OSError, ValueError) as error:
            raise RunError(
                f"Can't read {self.folder / name}: {error}. Delete its folder, and submit again."
            ) from None


LiveTasks = list[tuple[Submission, Task]]
"""Tasks that are in the queue, each with the submission that it belongs to."""


def submissions(out: Path) -> list[Submission]:
    """All the submissions for the result `out`, oldest first."""
    names = (path.name for path in slurm_folder(out).glob("*"))
    return [Submission(out, number) for number in sorted(map(int, filter(str.isdecimal, names)))]


def last_sent(out: Path) -> Submission | None:
    return next((each for each in reversed(submissions(out)) if each.sent), None)


def live_tasks(out: Path) -> LiveTasks:
    """The tasks for this result that are in the queue, as far as this machine can see."""
    owners = {job: each for each in submissions(out) for job in each.jobs()}
    if not owners or not commands.available():
        return []
    return [(owners[task.job], task) for task in commands.squeue(list(owners))]


def visible_tasks(out: Path, say: Say) -> LiveTasks:
    """`live_tasks`, or none if SLURM doesn't answer: for commands that are right either way."""
    try:
        return live_tasks(out)
    except RunError as error:
        say(f"The SLURM queue is taken to be empty. {error}")
        return []


def chunks_of(live: LiveTasks) -> list[int]:
    """The chunks that are assigned to these tasks."""
    return [
        chunk
        for each, task in live
        if task.shard is not None and task.shard < len(each.assignment["shards"])
        for chunk in each.assignment["shards"][task.shard]
    ]


def jobs_of(live: LiveTasks) -> list[JobId]:
    """The tasks' jobs, newest first, so that a merge job precedes the jobs that it waits for."""
    ordered = sorted(live, key=lambda pair: (-pair[0].number, pair[1].shard is not None))
    return list(dict.fromkeys(task.job for _, task in ordered))


def busy_error(out: Path, live: LiveTasks) -> InputError:
    """The error for a command that would disturb these tasks."""
    return InputError(
        f"SLURM is still working on {out}, as {job_numbers(live)}. "
        "Wait, use clusterbf cancel, or choose another --out."
    )


def job_numbers(live: LiveTasks) -> str:
    """For a message, as in "jobs 41 42"."""
    jobs = jobs_of(live)[::-1]
    return "job" + "s" * (len(jobs) > 1) + " " + " ".join(job.id for job in jobs)
