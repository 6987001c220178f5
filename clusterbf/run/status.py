"""How far a run has come, on any backend, from its checkpoints and a scheduler's queue."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clusterbf._util.messages import counted, duration
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.job import Round


class Ended(NamedTuple):
    """Why the jobs `sent` for a `round` are gone. They `failed` if to send more was in vain."""

    round: str = ""
    sent: float = 0.0
    cause: str = ""
    failed: bool = False
    log: str | None = None


class Queued(NamedTuple):
    """The state of each task in the queue, the chunks that they hold, and notes.

    reasons  how many tasks are pending for each
    cores    of the tasks that are running, and `limit` the seconds until the first one's time is up
    blocked  why some can never start
    """

    states: Sequence[str] = ()
    chunks: Sequence[int] = ()
    notes: Sequence[str] = ()
    reasons: Mapping[str, int] = {}
    cores: int = 0
    limit: float | None = None
    blocked: str = ""
    ended: Ended = Ended()


@dataclass(frozen=True)
class Status:
    """Each chunk is done, running (in a live run, or a task in the queue) or missing.

    `state` is "finished", "running", "blocked", "stopped", "unmerged" or "failed". `share_done` is
    a share of the work, and `seconds_left` is for one core. `jobs` counts the SLURM tasks in each
    state, and `pending` those that wait for each reason. `cause` says why the run is not going on.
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


def unfinished(store: Checkpoints, round: Round, queued: Queued) -> Status:
    live, in_use, survey = queued.states, store.in_use(), store.survey(round)
    left = survey.missing
    missing = 0 if in_use else len(np.setdiff1d(left, queued.chunks))
    notes = [f"{path} is damaged: its work must be done again." for path in survey.damaged]
    if round.number:
        notes.append(f"The shares are of round {round.number + 1}. {round.job.aim(round.before)}.")
    if saved := [part.written for part in survey.parts]:
        notes.append(f"The last checkpoint is {duration(time.time() - max(saved))} old.")
    state = "running" if live or in_use else "stopped" if len(left) else "unmerged"
    ended = queued.ended
    own = [part.written for part in survey.parts if part.path.name.startswith("part-run-")]
    taken_over = in_use or max(own, default=0) > ended.sent
    if taken_over or ended.round.rpartition("/")[0] != round.job.fingerprint:
        ended = Ended()
    cause = queued.blocked or ended.cause
    state = "blocked" if queued.blocked else "failed" if ended.failed else state
    if store.refusal.exists():
        state, cause = "failed", store.refusal.read_text("utf-8")
    elif missing:
        notes.append(f"To run the {counted(missing, 'missing chunk')}, repeat the command.")
    elif not (len(left) or live or in_use):
        notes.append("To write the result, run clusterbf merge.")
    seconds_left = float(round.work[left].sum())
    return Status(
        state=state,
        chunks=round.chunks,
        done=round.chunks - len(left),
        running=len(left) - missing,
        missing=missing,
        share_done=1 - seconds_left / float(round.work.sum()),
        seconds_left=seconds_left,
        jobs=dict(Counter(live)),
        notes=(*notes, *queued.notes),
        pending=dict(queued.reasons),
        cores=queued.cores,
        seconds_to_limit=queued.limit,
        cause=cause or None,
        log=ended.log,
    )
