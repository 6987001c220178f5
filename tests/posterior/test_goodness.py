"""Fitted values, residuals, R² and scores."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_series_equal

import clusterbf as cbf
from tests import oracle_mixture
from tests.builders import candidates, crime, fit, reloaded, table, table_oracle
from tests.closeness import assert_allclose
from tests.posterior.drawing import quick


def design(data):
    return np.column_stack([np.ones(len(data)), candidates(data)])


def test_they_are_the_oracle_s_and_need_the_data_once_loaded(tmp_path):
    data = table().set_axis([f"r{i}" for i in range(30)])
    result = fit(data)
    true = pd.Series(design(data) @ table_oracle(data).posterior().average().mean, data.index)
    assert_series_equal(result.fitted(), true, check_names=False)
    assert_series_equal(result.residuals(), data.y - true, check_names=False)
    assert_series_equal(result.under(prior="robust").fitted(), result.fitted())
    for other in reloaded(result, tmp_path), pickle.loads(pickle.dumps(result)):
        assert_series_equal(other.residuals(data), result.residuals())
        assert other.r_squared == result.r_squared
        with pytest.raises(cbf.InputError, match=r"fitted\(data\)"):
            other.fitted()


@pytest.mark.parametrize(
    ("formula", "always"),
    [
        ("y ~ x1 + x2", None),
        ("y ~ x1 + x2", "x0 + f"),
        ("y ~ x1 + x2", "x0 + I(2 * x0 + 1) + f"),
        ("y ~ x1 + x2 - 1", "x0"),
        ("log(y + 1e6) ~ x1*f", "I(1e6 + x0)"),
        ("scale(y) ~ x1 + x2", "x0"),
    ],
)
def test_r_squared_is_that_of_the_residuals(formula, always):
    data = table().assign(f=np.resize(list("pqr"), 30), w=np.linspace(1, 5, 30))
    result = fit(data, formula, always=always, weights="w")
    y = result.fitted() + result.residuals()
    centre = 0 if "- 1" in formula else np.average(y, weights=data.w)
    true = 1 - (data.w @ result.residuals() ** 2) / (data.w @ (y - centre) ** 2)
    assert result.r_squared == pytest.approx(true, abs=1e-7)


def test_dropped_rows_keep_their_places(tmp_path):
    data = table().assign(f=np.resize(list("pqr"), 30))
    data.loc[3, "x1"], data.loc[5, ["y", "f"]], data.loc[7, "y"] = None, [None, "lone"], -999
    data.to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    with pytest.warns(UserWarning, match="Dropped 3"):
        result = fit(tmp_path / "rows.csv", missing=-999)
    left = result.residuals()
    assert np.flatnonzero(left.isna()).tolist() == [3, 5, 7]
    assert_allclose(left.dropna(), fit(data.drop(index=[3, 5, 7])).residuals())
    assert_series_equal(reloaded(result, tmp_path).residuals(tmp_path / "rows.csv"), left)


def test_arrays_and_rows_that_changed(tmp_path):
    data = table()
    X, y = candidates(data).copy(), data.y.to_numpy()
    result = cbf.fit_arrays(X, y, quiet=True)
    assert_allclose(result.residuals(), fit(data).residuals())
    assert_allclose(reloaded(result, tmp_path).residuals(X, y), result.residuals())
    assert_allclose(result.score(X[:3], y[:3]), fit(data).score(data[:3]))
    named = cbf.fit_arrays(data.drop(columns="y"), data.y, names=list("abcde"), quiet=True)
    assert_allclose(named.residuals(), result.residuals())
    X[:, 0] *= 2
    with pytest.raises(cbf.InputError, match="changed since the fit"):
        result.fitted()


def test_a_response_of_two_labels():
    data = table().assign(y=lambda d: np.where(d.y > d.y.median(), "yes", "no"))
    result = fit(data, family="gaussian")
    yes = data[data.y == "yes"]
    assert_allclose(result.residuals(yes), 1 - result.fitted(yes))
    with pytest.raises(cbf.InputError, match="never saw"):
        result.score(yes.assign(y="maybe"))


@pytest.mark.parametrize("prior", ["robust", "hyper-g", "tess2", "bric", "bic"])
def test_scores_are_the_oracle_s(prior):
    data, new = table(20, 4), table(6, 4, seed=1)
    new.loc[0, "y"] += 8
    weights = np.linspace(0.5, 3, 6)
    true = oracle_mixture.log_density(
        table_oracle(data), design(new), new.y, prior, weights=weights
    )
    assert_allclose(fit(data, prior=prior).score(new, weights=weights), true, rtol=1e-4)


@pytest.mark.parametrize("options", quick([{}, {"method": "sample", "precision": 0.005}], {}))
def test_scores_from_draws(options):
    result, new = fit(crime()[:40], **options), crime()[40:]
    assert_allclose(result.score(new), result.score(new, count=2**15), atol=0.05)


def test_scores_of_one_model_and_of_incomplete_rows():
    result, new = fit(table()), table(4, seed=1).set_axis(list("abcd"))
    grid = np.linspace(-15, 20, 701)
    density = np.exp(result.score(new.iloc[[0] * 701].assign(y=grid), model="median"))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-6)
    mean = result.predict(new, "median")["mean"]["a"]
    assert np.trapezoid(density * grid, grid) == pytest.approx(mean, abs=1e-3)
    new.loc["b", "y"] = new.loc["c", "x0"] = None
    assert result.score(new).isna().to_dict() == {"a": False, "b": True, "c": True, "d": False}
    with pytest.raises(cbf.InputError, match="lack the response"):
        result.score(new.drop(columns="y"))


def test_a_scaled_response_keeps_the_fit_s_scale(tmp_path):
    data, new = table(), table(5, seed=1)
    result = fit(data, "scale(y) ~ .")
    assert_allclose(result.score(new), fit(data).score(new) + np.log(data.y.std()), atol=1e-6)
    loaded = reloaded(result, tmp_path)
    assert_allclose(loaded.residuals(data), result.residuals())
    with pytest.raises(cbf.InputError, match="fit's own rows"):
        loaded.score(new)


def test_the_command_line_scores(tmp_path):
    from typer.testing import CliRunner

    from clusterbf.cli import app

    result, new = fit(table()), table(4, seed=1)
    result.save(tmp_path / "run.h5")
    new.to_csv(tmp_path / "new.csv", index=False)
    paths = [str(tmp_path / name) for name in ("run.h5", "new.csv")]
    done = CliRunner().invoke(app, ["predict", *paths, "--score"], catch_exceptions=False)
    head, *lines = done.stdout.splitlines()
    assert head.endswith(",log_density")
    assert_allclose([float(line.split(",")[-1]) for line in lines], result.score(new))
    assert f"{result.score(new).mean():.6g}" in done.stderr
