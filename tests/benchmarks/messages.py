"""What a task and its answer cost the driver: python -m tests.benchmarks.messages

It is the processor time of the driver's process, which holds Dask's scheduler too, for tasks that
do nothing but answer. One worker is on the same machine, and MPI talks through shared memory.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import wait
from typing import NamedTuple

import numpy as np

from clusterbf.backends.choice import on_backend
from clusterbf.options import Execution
from tests.backends.harness import BIN

SMALL, LARGE = 20_000, 1_000_000
AT_ONCE = 50


class Cost(NamedTuple):
    each: float
    per_byte: float


class Echo:
    """Its answer has as many bytes as the hint says, in as many arrays as an enumeration's."""

    holds_gil = False

    def worker(self, say):
        return lambda chunks, hint, stop: [np.ones(hint // 8 // 28) for _ in range(28)]


def _lead(open_pool):
    def seconds(size, turns):
        start = time.process_time()
        for _ in range(turns):
            wait([pool.submit([chunk], size) for chunk in range(AT_ONCE)])
        return (time.process_time() - start) / turns / AT_ONCE

    with open_pool(Echo()) as pool:
        if hasattr(pool, "load"):
            pool.load[0] = np.inf  # All go to the other rank.
        seconds(SMALL, 1)
        small, large = seconds(SMALL, 10), seconds(LARGE, 2)
    per_byte = max(large - small, 0) / (LARGE - SMALL)
    print(json.dumps([small - SMALL * per_byte, per_byte]))


def measure(backend):
    on_backend(_lead, Execution(backend=backend, workers=1, quiet=True), share=False)


def cost_of(backend):
    launcher = [BIN / "mpiexec.gforker", "-n", "2"] if backend == "mpi" else []
    code = f"from tests.benchmarks.messages import measure; measure({backend!r})"
    command, env = [*launcher, sys.executable, "-c", code], os.environ | {"UCX_TLS": "self,sm"}
    return Cost(*json.loads(subprocess.check_output(command, env=env)))


def costs():
    found = {}
    for backend in "threads", "mpi", "dask":
        if backend == "mpi" and not (BIN / "mpiexec.gforker").exists():
            print("mpi: left out, as the mpich wheel is not installed")
            continue
        cost = found[backend] = cost_of(backend)
        print(f"{backend:8} {1e3 * cost.each:.2f} ms a task, and {1e9 * cost.per_byte:.1f} ms a MB")
    return found


if __name__ == "__main__":
    costs()
