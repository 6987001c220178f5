"""The coverage of the sampler's standard errors: python -m tests.benchmarks.honesty

Of its errors against exact answers, about 95% should lie within 2 standard errors, and none beyond
5. The largest is taken after allowing 1e-4 for a term that is almost never in or out.
"""

import argparse
from types import SimpleNamespace

import numpy as np
import pandas as pd

from tests.benchmarks.sampler import correlated, growth_data
from tests.builders import fit, frame, job_options, outcome_table
from tests.comparing import errors_in_se
from tests.engines.mcmc.blocks import hard_problem


def growth():
    data, exact = growth_data()
    known = SimpleNamespace(inclusion=exact, log_normalizer=np.nan)
    return data, {"prior": "bric", "model_prior": "uniform"}, known


def capped(data, cap):
    options = {"max_size": cap, "model_prior": "scott-berger"}
    return data, options, fit(data, method="exact", average=False, **options)


def blocks(p):
    exact = hard_problem(p)
    return (
        frame(exact.X, exact.y),
        {"prior": "unit-information", "model_prior": "scott-berger"},
        exact,
    )


def outcomes(family, p, **options):
    data = outcome_table(200, np.r_[np.resize([0.8, 0, 0.3, -0.4], 16), np.zeros(p - 16)], family)
    options |= {"family": family}
    return data, options, fit(data, method="exact", **options)


CASES = {
    "growth": growth,
    "sdm-cap-6": lambda: capped(pd.read_csv(job_options("sdm")["data"]), 6),
    "1000-cap-3": lambda: capped(frame(*correlated(1000, 100)), 3),
    "blocks-200": lambda: blocks(200),
    "blocks-1000": lambda: blocks(1000),
    "binomial-18": lambda: outcomes("binomial", 18),
    "poisson-18": lambda: outcomes("poisson", 18),
    "binomial-1000": lambda: outcomes("binomial", 1000, max_size=2),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--precision", type=float, default=0.003)
    given = parser.parse_args()
    print(
        f"{'':14}{'converged':>10}{'within 2':>10}{'of 0.01 to 0.99':>17}{'largest':>9}{'log Z':>7}"
    )
    for name in given.cases:
        data, options, exact = CASES[name]()
        options |= {"method": "sample", "precision": given.precision, "average": False}
        runs = [fit(data, seed=seed, **options) for seed in range(given.seeds)]
        truth = np.asarray(exact.inclusion)
        within = np.array(
            [abs(run.inclusion - truth) < 2 * run.inclusion_se + 1e-7 for run in runs]
        )
        uncertain = within[:, np.abs(truth - 0.5) < 0.49]
        largest = max(errors_in_se(run, truth).max() for run in runs)
        normaliser = [
            (run.log_normalizer - exact.log_normalizer) / run.log_normalizer_se for run in runs
        ]
        print(
            f"{name:14}{sum(run.converged for run in runs):10}{within.mean():10.1%}"
            f"{uncertain.mean():17.1%}{largest:9.1f}{np.abs(normaliser).max():7.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
