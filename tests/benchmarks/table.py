"""Time and memory from a table of 40 columns to a result, as the rows grow tenfold.

python -m tests.benchmarks.table [--rows 100000] [--format csv|parquet|xlsx] [--missing]
python -m tests.benchmarks.table --columns 100000 --rows 1000 [--format csv|parquet|frame|arrays]

With --columns, it is one wide table, as far as the Problem, and the time is the processor's.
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
import openpyxl
import pandas as pd
import psutil

import clusterbf as cbf
from clusterbf.analysis.build import build_problem
from clusterbf.analysis.pipeline import prepare
from clusterbf.design.arrays import design_from_arrays
from clusterbf.options import Settings

COLUMNS = 40
SMALL_AND_WIDE = 20, 600
ALWAYS = [f"x{j}" for j in range(13, COLUMNS)]  # Every column is used; the models are few.


def drawn(rows, columns, missing):
    numbers = np.random.default_rng(0).normal(size=(rows, columns))
    numbers.round(6, out=numbers)
    numbers[:, 0] += numbers[:, 1]
    if missing:
        numbers[::100, -1] = np.nan
    return pd.DataFrame(numbers, columns=["y", *(f"x{j}" for j in range(1, columns))], copy=False)


def write(path, rows, missing, columns=COLUMNS):
    table = drawn(rows, columns, missing)
    if path.suffix == ".xlsx":
        write_workbook(table, path)
    elif path.suffix == ".csv" and columns > COLUMNS:
        np.savetxt(path, table, "%.6f", ",", header=",".join(table), comments="")
    else:
        getattr(table, f"to_{path.suffix[1:]}")(path, index=False)


def write_workbook(table, path):
    """A row at a time: pandas holds hundreds of bytes for each cell that it writes."""
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(list(table))
    for row in table.itertuples(index=False):
        sheet.append([None if np.isnan(cell) else cell for cell in row])
    book.save(path)


def measure(small, path):
    cbf.fit("y ~ .", small, always=ALWAYS)
    before = psutil.Process().memory_info().rss
    start = time.perf_counter()
    cbf.fit("y ~ .", path, always=ALWAYS)
    return time.perf_counter() - start, peak() - before


def peak():
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return most * (1 if sys.platform == "darwin" else 1024)


def measure_wide(small, path, shape, missing):
    """A frame or an array is made in this process, and counts towards its memory."""

    def problem(source, shape):
        data = source if source.exists() else drawn(*shape, missing)
        start = time.process_time()
        if source.suffix == ".arrays":
            numbers = data.to_numpy()
            build_problem(design_from_arrays(numbers[:, 1:], numbers[:, 0]), Settings())
        else:
            prepare({"formula": "y ~ .", "data": data})[0]()
        return time.process_time() - start

    problem(small, SMALL_AND_WIDE)
    before = psutil.Process().memory_info().rss
    return problem(path, shape), peak() - before


def wide(small, path, options):
    rows, columns = shape = options.rows, options.columns + 1
    if options.format not in ("frame", "arrays"):
        write(small, SMALL_AND_WIDE[0], options.missing, SMALL_AND_WIDE[1])
        in_a_fresh_process(write, path, rows, options.missing, columns)
    seconds, grown = in_a_fresh_process(measure_wide, small, path, shape, options.missing)
    print(
        f"{rows:,} rows, {options.columns:,} terms, {options.format}  {seconds:.1f} s  "
        f"{grown / 1e6:.0f} MB  {grown / (8 * rows * columns):.2f} times the table"
    )


def in_a_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="the smaller size")
    parser.add_argument("--columns", type=int, help="the terms of a wide table")
    formats = ["csv", "parquet", "xlsx", "frame", "arrays"]
    parser.add_argument("--format", choices=formats, default="csv")
    parser.add_argument("--missing", action="store_true", help="a missing value in one row of 100")
    options = parser.parse_args()
    if options.format in formats[3:] and not options.columns:
        parser.error(f"--format {options.format} needs --columns")
    times = []
    with tempfile.TemporaryDirectory() as folder:
        small, path = (Path(folder, f"{name}.{options.format}") for name in ("small", "table"))
        if options.columns:
            wide(small, path, options)
            return
        write(small, 200, options.missing)
        for rows in (options.rows, 10 * options.rows):
            in_a_fresh_process(write, path, rows, options.missing)
            seconds, grown = in_a_fresh_process(measure, small, path)
            times.append(seconds)
            print(
                f"{rows:>10,} rows  {seconds:6.2f} s  {grown / 1e6:6.0f} MB  "
                f"{grown / (8 * rows * COLUMNS):.2f} times the table"
            )
    print(f"Ten times the rows took {times[1] / times[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
