"""The choice among threads, Dask and MPI. Only the backend that is asked for is imported."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from clusterbf.backends.processes import local_pool
from clusterbf.options import Execution
from clusterbf.run.rounds import OpenPool


def on_backend(
    drive: Callable[[OpenPool], Any], execution: Execution, share: bool = True, preload: str = ""
) -> Any:
    """Calls `drive` with the function that opens the backend's pool, and returns its value.

    Under MPI only rank 0 calls it. The other ranks get its value if `share` is set, and otherwise
    None. They import the module `preload` while they wait for the job.
    """
    if execution.backend == "mpi":
        from clusterbf.backends.mpi.ranks import on_ranks

        return on_ranks(drive, execution.workers, share, preload)
    if execution.backend == "dask":
        from clusterbf.backends.dask.cluster import dask_pool

        return drive(lambda job: dask_pool(job, execution))
    return drive(lambda job: closing(local_pool(job, execution.workers)))
