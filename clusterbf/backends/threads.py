"""The default backend: a pool of threads in this process.

The compiled kernels release the GIL, so each thread keeps a core busy. MPI ranks and SLURM tasks
use this pool too.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from clusterbf.backends.worker import Worker
from clusterbf.run.cores import usable_cores
from clusterbf.run.job import Job


class ThreadPool:
    """A `WorkerPool` of `cores` threads, or by default of one for each usable core."""

    message_seconds = 3e-5

    def __init__(self, job: Job, cores: int | None) -> None:
        usable = usable_cores()
        self.cores = cores or usable
        self.usable = min(self.cores, usable)
        self.worker = Worker(job)
        self.executor = ThreadPoolExecutor(self.cores, "clusterbf")

    def submit(self, chunks: Sequence[int], hint: Any) -> "Future[Any]":
        return self.executor.submit(self.worker.run, chunks, hint)

    def close(self) -> None:
        """Cancels the queued tasks, interrupts the running ones, and waits for the threads."""
        self.worker.close()
        self.executor.shutdown(cancel_futures=True)
