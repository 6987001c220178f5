"""The error and the time of `positive` and `any_of`, against half a million new draws.

python -m tests.benchmarks.signs [part of a case's name]
"""

import sys
import time

import numpy as np
import pandas as pd

import clusterbf as cbf
from clusterbf.families.gaussian import signs
from clusterbf.posterior.model_sets import distinct, holds
from tests.builders import JOBS, fit, job_options

DRAWS, AT_ONCE = 1 << 19, 1 << 15


def growth(p, **options):
    data = pd.read_csv(JOBS / "data/growth.csv").drop(columns="country")
    return lambda **more: fit(data[["y", *data.columns.drop("y")[-p:]]], **options, **more)


def ozone(**options):
    return lambda **more: cbf.fit(**job_options("ozone") | options | more, quiet=True)


CASES = {
    "growth 18": growth(18),
    "growth 24": growth(24, model_prior="uniform"),
    "growth 30": growth(30, prior="bric", model_prior="uniform"),
    "growth 41, a cap of 6": growth(41, max_size=6, model_prior="scott-berger"),
    "ozone": ozone(prior="robust", model_prior="scott-berger"),
    "ozone, uniform": ozone(prior="robust", model_prior="uniform"),
}


def truth(view, drawn):
    above, whole = np.zeros((2, len(view.problem.reported.names)))
    for start in range(0, len(drawn), AT_ONCE):
        models, which = distinct(drawn[start : start + AT_ONCE])
        table = signs._WithinModels(view).table(models, np.arange(len(above)), flipping=True)
        counts = np.bincount(which)
        above += counts @ (table.share * table.positive)
        whole += counts @ table.share
    return above / whole


def main(wanted=""):
    for name, make in CASES.items():
        if wanted not in name:
            continue
        exact, rng = make(), np.random.default_rng(7)
        drawn = exact.estimate.draw_models(0, DRAWS, rng, 1)
        true, p = truth(exact.view, drawn), len(exact.terms)
        unlikely = np.flatnonzero(exact.inclusion < 0.5)
        sets = [rng.choice(unlikely, min(size, len(unlikely)), False) for size in (3, 10)]
        shares = [holds(drawn, terms, p).any(axis=1).mean() for terms in sets]
        for result in exact, make(method="sample"):
            start = time.process_time()
            errors = np.abs(result.coefficients["positive"] - true)
            middle = time.process_time()
            found = [result.any_of([result.terms[j] for j in terms]) for terms in sets]
            print(
                f"{name}, {result.method}: positive {errors.max():.4f} at worst and "
                f"{errors.median():.4f} in the middle, {middle - start:.2f} s; any_of "
                f"{np.abs(np.subtract(found, shares)).round(4)}, "
                f"{(time.process_time() - middle) / len(sets):.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
