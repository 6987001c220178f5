"""CPU binding: how many threads a rank starts, and how many cores all the ranks have together."""

import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from clusterbf.run.cores import affinity, usable_cores

_OPEN_MPI_LAUNCHERS = "prted", "prterun", "prte", "orted", "orterun", "mpiexec", "mpirun"


class RankResources(NamedTuple):
    """A rank's `threads`, of which `usable` can run at once, on these `cores` of the `host`."""

    threads: int
    usable: int
    host: str
    cores: set[int]


@contextmanager
def rank_resources(threads: int | None) -> Iterator[RankResources]:
    """This rank's resources, with its CPU affinity widened for the duration if need be.

    Ranks share their node, so each takes one thread unless `threads` or SLURM gives it more. By
    default Open MPI's mpiexec binds a rank to as little as one core. A rank that needs more takes
    the launcher's own affinity, as under --bind-to none. Any other binding is the user's, and
    stands.
    """
    bound, given = affinity(), int(os.environ.get("SLURM_CPUS_PER_TASK") or 1)
    wider = _launchers_cores() - bound if (threads or given) > len(bound) else set()
    if wider:
        os.sched_setaffinity(0, bound | wider)
    try:
        usable = usable_cores()
        threads = threads or min(given, usable)
        yield RankResources(threads, min(threads, usable), socket.gethostname(), affinity())
    finally:
        if wider:
            os.sched_setaffinity(0, bound)


def _launchers_cores() -> set[int]:
    """The affinity of Open MPI's launcher on this host. Empty under any other launcher."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ and hasattr(os, "sched_setaffinity"):
        import psutil

        with suppress(psutil.Error, OSError):
            for parent in psutil.Process().parents():
                if parent.name().partition(".")[0] in _OPEN_MPI_LAUNCHERS:
                    return os.sched_getaffinity(parent.pid)
    return set()


def total_usable_cores(ranks: Iterable[RankResources]) -> int:
    """How many of the ranks' threads can run at once. A core that ranks share counts once."""
    hosts = defaultdict(list)
    for rank in ranks:
        hosts[rank.host].append(rank)
    return sum(
        min(sum(rank.usable for rank in host), len(set().union(*(rank.cores for rank in host))))
        for host in hosts.values()
    )
