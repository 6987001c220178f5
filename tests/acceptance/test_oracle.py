"""The oracle is checked too: against published values, and against NumPy's least squares."""

import numpy as np
import pandas as pd
import pytest

from tests.builders import ROOT
from tests.closeness import assert_allclose
from tests.oracle import PRIORS, Oracle
from tests.oracle_priors import evidence, hyperprior_nodes


def test_log_bayes_factors_match_the_reference():
    for row in pd.read_csv(ROOT / "tests/reference/log_bayes_factors.csv").itertuples():
        value = evidence(row.prior, row.n, row.k, row.k0, row.Q).log_bayes_factor
        assert value == pytest.approx(row.log_bayes_factor, rel=1e-11, abs=1e-11), row


@pytest.mark.parametrize("prior", [prior for prior in PRIORS if prior != "bic"])
def test_each_hyperprior_on_g_has_mass_one(prior):
    _, log_mass = hyperprior_nodes(prior, n=9, k=7, k0=2, q=0.0, effective_n=3.5, columns=12)
    assert np.exp(log_mass).sum() == pytest.approx(1, abs=1e-12)


def test_hald_matches_the_thesis():
    data = pd.read_csv(ROOT / "jobs/data/hald.csv")
    oracle = Oracle.plain(data.drop(columns="y"), data.y)
    table = pd.read_csv(ROOT / "tests/reference/thesis_tables.csv")
    for row in table.query("data == 'hald' and quantity == 'inclusion'").itertuples():
        inclusion = oracle.posterior(row.prior, row.model_prior).inclusion
        assert inclusion[data.columns.get_loc(row.terms)] == pytest.approx(row.value, abs=6e-4)


@pytest.mark.parametrize("digits", [None, 40])
@pytest.mark.parametrize("k0", [0, 2])
def test_a_model_with_dependent_columns_matches_numpy(k0, digits):
    rng = np.random.default_rng(1)
    fixed, X, y = rng.normal(size=(12, k0)), rng.normal(size=(12, 3)), rng.normal(size=12)
    X[:, 2] = 2 * X[:, 0]
    average = Oracle(fixed, list(X.T), y, digits=digits).posterior("bic").average((0, 1, 2))
    whole = np.column_stack([fixed, X])
    hat = whole @ np.linalg.pinv(whole)
    noise = np.sum((y - hat @ y) ** 2) / (12 - k0 - 2)
    mean, sd = average.predict(fixed, X)
    assert_allclose(mean, hat @ y, atol=1e-12)
    assert_allclose(sd, np.sqrt(noise * (1 + np.diag(hat))), rtol=1e-12)
    assert average.mean[k0] == pytest.approx(2 * average.mean[k0 + 2], rel=1e-12)
