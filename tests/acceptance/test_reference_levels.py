"""Factors' coefficients are against a reference level, as in R's lm."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

from clusterbf import plots
from tests.acceptance.sweeps import sweep
from tests.builders import contrasts, fit, reloaded
from tests.closeness import assert_allclose
from tests.oracle import Oracle


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(2, 1, 150), "z": rng.normal(size=150), "one": "only"})
    table = table.assign(f=rng.choice(list("abc"), 150), g=rng.choice(list("pqrs"), 150))
    table["t"] = rng.random(150) < 0.5
    return table.assign(y=0.2 * table.x * (table.f == "b") + 0.3 * table.t + rng.normal(size=150))


@pytest.fixture(scope="module")
def analyse(data):
    """`fit` of the data, done once for each formula."""
    return cache(lambda formula, always: fit(data, formula, always=always))


def column(data, name):
    """What a coefficient multiplies, read off its name."""
    values = np.ones(len(data))
    for part in name.split(":") if name != "Intercept" else []:
        variable, level = re.fullmatch(r"(\w+)(?:\[(?:T\.)?(.*)\])?", part).groups()
        values *= data[variable] if level is None else data[variable].astype(str) == level
    return values


FORMULAS = [
    ("y ~ x + f + t", None),
    ("y ~ x*f", None),
    ("y ~ f*g", None),
    ("y ~ g:x:f + f:x + x:g + x + t", None),
    ("y ~ f + f:x", None),
    ("y ~ x + f:x + f:g:x", None),
    ("y ~ (x + f + t)^3", None),
    ("y ~ z + f:z + f:t + t", "f"),
    ("y ~ x + z", "x:f + g"),
    ("y ~ x + z - 1", "f + g"),
    ("y ~ x + one + x:one + x:one:t", None),
]


@pytest.mark.parametrize(("formula", "always"), sweep(FORMULAS, quick=FORMULAS[1::3]))
def test_means_covariances_and_draws_multiply_the_columns_that_they_name(
    data, analyse, formula, always
):
    result = analyse(formula, always)
    X = np.column_stack([column(data, name) for name in result.coefficients.index])
    predicted = result.predict(data, level=None, weights=np.inf)
    assert_allclose(X @ result.coefficients["mean"], predicted["mean"], atol=1e-10)
    assert_allclose(
        np.diag(X @ result.covariance.to_numpy() @ X.T), predicted["sd"] ** 2, atol=1e-10
    )
    drawn = result.draws(3000).coefficients.to_numpy() @ X.T
    assert np.all(np.abs(drawn.mean(axis=0) - predicted["mean"]) <= 0.1 * predicted["sd"])


@pytest.mark.parametrize(("formula", "always"), sweep(FORMULAS[:-1], quick=FORMULAS[1:-1:3]))
def test_the_full_model_without_shrinkage_is_least_squares(data, analyse, formula, always):
    p = len(analyse(formula, always).terms)
    table = fit(data, formula, always=always, prior="bic", model_prior=[*[0] * p, 1]).coefficients
    X = np.column_stack([column(data, name) for name in table.index])
    assert np.linalg.matrix_rank(X) == X.shape[1]
    assert_allclose(table["mean"], np.linalg.lstsq(X, data.y)[0], atol=1e-10)
    assert table["identified"].all()


def test_names_follow_relevel_and_no_probability_does(data):
    first, second = fit(data, "y ~ t + f"), fit(data, "y ~ t + relevel(f, 'c')")
    assert list(first.coefficients.index) == ["Intercept", "t[T.True]", "f[T.b]", "f[T.c]"]
    assert list(second.coefficients.index[2:]) == [f"relevel(f, 'c')[T.{x}]" for x in "ab"]
    assert_allclose(second.coefficients["mean"].iloc[2], -first.coefficients["mean"]["f[T.c]"])
    assert_allclose(first.inclusion, second.inclusion, atol=1e-12)
    assert fit(data, "y ~ x", always="t").settings["fixed"] == ["Intercept", "t[T.True]"]


@pytest.mark.parametrize("chunk_bits", sweep([None, 2], quick=[2]))
def test_a_main_effect_is_included_when_any_term_that_contributes_to_it_is(
    data, chunk_bits, tmp_path
):
    result = fit(data, "y ~ x + f + t + x:f + x:t + z", chunk_bits=chunk_bits)
    f, t, x = contrasts(data.f), contrasts(data.t), data.x.to_numpy()[:, None]
    oracle = Oracle(np.ones((150, 1)), [x, f, t, x * f, x * t, data.z], data.y)
    truth = oracle.posterior()
    inclusion = truth.probabilities[oracle.holds[:, [0, 3, 4]].any(axis=1)].sum()
    row = reloaded(result, tmp_path).coefficients.loc["x"]
    assert inclusion > result.inclusion["x"] + 0.05
    assert row["inclusion"] == pytest.approx(inclusion, abs=1e-10)
    assert row["mean_given_inclusion"] == pytest.approx(row["mean"] / inclusion)
    second_moment = row["sd_given_inclusion"] ** 2 + row["mean_given_inclusion"] ** 2
    assert second_moment * inclusion == pytest.approx(row["sd"] ** 2 + row["mean"] ** 2)
    assert result.coefficients.loc["f[T.b]", "inclusion"] == result.inclusion["f"]
    assert any("inclusion of x, and" in note for note in result.notes)
    used = result.intervals(given_inclusion=True).loc["x", "draws"]
    assert used == (result.draws().coefficients["x"] != 0).sum()


def test_under_strong_heredity_a_main_effect_keeps_its_own_inclusion(data):
    result = fit(data, "y ~ x*f", heredity="strong")
    assert result.coefficients.loc["x", "inclusion"] == result.inclusion["x"]
    assert not any("contributes" in note for note in result.notes)


def test_an_empty_cell_leaves_only_its_own_coefficient_unidentified(data):
    table = fit(data.query("not (f == 'c' and g == 'q')"), "y ~ f*g").coefficients
    assert table.index[~table["identified"]].tolist() == ["f[T.c]:g[T.q]"]


def test_the_figure_standardises_by_the_reported_columns(data):
    result = fit(data, "y ~ x + f")
    means = next(line for line in plots.coefficients(result, sort=False).lines[1:]).get_xdata()
    table = result.coefficients["mean"][1:]
    assert_allclose(means, [b * column(data, n).std() / data.y.std() for n, b in table.items()])
