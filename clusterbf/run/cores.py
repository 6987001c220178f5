"""How many processor cores this process may use, which is the default number of threads."""

import os

from clusterbf._util.machine import cpu_quota


def affinity() -> set[int]:
    """The calling thread's CPU affinity: the numbers of the cores that it may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The least of the CPU affinity, the control group's quota and the SLURM allocation."""
    given = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(filter(None, [len(affinity()), cpu_quota(), int(given or 0)]))
