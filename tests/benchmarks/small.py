"""Warm fits of small linear problems, beside BAS: python -m tests.benchmarks.small

Times are the best CPU milliseconds of several calls, on one core. `bas.lm` is timed under the
g-prior, its fastest, and under its default, with every model enumerated. A fit gives inclusion
probabilities, and leaves the top models, the averages and the draws until they are first read. So
the last two columns are for the fit and its coefficients together: with their signs' probabilities
here, and by `coef` there.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import clusterbf as cbf
from tests.builders import planted_table

SHAPES = (50, 5), (200, 10), (2000, 10), (100, 13), (200, 15)
HEADINGS = "fit_arrays", "fit", "bas.lm, g", "default", ".coefficients", "coef(bas.lm)"


def milliseconds(call, seconds=0.3):
    call()
    times = []
    while sum(times) < seconds or len(times) < 3:
        began = time.process_time()
        call()
        times.append(time.process_time() - began)
    return min(times) * 1e3


def bas_milliseconds(data):
    """Under the g-prior, under the default prior, and with `coef`. NaN without BAS."""
    said = b""
    if shutil.which("Rscript"):
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder, "data.csv"), index=False)
            said = subprocess.check_output(["Rscript", Path(__file__).with_name("bas_lm.R"), path])
    return [1e3 * float(each) for each in said.split()] or [np.nan] * 3


def row(n, p):
    data = planted_table(n, np.resize([1, 0, 0.3, 0, 0], p))
    X, y = data.drop(columns="y").to_numpy(), data["y"].to_numpy()
    fastest, default, with_coefficients = bas_milliseconds(data)
    return (
        milliseconds(lambda: cbf.fit_arrays(X, y, workers=1)),
        milliseconds(lambda: cbf.fit("y ~ .", data, workers=1)),
        fastest,
        default,
        milliseconds(lambda: cbf.fit_arrays(X, y, workers=1).coefficients),
        with_coefficients,
    )


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("    n   p", *(f"{each:>13}" for each in HEADINGS))
    with threadpool_limits(1):
        for n, p in SHAPES:
            print(f"{n:5} {p:3}", *(f"{each:13.1f}" for each in row(n, p)), flush=True)


if __name__ == "__main__":
    main()
