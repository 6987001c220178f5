"""What SLURM's queue and the jobs' logs say of a run, for `status` and `submit --wait`."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from clusterbf.backends.slurm import logs
from clusterbf.backends.slurm.submissions import (
    LiveTasks,
    Submission,
    chunks_of,
    last_sent,
    live_tasks,
    slurm_folder,
    visible_tasks,
)
from clusterbf.errors import RunError
from clusterbf.run.status import EndedSubmission, QueueState

_ADVICE = {
    logs.TIME_LIMIT: " More --time would help.",
    logs.MEMORY: " More --memory would help.",
}
_MAX_FAILED_QUERIES = 10


def queue_state(out: Path) -> QueueState:
    """The state of the jobs for the result `out`. A silent controller gives only a note."""
    notes: list[str] = []
    live = visible_tasks(out, notes.append)
    answered, latest = not notes, last_sent(out)
    tasks = [task for _, task in live]
    running = [task for task in tasks if task.state == "RUNNING"]
    pending = [task for task in tasks if task.state == "PENDING"]
    if starts := [task.start for task in pending if task.start[:1].isdecimal()]:
        notes.append(f"SLURM expects the next task to start at {min(starts)}.")
    if live and latest and (retry := latest.attempt.retry):
        notes.append(f"This is retry {retry} of at most {latest.options()['retries']}.")
    if slurm_folder(out).exists():
        notes.append(f"Logs: {slurm_folder(out)}")
    return QueueState(
        states=[task.state for task in tasks],
        chunks=chunks_of(live),
        notes=notes,
        reasons=Counter(task.reason for task in pending),
        cores=sum(task.cpus for task in running if task.shard is not None),
        limit=min((task.left for task in running if task.left), default=None),
        blocked=blocked_message(live),
        ended=_ended(latest) if latest and answered and not live else EndedSubmission(),
    )


def _ended(submission: Submission) -> EndedSubmission:
    """Why a submission whose jobs have all left the queue didn't finish the run."""
    ended = EndedSubmission(
        submission.assignment["round"], (submission.folder / "jobs.json").stat().st_mtime
    )
    if submission.cancelled.exists():
        return ended._replace(cause="The run was cancelled.")
    if submission.given_up.exists():
        ended = ended._replace(cause=submission.given_up.read_text("utf-8"), failed=True)
    if found := logs.first_cause(submission):
        which, advice = "A task", _ADVICE.get(found.cause, "")
        if found.log == submission.log(None):
            which, advice = "The merge job", ""
        cause = f"{ended.cause} {which} did not finish. {found.cause}.{advice}".strip()
        ended = ended._replace(cause=cause, log=str(found.log))
    return ended


def blocked_message(live: LiveTasks) -> str:
    """Why some of the tasks can never start, and the remedy. Empty if all of them can."""
    reasons = sorted({task.reason for _, task in live if task.blocked})
    if not reasons:
        return ""
    change = "requests that the site allows"
    if all(re.search("requeue", reason, re.IGNORECASE) for reason in reasons):
        change = "the same requests or, if a node is at fault, with --sbatch=--exclude=NODE"
    # A sentence may hold the name of a partition or reservation, so only codes are searched.
    if any(re.fullmatch(r"\w*(Time|Wall)\w*", reason) for reason in reasons):
        change = "a shorter --time, or another --partition"
    elif reasons == ["PartitionConfig"]:
        # SLURM says no more than this until its next pass over the queue.
        change = "a shorter --time or fewer --cpus, or another --partition"
    return (
        f"SLURM will not start the jobs as they are: {', '.join(reasons)}. Repeat the submit "
        f"command with {change}. That replaces them."
    )


def until_idle(out: Path) -> Iterator[None]:
    """Yields repeatedly while the run has tasks in the queue. Raises if some can never start.

    Between two yields, at which the caller looks at files, it sleeps a thousandth of the time
    waited so far. It queries the controller far less often, with exponential backoff from 1 to 30
    seconds, and outlasts a few failed queries.
    """
    start, pause, failures = time.monotonic(), 1.0, 0
    while True:
        try:
            live, failures = live_tasks(out), 0
        except RunError:
            if (failures := failures + 1) > _MAX_FAILED_QUERIES:
                raise
        else:
            if not live:
                return
            if blocked := blocked_message(live):
                raise RunError(blocked)
        asked = time.monotonic()
        while (now := time.monotonic()) < asked + pause:
            yield
            time.sleep(min(max((now - start) / 1000, 0.05), 2))
        pause = min(1.5 * pause, 30)
