"""The sampler beside its peers: python -m tests.benchmarks.sampler [growth 1000 10000 sdm largest]

The measure is the mean squared error of the inclusion probabilities times the CPU seconds of a
whole fit, on one core. On the growth data, errors are from the exact table. Elsewhere the priors
differ, so each sampler's are from the mean of its own other runs, less that mean's own error.
"""

import argparse
import csv
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import clusterbf as cbf
from tests.builders import JOBS, fit, frame, job_options, table

HERE, SIZE = Path(__file__).parent, 10


def ours(data, seeds, precisions, **options):
    for precision in precisions:
        for seed in range(seeds):
            began = time.process_time()
            result = fit(
                data, method="sample", precision=precision, seed=seed, workers=1, **options
            )
            yield f"clusterbf, to {precision:g}", time.process_time() - began, *result.inclusion


def peers(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        print(f"No peer ran: {done.stderr.strip().splitlines()[-1]}")
    return csv.reader(done.stdout.splitlines())


def report(title, rows, exact=None):
    runs = defaultdict(list)
    for name, *numbers in rows:
        runs[name].append(list(map(float, numbers)))
    costs = {}
    for name, numbers in runs.items():
        seconds, found = np.mean([row[0] for row in numbers]), np.array(numbers)[:, 1:]
        error = found.var(axis=0, ddof=1) if exact is None else (found - exact) ** 2
        costs[name] = seconds, error.mean() * seconds
    best = min(
        (cost for name, (_, cost) in costs.items() if "clusterbf" not in name), default=np.nan
    )
    print(f"{title:28}{'seconds':>8}{'error² × s':>12}{'times the best peer':>21}")
    for name, (seconds, cost) in costs.items():
        print(f"  {name:26}{seconds:8.1f}{cost:12.2g}{best / cost:21,.1f}", flush=True)


def growth_data():
    """The table, and its exact inclusion probabilities under bric and the uniform model prior."""
    data = pd.read_csv(JOBS / "data/growth.csv").drop(columns="country")
    return data, pd.read_csv(JOBS / "growth_inclusion.csv", index_col=0)["exact"][data.columns[1:]]


def growth(folder, given):
    data, exact = growth_data()
    data.to_csv(folder / "growth.csv", index=False)
    rows = []
    if shutil.which("Rscript"):
        rows += peers("Rscript", HERE / "samplers.R", folder / "growth.csv", given.seeds)
    rows += ours(
        data, given.seeds, [5e-3, 1e-3, 4e-4], prior="bric", model_prior="uniform", average=False
    )
    report("growth", rows, exact.to_numpy())


def correlated(p, n=500):
    """Neighbouring columns have a correlation of 0.8. Twenty effects run from faint to clear."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = 0.8 * X[:, j - 1] + 0.6 * X[:, j]
    y = X[:, rng.choice(p, 20, replace=False)] @ np.linspace(0.1, 0.5, 20) + rng.normal(size=n)
    return X, y


def many(p, folder, given):
    X, y = correlated(p)
    np.save(folder / "table.npy", np.column_stack([y, X]))
    script = HERE / "with_millipede.py"
    rows = list(peers(given.millipede, script, folder / "table.npy", given.seeds, SIZE))
    priors = {"prior": "unit-information", "model_prior": f"bernoulli({SIZE / p})"}
    rows += ours(frame(X, y), given.seeds, [1e-3], **priors, average=False)
    report(f"n = 500, p = {p:,}", rows)


def sdm():
    for model_prior in job_options("sdm")["model_prior"]:
        command = ["run", JOBS / "sdm.toml", f"--model-prior={model_prior}", "--workers=2"]
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "clusterbf", *command], capture_output=True, check=True
        )
        print(f"SDM under {model_prior}, as a whole command: {time.perf_counter() - began:.1f} s")


def largest(precision, folder):
    """n = 1,000 and p = 100,000, with ten effects and a near copy, under scott-berger."""
    rng, began = np.random.default_rng(0), time.perf_counter()
    X = rng.standard_normal((100_000, 1000)).T
    X[:, 1] = X[:, 0] + 0.05 * X[:, 1]
    y = X[:, :1000:100] @ np.linspace(0.4, 0.08, 10) + rng.normal(size=1000)
    options = {"model_prior": "scott-berger", "precision": precision, "quiet": True}
    result = cbf.fit_arrays(X, y, out=folder / "largest.h5", **options)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / X.nbytes
    print(
        f"p = 100,000: {time.perf_counter() - began:.0f} s, converged {result.converged}, and "
        f"{peak:.1f} times the table in memory, with the table and start-up."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["growth", "1000", "10000", "sdm"])
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--millipede", default=sys.executable, help="a Python that has it")
    parser.add_argument("--precision", type=float, default=0.001, help="for the largest")
    given = parser.parse_args()
    fit(table(), method="sample", precision=0.1)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for case in given.cases:
            if case == "sdm":
                sdm()
            elif case == "largest":
                largest(given.precision, Path(folder))
            elif case == "growth":
                growth(Path(folder), given)
            else:
                many(int(case), Path(folder), given)


if __name__ == "__main__":
    main()
