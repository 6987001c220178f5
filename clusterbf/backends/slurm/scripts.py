"""The batch scripts. Whatever the user wrote stays text in them."""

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
from clusterbf.options import Execution, Request

CLUSTERBF = sys.executable, "-m", "clusterbf"
"""The program whose commands `shard` and `merge` the scripts call."""
_REFUSED = "--array", "--wrap", "--wait", "--test-only"
_IGNORED = "--quiet", "--output", "--error"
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
_SIZES = re.compile(
    r"--(time|time-min|mem|mem-per-\w+|cpus-per-\w+|mincpus|nodes|ntasks[\w-]*|exclusive|gres[\w-]*"
    r"|gpus[\w-]*|tres-per-task|tmp|\w+-per-(node|socket|core)|signal)(=|$)|-[NnG]"
)
"""The flags that say how much a task takes, and not where or on whose account."""


class Needs(NamedTuple):
    """What the merge job takes."""

    megabytes: float = 1000
    seconds: float = 600


class Allocation(NamedTuple):
    """What sbatch will ask for each task. Empty text stands for the site's default."""

    time: str
    partition: str
    cluster: str
    cpus: int


def allocation(request: Request) -> Allocation:
    """As in sbatch, the last flag outranks earlier ones, and any flag outranks a variable.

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


def ignored_flags(request: Request) -> list[str]:
    """Those of --sbatch that are not passed on."""
    return [flag for flag in map(_one_word, request.sbatch) if flag.partition("=")[0] in _IGNORED]


def requested_flags(request: Request) -> list[str]:
    named = {"partition": request.partition, "account": request.account}
    limits = {"time": request.time, "mem": request.memory}
    flags = [
        *(f"--{name}={value}" for name, value in (named | limits).items() if value is not None),
        *map(_one_word, request.sbatch),
    ]
    for flag in flags:
        if not flag.isprintable():
            raise InputError(f"The sbatch flag {flag!r} holds a line break or control code.")
    return [flag for flag in flags if flag not in ignored_flags(request)]


def _one_word(flag: str) -> str:
    """Joins a flag to its value: "--qos long" is --qos=long, and "-q long" is -qlong.

    The options that submit looks at get their full names, since sbatch also takes abbreviations.
    """
    found = re.fullmatch(r"(--[\w-]+|-\w)[= ]?(.*)", flag.strip(), re.DOTALL)
    if not found:
        raise InputError(f"{flag!r} is not an sbatch flag. Write it as in --sbatch=--qos=long.")
    name, value = found.groups()
    full = [each for each in (*_REFUSED, *_IGNORED, *_VARIABLES) if each.startswith(name)]
    name = full[0] if len(full) == 1 else _SHORT.get(name, name)
    if name in _REFUSED:
        raise InputError(f"submit can't pass {name} to sbatch. It has --shards and --wait itself.")
    return f"{name}={value}" if value and name.startswith("--") else name + value


@dataclass(frozen=True)
class Script:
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
    """Those for the result `out`."""

    out: Path
    request: Request
    execution: Execution
    program: Sequence[str]
    needs: Needs

    def shard(self, submission: int, shards: int) -> Script:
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

    def merge(self, submission: int, needs: Needs | None) -> Script:
        """With no `needs` it asks for what a task does, but for the CPUs."""
        flags = requested_flags(self.request)
        if needs:
            flags = [flag for flag in flags if not _SIZES.match(flag)]
            megabytes = 100 * math.ceil(needs.megabytes / 100)
            flags += [f"--mem={megabytes}M", f"--time={needs.seconds // 60:.0f}"]
        own = ["--job-name=clusterbf-merge", "--cpus-per-task=1", "--output=merge.log"]
        return Script(
            [*own, *_COMMON, *flags],
            "Submitted with --dependency=afterany:ARRAY. It merges, or submits what is left.",
            self._command("merge", "--submission", submission, *["--force"] * self.execution.force),
        )

    def _command(self, verb: str, *arguments: object) -> str:
        return shlex.join([*self.program, verb, *map(str, (self.out, *arguments))])
