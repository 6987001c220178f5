"""What we ask of sbatch, squeue, scancel and scontrol. Not of sacct, which many sites lack."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from clusterbf.errors import InputError, RunError

_FILTERS = "SQUEUE_", "SCANCEL_", "SCONTROL_", "SLURM_TIME_FORMAT"
_NOT_FOR_OUR_JOBS = "SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_WAIT"
_OF_THE_SITE = "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK"
_FIELDS = "%F|%K|%T|%C|%L|%S|%r|%o"
_LINE = re.compile(r"^(\d+)" + r"\|([^|\n]*)" * 6 + r"\|", re.MULTILINE)
_NEVER_STARTS = re.compile(
    r"Partition(TimeLimit|Config)|BadConstraints|DependencyNeverSatisfied|MaxMemPerLimit"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed|(Assoc|QOS)Max\w+Per(Job|Node)|QOSMin"
    r"|JobHoldMaxRequeue|Reservation(Deleted|Invalid)|.*use.this.partition|.*requeued.held"
)
"""Reasons as squeue prints them: a code, or the sentence that slurmctld gives in its place."""
_HELD_BY_SLURM = "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"
"""States that squeue prints in place of PENDING, for a job that waits to be released by hand."""


class JobId(NamedTuple):
    """SLURM reuses numbers, so a job is also known by its script, which no one can change."""

    id: str
    cluster: str = ""
    script: str = ""
    user: int | None = None


class Task(NamedTuple):
    """A line of the queue. `shard`, the array index, is None for a job that is no array.

    `left` is the seconds to its time limit. `start` is SLURM's guess, for a pending task.
    """

    job: JobId
    shard: int | None
    state: str
    cpus: int = 1
    left: float | None = None
    start: str = ""
    reason: str = ""

    @property
    def blocked(self) -> bool:
        """Whether it is held or pending for a reason that waiting doesn't cure."""
        if self.state in _HELD_BY_SLURM:
            return True
        return self.state == "PENDING" and bool(_NEVER_STARTS.match(self.reason))


class TimeLimits(NamedTuple):
    """In seconds: of a job that asks for none, and the most that one may ask for."""

    default: float | None = None
    longest: float | None = None


def available() -> bool:
    return shutil.which("sbatch") is not None


def _environment(program: str) -> dict[str, str]:
    """Without what would hide jobs from us, or pass the sizes of the job we are in to the next."""
    dropped: tuple[str, ...] = _FILTERS + _NOT_FOR_OUR_JOBS
    dropped += ("SLURM_", "SRUN_") * ("SLURM_JOB_ID" in os.environ)
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_OF_THE_SITE) or not name.startswith(dropped)
    }
    if program in ("squeue", "scancel"):
        kept.pop("SLURM_CLUSTERS", None)
    return kept


def _call(*command: str, folder: Path | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=_environment(command[0]),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise RunError(f"{command[0]} can't be run here: {error.strerror}.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        raise RunError(f"{command[0]} failed: {' '.join(said.split())}")
    return os.fsdecode(done.stdout)


def sbatch(script: Path, flags: Sequence[str]) -> JobId:
    """The script's flags are repeated here, because SBATCH_* variables outrank a script's."""
    flags = [_anchored(flag, script.parent) for flag in flags]
    try:
        answer = _call("sbatch", "--parsable", *flags, str(script), folder=script.parent)
    except RunError as error:
        raise InputError(str(error)) from None
    # A site's plugin may print lines of its own.
    found = re.search(r"^(\d+)(?:;(\S+))?$", answer, re.MULTILINE)
    if not found:
        raise RunError(f"sbatch gave no job number: {answer.strip()!r}")
    return JobId(found[1], found[2] or "", str(script), os.getuid())


def _anchored(flag: str, folder: Path) -> str:
    """SLURM reads a log's whole path as a pattern, the working folder included.

    So % is doubled there. A backslash switches patterns off, and the tasks then share one log.
    """
    name, _, pattern = flag.partition("=")
    if name != "--output":
        return flag
    special = "\\" if "\\" in str(folder) else "%"
    return f"--output={Path(str(folder).replace(special, 2 * special), pattern)}"


def squeue(jobs: Collection[JobId]) -> list[Task]:
    """The jobs' tasks that have not ended. Asking by number would fail for a forgotten job."""
    tasks = []
    for cluster, user in {(job.cluster, job.user) for job in jobs}:
        numbered: dict[str, list[JobId]] = {}
        for job in jobs:
            if (job.cluster, job.user) == (cluster, user):
                numbered.setdefault(job.id, []).append(job)
        whose = "--me" if user is None else f"--user={user}"
        flags = [whose, "--all", "--array", "--noheader", f"--format={_FIELDS}", *_on(cluster)]
        answer = _call("squeue", *flags)
        for line in _LINE.finditer(answer):
            number, index, state, cpus, left, start, reason = line.groups()
            shard = int(index) if index.isdecimal() else None
            facts = int(cpus) if cpus.isdecimal() else 1, seconds(left), start, reason
            # The script's path comes last, as it may hold anything, even a line break.
            tasks += [
                Task(job, shard, state, *facts)
                for job in numbered.get(number, ())
                if answer.startswith(job.script, line.end())
            ]
    return tasks


def scancel(jobs: Sequence[JobId]) -> None:
    """In this order. With --quiet, a job that has just ended is no error."""
    for job in jobs:
        _call("scancel", "--quiet", *_on(job.cluster), job.id)


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] * bool(cluster)


def largest_array(cluster: str) -> int:
    """MaxArraySize limits the index, which starts at 0. It is 0 where arrays are switched off."""
    config = _show("config", cluster)
    size = re.findall(r"(?:^MaxArraySize\s*=|max_array_tasks=)\s*(\d+)", config, re.MULTILINE)
    jobs = re.findall(r"^MaxJobCount\s*=\s*(\d+)", config, re.MULTILINE)
    return min([*map(int, size), *(int(count) // 2 for count in jobs)], default=1000)


def time_limits(partition: str, cluster: str) -> TimeLimits:
    """An empty name stands for the default partition, or the local cluster."""
    for line in _show("partition", cluster).splitlines():
        facts = dict(re.findall(r"(\w+)=(\S+)", line))
        if facts.get("PartitionName") == partition or (not partition and "Default=YES" in line):
            longest = seconds(facts.get("MaxTime", ""))
            return TimeLimits(seconds(facts.get("DefaultTime", "")) or longest, longest)
    return TimeLimits()


def _show(subject: str, cluster: str) -> str:
    try:
        return _call("scontrol", "--all", "--oneliner", *_on(cluster), "show", subject)
    except RunError:
        return ""


def seconds(limit: str) -> float | None:
    """Reads M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. Anything else, such as UNLIMITED, is None."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)
    if not found:
        return None
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    total = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return 86400 * int(found[1] or 0) + total or None
