"""How many threads to start."""

import os

from clusterbf._util.machine import cpu_quota


def affinity() -> set[int]:
    """The cores that this thread may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The cores that this process may use: its affinity, within its quota and what SLURM gave."""
    given = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(filter(None, [len(affinity()), cpu_quota(), int(given or 0)]))
