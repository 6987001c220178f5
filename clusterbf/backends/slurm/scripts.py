"""The batch scripts. Whatever the user wrote stays text in them."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clusterbf.backends.execution import check_count
from clusterbf.errors import InputError

OURS = "--array", "-a", "--wrap", "--wait", "-W", "--test-only"


@dataclass(frozen=True)
class Request:
    """What to ask of SLURM. `sbatch` holds any other flags, as in "--qos=long" or "-C avx512"."""

    shards: int | None = None
    partition: str | None = None
    account: str | None = None
    time: str | int | None = None
    cpus: int = 1
    memory: str | int | None = None
    sbatch: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        check_count("cpus", self.cpus)
        if self.shards is not None:
            check_count("shards", self.shards)
        for flag in self.flags():
            if not flag.isprintable():
                raise InputError(f"The sbatch flag {flag!r} holds a line break or control code.")

    def flags(self) -> list[str]:
        named = {"partition": self.partition, "account": self.account}
        limits = {"time": self.time, "mem": self.memory}
        others = [self.sbatch] if isinstance(self.sbatch, str) else self.sbatch
        return [
            *(f"--{name}={value}" for name, value in (named | limits).items() if value is not None),
            *map(_one_word, others),
        ]


def _one_word(flag: str) -> str:
    """Joins a flag to its value: "--qos long" is --qos=long, and "-q long" is -qlong."""
    found = re.fullmatch(r"(--[\w-]+|-\w)[= ]?(.*)", flag.strip(), re.DOTALL)
    if not found:
        raise InputError(f"{flag!r} is not an sbatch flag. Write it as in --sbatch=--qos=long.")
    name, value = found.groups()
    if name in OURS:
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


def shard_script(out: Path, number: int, shards: int, request: Request, every: float) -> Script:
    return Script(
        [
            "--job-name=clusterbf",
            f"--array=0-{shards - 1}",
            f"--cpus-per-task={request.cpus}",
            "--output=shard-%a.log",
            *_common(request),
        ],
        "Walks one shard. With exec, SIGTERM reaches Python, which saves; a requeue resumes.",
        _clusterbf("shard", out, "--submission", number, "--checkpoint-every", every)
        + ' --index "$SLURM_ARRAY_TASK_ID"',
    )


def merge_script(out: Path, request: Request, force: bool) -> Script:
    return Script(
        ["--job-name=clusterbf-merge", "--output=merge.log", *_common(request)],
        "Submitted with --dependency=afterany:ARRAY. It writes no result if chunks are missing.",
        _clusterbf("merge", out, *["--force"] * force),
    )


def _common(request: Request) -> list[str]:
    return ["--ntasks=1", "--open-mode=append", "--requeue", *request.flags()]


def _clusterbf(*arguments: object) -> str:
    return shlex.join([sys.executable, "-m", "clusterbf", *map(str, arguments)])
