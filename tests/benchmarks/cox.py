"""Cox regression's speed, beside a loop of R's coxph.fit: python -m tests.benchmarks.cox

Times are of a whole fit, once the kernel is loaded: alone, and with its coefficients and curves.
"""

import subprocess
import time
from pathlib import Path

import numpy as np

from tests.builders import JOBS, fit, survival_table

PBC, FORMULA = JOBS / "data/pbc.csv", "Surv(time, status) ~ ."


def seconds(data, formula=FORMULA, rounds=3, **options):
    best = np.full(2, np.inf)
    for _ in range(rounds):
        began = time.perf_counter()
        result = fit(data, formula, **options)
        fitted = time.perf_counter()
        assert len(result.coefficients)
        best = np.minimum(best, [fitted - began, time.perf_counter() - began])
    return best


def main():
    ours, drawn = seconds(PBC, prior="bic", workers=1) / 2**17
    script = Path(__file__).with_name("coxph.R")
    theirs = float(subprocess.check_output(["Rscript", script, PBC, "10007"]))
    print(f"bic: {ours * 1e6:.1f} µs a model, coxph.fit {theirs * 1e6:.0f}: {theirs / ours:.0f} ×")
    print(f"  with coefficients: {drawn * 1e6:.1f} µs, {theirs / drawn:.0f} ×")
    print(f"defaults, on two cores, with coefficients: {seconds(PBC, workers=2)[1]:.2f} s")
    for n in 1000, 10_000, 100_000:
        data = survival_table(n, np.resize([0.1, 0, 0], 8))
        late = data.assign(start=data.time * np.random.default_rng(0).random(n))
        plain = seconds(data, rounds=1, workers=1)[1]
        entering = seconds(late, "Surv(start, time, status) ~ .", rounds=1, workers=1)[1]
        print(f"n = {n:7,}, 8 terms: {plain:5.1f} s, with late entry {entering:5.1f} s", flush=True)


if __name__ == "__main__":
    main()
