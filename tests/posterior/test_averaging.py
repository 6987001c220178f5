import json

import numpy as np
import pytest

import clusterbf as cbf
from tests.builders import fit, table, table_oracle
from tests.closeness import assert_allclose


def test_coefficients_are_on_the_scale_of_the_data():
    data = table() * [1e6, 1e-6, 1, 50, 1, 1e3]
    result, truth = fit(data, top=1), table_oracle(data).posterior().average()
    coefficients = result.coefficients
    assert list(coefficients.index) == ["Intercept", *result.terms]
    for column in ("mean", "sd", "mean_given_inclusion", "sd_given_inclusion"):
        assert_allclose(coefficients[column], getattr(truth, column), rtol=1e-8)
    assert_allclose(result.covariance, truth.covariance, rtol=1e-7)
    assert coefficients["inclusion"].tolist() == [1, *result.inclusion]


def test_conditional_inclusion_and_jointness():
    naive = table_oracle(table())
    probability, result = naive.posterior().probabilities, fit(table())
    a, b = naive.holds[:, 1], naive.holds[:, 3]
    both = probability[a & b].sum()
    assert result.joint_inclusion.loc["x1", "x3"] == pytest.approx(both)
    assert result.conditional_inclusion.loc["x1", "x3"] == pytest.approx(both / (probability @ b))
    assert result.jointness.loc["x1", "x3"] == pytest.approx(both / (probability @ (a ^ b)))
    assert np.isnan(result.jointness.loc["x1", "x1"])


def test_a_term_that_is_never_in_has_nothing_given_inclusion():
    result = fit(table(), model_prior=[1, 0, 0, 0, 0, 0])
    row = result.coefficients.loc["x0"]
    assert (row["mean"], row["sd"]) == (0, 0)
    assert np.isnan(row["mean_given_inclusion"])
    assert result.intervals(given_inclusion=True, count=10).loc["x0", "draws"] == 0


def test_unidentified_coefficients_are_marked():
    data = table()
    result = fit(data.assign(x4=data["x0"] - 2 * data["x2"]))
    identified = result.coefficients["identified"]
    assert list(identified.index[~identified]) == ["x0", "x2", "x4"]
    assert any("identify the coefficients of x0, x2, x4" in note for note in result.notes)
    assert "x4 *" in result.summary()


def test_too_few_rows_for_a_variance_give_null_and_a_note():
    data = table(n=3, p=1)
    result = fit(data)
    entry = json.loads(json.dumps(result.to_dict(), allow_nan=False))["posteriors"][0]
    assert [each["sd"] for each in entry["coefficients"].values()] == [None, None]
    assert_allclose(result.coefficients["mean"], table_oracle(data).posterior().average().mean)
    assert result.covariance.isna().all(axis=None)
    assert any("n > k0 + 2" in note for note in result.notes)


@pytest.mark.parametrize(
    "name", ["coefficients", "covariance", "joint_inclusion", "conditional_inclusion", "jointness"]
)
def test_a_run_without_averaging_says_how_to_get_it(name):
    result = fit(table(), average=False)
    with pytest.raises(cbf.InputError, match=r"--average \(average=True"):
        getattr(result, name)
    assert "coefficients" not in result.to_dict()["posteriors"][0]
