"""Why a SLURM job ended early, read from its log. The queue forgets a job within minutes."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clusterbf.backends.slurm.submissions import Submission

TIME_LIMIT, PREEMPTED = "It reached its time limit", "It was preempted"
MEMORY = "It ran out of memory"
_SILENT = "It ended without a message, as when its node is lost or it is killed"
_UNSTARTED = "It never started, or could not write its log"
_TAIL_BYTES = 2**16

# What slurmstepd writes, the cause that it shows, and whether that is permanent.
_LOG_PATTERNS = (
    ("DUE TO TIME LIMIT", TIME_LIMIT, False),
    ("DUE TO PREEMPTION", PREEMPTED, False),
    ("DUE TO NODE FAILURE", "Its node failed", False),
    ("DUE TO JOB REQUEUE", "It was requeued", False),
    (r"\*\*\* .* CANCELLED AT", "It was cancelled", True),
    (r"oom.kill|[Ee]xceeded .*memory limit|^[\w.]*MemoryError", MEMORY, True),
)
_ERROR = re.compile(r"[\w.]*(Error|Exception)\b")
_START = re.compile(r"Shard \d+: |Merging")


class ExitCause(NamedTuple):
    """A sentence on why a job ended, and the `log` that shows it.

    The cause is `permanent` if a retry would probably meet it again, as with too little memory. A
    time limit, a preemption and a node's failure are transient.
    """

    cause: str
    permanent: bool
    log: Path

    @property
    def kind(self) -> str:
        """The cause without numbers and checksums, so that two tasks' causes can be compared."""
        return re.sub(r"\b[\da-f]*\d[\da-f]*\b", "", self.cause)


def exit_cause(log: Path) -> ExitCause:
    """For a job that did not finish. A requeued job appends to its log, so the last sign counts."""
    lines = None
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()
    if lines is None:
        return ExitCause(_UNSTARTED, False, log)
    for line in reversed(lines):
        for sign, cause, permanent in _LOG_PATTERNS:
            if re.search(sign, line):
                return ExitCause(cause, permanent, log)
        if _ERROR.match(line):
            return _quoting(line, log)
        if _START.match(line):
            return ExitCause(_SILENT, False, log)
    # It failed before it began, as when the node can't see the Python environment.
    return _quoting(lines[-1], log) if lines else ExitCause(_SILENT, False, log)


def _quoting(line: str, log: Path) -> ExitCause:
    """A permanent cause whose text is this line of the log."""
    return ExitCause("".join(filter(str.isprintable, line))[:500].rstrip("."), True, log)


def unfinished_shards(submission: Submission) -> list[ExitCause]:
    """Why an ended array's tasks didn't finish: permanent causes first, unstarted tasks last."""
    shards = range(len(submission.assignment["shards"]))
    found = [
        exit_cause(submission.log(each))
        for each in shards
        if not submission.done_mark(each).exists()
    ]
    return sorted(found, key=lambda each: (not each.permanent, each.cause == _UNSTARTED))


def first_cause(submission: Submission) -> ExitCause | None:
    """The most telling cause for a submission whose jobs have all ended with the run unfinished."""
    if shards := unfinished_shards(submission):
        return shards[0]
    return exit_cause(submission.log(None)) if submission.log(None).exists() else None
