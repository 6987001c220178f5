"""Invariances of the posterior, and the theorems of Forte Deltell's thesis on the robust prior."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clusterbf as cbf
from tests.builders import MODEL_PRIORS, frame, regression
from tests.comparing import assert_same
from tests.oracle import PRIORS

few = settings(max_examples=8, deadline=None, derandomize=True, database=None)
many = settings(few, max_examples=100)
SOME = {
    "prior": ["robust", "tess1", "zellner-siow"],
    "model_prior": list(MODEL_PRIORS),
    "top": 50,
    "average": False,
}


@st.composite
def tables(draw):
    p = draw(st.integers(2, 13))
    n = p + draw(st.integers(2, 100))
    return frame(*regression(n, p, draw(st.integers(0, 999)), draw(st.sampled_from([0.01, 1, 30]))))


@few
@given(tables(), st.integers(0, 999))
def test_the_order_of_columns_and_rows_and_their_units_and_origins_do_not_matter(table, seed):
    rng, width = np.random.default_rng(seed), table.shape[1]
    units = rng.choice([-1, 1], width) * 10.0 ** rng.uniform(-12, 12, width)
    changed = (table + rng.uniform(-50, 50, width)) * units
    shuffled = changed.iloc[rng.permutation(len(table)), rng.permutation(width)]
    assert_same(cbf.fit("y ~ .", table, **SOME), cbf.fit("y ~ .", shuffled, **SOME), 1e-9)


def test_the_number_of_workers_does_not_matter():
    X, y = regression(60, 24)  # enough terms for several chunks
    one, three = (cbf.fit_arrays(X, y, workers=count, average=False) for count in (1, 3))
    assert_same(one, three, 1e-12)
    tops = [[m["terms"] for m in each.to_dict()["posteriors"][0]["top"]] for each in (one, three)]
    assert tops[0] == tops[1]


def test_predictive_matching():
    """Corollary 3.4: with n = k0 + k, every model of k columns has a Bayes factor of 1."""
    X, y = regression(5, 7)
    options = {"always": "x1", "prior": list(PRIORS), "max_size": 3, "average": False}
    result = cbf.fit("y ~ .", frame(X, y), **options)
    for posterior in result.to_dict()["posteriors"]:
        logs = [m["log_bayes_factor"] for m in posterior["top"] if len(m["terms"]) == 3]
        assert logs == pytest.approx([0] * math.comb(6, 3), abs=1e-12), posterior["prior"]


@many
@given(st.integers(0, 3), st.integers(2, 300), st.floats(0.5, 20), st.floats(1e-6, 0.99))
def test_the_closed_form_for_one_column(k0, residual_df, rho, q):
    """Corollary 4.2, for a = 1/2 and b = 1."""
    n = k0 + residual_df
    r, odds = rho * (n + 1), 1 / q - 1
    if residual_df == 2:
        expected = math.log(math.sqrt(r) / 2 / (1 - q) * math.log1p(odds / r))
    else:
        bracket = -math.expm1(-(residual_df - 2) / 2 * math.log1p(odds / r))
        expected = math.log(
            math.sqrt(r) * bracket / (residual_df - 2) / odds
        ) - residual_df / 2 * math.log(q)
    found = cbf.log_bayes_factor(f"robust(a=0.5, b=1, rho={rho})", n=n, k=1, k0=k0, q=q)
    assert found == pytest.approx(expected, rel=1e-10, abs=1e-10)


@pytest.mark.parametrize("b", [1, 3])
@pytest.mark.parametrize("a", [0.25, 0.5, 1, 1.5, 2])
@pytest.mark.parametrize("residual_df", [1, 2, 3, 4])
def test_information_consistency(residual_df, a, b):
    """Proposition 4.3: B grows without bound as Q → 0 if and only if n ≥ k + k0 + 2a."""
    prior = f"robust(a={a}, b={b}, rho=0.75)"
    near, nearer = (cbf.log_bayes_factor(prior, 4 + residual_df, 3, 1, q) for q in (1e-40, 1e-80))
    if residual_df >= 2 * a:
        assert nearer - near > 0.5  # at n = k + k0 + 2a, B grows as log(1/Q), and so doubles
    else:
        assert nearer == pytest.approx(near, abs=1e-9)


@many
@given(
    st.floats(0.05, 5), st.floats(0, 1), st.floats(1, 50), st.integers(1, 40), st.integers(1, 999)
)
def test_the_null_bound(a, share, excess, k, residual_df):
    """Proposition 4.4: at Q = 1, B ≤ 1/(1 + k/(2a)), and b = 1 with the least ρ attains it."""
    n = k + 1 + residual_df
    b, bound = 1 + share * (n - 1), -math.log1p(k / (2 * a))
    prior = f"robust(a={a}, b={b}, rho={excess * b / (b + n)})"
    least = f"robust(a={a}, b=1, rho={1 / (1 + n)})"
    assert cbf.log_bayes_factor(least, n, k, 1, 1.0) == pytest.approx(bound, abs=1e-10)
    assert cbf.log_bayes_factor(prior, n, k, 1, 1.0) <= bound + 1e-10
