"""The map step in one worker process, and the form in which a job travels there."""

import pickle
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from clusterbf._util import blas
from clusterbf._util.messages import say
from clusterbf.run.job import Job


class Worker:
    """Computes a job's chunks. Any number of threads may share one.

    Until it is closed it keeps BLAS to one thread, since the parallelism is across chunks.
    """

    def __init__(self, job: Job) -> None:
        self.compute, self.stop = job.worker(say), np.zeros(1, np.int64)
        blas.hold(self)

    def run(self, chunks: Sequence[int], hint: Any) -> Any:
        """The chunks' partial, or None once the worker is closed."""
        return self.compute(chunks, hint, self.stop)

    def close(self) -> None:
        """Interrupts the running tasks. It may be called twice."""
        self.stop[0] = 1
        blas.release(self)


def serialize_job(job: Job) -> bytes:
    """The job's pickle in zlib's format, to be sent once to each worker process.

    It is compressed only if a sample of it shrinks by half: a long list of chunks does, but data
    don't, and compressing them would waste the driver's time.
    """
    whole = pickle.dumps(job)
    sample = b"".join(whole[at : at + 4096] for at in range(0, len(whole), len(whole) // 8 + 1))
    return zlib.compress(whole, int(len(zlib.compress(sample, 1)) < len(sample) / 2))


def deserialize_job(sent: bytes) -> Any:
    """The job that a worker process was sent."""
    return pickle.loads(zlib.decompress(sent))
