"""Threads in this process. The kernel releases the GIL, so each keeps a core busy."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from clusterbf.engine import partial
from clusterbf.engine.cores import usable_cores
from clusterbf.engine.partial import Partial
from clusterbf.engine.plan import Plan
from clusterbf.engine.progress import say
from clusterbf.engine.walker import Walker, compile_kernel


class Worker:
    """What every backend runs in each of its processes, from any number of threads."""

    def __init__(self, plan: Plan) -> None:
        compile_kernel(say)
        self.problem, self.walker = plan.problem, Walker(plan)
        self.walker.prepare()
        self.stop = np.zeros(1, np.int64)
        self.blas = threadpool_limits(1)

    def walk(self, chunks: Sequence[int], floor: ArrayLike) -> Partial | None:
        """The chunks' Partial, or None once the worker is closed."""
        parts, floor = [], np.asarray(floor, float)
        for chunk in chunks:
            part = self.walker.walk(chunk, floor, self.stop)
            if part is None:
                return None
            parts.append(part)
            floor = np.maximum(floor, partial.floor(self.problem, part))
        return parts[0] if len(parts) == 1 else partial.merge(self.problem, parts)

    def close(self) -> None:
        self.stop[0] = 1
        self.blas.restore_original_limits()


class ThreadPool:
    def __init__(self, plan: Plan, cores: int | None) -> None:
        self.cores = cores or usable_cores()
        self.worker = Worker(plan)
        self.executor = ThreadPoolExecutor(self.cores, "clusterbf")

    def submit(self, chunks: Sequence[int], floor: np.ndarray) -> "Future[Any]":
        return self.executor.submit(self.worker.walk, chunks, floor)

    def close(self) -> None:
        self.worker.close()
        self.executor.shutdown(cancel_futures=True)
