"""What a logistic or Poisson result answers, also after loading."""

import io
import json
import re

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf import export
from clusterbf.cli import app
from tests.builders import ROOT, fit, outcome_table, reloaded
from tests.closeness import assert_allclose
from tests.oracle_glm import GlmOracle
from tests.posterior.drawing import quick

FORMULA = "y ~ x0 + x1 + x2 + offset(log(t))"


@pytest.fixture(scope="module", params=quick(["binomial", "poisson"], "poisson"))
def case(request, tmp_path_factory):
    family = request.param
    data = outcome_table(90, [0.9, 0, 0.4], family).assign(t=np.linspace(1, 2, 90))
    result = reloaded(
        fit(data, FORMULA, family=family, prior="g(90)"), tmp_path_factory.mktemp("glm")
    )
    design = np.column_stack([np.ones(90), data.iloc[:, :3]])
    oracle = GlmOracle(family, design[:, :1], list(design.T[1:]), data.y, offset=np.log(data.t))
    return result, data, design, oracle.posterior("g(90)")


def assert_quantiles(values, probability, found, levels):
    """Each has the right probability below it, to four errors of 4,000 independent draws.

    The points of a grid are smoothed over a tenth of an sd.
    """
    width = 0.1 * np.sqrt(np.cov(values, aweights=probability, ddof=0))
    below = special.ndtr((np.array(found)[:, None] - values) / width) @ probability
    assert (np.abs(below - levels) < 4 * np.sqrt(levels * (1 - levels) / 4000)).all()


def test_predictions_and_scores(case):
    result, data, design, true = case
    new, binomial, (points, chance) = data.head(6), result.family == "binomial", true.grid()
    eta = design[:6] @ points.T + np.log(new[["t"]].to_numpy())
    mean = special.expit(eta) if binomial else np.exp(eta)
    for scale, values in ("link", eta), ("response", mean):
        found, centre = result.predict(new, level=0.9, scale=scale), values @ chance
        sd = np.sqrt(values**2 @ chance - centre**2)
        assert_allclose((found["mean"] - centre) / sd, 0, atol=0.03)
        assert_allclose(found["sd"], sd, rtol=0.03)
        for row, ends in zip(values, found[["lower", "upper"]].to_numpy(), strict=True):
            assert_quantiles(row, chance, ends, np.array([0.05, 0.95]))
    distribution = stats.bernoulli if binomial else stats.poisson
    assert_allclose(
        result.score(new), np.log(distribution.pmf(new[["y"]], mean) @ chance), atol=0.01
    )
    assert_allclose(result.residuals(new), new.y - found["mean"], atol=1e-12)
    assert result.predict(new.assign(t=[np.nan, *new.t[1:]]))["mean"].isna().sum() == 1


def test_moments_signs_ratios_densities_and_draws(case):
    result, _, _, true = case
    (points, chance), table, ratios = true.grid(), result.coefficients, result.ratios(0.9)
    mean, covariance = chance @ points, np.cov(points.T, aweights=chance, ddof=0)
    sd, draws = np.sqrt(covariance.diagonal()), result.draws(40_000).coefficients
    assert (np.abs(table["mean"] - mean) < 4 * table["mean_se"]).all()
    assert (table["mean_se"] < 0.02 * sd).all()
    assert_allclose((draws.mean() - mean) / sd, 0, atol=0.03)
    assert_allclose(draws.std(), sd, rtol=0.03)
    assert_allclose((result.covariance - covariance) / np.outer(sd, sd), 0, atol=0.06)
    for j, name in enumerate(["x0", "x1", "x2"], 1):
        held = points[:, j] != 0
        values, share = points[held, j], chance[held] / chance[held].sum()
        positive = table["positive"][name]
        assert_quantiles(values, share, [0], np.clip([1 - positive], 1e-3, 1 - 1e-3))
        ends = np.log(ratios.loc[name, ["lower", "ratio_given_inclusion", "upper"]].to_numpy())
        assert_quantiles(values, share, ends, np.array([0.05, 0.5, 0.95]))
        (density,) = result.view.conditional.densities(np.array([j]))
        below = integrate.cumulative_trapezoid(density.height, density.at, initial=0)
        levels = np.array([0.1, 0.5, 0.9])
        assert_quantiles(values, share, np.interp(levels, below, density.at), levels)
        assert density.spike == pytest.approx(1 - result.inclusion[name])


def test_ratios_for_other_changes(tmp_path):
    data = outcome_table(90, [0.9, 0]).assign(f=np.resize([*"abc"], 90), x1=lambda d: 50 * d.x1)
    result = reloaded(fit(data, "y ~ x0 + f", always="x1", family="binomial"), tmp_path)
    plain, sds = result.ratios().drop(columns="inclusion"), data[["x0", "x1"]].std()
    for per, changes in ("sd", sds), ({"x1": 10}, pd.Series({"x1": 10})):
        found, changes = result.ratios(per=per), changes.reindex(plain.index, fill_value=1)
        assert_allclose(found["per"], changes)
        assert_allclose(found[plain.columns], plain.pow(changes, axis=0))
    for per, message in ({"x2": 1}, "x2"), ({"x0": 0}, "positive"), (10, "by name"):
        with pytest.raises(cbf.InputError, match=message):
            result.ratios(per=per)


def test_models_and_sets_of_terms(case):
    result, data, _, true = case
    terms = true.models
    assert result.probability("x1 + x2") == pytest.approx(true.probability[terms.index((1, 2))])
    assert result.any_of("x1 + x2") == pytest.approx(true.probability @ true.held[:, 1:].any(1))
    assert_allclose(result.joint_inclusion, true.held.T * true.probability @ true.held, atol=1e-6)
    named = [f"y ~ {each} + offset(log(t))" for each in ("1", "x0", "x1 + x2")]
    found = cbf.compare_models(named, data, family=result.family, prior="g(90)")["log_bayes_factor"]
    logs = [true.log_bayes_factor[terms.index(each)] for each in ((), (0,), (1, 2))]
    assert_allclose(found, logs, atol=1e-6)
    with pytest.raises(cbf.InputError, match="same offsets"):
        cbf.compare_models([named[1], "y ~ x1"], data, family=result.family)


def test_the_score_of_grouped_rows_is_binomial():
    data = outcome_table(50, [1, 0]).assign(f=np.arange(50) % 4 + 1)
    result, new = fit(data, "cbind(y, f) ~ .", family="binomial"), data.iloc[[0] * 6]
    new = new.assign(y=range(6), f=range(5, -1, -1))
    chance = np.exp(result.score(new))
    assert chance.sum() == pytest.approx(1)
    assert chance @ new.y / 5 == pytest.approx(result.predict(new)["mean"].iloc[0])
    with pytest.raises(cbf.InputError, match="no probabilities to score"):
        fit(data, "f ~ .", family="quasipoisson").score(data)


@pytest.mark.slow
def test_a_model_that_was_not_kept_needs_the_rows(tmp_path):
    data = outcome_table(100, np.r_[2, np.zeros(15)])
    result, terms = fit(data, family="binomial", top=5), [f"x{j}" for j in range(1, 8)]
    every = fit(data, family="binomial", top="all").top_models.set_index("terms")["probability"]
    # Odds, since the normalising constant of a short list has the error of screening.
    odds = result.probability(terms) / result.top_models["probability"].iloc[0]
    assert odds == pytest.approx(every[[tuple(terms)]].item() / every.iloc[0], rel=1e-6, abs=0)
    with pytest.raises(cbf.InputError, match="compare_models"):
        reloaded(result, tmp_path).probability(terms)


def test_the_file_is_documented_and_holds_no_rows(case, tmp_path):
    case[0].save(tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5") as file:
        file.visit((names := []).append)
    codes = re.findall(r"`([\w/]+)`", (ROOT / "docs/reference/file-format.md").read_text())
    words = {word for name in names for word in name.split("/") if not word.isdecimal()}
    assert words <= {word for code in codes for word in code.split("/")}
    assert "state/problem/likelihood/family" in names
    assert "state/problem/likelihood/rows" not in names


def test_from_the_command_line_to_the_report(case, tmp_path):
    result, data, _, _ = case
    data.to_csv(table := tmp_path / "data.csv", index=False)
    out = tmp_path / "run.h5"

    def command(*words):
        done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        return done.stdout

    asked = "--formula", FORMULA, "--prior=g(90)", "--family", result.family, "--out", out, "--json"
    assert json.loads(command("run", table, *asked))["family"] == result.family
    found = pd.read_csv(io.StringIO(command("predict", out, table, "--scale=link", "--score")))
    assert_allclose(found["mean"], result.predict(data, scale="link")["mean"], atol=1e-7)
    assert_allclose(found["log_density"], result.score(data), atol=1e-7)
    assert "ratio_given_inclusion" in command("export", out, "ratios")
    assert f"family {result.family}" in export.paper_table(result)
    page = export.to_html(result, data=data, draws=200)
    assert (
        "ratios, given inclusion" in page
        and ("Calibration plot" if "binomial" in result.family else "Residuals against fitted")
        in page
    )
