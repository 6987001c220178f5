"""`compare_models`, against the oracle."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import clusterbf as cbf
from tests.builders import contrasts, outcome_table, table, table_oracle
from tests.closeness import assert_allclose
from tests.oracle import Oracle

MODELS = {"a": "y ~ x0 + x1", "b": "y ~ x2 + x3 + x4", "none": "y ~ 1", "all": "y ~ ."}
TERMS = [(0, 1), (2, 3, 4), (), (0, 1, 2, 3, 4)]


def log_bayes_factors(oracle, prior, models):
    found = oracle.posterior(prior).log_bayes_factors[[oracle.models.index(m) for m in models]]
    return found - found[0]


@pytest.mark.parametrize("prior", ["robust", "tess1", "ric", "bic"])
def test_bayes_factors_and_probabilities(prior):
    found = cbf.compare_models(MODELS, table(), prior=prior, model_prior=[1, 2, 3, 4])
    true = log_bayes_factors(table_oracle(table()), prior, TERMS)
    assert list(found.index) == list(MODELS)
    assert_allclose(found["log_bayes_factor"], true, atol=1e-9)
    weights = np.exp(true) * [1, 2, 3, 4]
    assert_allclose(found["probability"], weights / weights.sum(), rtol=1e-8)


def test_always_terms_weights_and_factors():
    data = table().assign(f=np.resize(list("pqr"), 30), w=np.linspace(0, 3, 30))
    models = ["y ~ x0", "y ~ f", "y ~ x0 + x1 + f"]
    fixed = np.column_stack([np.ones(30), data.x0])
    oracle = Oracle(fixed, [data.x1, contrasts(data.f)], data.y, data.w)
    for weights in "w", data.w.to_numpy():
        found = cbf.compare_models(models, data, always="x0", weights=weights)
        true = log_bayes_factors(oracle, "robust", [(), (1,), (0, 1)])
        assert_allclose(found["log_bayes_factor"], true, atol=1e-9)


def test_all_models_have_the_same_rows(tmp_path):
    data = table()
    data.loc[2, "x0"], data.loc[9, "x4"] = None, -999
    data.to_csv(tmp_path / "rows.csv", index=False, sep=";", decimal=",")
    with pytest.warns(UserWarning, match="Dropped 2 of 30"):
        found = cbf.compare_models(MODELS, tmp_path / "rows.csv", missing=-999)
    assert_frame_equal(found, cbf.compare_models(MODELS, data.drop(index=[2, 9])))


def test_a_model_above_the_default_cap_on_size():
    data = table(n=7)
    found = cbf.compare_models(["y ~ 1", "y ~ ."], data)["log_bayes_factor"]
    assert_allclose(found, log_bayes_factors(table_oracle(data), "robust", TERMS[2:]), atol=1e-9)


@pytest.mark.parametrize(
    ("models", "options", "cause"),
    [
        (["y ~ x0"], {}, "two models or more"),
        (["y ~ x0", "x1 ~ x0"], {}, "same response"),
        (["y ~ x0", "y ~ x1 - 1"], {}, "intercept"),
        (["y ~ x0", "y ~ "], {}, "no candidate terms"),
        (["y ~ x0", "y ~ x9"], {}, "In the model 'y ~ x9'"),
        (["y ~ x0", "y ~ I(2 * y)"], {}, "exactly"),
        (MODELS, {"model_prior": {"a": 1}}, "positive number for each"),
        (MODELS, {"prior": ["bic", "robust"]}, "one prior"),
        (MODELS, {"priors": "bic"}, "Did you mean"),
    ],
)
def test_bad_input(models, options, cause):
    with pytest.raises(cbf.InputError, match=cause):
        cbf.compare_models(models, table(), **options)


@pytest.mark.parametrize("vcov", [None, "hetero"])
def test_linear_probability_models(vcov):
    data, models = outcome_table(200, [1.5, 0]), ["y ~ x0", "y ~ x1"]
    assert (
        cbf.compare_models(models, data, family="gaussian", vcov=vcov)["probability"].iloc[0] > 0.99
    )
