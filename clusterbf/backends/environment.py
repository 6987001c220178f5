"""The environment of a worker process on the driver's own machine."""

import os
import sys


def worker_environment() -> dict[str, str]:
    """One BLAS thread, and the driver's import path with no working folder before it."""
    threads = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return threads | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
