"""The `positive` column."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clusterbf.engines.full.estimate import FullEstimate
from clusterbf.families.gaussian import signs
from tests import oracle_mixture
from tests.builders import (
    candidates,
    contrasts,
    crime,
    fit,
    frame,
    job_design,
    planted_table,
    reloaded,
    table,
    table_oracle,
)
from tests.closeness import assert_allclose
from tests.oracle import Oracle
from tests.posterior.drawing import quick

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


@pytest.fixture
def only_draws(monkeypatch):
    monkeypatch.setattr(FullEstimate, "draw_models", lambda *_: pytest.fail("it made another pass"))
    monkeypatch.setattr(signs, "ENUMERATION_SECONDS", 0)
    monkeypatch.setattr(signs, "ENUMERATION_SECONDS_AT_NEED", 0)


def planted():
    return planted_table(80, np.r_[2, -2, 1, 1, np.zeros(36)])


MANY_MODELS = {
    "crime": (crime, 0.5, {}),
    "crime sampled": (crime, 0.5, {"method": "sample"}),
    "unlikely terms": (crime, 1e-4, {}),
    "a cap": (planted, 0.5, {"max_size": 3}),
}


@pytest.mark.parametrize("name", quick(MANY_MODELS, "crime", "a cap"))
def test_top_models_and_draws_come_close_to_the_closed_form(name, only_draws):
    make, q, options = MANY_MODELS[name]
    data, odds = make(), np.log(q / (1 - q))
    result = fit(data, prior="g(50)", model_prior=f"bernoulli({q})", **options)
    given = candidates(data), data.y, 50, lambda size: size * odds, options.get("max_size")
    true = oracle_mixture.all_subsets(*given)[2]
    assert_allclose(result.coefficients["positive"][1:], true, atol=0.002)


@pytest.mark.parametrize("heredity", ["none", "strong"])
def test_draws_with_a_factor_its_product_and_a_copy(heredity, only_draws):
    data = planted_table(90, [1, -0.6, 0.4, 0, 0], 3).assign(f=np.resize(list("pqr"), 90))
    data["x4"], coded = -data.x1, contrasts(data.f)
    formula = "y ~ x0 + x1 + x2 + x3 + x4 + f + x0:f"
    result = fit(data, formula, prior="hyper-g", model_prior="uniform", heredity=heredity, top=4)
    blocks = [*(data[f"x{j}"] for j in range(5)), coded, data[["x0"]].to_numpy() * coded]
    oracle = Oracle(np.ones((90, 1)), blocks, data.y, parents={6: (0, 5)}, heredity=heredity)
    rows, against_p = np.eye(10), [[-1, 1], [-2, -1]]
    rows[0, 6], rows[1, 8], rows[6:8, 6:8], rows[8:, 8:] = 1, 1, against_p, against_p
    owners = [-1, [0, 6], 1, 2, 3, 4, 5, 5, 6, 6]
    true = oracle_mixture.positive(oracle, "hyper-g", "uniform", rows, owners)
    error = np.abs(result.coefficients["positive"] - true)
    assert (error < np.maximum(0.002, 4 * result.view.signs.se)).all()


def test_where_the_draws_are_too_few_it_takes_all_the_models_or_says_so(monkeypatch):
    """Among products of the same few columns, a sign changes with the model."""
    design = job_design("ozone")
    X, y = design.candidates[:, :15], design.y
    result = fit(frame(X, y), prior="g(178)", model_prior="uniform")
    true = oracle_mixture.all_subsets(X, y, 178)[2]
    assert_allclose(result.coefficients["positive"][1:], true, atol=0.002)
    assert not any("sign" in note for note in result.notes)
    monkeypatch.setattr(signs, "ENUMERATION_SECONDS_AT_NEED", 0)
    assert any("positive sign" in note for note in result.under().notes)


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
