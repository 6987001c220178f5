"""What the acceptance tests share: data, and the comparison of a whole result with the oracle."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import clusterbf as cbf

JOBS = Path(__file__).parents[2] / "jobs"
MODEL_PRIORS = ("scott-berger", "uniform")


def reference(name):
    return pd.read_csv(Path(__file__).parents[1] / "reference" / name, keep_default_na=False)


def crime():
    data = pd.read_csv(JOBS / "data/uscrime.csv")
    return data.apply(lambda column: column if column.name == "So" else np.log(column))


def regression(n, p, seed=0, noise=1.0):
    """Correlated columns with means of their own, of which every other one has an effect."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1)) + rng.normal(size=p)
    effects = np.where(np.arange(p) % 2, 0, rng.uniform(0.3, 1, p))
    return X, 2 + X @ effects + noise * rng.normal(size=n)


def frame(X, y):
    return pd.DataFrame(X, columns=[f"x{j + 1}" for j in range(X.shape[1])]).assign(y=y)


def contrasts(labels):
    """Sum-to-zero columns for the levels in sorted order: the last level is -1 in each."""
    dummies = pd.get_dummies(np.asarray(labels)).to_numpy(float)
    return dummies[:, :-1] - dummies[:, -1:]


def reloaded(result, folder):
    result.save(folder / "result.h5", force=True)
    return cbf.load(folder / "result.h5")


def assert_matches(result, oracle, priors, model_priors=MODEL_PRIORS, tolerance=1e-9):
    """Every probability of every pair agrees. The oracle's terms are in the result's order."""
    found = result.to_dict()
    assert (found["n"], found["models"]) == (oracle.n, len(oracle.models))
    pairs = list(product(priors, model_priors))
    assert len(found["posteriors"]) == len(pairs)
    for pair, posterior in zip(pairs, found["posteriors"], strict=True):
        expected = oracle.posterior(*pair)
        close = {"atol": tolerance, "rtol": 0, "err_msg": str(pair), "equal_nan": False}
        logs = close | {"rtol": 1e-13}
        assert_allclose(list(posterior["inclusion"].values()), expected.inclusion, **close)
        assert_allclose(posterior["dimension"], expected.dimension, **close)
        assert_allclose(posterior["log_normalizer"], expected.log_normalizer, **logs)

        by_terms = {model.terms: model for model in expected.ranked}
        top = posterior["top"]
        same = [by_terms.pop(tuple(map(found["terms"].index, model["terms"]))) for model in top]
        probabilities = [model["probability"] for model in top]
        assert len(top) == min(1000, len(expected.ranked)), pair
        assert_allclose(probabilities, [model.probability for model in same], **close)
        assert_allclose(probabilities, [m.probability for m in expected.ranked[:1000]], **close)
        assert_allclose(
            [model["log_bayes_factor"] for model in top],
            [model.log_bayes_factor for model in same],
            **logs,
        )


def assert_same(first, second, tolerance):
    """Two results give the same probabilities, with terms matched by name."""
    pairs = zip(first.to_dict()["posteriors"], second.to_dict()["posteriors"], strict=True)
    for one, other in pairs:
        close = {"atol": tolerance, "rtol": 0, "err_msg": one["prior"], "equal_nan": False}
        inclusion = [other["inclusion"][term] for term in one["inclusion"]]
        assert_allclose(list(one["inclusion"].values()), inclusion, **close)
        assert_allclose(one["dimension"], other["dimension"], **close)
        assert_allclose(one["log_normalizer"], other["log_normalizer"], **close)
        assert_allclose(
            *([m["probability"] for m in each["top"]] for each in (one, other)), **close
        )
