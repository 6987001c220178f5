"""The batch scripts of a submission, and the sbatch flags that they carry.

Every path and flag from the user is quoted, so that neither the shell nor sbatch interprets it.
"""

import math
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from clusterbf.errors import InputError
from clusterbf.options import Execution, SlurmRequest

CLUSTERBF = sys.executable, "-m", "clusterbf"
"""The program whose commands `shard` and `merge` the scripts call."""
_REFUSED_FLAGS = "--array", "--wrap", "--wait", "--test-only"
_IGNORED_FLAGS = "--quiet", "--output", "--error"
"""They would hide the job's number, or move the logs that say why a task failed."""
_VARIABLES = {
    "--time": ["SBATCH_TIMELIMIT"],
    "--partition": ["SBATCH_PARTITION"],
    "--clusters": ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"],
    "--cpus-per-task": [],
}
"""The options that shards are sized by, and sbatch's variables for each. The last one set wins."""
_SHORT = {
    "-a": "--array",
    "-c": "--cpus-per-task",
    "-e": "--error",
    "-M": "--clusters",
    "-o": "--output",
    "-p": "--partition",
    "-Q": "--quiet",
    "-t": "--time",
    "-W": "--wait",
}
_COMMON = "--ntasks=1", "--export=ALL", "--open-mode=append", "--requeue"
_RESOURCE_FLAGS = re.compile(
    r"--(time|time-min|mem|mem-per-\w+|cpus-per-\w+|mincpus|nodes|ntasks[\w-]*|exclusive|gres[\w-]*"
    r"|gpus[\w-]*|tres-per-task|tmp|\w+-per-(node|socket|core)|signal)(=|$)|-[NnG]"
)
"""The flags that say how much a task takes, and not where or on whose account."""


class MergeResources(NamedTuple):
    """The memory and time limit that the merge job asks for. The defaults are the least."""

    megabytes: float = 1000
    seconds: float = 600


class Allocation(NamedTuple):
    """What sbatch will ask for each task. Empty text stands for the site's default."""

    time: str
    partition: str
    cluster: str
    cpus: int


def allocation(request: SlurmRequest) -> Allocation:
    """Resolves the request as sbatch will: a flag outranks earlier flags and any variable.

    Of several partitions or clusters, it gives the first.
    """
    values = {
        option: os.environ[name]
        for option, names in _VARIABLES.items()
        for name in names
        if name in os.environ
    }
    values.update(flag.partition("=")[::2] for flag in requested_flags(request))
    time, partition, cluster, cpus = (values.get(name, "").partition(",")[0] for name in _VARIABLES)
    return Allocation(time, partition, cluster, (cpus.isdecimal() and int(cpus)) or request.cpus)


def ignored_flags(request: SlurmRequest) -> list[str]:
    """The flags of --sbatch that are not passed on."""
    return [
        flag
        for flag in map(_normalized, request.sbatch)
        if flag.partition("=")[0] in _IGNORED_FLAGS
    ]


def requested_flags(request: SlurmRequest) -> list[str]:
    """The user's request as sbatch flags. Raises an InputError for one that can't be passed on."""
    named = {"partition": request.partition, "account": request.account}
    limits = {"time": request.time, "mem": request.memory}
    flags = [
        *(f"--{name}={value}" for name, value in (named | limits).items() if value is not None),
        *map(_normalized, request.sbatch),
    ]
    for flag in flags:
        if not flag.isprintable():
            raise InputError(f"The sbatch flag {flag!r} holds a line break or control code.")
    return [flag for flag in flags if flag not in ignored_flags(request)]


def _normalized(flag: str) -> str:
    """The flag as one word: "--qos long" becomes --qos=long, and "-q long" becomes -qlong.

    The options that `submit` looks at get their full names, since sbatch also takes abbreviations.
    """
    found = re.fullmatch(r"(--[\w-]+|-\w)[= ]?(.*)", flag.strip(), re.DOTALL)
    if not found:
        raise InputError(f"{flag!r} is not an sbatch flag. Write it as in --sbatch=--qos=long.")
    name, value = found.groups()
    full = [
        each for each in (*_REFUSED_FLAGS, *_IGNORED_FLAGS, *_VARIABLES) if each.startswith(name)
    ]
    name = full[0] if len(full) == 1 else _SHORT.get(name, name)
    if name in _REFUSED_FLAGS:
        raise InputError(f"submit can't pass {name} to sbatch. It has --shards and --wait itself.")
    return f"{name}={value}" if value and name.startswith("--") else name + value


@dataclass(frozen=True)
class Script:
    """A batch script: #SBATCH directives, a comment, and one command."""

    flags: list[str]
    comment: str
    command: str

    def text(self) -> str:
        # sbatch reads quotes as the shell does, but a backslash escapes even within them.
        directives = (shlex.quote(flag.replace("\\", "\\\\")) for flag in self.flags)
        lines = ["#!/bin/sh", *(f"#SBATCH {each}" for each in directives), ""]
        return "\n".join([*lines, f"# {self.comment}", f"exec {self.command}", ""])


@dataclass(frozen=True)
class Scripts:
    """Makes the scripts for the result `out`. They call `program`, which is normally clusterbf."""

    out: Path
    request: SlurmRequest
    execution: Execution
    program: Sequence[str]
    resources: MergeResources

    def shard(self, submission: int, shards: int) -> Script:
        """The script of an array of `shards` tasks."""
        every = self.execution.checkpoint_every
        return Script(
            [
                "--job-name=clusterbf",
                f"--array=0-{shards - 1}",
                f"--cpus-per-task={self.request.cpus}",
                "--output=shard-%a.log",
                *_COMMON,
                *requested_flags(self.request),
            ],
            "Does one shard. With exec, SIGTERM reaches Python, which saves; a requeue resumes.",
            self._command("shard", "--submission", submission, "--checkpoint-every", every)
            + ' --index "$SLURM_ARRAY_TASK_ID"',
        )

    def merge(self, submission: int, resources: MergeResources | None) -> Script:
        """The merge job's script. With no `resources` it asks for those of a task, but one CPU."""
        flags = requested_flags(self.request)
        if resources:
            flags = [flag for flag in flags if not _RESOURCE_FLAGS.match(flag)]
            megabytes = 100 * math.ceil(resources.megabytes / 100)
            flags += [f"--mem={megabytes}M", f"--time={resources.seconds // 60:.0f}"]
        own = ["--job-name=clusterbf-merge", "--cpus-per-task=1", "--output=merge.log"]
        return Script(
            [*own, *_COMMON, *flags],
            "Submitted with --dependency=afterany:ARRAY. It merges, or submits what is left.",
            self._command("merge", "--submission", submission, *["--force"] * self.execution.force),
        )

    def _command(self, verb: str, *arguments: object) -> str:
        return shlex.join([*self.program, verb, *map(str, (self.out, *arguments))])
