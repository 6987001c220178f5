"""Time and memory from a table of 40 columns to a result, as the rows grow tenfold.

python -m tests.benchmarks.table [--rows 100000] [--format csv|parquet] [--gaps]

Each size runs in a fresh process. Memory is the growth of its peak, after a small fit has loaded
the libraries and the kernel, as a multiple of the table's size in float64.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import clusterbf as cbf

COLUMNS = 40
ALWAYS = [f"x{j}" for j in range(13, COLUMNS)]  # Every column is used; the walk is negligible.


def write(path, rows, gaps):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, COLUMNS)).round(6))
    table.columns = ["y", *(f"x{j}" for j in range(1, COLUMNS))]
    table["y"] += table["x1"]
    if gaps:
        table.iloc[::100, -1] = np.nan
    getattr(table, f"to_{path.suffix[1:]}")(path, index=False)


def measure(small, path):
    cbf.fit("y ~ .", small, always=ALWAYS)
    before = psutil.Process().memory_info().rss
    start = time.perf_counter()
    cbf.fit("y ~ .", path, always=ALWAYS)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) - before


def in_a_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="the smaller size")
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--gaps", action="store_true", help="put a gap in one row of 100")
    options = parser.parse_args()
    times = []
    with tempfile.TemporaryDirectory() as folder:
        small, path = (Path(folder, f"{name}.{options.format}") for name in ("small", "table"))
        write(small, 200, options.gaps)
        for rows in (options.rows, 10 * options.rows):
            in_a_fresh_process(write, path, rows, options.gaps)
            seconds, grown = in_a_fresh_process(measure, small, path)
            times.append(seconds)
            print(
                f"{rows:>10,} rows  {seconds:6.2f} s  {grown / 1e6:6.0f} MB  "
                f"{grown / (8 * rows * COLUMNS):.2f} times the table"
            )
    print(f"Ten times the rows took {times[1] / times[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
