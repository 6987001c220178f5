"""The `positive` column."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clusterbf.engines.full.estimate import FullEstimate
from clusterbf.families.gaussian import signs
from tests import oracle_mixture
from tests.builders import (
    contrasts,
    crime,
    fit,
    job_options,
    planted_table,
    reloaded,
    table,
    table_oracle,
)
from tests.closeness import assert_allclose
from tests.oracle import Oracle

PRIORS = "robust", "hyper-g", "zellner-siow", "tess1", "intrinsic", "bric", "eb-local", "bic"


@pytest.mark.parametrize("n", [8, 30])
def test_few_models_give_the_oracle_s(n):
    data = table(n, 4).assign(y=lambda d: d.y + np.random.default_rng(5).normal(0, 2, n) - 2)
    result, oracle = fit(data, prior=PRIORS, model_prior="scott-berger"), table_oracle(data)
    for prior in PRIORS:
        found = result.under(prior).coefficients["positive"]
        assert_allclose(found, oracle_mixture.positive(oracle, prior), atol=7e-4, err_msg=prior)


def test_a_factor_is_against_its_reference_with_weights_and_always_terms():
    data = table(36, 3).assign(f=np.resize(list("pqr"), 36), w=np.linspace(1, 4, 36))
    result = fit(data, "y ~ x1 + x2 + f", always="x0", weights="w")
    fixed = np.column_stack([np.ones(36), data.x0])
    oracle = Oracle(fixed, [data.x1, data.x2, contrasts(data.f)], data.y, data.w)
    rows = np.eye(6)
    rows[0, 4], rows[4, 4:], rows[5, 4:] = 1, (-1, 1), (-2, -1)
    true = oracle_mixture.positive(oracle, rows=rows, owners=[-1, -1, 0, 1, 2, 2])
    assert_allclose(result.coefficients["positive"], true, atol=2e-4)


def with_factors():
    data = planted_table(90, np.r_[1, -0.6, 0.4, np.zeros(9)], 3)
    return data.assign(f=np.resize(list("pqr"), 90), g=np.resize(list("stuv"), 90))


CASES = {
    "crime": (crime, "y ~ .", {}),
    "crime sampled": (crime, "y ~ .", {"method": "sample"}),
    "unlikely terms": (crime, "y ~ .", {"model_prior": "bernoulli(0.0001)"}),
    "factors": (with_factors, "y ~ .", {"prior": "hyper-g"}),
    "copies": (lambda: with_factors().assign(x5=lambda d: -d.x1), "y ~ . - f", {}),
    "a cap": (
        lambda: planted_table(80, np.r_[2, -2, 1, 1, np.zeros(36)]),
        "y ~ .",
        {"max_size": 3},
    ),
    "heredity": (with_factors, "y ~ (x0 + x1 + x2 + x3 + f)^2 + x4 + x5", {"heredity": "strong"}),
    "products": (with_factors, "y ~ (x0 + x1 + x2 + f)^2 + x3 + x4 + x5 + x6", {}),
}


@pytest.mark.parametrize("name", CASES)
def test_top_models_and_draws_come_close_to_all_the_models(name, monkeypatch):
    make, formula, options = CASES[name]
    result = fit(make(), formula, **options)
    monkeypatch.setattr(FullEstimate, "draw_models", lambda *_: pytest.fail("it walked again"))
    monkeypatch.setattr(signs, "_WORK_OF_ALL", 0)
    monkeypatch.setattr(signs, "_WORK_OF_ALL_AT_NEED", 0)
    found = signs.signs(result.view)
    monkeypatch.setattr(signs, "_WORK_OF_ALL", np.inf)
    assert_allclose(found.positive, signs.signs(result.view).positive, atol=0.002)


def test_where_the_draws_are_too_few_it_takes_all_the_models_or_says_so(monkeypatch):
    """Among products of the same few columns, a sign changes with the model."""
    options = job_options("ozone")
    terms = fit(options["data"], options["formula"], max_size=1).terms[:15]
    formula = f"{options['formula'].partition('~')[0]} ~ {' + '.join(terms)}"
    result = fit(options["data"], formula)
    found = result.coefficients["positive"]
    assert not any("sign" in note for note in result.notes)
    monkeypatch.setattr(signs, "_WORK_OF_ALL_AT_NEED", 0)
    assert any("positive sign" in note for note in result.under().notes)
    monkeypatch.setattr(signs, "_WORK_OF_ALL", np.inf)
    assert_allclose(found, result.under().coefficients["positive"], atol=0.002)


def test_many_columns():
    """Under a cap of 1, a term that is in has one model."""
    data = planted_table(60, np.r_[0.6, -0.5, np.zeros(518)], shared=0.3, noise=1.0)
    result = fit(data, max_size=1, prior="unit-information")
    for term in result.inclusion.sort_values().index[::-40]:
        true = oracle_mixture.positive(table_oracle(data[[term, "y"]]), "unit-information")[1]
        assert result.coefficients["positive"][term] == pytest.approx(true, abs=0.002)


def test_it_is_in_the_json_the_file_and_the_summary(tmp_path):
    result = fit(crime())
    found = result.coefficients["positive"]
    assert_array_equal(reloaded(result, tmp_path).coefficients["positive"], found)
    assert result.to_dict()["posteriors"][0]["coefficients"]["So"]["positive"] == found["So"]
    with h5py.File(tmp_path / "result.h5") as file:
        assert_array_equal(file["posteriors/0/coefficients/positive"], found)
    assert f"{found['So']:.3f}" in result.summary()
