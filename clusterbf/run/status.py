"""What `clusterbf status` reports: a run's progress, from its checkpoints and SLURM's queue."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clusterbf._util.messages import counted, duration
from clusterbf.run.checkpoints import RUN_WRITER, Checkpoints
from clusterbf.run.job import Round, share_done


class EndedSubmission(NamedTuple):
    """The last submission to SLURM, once all its jobs have left the queue.

    round   the fingerprint of the round that it was for
    sent    when it was submitted (Unix time)
    cause   why it ended with the run unfinished, as the file `log` shows
    failed  whether automatic resubmission has given up
    """

    round: str = ""
    sent: float = 0.0
    cause: str = ""
    failed: bool = False
    log: str | None = None


class QueueState(NamedTuple):
    """What the scheduler says of a run. The defaults stand for a run that doesn't use one.

    states   the state of each array task or merge job, such as "PENDING"
    chunks   the chunks that are assigned to those tasks
    reasons  the number of pending tasks, by SLURM's reason
    cores    the CPUs of the running array tasks
    limit    the seconds until the first running task reaches its time limit
    blocked  a message, if some task can never start
    """

    states: Sequence[str] = ()
    chunks: Sequence[int] = ()
    notes: Sequence[str] = ()
    reasons: Mapping[str, int] = {}
    cores: int = 0
    limit: float | None = None
    blocked: str = ""
    ended: EndedSubmission = EndedSubmission()


@dataclass(frozen=True)
class Status:
    """A run's progress. The fields are the keys of `status --json`.

    Each chunk of the current round is `done` (in a checkpoint), `running` (in a live run, or a task
    in the queue) or `missing`.

    state         "finished", "running", "blocked", "stopped", "unmerged" or "failed"
    share_done    the share of the whole run's estimated work
    seconds_left  the rest of that work on one core, at the speed that the run has measured
    jobs          the number of SLURM tasks, by state
    pending       the number of pending tasks, by SLURM's reason
    cause         why the run is not going on, as the file `log` shows
    """

    state: str
    chunks: int
    done: int
    running: int = 0
    missing: int = 0
    share_done: float = 1.0
    seconds_left: float = 0.0
    jobs: dict[str, int] | None = None
    notes: tuple[str, ...] = ()
    pending: dict[str, int] | None = None
    cores: int = 0
    seconds_to_limit: float | None = None
    cause: str | None = None
    log: str | None = None

    def text(self, subject: str) -> str:
        """The report for a terminal. `subject` says what the run covers, as in "1,024 models"."""
        waiting = self.state == "running" and set(self.jobs or ()) == {"PENDING"}
        state = "queued" if waiting else self.state
        held = "queued" if state in ("queued", "blocked") else "running"
        lines = [
            f"{state.capitalize()}: {self.share_done:.1%} of the work on {subject} is done.",
            f"Chunks: {self.done:,} done, {self.running:,} {held}, {self.missing:,} missing.",
        ]
        if self.seconds_left:
            left = f"Left: about {duration(self.seconds_left)} on one core"
            if self.cores > 1:
                shared = duration(self.seconds_left / self.cores)
                left += f", or {shared} on the {self.cores:,} that are running"
            lines.append(left + ".")
        lines += self.queue_lines()
        lines += filter(None, [self.cause, self.log and f"Its log: {self.log}"])
        return "\n".join([*lines, *self.notes])

    def queue_lines(self) -> list[str]:
        """The report's lines on SLURM's queue."""
        lines = []
        if self.jobs:
            states = (f"{count} {state.lower()}" for state, count in self.jobs.items())
            lines.append(f"SLURM tasks: {', '.join(states)}.")
        if self.pending:
            reasons = (f"{reason} ({count})" for reason, count in self.pending.items())
            lines.append(f"Pending for: {', '.join(reasons)}.")
        if self.seconds_to_limit:
            lines.append(f"The nearest time limit is in {duration(self.seconds_to_limit)}.")
        return lines


def round_status(store: Checkpoints, round: Round, queue: QueueState) -> Status:
    """The status of an unfinished run, whose current round is `round`."""
    in_use, inventory = store.in_use(), store.inventory(round)
    left, active = inventory.missing, in_use or bool(queue.states)
    missing = 0 if in_use else len(np.setdiff1d(left, queue.chunks))
    notes = [f"{path} is damaged: its work must be done again." for path in inventory.damaged]
    earlier, later = round.other_rounds
    if round.chunks and (round.number or later):
        notes.append(f"The chunks are of round {round.number + 1}. {round.job.aim(round.before)}.")
    if saved := [part.written for part in inventory.parts]:
        notes.append(f"The last checkpoint is {duration(time.time() - max(saved))} old.")

    # Why SLURM's jobs ended is beside the point once `clusterbf run` or another job has taken over.
    ended = queue.ended
    by_a_run = [part.written for part in inventory.parts if part.writer == RUN_WRITER]
    if in_use or max(by_a_run, default=0) > ended.sent or not round.of_same_run(ended.round):
        ended = EndedSubmission()

    state = "running" if active else "stopped" if len(left) else "unmerged"
    state = "blocked" if queue.blocked else "failed" if ended.failed else state
    cause = queue.blocked or ended.cause
    if store.input_error.exists():
        state, cause = "failed", store.input_error.read_text("utf-8")
    elif missing:
        notes.append(f"To run the {counted(missing, 'missing chunk')}, repeat the command.")
    elif not (len(left) or active):
        notes.append("To write the result, run clusterbf merge.")
    work_left = float(round.work[left].sum()) + later
    return Status(
        state=state,
        chunks=round.chunks,
        done=round.chunks - len(left),
        running=len(left) - missing,
        missing=missing,
        share_done=share_done(earlier + round.work_to_end - work_left, work_left),
        seconds_left=inventory.slowdown(round) * work_left,
        jobs=dict(Counter(queue.states)),
        notes=(*notes, *queue.notes),
        pending=dict(queue.reasons),
        cores=queue.cores,
        seconds_to_limit=queue.limit,
        cause=cause or None,
        log=ended.log,
    )
