"""The coverage of the sampler's standard errors: python -m tests.benchmarks.honesty

Of its errors against exact answers, about 95% should lie within 2 standard errors, and none beyond
5. The largest is taken after allowing 1e-4 for a term that is almost never in or out. A run
has missed a mode if it is off by over 0.25 and 10 standard errors.
"""

import argparse
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd

from tests.benchmarks.sampler import correlated, growth_data
from tests.builders import fit, frame, job_options, outcome_table
from tests.comparing import errors_in_se
from tests.engines.mcmc.blocks import hard_problem
from tests.engines.mcmc.hidden import in_linkage, only_together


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


def together(size, p, symmetric=False):
    """The answer is exact for the models that hold the group and up to two more terms."""
    X, y, members = only_together(size, p, symmetric)
    inclusion, log_normalizer = around(X, y, members)
    options = {"prior": "unit-information", "model_prior": "scott-berger", "max_size": size + 2}
    return frame(X, y), options, SimpleNamespace(inclusion=inclusion, log_normalizer=log_normalizer)


def around(X, y, members):
    (n, p), k = X.shape, len(members)
    basis = np.linalg.qr(np.c_[np.ones(n), X[:, members]])[0]
    rest = np.c_[np.delete(X, members, axis=1), y] / y.std() / n**0.5
    rest -= basis @ (basis.T @ rest)
    products = rest.T @ rest
    q, s, d, between = (
        products[-1, -1],
        products[-1, :-1],
        products.diagonal()[:-1],
        products[:-1, :-1],
    )
    one, pivots = q - s**2 / d, d - between**2 / d[:, None] + np.eye(p - k)
    two = one[:, None] - (s - between * (s / d)[:, None]) ** 2 / pivots

    def weight(q, size):
        log_b = ((n - 1 - size) * np.log1p(n) - (n - 1) * np.log1p(n * q)) / 2
        return np.exp(log_b) / math.comb(p, size) / (k + 3)

    one, two = weight(one, k + 1), weight(two, k + 2) * (1 - np.eye(p - k))
    total, inclusion = weight(q, k) + one.sum() + two.sum() / 2, np.ones(p)
    inclusion[np.delete(np.arange(p), members)] = (one + two.sum(axis=1)) / total
    return inclusion, np.log(total)


def outcomes(family, p, **options):
    data = outcome_table(200, np.r_[np.resize([0.8, 0, 0.3, -0.4], 16), np.zeros(p - 16)], family)
    options |= {"family": family}
    unscreened = {"top": "all"} if p <= 500 else {}  # Above that, every model is fitted anyway.
    return data, options, fit(data, method="exact", **options, **unscreened)


CASES = {
    "growth": growth,
    "sdm-cap-6": lambda: capped(pd.read_csv(job_options("sdm")["data"]), 6),
    "1000-cap-3": lambda: capped(frame(*correlated(1000, 100)), 3),
    "blocks-200": lambda: blocks(200),
    "blocks-1000": lambda: blocks(1000),
    "linkage-cap-3": lambda: capped(frame(*in_linkage(600)), 3),
    "3-of-1000": lambda: together(3, 1000),
    "4-of-300": lambda: together(4, 300),
    "5-of-80": lambda: together(5, 80),
    "5-of-1000": lambda: together(5, 1000),
    "5-alike-of-300": lambda: together(5, 300, symmetric=True),
    "binomial-18": lambda: outcomes("binomial", 18),
    "poisson-18": lambda: outcomes("poisson", 18),
    "binomial-1000": lambda: outcomes("binomial", 1000, max_size=2),
}
SLOW = "poisson-18", "binomial-1000"
SEEDS = {0.02: 10, 0.005: 3, 0.001: 1}
"""By precision, unless they are given."""


def report(name, data, options, exact, precision, seeds):
    options = options | {"method": "sample", "precision": precision, "average": False}
    runs, truth = (
        [fit(data, seed=seed, **options) for seed in range(seeds)],
        np.asarray(exact.inclusion),
    )
    errors, se = np.array(
        [(abs(run.inclusion - truth), run.inclusion_se) for run in runs]
    ).swapaxes(0, 1)
    within, missed = errors < 2 * se + 1e-7, (errors > np.maximum(0.25, 10 * se)).any(axis=1)
    uncertain = within[:, np.abs(truth - 0.5) < 0.49]
    largest = max(errors_in_se(run, truth).max() for run in runs)
    normaliser = [
        (run.log_normalizer - exact.log_normalizer) / run.log_normalizer_se for run in runs
    ]
    print(
        f"{name:15}{precision:9g}{sum(run.converged for run in runs):7}/{seeds:<3}{missed.sum():7}"
        f"{within.mean():10.1%}{uncertain.mean() if uncertain.size else np.nan:17.1%}"
        f"{largest:9.1f}{np.abs(normaliser).max():7.1f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[name for name in CASES if name not in SLOW])
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--precision", type=float, nargs="+", default=list(SEEDS))
    given = parser.parse_args()
    print(
        f"{'':15}{'precision':>9}{'converged':>11}{'missed':>7}{'within 2':>10}"
        f"{'of 0.01 to 0.99':>17}{'largest':>9}{'log Z':>7}"
    )
    for name in given.cases:
        case = CASES[name]()
        for precision in given.precision:
            report(name, *case, precision, given.seeds or SEEDS.get(precision, 3))


if __name__ == "__main__":
    main()
