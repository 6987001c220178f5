"""Fine-mapping beside susieR, on one core: python -m tests.benchmarks.sparse [--riboflavin CSV]

The genotypes are susieR's N3finemapping. Each trait has 1 to 5 causal variants, which explain a
fifth of its variance. The Brier score is the sum over the variants of (probability − causal)².
Times are the CPU seconds of a whole fit, after a first one. riboflavin is from CRAN's hdi.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import clusterbf as cbf
from tests.benchmarks.sampler import HERE, peers


def trait(X, number):
    """The trait, and flags for its causal variants."""
    rng = np.random.default_rng(number)
    causal = rng.choice(X.shape[1], 1 + number % 5, replace=False)
    signal = X[:, causal] / X[:, causal].std(axis=0) @ rng.normal(size=len(causal))
    return signal / signal.std() / 2 + rng.normal(size=len(X)), np.isin(range(X.shape[1]), causal)


def timed(X, y, **options):
    began = time.process_time()
    result = cbf.fit_arrays(X, y, workers=1, quiet=True, **options)
    return time.process_time() - began, *result.inclusion


def report(name, rows, causal):
    rows = np.array(list(rows), float)
    brier = ((rows[:, 1:] - causal[: len(rows)]) ** 2).sum(axis=1).mean()
    print(f"{name:42}{len(rows):7}{np.median(rows[:, 0]):16.3f}{brier:13.3f}", flush=True)


def genotypes(count, folder):
    files = folder / "genotypes.csv", folder / "traits.csv"
    peers("Rscript", HERE / "susie.R", files[0])
    X = np.loadtxt(files[0], delimiter=",")
    traits, causal = map(np.array, zip(*(trait(X, number) for number in range(count)), strict=True))
    np.savetxt(files[1], traits.T, delimiter=",")
    rough = {"precision": 0.02, "average": False}
    timed(X, traits[0], **rough)
    print(f"{'':42}{'traits':>7}{'median seconds':>16}{'Brier score':>13}")
    report("susieR", peers("Rscript", HERE / "susie.R", *files), causal)
    report(
        "clusterbf, precision=0.02, average=False", (timed(X, y, **rough) for y in traits), causal
    )
    report("clusterbf, every default", (timed(X, y) for y in traits[:5]), causal)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traits", type=int, default=30)
    parser.add_argument("--riboflavin", type=Path, help="a CSV file with the response y")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        genotypes(given.traits, Path(folder))
        if given.riboflavin:
            data = pd.read_csv(given.riboflavin).select_dtypes("number")
            seconds = timed(data.drop(columns="y").to_numpy(), data["y"].to_numpy())[0]
            print(f"riboflavin, every default: {seconds:.1f} s")


if __name__ == "__main__":
    main()
