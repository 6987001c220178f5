"""Ends a run's jobs. A task saves its work when it is told to end."""

import time
from pathlib import Path

from clusterbf._util.files import write_bytes
from clusterbf.backends.slurm import commands
from clusterbf.backends.slurm.records import Live, job_numbers, jobs_of, live_tasks, submissions
from clusterbf.errors import InputError

PATIENCE = 60.0
"""Seconds. SLURM kills a task after KillWait, 30 by default, but a lost node holds it longer."""


def cancel(out: Path) -> str:
    """Returns what it did, in words, once the tasks have saved."""
    if not commands.available() and any(each.sent for each in submissions(out)):
        raise InputError("There is no sbatch on the PATH. Cancel from a login node.")
    ended: Live = []
    deadline = time.monotonic() + PATIENCE
    # A merge job may be submitting more at this moment, so look again until nothing is left.
    while (live := live_tasks(out)) and time.monotonic() < deadline:
        first = min(each.number for each, _ in live)
        for each in submissions(out):
            if each.number >= first and not each.cancelled.exists():
                write_bytes(each.cancelled, b"")
        if new := [pair for pair in live if pair[1].job not in jobs_of(ended)]:
            commands.scancel(jobs_of(new))
            ended += new
        time.sleep(0.25)
    if not ended:
        return f"SLURM has no job for {out}."
    return f"Cancelled {job_numbers(ended)}." + " SLURM is still ending them." * bool(live)


def settled_tasks(out: Path) -> Live:
    """A task that was just cancelled is COMPLETING while it saves. Its chunks are soon free."""
    deadline = time.monotonic() + PATIENCE
    while True:
        live = live_tasks(out)
        if all(task.state != "COMPLETING" for _, task in live) or time.monotonic() > deadline:
            return live
        time.sleep(0.25)


def without_blocked(out: Path, live: Live) -> Live:
    """Cancels the jobs that can never start, and the merge jobs that would wait for them."""
    blocked = {task.job for _, task in live if task.blocked}
    if not blocked:
        return live
    commands.scancel(jobs_of([(e, t) for e, t in live if t.job in blocked or t.shard is None]))
    return settled_tasks(out)
