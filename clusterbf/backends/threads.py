"""The default backend: a pool of threads in this process.

The compiled kernels release the GIL, so each thread keeps a core busy. MPI ranks and SLURM tasks
use this pool too.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from clusterbf.backends.worker import Worker
from clusterbf.run.cores import usable_cores
from clusterbf.run.job import Job, Round

_BRIEF_SECONDS = 0.01


class ThreadPool:
    """A `WorkerPool` of `cores` threads, or by default of one for each usable core."""

    message_seconds = 3e-5

    def __init__(self, job: Job, cores: int | None) -> None:
        self.cores = cores or usable_cores()
        self.usable = min(self.cores, usable_cores())
        self.worker = Worker(job)
        self.executor = ThreadPoolExecutor(self.cores, "clusterbf")

    def submit(self, chunks: Sequence[int], hint: Any) -> "Future[Any]":
        return self.executor.submit(self.worker.run, chunks, hint)

    def close(self) -> None:
        """Cancels the queued tasks, interrupts the running ones, and waits for the threads."""
        self.worker.close()
        self.executor.shutdown(cancel_futures=True)


class CallingThread:
    """A `WorkerPool` that starts no thread, for a job that would be over before one could help."""

    cores = usable = 1
    message_seconds = 0.0

    def __init__(self, job: Job) -> None:
        self.worker = Worker(job)

    def submit(self, chunks: Sequence[int], hint: Any) -> "Future[Any]":
        done: Future[Any] = Future()
        done.set_result(self.worker.run(chunks, hint))
        return done

    def close(self) -> None:
        self.worker.close()


def local_pool(job: Job, cores: int | None) -> ThreadPool | CallingThread:
    """Threads, unless the whole job is one chunk, so brief that a signal can wait for its end."""
    first = Round.first(job)
    brief = first.chunks == 1 and first.work[0] + job.other_rounds(first.before)[1] < _BRIEF_SECONDS
    return CallingThread(job) if brief else ThreadPool(job, cores)
