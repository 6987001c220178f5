import json
import pickle

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import clusterbf as cbf
from tests.builders import fit, positions, table, table_oracle
from tests.closeness import assert_allclose


@pytest.fixture(scope="module")
def result():
    return fit(table(), prior=["R1", "tess2"], model_prior=["PMSB", "uniform"], top=4)


def test_it_shows_the_first_pair_and_under_shows_another(result):
    assert (result.prior, result.model_prior) == result.pairs[0] == ("robust", "scott-berger")
    other = result.under(prior="TESS2").under(model_prior="PMD")
    assert other.pairs[0] == ("tess2", "uniform")
    assert sorted(other.pairs) == sorted(result.pairs)
    alone = fit(table(), prior="tess2", model_prior="uniform", top=4)
    assert_frame_equal(other.top_models, alone.top_models, rtol=1e-9)
    assert_frame_equal(other.coefficients, alone.coefficients, rtol=1e-9)
    assert result.prior == "robust"


@pytest.mark.parametrize(
    "model_prior", ["bernoulli(0.1)", "beta-binomial(2, 7)", [1, 0, 2, 5, 0, 1]]
)
def test_a_new_model_prior_by_size_is_exact(result, model_prior):
    seen, truth = (
        result.under("tess2", model_prior),
        table_oracle(table()).posterior("tess2", model_prior),
    )
    assert_allclose(seen.inclusion, truth.inclusion, atol=1e-9)
    assert_allclose(seen.prior_inclusion, truth.prior_inclusion, atol=1e-12)
    assert_allclose(seen.dimension, truth.dimension, atol=1e-9)
    assert seen.log_normalizer == pytest.approx(truth.log_normalizer, abs=1e-9)
    assert positions(seen, seen.median_model) == truth.median_model


def test_what_needs_another_run_says_so(result):
    with pytest.raises(cbf.InputError, match=r"berger was not part of this run.*--prior"):
        result.under(prior="berger")
    with pytest.raises(cbf.InputError, match=r"single terms.*--model-prior"):
        result.under(model_prior={"x0": 0.9})
    other = result.under(model_prior="bernoulli(0.1)")
    for ask in (lambda: other.coefficients, other.draws, lambda: other.predict(table())):
        with pytest.raises(cbf.InputError, match=r"bernoulli\(0.1\).*--model-prior"):
            ask()


def test_nothing_that_it_hands_out_changes_it(result):
    before = json.dumps(result.to_dict())
    for name in ("inclusion", "prior_inclusion", "dimension", "prior_dimension", "joint_inclusion"):
        handed_out = getattr(result, name)
        handed_out.iloc[0] = -1.0
    handed_out = result.top_models
    handed_out.iloc[0, 3] = -1.0
    result.settings["priors"].clear()
    assert json.dumps(result.to_dict()) == before
    with pytest.raises(AttributeError):
        result.estimate = None


def test_it_can_be_sent_to_another_process(result):
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_the_dictionary_is_strict_json_with_every_pair(result):
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (document["n"], document["models"]) == (30, 32)
    assert [(each["prior"], each["model_prior"]) for each in document["posteriors"]] == result.pairs
    for each in document["posteriors"]:
        seen = result.under(each["prior"], each["model_prior"])
        assert each["inclusion"] == seen.inclusion.to_dict()
        assert each["dimension"] == seen.dimension.tolist()
        assert [tuple(row["terms"]) for row in each["top"]] == seen.top_models["terms"].tolist()
        assert each["coefficients"] == seen.coefficients.to_dict("index")
        assert each["omitted_mass_bound"] == 0


def test_priors_side_by_side(result):
    tables = {what: result.compare(what) for what in ("inclusion", "dimension")}
    top = result.compare("top_models", count=3)
    models = [positions(result, label.split(" + ")) for label in top.index]
    naive, leaders = table_oracle(table()), set()
    for pair in result.pairs:
        truth = naive.posterior(*pair)
        assert_allclose(tables["inclusion"][pair], truth.inclusion, atol=1e-9)
        assert_allclose(tables["dimension"][pair], truth.dimension, atol=1e-9)
        probability = {model.terms: model.probability for model in truth.ranked}
        assert_allclose(top[pair], [probability[model] for model in models], atol=1e-9)
        leaders |= {model.terms for model in truth.ranked[:3]}
    assert sorted(models) == sorted(leaders)
    with pytest.raises(cbf.InputError, match="Did you mean 'top_models'"):
        result.compare("top models")


def test_saturated_models_are_reported():
    data = table(n=5, p=6)
    result = fit(data, max_size=6, model_prior="scott-berger")
    truth = table_oracle(data, max_size=6).posterior()
    assert result.saturated_probability == pytest.approx(truth.saturated, abs=1e-9)
    assert any(f"{truth.saturated:.4g}" in note for note in result.notes)
    assert not any("Saturated" in note for note in fit(table()).notes)


def test_a_median_model_that_is_not_allowed_gets_a_note():
    data = table(n=4, p=3).assign(x0=[1, -1, 1, -1], x1=[1, 1, -1, -1], x2=[1, -1, -1, 1])
    data["y"] = data["x0"] + data["x1"] + data["x2"]
    result = fit(data, family="gaussian", max_size=2, model_prior=[0, 0, 1, 0])
    assert_allclose(result.inclusion, 2 / 3)
    assert any("not one of the allowed models" in note for note in result.notes)


@pytest.fixture(scope="module")
def skipping():
    data = table(n=200, p=16)
    data["y"] += data[[f"x{j}" for j in range(9)]].sum(axis=1) * 0.6
    return fit(data, tolerance=1e-4, top=20_000), fit(data, top=20_000)


def test_a_tolerance_says_what_is_proved(skipping):
    rough, exact = skipping
    proved = rough.top_proved
    assert 0 < proved < len(rough.top_models)
    assert (
        rough.top_models["terms"][:proved].tolist() == exact.top_models["terms"][:proved].tolist()
    )
    assert exact.top_proved == 20_000
    assert f"first {proved:,} are proved" in " ".join(rough.notes)
    assert "does not cover coefficients" in " ".join(rough.notes)


def test_a_new_model_prior_has_its_own_bound_or_is_refused(skipping):
    rough, exact = skipping
    hostile = "bernoulli(1e-12)"
    with pytest.raises(cbf.InputError, match=r"skipped.*tolerance of 0.0001"):
        rough.under(model_prior=hostile)
    for model_prior in ("uniform", "bernoulli(0.05)", "bernoulli(0.9)"):
        seen = rough.under(model_prior=model_prior, tolerance=0.999)
        error = np.abs(seen.inclusion - exact.under(model_prior=model_prior).inclusion).max()
        assert error <= seen.omitted_mass_bound + 1e-12
