"""Where and how a run is carried out. None of it changes the result."""

import os
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from clusterbf.engine.progress import Say, say, say_nothing
from clusterbf.errors import InputError, unknown

BACKENDS = "threads", "dask", "mpi"


@dataclass(frozen=True)
class Execution:
    """`chunk_bits` is for tests, which need many chunks from a small problem."""

    out: str | os.PathLike[str] | None = None
    force: bool = False
    backend: str | None = None
    workers: int | None = None
    scheduler: str | os.PathLike[str] | None = None
    client: Any = None
    checkpoint_every: float = 60.0
    quiet: bool = False
    chunk_bits: int | None = None

    def __post_init__(self) -> None:
        if self.kind == "slurm":
            raise InputError("SLURM has a command of its own: use clusterbf submit.")
        if self.kind not in BACKENDS:
            raise unknown("backend", self.kind, BACKENDS)
        if self.workers is not None:
            check_count("workers", self.workers)
        if not (isinstance(self.checkpoint_every, Real) and self.checkpoint_every > 0):
            raise InputError("--checkpoint-every must be a number of seconds above 0.")
        if self.client is not None and self.scheduler is not None:
            raise InputError("Give a client or a scheduler, not both.")
        if self.joins_cluster and self.kind != "dask":
            raise InputError(f"A scheduler or client is for Dask: leave out --backend {self.kind}.")
        if self.joins_cluster and self.workers is not None:
            raise InputError("A cluster that you join has its own workers: leave out --workers.")
        if self.out is not None:
            result_path(self.out)

    @property
    def joins_cluster(self) -> bool:
        return self.client is not None or self.scheduler is not None

    @property
    def kind(self) -> str:
        return str(self.backend or ("dask" if self.joins_cluster else "threads")).lower()

    @property
    def path(self) -> Path | None:
        return None if self.out is None else result_path(self.out)

    @property
    def say(self) -> Say:
        return say_nothing if self.quiet else say


def result_path(out: str | os.PathLike[str]) -> Path:
    if not isinstance(out, str | os.PathLike) or os.path.basename(out) in ("", ".", ".."):
        raise InputError("--out needs the name of a file, such as result.h5.")
    return Path(os.path.expanduser(out))


def same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    try:
        return os.path.samefile(os.path.expanduser(one), os.path.expanduser(other))
    except (OSError, ValueError):
        return False


def check_count(option: str, value: Any) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"--{option} must be a whole number, 1 or more, not {value!r}.")
