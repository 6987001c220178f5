"""The processors and memory that this process may use, in a container or a scheduler's job.

Linux sets such limits on the process's control group (cgroup), or on any of its ancestors.
`dask.system` reads only one group, which misses a SLURM job's memory, and is slow to import.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_FEW_BYTES = 2**24


@cache
def cpu_quota() -> int | None:
    """The tightest limit on processor time, in cores rounded up, or None. It is read once."""
    found = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((math.ceil(quota / period) for quota, period in found), default=None)


def total_memory() -> int:
    """The machine's memory, or the tightest limit on it, in bytes."""
    import psutil

    return int(min([psutil.virtual_memory().total, *_memory_limits()]))


def fits_in_memory(size: int) -> bool:
    """Whether so many bytes are within `total_memory`, which is not worth reading for a few."""
    return size <= _FEW_BYTES or size <= total_memory()


def free_memory() -> int:
    """The bytes that this process can still take."""
    import psutil

    used = psutil.Process().memory_info().rss
    left = [max(limit - used, 0) for limit in _memory_limits()]
    return int(min([psutil.virtual_memory().available, *left]))


def _memory_limits() -> list[int]:
    names = "memory.max", "memory.limit_in_bytes"
    return [limit for name in names for limit, *_ in _limits("memory", name)]


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that has a limit. "max" and -1 mean none."""
    for group in _groups(controller):
        with suppress(OSError, ValueError):
            numbers = [int(word) for name in names for word in (group / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors.

    cgroup v2 has one tree, and v1 has one for each controller. A container sees its own as the
    root.
    """
    with suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                tree, own = GROUPS / (controllers and controller), Path(path.lstrip("/"))
                yield from (tree / group for group in (own, *own.parents))
