"""What every backend runs in each of its processes."""

import pickle
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from clusterbf._util import blas
from clusterbf._util.messages import say
from clusterbf.run.job import Job


class Worker:
    """Any number of threads may share one."""

    def __init__(self, job: Job) -> None:
        self.compute, self.stop = job.worker(say), np.zeros(1, np.int64)
        blas.hold(self)

    def run(self, chunks: Sequence[int], hint: Any) -> Any:
        """The chunks' partial, or None once the worker is closed."""
        return self.compute(chunks, hint, self.stop)

    def close(self) -> None:
        self.stop[0] = 1
        blas.release(self)


def parcel(job: Job) -> bytes:
    """The job as it is sent to each process. A long list of chunks shrinks, and data don't."""
    whole = pickle.dumps(job)
    sample = b"".join(whole[at : at + 4096] for at in range(0, len(whole), len(whole) // 8 + 1))
    return zlib.compress(whole, int(len(zlib.compress(sample, 1)) < len(sample) / 2))


def unwrap(sent: bytes) -> Any:
    return pickle.loads(zlib.decompress(sent))
