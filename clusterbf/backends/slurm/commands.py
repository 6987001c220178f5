"""Calls to sbatch, squeue, scancel and scontrol, and the parsing of their output.

sacct is not used, as many sites keep no accounting database.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from clusterbf.errors import InputError, RunError

_OUTPUT_FILTER_VARIABLES = "SQUEUE_", "SCANCEL_", "SCONTROL_", "SLURM_TIME_FORMAT"
"""Prefixes of the user's variables that would hide jobs or change the output's format."""
_CONFLICTING_VARIABLES = "SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_WAIT"
_SITE_VARIABLES = "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK"
"""Prefixes of the variables that say how to reach the controller, which are always kept."""
_FIELDS = "%F|%K|%T|%C|%L|%S|%r|%o"
"""Array's number, index, state, CPUs, time left, expected start, reason and script."""
_LINE = re.compile(r"^(\d+)" + r"\|([^|\n]*)" * 6 + r"\|", re.MULTILINE)
_BLOCKING_REASONS = re.compile(
    r"Partition(TimeLimit|Config)|BadConstraints|DependencyNeverSatisfied|MaxMemPerLimit"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed|(Assoc|QOS)Max\w+Per(Job|Node)|QOSMin"
    r"|JobHoldMaxRequeue|Reservation(Deleted|Invalid)|.*use.this.partition|.*requeued.held"
)
"""Reasons as squeue prints them: a code, or the sentence that slurmctld gives in its place."""
_HELD_STATES = "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"
"""States that squeue prints in place of PENDING, for a job that waits to be released by hand."""


class JobId(NamedTuple):
    """A submitted job. SLURM reuses numbers, so it is also known by its script's path and owner."""

    id: str
    cluster: str = ""
    script: str = ""
    user: int | None = None


class Task(NamedTuple):
    """A line of squeue's output: one task of an array, or a merge job.

    shard   the index in the array, or None for a job that is no array
    left    the seconds until its time limit
    start   SLURM's estimate of when a pending task will start
    reason  why it is pending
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
        if self.state in _HELD_STATES:
            return True
        return self.state == "PENDING" and bool(_BLOCKING_REASONS.match(self.reason))


class TimeLimits(NamedTuple):
    """A partition's default and greatest time limits, in seconds. None means no limit is known."""

    default: float | None = None
    longest: float | None = None


def available() -> bool:
    """Whether SLURM's programs are on the PATH."""
    return shutil.which("sbatch") is not None


def environment_for(program: str) -> dict[str, str]:
    """The environment in which a SLURM program is run.

    It lacks the user's filters and, inside a job, that job's own resources, which sbatch would pass
    on to the next.
    """
    dropped: tuple[str, ...] = _OUTPUT_FILTER_VARIABLES + _CONFLICTING_VARIABLES
    dropped += ("SLURM_", "SRUN_") * ("SLURM_JOB_ID" in os.environ)
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_SITE_VARIABLES) or not name.startswith(dropped)
    }
    if program in ("squeue", "scancel"):
        kept.pop("SLURM_CLUSTERS", None)
    return kept


def run_command(*command: str, folder: Path | None = None) -> str:
    """A SLURM program's standard output. Raises a RunError with its message if it fails."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment_for(command[0]),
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
    """Submits a script from its own folder. Raises an InputError if SLURM refuses it.

    The script's flags are repeated in `flags`, because SBATCH_* variables outrank a script's.
    """
    flags = [_with_absolute_log_path(flag, script.parent) for flag in flags]
    try:
        answer = run_command("sbatch", "--parsable", *flags, str(script), folder=script.parent)
    except RunError as error:
        raise InputError(str(error)) from None
    # A site's plugin may print lines of its own.
    found = re.search(r"^(\d+)(?:;(\S+))?$", answer, re.MULTILINE)
    if not found:
        raise RunError(f"sbatch gave no job number: {answer.strip()!r}")
    return JobId(found[1], found[2] or "", str(script), os.getuid())


def _with_absolute_log_path(flag: str, folder: Path) -> str:
    """Puts the folder before the pattern of --output, escaped. Other flags are unchanged.

    SLURM reads a log's whole path as a pattern, the working folder included, so % is doubled there.
    A backslash switches patterns off, and the tasks then share one log.
    """
    name, _, pattern = flag.partition("=")
    if name != "--output":
        return flag
    special = "\\" if "\\" in str(folder) else "%"
    return f"--output={Path(str(folder).replace(special, 2 * special), pattern)}"


def squeue(jobs: Collection[JobId]) -> list[Task]:
    """Those tasks of the jobs that have not ended.

    It lists all the user's jobs, since asking by number fails for a job that SLURM has forgotten.
    """
    tasks = []
    for cluster, user in {(job.cluster, job.user) for job in jobs}:
        numbered: dict[str, list[JobId]] = {}
        for job in jobs:
            if (job.cluster, job.user) == (cluster, user):
                numbered.setdefault(job.id, []).append(job)
        whose = "--me" if user is None else f"--user={user}"
        flags = [
            whose,
            "--all",
            "--array",
            "--noheader",
            f"--format={_FIELDS}",
            *_cluster_flag(cluster),
        ]
        answer = run_command("squeue", *flags)
        for line in _LINE.finditer(answer):
            number, index, state, cpus, left, start, reason = line.groups()
            shard = int(index) if index.isdecimal() else None
            facts = int(cpus) if cpus.isdecimal() else 1, parse_duration(left), start, reason
            # The script's path comes last, as it may hold anything, even a line break.
            tasks += [
                Task(job, shard, state, *facts)
                for job in numbered.get(number, ())
                if answer.startswith(job.script, line.end())
            ]
    return tasks


def scancel(jobs: Sequence[JobId]) -> None:
    """Cancels the jobs in this order. With --quiet, a job that has just ended is no error."""
    for job in jobs:
        run_command("scancel", "--quiet", *_cluster_flag(job.cluster), job.id)


def _cluster_flag(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] * bool(cluster)


def largest_array(cluster: str) -> int:
    """The most tasks that the site allows in an array, or 0 where arrays are switched off."""
    config = _show("config", cluster)
    size = re.findall(r"(?:^MaxArraySize\s*=|max_array_tasks=)\s*(\d+)", config, re.MULTILINE)
    jobs = re.findall(r"^MaxJobCount\s*=\s*(\d+)", config, re.MULTILINE)
    return min([*map(int, size), *(int(count) // 2 for count in jobs)], default=1000)


def time_limits(partition: str, cluster: str) -> TimeLimits:
    """A partition's limits. An empty name stands for the default partition or the local cluster."""
    for line in _show("partition", cluster).splitlines():
        facts = dict(re.findall(r"(\w+)=(\S+)", line))
        if facts.get("PartitionName") == partition or (not partition and "Default=YES" in line):
            longest = parse_duration(facts.get("MaxTime", ""))
            return TimeLimits(parse_duration(facts.get("DefaultTime", "")) or longest, longest)
    return TimeLimits()


def _show(subject: str, cluster: str) -> str:
    """The output of `scontrol show`, or nothing where the site doesn't allow that."""
    try:
        return run_command(
            "scontrol", "--all", "--oneliner", *_cluster_flag(cluster), "show", subject
        )
    except RunError:
        return ""


def parse_duration(limit: str) -> float | None:
    """Seconds, from M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Zero and UNLIMITED give None."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)
    if not found:
        return None
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    total = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return 86400 * int(found[1] or 0) + total or None
