"""Simulations of --vcov: placebos, coverage, the default's false alarms, and the time.

python -m tests.benchmarks.vcov [RUNS]
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd

import clusterbf as cbf
from clusterbf.analysis.build import build_problem
from clusterbf.design.arrays import design_from_arrays
from clusterbf.options import Settings

NOISE = ["z1", "z2", "z3"]
EFFECT = 0.5


def panel(rng, states=40, years=10, persistence=0.8):
    """Staggered laws, of which only `x` matters. The errors are AR(1) within each state."""
    errors = rng.normal(size=(states, years))
    for year in range(1, years):
        errors[:, year] *= np.sqrt(1 - persistence**2)
        errors[:, year] += persistence * errors[:, year - 1]
    state, year = np.divmod(np.arange(states * years), years)
    laws = {
        name: 1.0 * (year >= rng.integers(1, 2 * years, states)[state]) for name in ["x", *NOISE]
    }
    y = EFFECT * laws["x"] + rng.normal(size=states)[state] + errors.ravel()
    return pd.DataFrame({"y": y, **laws, "state": state, "year": year})


def grouped(rng, groups=40, size=10):
    """Terms and a share of the errors that are constant within each group."""
    state = np.repeat(np.arange(groups), size)
    data = pd.DataFrame(rng.normal(size=(groups, 4))[state], columns=["x", *NOISE])
    errors = rng.normal(size=groups)[state] + rng.normal(size=len(state))
    return data.assign(y=EFFECT * data.x + errors, state=state)


def unequal(rng, rows=200, power=2):
    """The errors' sd grows as this power of a noise term, and with `x`."""
    data = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["x", *NOISE])
    sd = np.hypot(data.z1, data.x) ** power
    return data.assign(y=EFFECT * data.x + sd * rng.normal(size=rows))


CASES = {
    "Laws in a panel of 40 states": (panel, "cluster(state)", "state + year"),
    "40 groups": (grouped, "cluster(state)", None),
    "8 groups, so G = 2c": (partial(grouped, groups=8), "cluster(state)", None),
    "Strongly heteroskedastic": (unequal, "hetero", None),
    "Well-behaved": (partial(unequal, power=0), "hetero", None),
}


def placebos_and_coverage(make, vcov, absorb, runs):
    """The shares of runs with a noise term above 0.9, and whose 95% interval covers x's effect."""
    passed = covered = 0
    for seed in range(runs):
        data = make(np.random.default_rng(seed))
        result = cbf.fit(
            "y ~ z1 + z2 + z3", data, always="x", absorb=absorb, vcov=vcov, workers=1, quiet=True
        )
        passed += result.inclusion.max() > 0.9
        interval = result.intervals(count=500).loc["x"]
        covered += interval["lower"] <= EFFECT <= interval["upper"]
    return int(passed) / runs, int(covered) / runs


def alarms(make, absorb, runs):
    """The share of runs in which the default stops or warns."""
    found = 0
    for seed in range(runs):
        data = make(np.random.default_rng(seed))
        ids = data[absorb.split(" + ")] if absorb else None
        design = design_from_arrays(data[["x", *NOISE]], data.y, absorb=ids)
        try:
            found += bool(build_problem(design, Settings()).likelihood.warning)
        except cbf.InputError as error:
            assert "beyond chance" in str(error)
            found += 1
    return found / runs


def seconds(rows, clusters, vcov, repeats):
    """The least processor time to make the Problem of 10 columns."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(rows, 10)), rng.integers(clusters, size=rows)])
    name = "x11" * vcov.startswith("cluster") if vcov else ""
    design = design_from_arrays(X if name else X[:, :10], rng.normal(size=rows), clusters=name)
    times = []
    for _ in range(repeats):
        start = time.process_time()
        build_problem(design, Settings(vcov=vcov))
        times.append(time.process_time() - start)
    return min(times)


def main(runs=200):
    print("case: placebos and coverage under iid; the same under --vcov")
    for name, (make, vcov, absorb) in CASES.items():
        shares = [placebos_and_coverage(make, each, absorb, runs) for each in ("iid", vcov)]
        print(f"{name}: {shares}", flush=True)
    print("case: the share of runs with a finding")
    for name, make, absorb in [
        ("Well-behaved panel of 40 states", partial(panel, persistence=0), "state + year"),
        ("Well-behaved panel of 15", partial(panel, states=15, persistence=0), "state + year"),
        ("Well-behaved, 20 rows", partial(unequal, rows=20, power=0), None),
        ("Autocorrelated panel", panel, "state + year"),
        ("Strongly heteroskedastic", unequal, None),
    ]:
        print(f"{name}: {alarms(make, absorb, 5 * runs)}", flush=True)
    for rows, clusters, repeats in (200, 40, 50), (10**6, 10**4, 1):
        for vcov in "iid", None, "hetero", "cluster(x11)":
            print(f"{rows} rows, --vcov {vcov}: {seconds(rows, clusters, vcov, repeats):.5f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
