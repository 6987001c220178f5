"""Probabilities of one model and of sets of terms, and measures made from them."""

import json

import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.posterior import events
from tests import oracle_mixture
from tests.builders import (
    candidates,
    crime,
    fit,
    planted_table,
    positions,
    reloaded,
    table,
    table_oracle,
)
from tests.closeness import assert_allclose
from tests.posterior.drawing import quick

SAMPLED = {"method": "sample"}


@pytest.fixture(scope="module")
def small():
    data = table(30, 6)
    return fit(data, top=2), table_oracle(data)


def test_any_one_model_under_any_model_prior(small, tmp_path):
    result, oracle = reloaded(small[0], tmp_path), small[1]
    for model_prior in "scott-berger", "bernoulli(0.2)":
        shown = result.under(model_prior=model_prior)
        found = [shown.probability([f"x{j}" for j in model]) for model in oracle.models]
        assert_allclose(found, oracle.posterior("robust", model_prior).probabilities, rtol=1e-8)
    assert result.probability("x2 + x0") == result.probability(["x0", "x2"])
    assert result.probability("1") == result.probability("") == result.probability([])


def test_a_model_that_is_ruled_out_has_none():
    result = fit(table(), "y ~ x0*x1 + x2 + x3", heredity="strong", max_size=3)
    assert result.probability("x0 + x0:x1") == result.probability("x0 + x1 + x2 + x3") == 0
    assert result.probability("x0 + x1 + x0:x1") > 0


def test_names_that_are_not_candidates():
    result = fit(table().assign(c=1.0), always="x0")
    for name, cause in [("x0", "in every model"), ("c", "left out"), ("x9", "Unknown term")]:
        for ask in result.probability, result.any_of:
            with pytest.raises(cbf.InputError, match=cause):
                ask(f"x1 + {name}")


def test_a_column_that_a_large_result_dropped():
    result = fit(planted_table(200, np.r_[3, np.zeros(519)], noise=1.0), max_size=1, top=2)
    assert result.probability("x0") == pytest.approx(result.top_models["probability"][0])
    with pytest.raises(cbf.InputError, match="at most"):
        result.probability(result.inclusion.idxmin())


@pytest.mark.parametrize("terms", [[3], [2, 4], [2, 3, 5], list(range(6))])
def test_any_of_few_models_is_exact(small, terms):
    result, oracle = small
    true = oracle.posterior().probabilities @ oracle.holds[:, terms].any(axis=1)
    assert result.any_of(" + ".join(f"x{j}" for j in terms)) == pytest.approx(true, abs=1e-6)


@pytest.mark.parametrize("options", quick([{}, {"average": False}, SAMPLED], {}))
def test_any_of_from_draws(options, monkeypatch):
    data, sets = crime(), ["So + LF + M.F", "LF + M.F + Pop + U1 + GDP", "Po1 + Po2"]
    result = fit(data, top=50, prior="g(47)", model_prior="uniform", **options)
    held, probability, _ = oracle_mixture.all_subsets(candidates(data), data.y, 47)
    true = [probability @ held[:, positions(result, each.split(" + "))].any(1) for each in sets]
    monkeypatch.setattr(events, "ENUMERATION_SECONDS", 0)
    assert_allclose([result.any_of(terms) for terms in sets], true, atol=0.002)


def test_bayes_factors_of_terms_and_the_mean_size(small):
    result, posterior = small[0], small[1].posterior("robust", "bernoulli(0.2)")
    shown = result.under(model_prior="bernoulli(0.2)")
    odds = posterior.inclusion / (posterior.probabilities @ ~small[1].holds)
    assert_allclose(shown.inclusion_bayes_factors, odds * 4, rtol=1e-5)
    assert shown.mean_size == pytest.approx(posterior.dimension @ np.arange(7))
    assert shown.prior_mean_size == pytest.approx(1.2)
    entry = shown.to_dict()["posteriors"][0]
    assert entry["mean_size"] == shown.mean_size
    assert entry["inclusion_bayes_factors"] == shown.inclusion_bayes_factors.to_dict()


def test_a_vast_bayes_factor_keeps_its_digits_or_is_infinite():
    data = planted_table(200, [3, 0, 0], noise=1.0)
    oracle = table_oracle(data)
    true = 1 / (oracle.posterior().probabilities @ ~oracle.holds[:, 0])
    assert fit(data).inclusion_bayes_factors["x0"] == pytest.approx(true, rel=1e-6)
    bare = fit(data, average=False)
    assert bare.inclusion_bayes_factors["x0"] == np.inf
    json.dumps(bare.to_dict(), allow_nan=False)


@pytest.mark.parametrize("effects", [[1, -0.5, 0.3, 0, 0], [3, 2.9, 0.2, 0, 0]])
def test_doppelhofer_and_weeks_s_jointness_is_right_or_nan(effects):
    data = planted_table(100, effects, shared=3.0, noise=1.0)
    oracle, found = table_oracle(data), fit(data).jointness_dw.to_numpy()
    share, holds = oracle.posterior().probabilities, oracle.holds

    def cell(a, b):
        return np.log((a.T * share) @ b + np.eye(5))

    true = cell(holds, holds) + cell(~holds, ~holds) - cell(holds, ~holds) - cell(~holds, holds)
    known = ~np.isnan(found)
    assert known.sum() >= 16
    assert not known.diagonal().any()
    assert_allclose(found[known], true[known], atol=1e-5)


@pytest.mark.slow
def test_jointness_of_rivals_is_negative_after_sampling_too():
    exact, sampled = fit(crime()), fit(crime(), method="sample")
    terms = ["U1", "U2", "So", "NW"]
    assert exact.jointness_dw.loc["Po1", "Po2"] < -3
    found, true = (each.jointness_dw_of(terms).to_numpy() for each in (sampled, exact))
    assert (np.isnan(found) == np.eye(4)).all()
    assert_allclose(found, true, atol=0.2, equal_nan=True)
