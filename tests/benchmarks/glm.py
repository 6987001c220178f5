"""Logistic and Poisson enumerations on one core: python -m tests.benchmarks.glm [PART …]

Times are CPU seconds of a whole fit, once the kernel is loaded. Coefficients are drawn when they
are first asked for.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer
from threadpoolctl import threadpool_limits

from tests.builders import JOBS, fit, frame, outcome_table
from tests.oracle_glm import GlmOracle


def microseconds(data, family, rounds=2):
    """For a model: of the fit, and of the fit with its coefficients."""
    best = np.full(2, np.inf)
    for _ in range(rounds):
        began = time.process_time()
        result = fit(data, family=family, prior="robust-2012", model_prior="uniform", workers=1)
        fitted = time.process_time()
        assert len(result.coefficients)
        best = np.minimum(best, [fitted - began, time.process_time() - began])
    return best / result.models * 1e6


def bas_microseconds(data, family, most=2**15):
    """Of all the models, or of so many sampled without replacement. NaN without BAS."""
    if not shutil.which("Rscript"):
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        data[["y", *data.columns[:-1]]].to_csv(path := Path(folder, "data.csv"), index=False)
        script = Path(__file__).with_name("bas_glm.R")
        return (
            float(subprocess.check_output(["Rscript", script, path, family, str(most)]) or "nan")
            * 1e6
        )


def table(n, p, family):
    return outcome_table(n, np.resize([0.0, 0.5, 0, 0.15, -0.3], p), family)


def peers():
    cases = [(f, table(500, p, f), "") for f in ("binomial", "poisson") for p in (15, 20)]
    cases.append(("binomial", outcome_table(500, np.zeros(15)), ", pure noise"))
    for family, data, remark in cases:
        (ours, drawn), theirs = microseconds(data, family), bas_microseconds(data, family)
        print(
            f"{family:9} p = {data.shape[1] - 1}{remark}: {ours:5.2f} µs a model, bas.glm "
            f"{theirs:4.0f}: {theirs / ours:4.0f} ×, or {theirs / drawn:.0f} × with coefficients",
            flush=True,
        )


def rows():
    for n in 500, 5000, 50_000:
        ours = microseconds(outcome_table(n, np.zeros(12)), "binomial", 1)[0]
        print(f"n = {n:6,}: {ours:6.1f} µs a model, {ours / n * 1e3:4.1f} ns a row", flush=True)


def cancer():
    """Nearly separated, with 30 correlated terms, under every default."""
    data, began = load_breast_cancer(), time.process_time()
    result = fit(frame(data.data, data.target), family="binomial", workers=1)
    seconds, worst = time.process_time() - began, result.inclusion_se.max()
    print(f"breast cancer: {seconds:.0f} s, errors to {worst:.4f}, {result.converged=}", flush=True)


def laplace():
    """Against quadrature of the marginal likelihood, under the default prior."""
    pima = pd.read_csv(JOBS / "data/pima.csv").assign(y=lambda d: 1 * (d["type"] == "Yes"))
    counts = pd.read_csv(JOBS / "data/epilepsy.csv")
    cases = [("binomial", pima[["glu", "bmi", "age", "y"]].head(n)) for n in (50, 100, 532)]
    for family, data in *cases, ("poisson", counts[["lbase", "lage", "treated", "y"]]):
        n, options = len(data), {"model_prior": "uniform"}
        result, X = fit(data, family=family, **options), data.to_numpy(float)[:, :-1]
        oracle = GlmOracle(family, np.ones((n, 1)), list(X.T), data["y"])
        true = np.array([oracle.quadrature(terms, "robust")[1] for terms in oracle.models])
        held = np.array([[j in terms for j in range(3)] for terms in oracle.models])
        ours = np.log([result.probability(list(data.columns[:3][each])) for each in held])
        worst = np.abs(ours - ours[0] - true + true[0]).max()
        apart = np.abs(softmax(true) @ held - result.inclusion).max()
        print(f"{family:9} n = {n:3}: log B within {worst:.3f}, inclusion within {apart:.4f}")


def reach():
    """The sampler, with five real effects."""
    for p, precision in (40, 0.005), (200, 0.005), (1000, 0.01):
        data = outcome_table(500, np.r_[1, -1, 0.6, 0.5, 0.4, np.zeros(p - 5)])
        began = time.process_time()
        result = fit(data, family="binomial", method="sample", precision=precision, workers=1)
        seconds, worst = time.process_time() - began, result.inclusion_se.max()
        print(
            f"p = {p:4}: {seconds:4.0f} s, errors to {worst:.4f}, {result.converged=}", flush=True
        )


def main():
    parts = {part.__name__: part for part in (peers, rows, cancer, laplace, reach)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    fit(table(50, 3, "poisson"), family="poisson")
    with threadpool_limits(1):
        for name in parser.parse_args().parts:
            parts[name]()


if __name__ == "__main__":
    main()
