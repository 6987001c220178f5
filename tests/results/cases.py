"""Small seeded data for the tests of results."""

import numpy as np
import pandas as pd

import clusterbf as cbf
from tests.oracle import Oracle


def table(n=30, p=5, seed=0):
    """Correlated columns x0, x1, … away from zero. y has a clear, a weak and a faint effect."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1)) + np.arange(p)
    y = 2 + X[:, :3] @ np.array([1.0, -0.5, 0.3])[:p] + rng.standard_normal(n)
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(p)]).assign(y=y)


def fit(data, formula="y ~ .", **options):
    return cbf.fit(formula, data, quiet=True, **options)


def candidates(data):
    return data.drop(columns="y").to_numpy()


def oracle(data, **options):
    return Oracle.plain(candidates(data), data["y"].to_numpy(), **options)


def positions(result, terms):
    return tuple(result.terms.index(term) for term in terms)
