"""The default model prior of linear models: beta-binomial(1, b), b = max(1, p (1 − m/(3c)))."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import betabinom

import clusterbf as cbf
from tests.builders import fit, frame, job_options, reloaded, table, table_oracle
from tests.closeness import assert_allclose


def with_factors(n):
    """Ten numbers, a factor f of four levels, and ids of five."""
    return table(n, 10).assign(f=np.resize(list("abcd"), n), id=np.arange(n) // 3 % 5)


@pytest.mark.parametrize(
    ("formula", "options", "p", "columns", "m"),
    [
        ("y ~ . - f - id", {}, 10, 10, 24),
        ("y ~ . - f - id - 1", {}, 10, 10, 25),
        ("y ~ . - id", {}, 11, 13, 24),
        ("y ~ . - f - id", {"always": "x0"}, 9, 9, 23),
        ("y ~ . - id", {"always": "f"}, 10, 10, 21),
        ("y ~ . - f", {"absorb": "id"}, 10, 10, 20),
        ("y ~ .", {"absorb": "id", "always": "x0 + x1"}, 9, 11, 18),
    ],
)
def test_b_counts_terms_columns_and_what_the_fixed_part_leaves(
    formula, options, p, columns, m, tmp_path
):
    result = fit(with_factors(24), formula, average=False, top=1, **options)
    b = p * (1 - m / (3 * columns))
    assert b > 1
    assert_allclose(result.prior_dimension, betabinom.pmf(range(p + 1), p, 1, b))
    if "absorb" in options:
        result = reloaded(result, tmp_path)
    assert result.under(model_prior="auto").model_prior == result.model_prior


@pytest.mark.parametrize(
    ("n", "name"), [(30, "scott-berger"), (27, "scott-berger"), (24, "beta-binomial(1, 2)")]
)
def test_a_result_shows_what_it_came_to(n, name):
    data = table(n, 10)
    result = fit(data, max_size=3)
    assert result.model_prior == result.to_dict()["posteriors"][0]["model_prior"] == name
    assert result.settings["model_priors"] == [name]
    assert f"model prior {name}" in result.summary()
    assert_allclose(
        result.inclusion, table_oracle(data, max_size=3).posterior("robust", name).inclusion
    )


def test_a_cap_on_size_cuts_the_prior_off():
    masses = betabinom.pmf(range(4), 10, 1, 2)
    assert_allclose(fit(table(24, 10), max_size=3).prior_dimension[:4], masses / masses.sum())


@pytest.mark.parametrize("job", ["hald", "crime", "ozone", "ozone35"])
def test_the_thesis_s_examples_keep_scott_and_berger_s_prior(job):
    options = job_options(job)
    assert (
        fit(options["data"], options["formula"], max_size=1, average=False).model_prior
        == "scott-berger"
    )


@pytest.mark.parametrize("p", [10, pytest.param(600, marks=pytest.mark.slow)])
def test_it_can_be_applied_after_loading_a_run_under_another_model_prior(p, tmp_path):
    data, options = table(20, p), {"max_size": 2, "average": False}
    other = reloaded(fit(data, model_prior="uniform", **options), tmp_path)
    found, direct = other.under(model_prior="auto"), fit(data, **options)
    assert found.model_prior == direct.model_prior != "scott-berger"
    pd.testing.assert_series_equal(found.inclusion, direct.inclusion, rtol=1e-9)


@pytest.mark.parametrize(
    ("n", "p", "data_sets", "most"),
    [(30, 21, 4, 17), pytest.param(40, 28, 8, 28, marks=pytest.mark.slow)],
)
def test_pure_noise_selects_nothing(n, p, data_sets, most):
    """Under scott-berger, some of these data sets have most or all terms in the median model."""
    rngs = map(np.random.default_rng, range(data_sets))
    tables = [frame(rng.normal(size=(n, p)), rng.normal(size=n)) for rng in rngs]
    results = [fit(data, average=False, top=1) for data in tables]
    assert [each.median_model for each in results] == [()] * data_sets
    assert max(len(each.under(model_prior="PMSB").median_model) for each in results) == most


@pytest.mark.parametrize(
    "as_text",
    [
        pytest.param(lambda result: result.summary(200), id="summary"),
        pytest.param(
            lambda result: cbf.export.paper_table(result), id="paper table", marks=pytest.mark.slow
        ),
        pytest.param(lambda result: cbf.export.to_html(result), id="HTML", marks=pytest.mark.slow),
    ],
)
def test_only_what_is_for_reading_rounds_b(as_text):
    result = fit(table(20, 10), prior=["robust", "bic"])
    assert result.model_prior == "beta-binomial(1, 3.3333333333333335)"
    text = as_text(result)
    assert "beta-binomial(1, 3.33333)" in text
    assert "3.333333" not in text


def test_a_number_that_the_user_wrote_is_not_rounded():
    name = "bernoulli(0.5, x1=0.999999999)"
    assert name in fit(table(), model_prior=name).summary()
