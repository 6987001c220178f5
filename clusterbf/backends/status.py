"""How far a run has come, on any backend, from its checkpoints and the SLURM queue."""

import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from clusterbf.backends.slurm.records import chunks_of, slurm_folder, visible_tasks
from clusterbf.engine.checkpoint import Checkpoints
from clusterbf.engine.plan import Plan
from clusterbf.engine.progress import counted, duration


@dataclass(frozen=True)
class Status:
    """Each chunk is done, running (in a live run, or a task in the queue) or missing.

    `state` is "finished", "running", "stopped", "unmerged" or "failed". `share_done` is a share of
    the work, and `seconds_left` is for one core. `jobs` counts the SLURM tasks in each state.
    """

    state: str
    models: int
    chunks: int
    done: int
    running: int = 0
    missing: int = 0
    share_done: float = 1.0
    seconds_left: float = 0.0
    jobs: dict[str, int] | None = None
    notes: tuple[str, ...] = ()

    def text(self) -> str:
        lines = [
            f"{self.state.capitalize()}: {self.share_done:.1%} of the work on "
            f"{self.models:,} models is done.",
            f"Chunks: {self.done:,} done, {self.running:,} running, {self.missing:,} missing.",
        ]
        if self.seconds_left:
            lines.append(f"Left: about {duration(self.seconds_left)} on one core.")
        if self.jobs:
            states = (f"{count} {state.lower()}" for state, count in self.jobs.items())
            lines.append(f"SLURM tasks: {', '.join(states)}.")
        return "\n".join([*lines, *self.notes])


def unfinished(store: Checkpoints, plan: Plan) -> Status:
    notes: list[str] = []
    live, in_use = visible_tasks(store.out, notes.append), store.in_use()
    survey = store.survey(plan)
    left = survey.missing
    missing = 0 if in_use else len(np.setdiff1d(left, chunks_of(live)))
    notes += [f"{path} is damaged: its work must be done again." for path in survey.damaged]
    if saved := [part.written for part in survey.parts]:
        notes.append(f"The last checkpoint is {duration(time.time() - max(saved))} old.")
    state = "running" if live or in_use else "stopped" if len(left) else "unmerged"
    if store.refusal.exists():
        state = "failed"
        notes.append(store.refusal.read_text("utf-8"))
    elif missing:
        notes.append(f"To run the {counted(missing, 'missing chunk')}, repeat the command.")
    elif state == "unmerged":
        notes.append("To write the result, run clusterbf merge.")
    if slurm_folder(store.out).exists():
        notes.append(f"Logs: {slurm_folder(store.out)}")
    seconds_left = float(plan.work[left].sum())
    return Status(
        state=state,
        models=plan.problem.models,
        chunks=plan.chunks,
        done=plan.chunks - len(left),
        running=len(left) - missing,
        missing=missing,
        share_done=1 - seconds_left / float(plan.work.sum()),
        seconds_left=seconds_left,
        jobs=dict(Counter(task.state for _, task in live)),
        notes=tuple(notes),
    )
