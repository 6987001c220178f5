"""Cancelling a run's SLURM jobs. A task saves a checkpoint on the SIGTERM that this sends it."""

import time
from pathlib import Path

from clusterbf._util.files import write_bytes
from clusterbf.backends.slurm import commands
from clusterbf.backends.slurm.submissions import (
    LiveTasks,
    job_numbers,
    jobs_of,
    live_tasks,
    submissions,
)
from clusterbf.errors import InputError

COMPLETION_TIMEOUT_SECONDS = 60.0
"""SLURM kills a task after KillWait, 30 seconds by default, but a lost node holds it longer."""
_POLL_SECONDS = 0.25


def cancel(out: Path) -> str:
    """Cancels every job for the result `out`, waits until they have saved, and returns a report."""
    if not commands.available() and any(each.sent for each in submissions(out)):
        raise InputError("There is no sbatch on the PATH. Cancel from a login node.")
    ended: LiveTasks = []
    deadline = time.monotonic() + COMPLETION_TIMEOUT_SECONDS
    # A merge job may be submitting more at this moment, so look again until nothing is left.
    while (live := live_tasks(out)) and time.monotonic() < deadline:
        first = min(each.number for each, _ in live)
        for each in submissions(out):
            if each.number >= first and not each.cancelled.exists():
                write_bytes(each.cancelled, b"")
        if new := [pair for pair in live if pair[1].job not in jobs_of(ended)]:
            commands.scancel(jobs_of(new))
            ended += new
        time.sleep(_POLL_SECONDS)
    if not ended:
        return f"SLURM has no job for {out}."
    return f"Cancelled {job_numbers(ended)}." + " SLURM is still ending them." * bool(live)


def tasks_after_completion(out: Path) -> LiveTasks:
    """The tasks in the queue, once those that are COMPLETING have saved their work and left."""
    deadline = time.monotonic() + COMPLETION_TIMEOUT_SECONDS
    while True:
        live = live_tasks(out)
        if all(task.state != "COMPLETING" for _, task in live) or time.monotonic() > deadline:
            return live
        time.sleep(_POLL_SECONDS)


def cancel_blocked(out: Path, live: LiveTasks) -> LiveTasks:
    """Cancels the jobs that can never start, and the merge jobs that would wait for them.

    Returns the tasks that are left in the queue.
    """
    blocked = {task.job for _, task in live if task.blocked}
    if not blocked:
        return live
    commands.scancel(jobs_of([(e, t) for e, t in live if t.job in blocked or t.shard is None]))
    return tasks_after_completion(out)
