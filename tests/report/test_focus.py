"""Focus regressors come first, labels replace names, and ratios and calibration are right."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from scipy.stats import binomtest
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf import export, plots
from clusterbf.cli import app
from tests.builders import fit
from tests.closeness import assert_allclose
from tests.report.test_paper import assert_rounds, read
from tests.report.test_plots import labels, words

RNG, N = np.random.default_rng(0), 140
DATA = pd.DataFrame(RNG.normal(size=(N, 3)), columns=["dose", "a", "b"]).assign(
    law=RNG.choice(["no", "yes"], N),
    year=np.tile(list("pqrstuv"), N // 7),
    f=RNG.choice(["k", "l", "m"], N),
    y=lambda d: d["dose"] + 2 * d["b"] + RNG.normal(size=N),
    size=RNG.integers(1, 6, N),
    won=lambda d: RNG.binomial(d["size"], expit(d["dose"] + d["b"])),
    lost=lambda d: d["size"] - d["won"],
    share=lambda d: d["won"] / d["size"],
)
YEARS = [f"year[T.{level}]" for level in "qrstuv"]


@pytest.fixture(scope="module")
def result():
    return fit(DATA, "y ~ a + b + f", always="year + law + dose")


@pytest.fixture(scope="module")
def logistic():
    return fit(DATA, "cbind(won, lost) ~ a + b", always="dose", family="binomial")


def test_focus_regressors_lead_and_controls_follow(result):
    rows = list(read(result)[0].index)
    assert rows[:3] == ["law[T.yes]", "dose", "b"]
    assert rows[-7:] == [*YEARS, "Intercept"]
    ax = plots.coefficients(result, Figure(), draws=200)
    assert labels(ax) == rows[:-7]
    assert "Also in every model: year." in words(ax)
    assert labels(plots.coefficients(result, Figure(), draws=200, fixed=False)) == rows[2:-7]
    assert plots.density(result, ax=Figure()).get_xlabel().startswith("law[T.yes]")


@pytest.mark.parametrize(
    ("terms", "rows"),
    [
        ("b + law", ["law[T.yes]", "b"]),
        (["f[T.m]", "law[T.yes]"], ["law[T.yes]", "f[T.m]"]),
        ("year", YEARS),
    ],
)
def test_terms_and_columns_are_taken_by_name(result, terms, rows):
    assert list(read(result, terms=terms, fixed=False)[0].index) == rows
    assert labels(plots.coefficients(result, Figure(), terms=terms, draws=200)) == rows


def test_a_focus_regressor_is_standardised_given_the_other_fixed_columns(result):
    fixed = pd.get_dummies(DATA[["year", "law", "dose"]], drop_first=True).assign(one=1) * 1.0

    def left(column, others):
        return np.linalg.norm(column - others @ np.linalg.lstsq(others, column)[0])

    unit = left(fixed["law_yes"], fixed.drop(columns="law_yes")) / left(DATA["y"], fixed)
    drawn = plots.coefficients(result, Figure(), terms="law", draws=200).lines[1].get_xdata()
    assert_allclose(drawn, [unit * result.coefficients.loc["law[T.yes]", "mean"]])
    with pytest.raises(cbf.InputError, match="standardize=False"):
        plots.coefficients(result, Figure(), terms="Intercept", draws=200)


def test_labels_are_text(result):
    given = {"law[T.yes]": "=Law & 5%", "f": "Firm", "f[T.m]": "Mills", "b": "$b_1$"}
    assert {"'=Law & 5%", "Firm: l", "Mills", "$b_1$"} < set(read(result, labels=given)[0].index)
    assert r"=Law \& 5\% &" in export.paper_table(result, format="latex", labels=given)
    for plot in plots.inclusion, plots.top_models, plots.inclusion_across_priors:
        assert set(labels(plot(result, Figure(), labels=given))) == {"a", "$b_1$", "Firm"}
    assert plots.density(result, "f", Figure(), labels=given).get_xlabel().startswith("Firm: l")
    with pytest.raises(cbf.InputError, match="Did you mean 'dose'"):
        export.paper_table(result, labels={"doses": "Dose"})


def test_ratios_side_by_side(logistic, result):
    counts = fit(DATA, "won ~ b", family="poisson")
    both, per = {"L": logistic, "P": counts}, {"dose": 10, "b": 0.5}
    cells, note = read(both, ratios=True, per=per, level=0.9)
    assert list(cells.index) == ["dose", "b", "a"]
    expected = logistic.ratios(0.9, per=per).loc[cells.index]
    for name, own in ("ratio", "ratio_given_inclusion"), ("lower", "lower"), ("upper", "upper"):
        assert_rounds(cells[f"L, {name}"], expected[own])
    assert list(cells["P, per"]) == ["", "0.5", ""]
    assert "Odds ratio and rate ratio: the posterior median" in note
    assert "90% credible" in note
    with pytest.raises(cbf.InputError, match="ratios"):
        export.paper_table(result, ratios=True)
    with pytest.raises(cbf.InputError, match="Add --ratios"):
        export.paper_table(logistic, per="sd")


def test_the_command_takes_labels_and_ratios(logistic, tmp_path):
    logistic.save(path := tmp_path / "run.h5")
    asked = ["export", str(path), "paper", "--latex", "--ratios", "--per=sd", "--label=a=A (1 = x)"]
    assert CliRunner().invoke(app, asked).stdout == export.paper_table(
        logistic, format="latex", ratios=True, per="sd", labels={"a": "A (1 = x)"}
    )


def test_calibration_counts_trials_however_they_are_given(logistic):
    long = DATA.loc[DATA.index.repeat(DATA["size"])]
    long = long.assign(event=(long.groupby(level=0).cumcount() < long["won"]) * 1)
    options = {"always": "dose", "family": "binomial"}
    for each in (
        logistic,
        fit(DATA, "share ~ a + b", weights="size", **options),
        fit(long, "event ~ a + b", **options),
    ):
        rows = long.assign(p=each.fitted(DATA)[long.index].to_numpy())
        rows["bin"] = (rows["p"].rank() - 0.5) * 4 // len(rows)
        ax = plots.calibration(each, ax=Figure(), bins=4, level=0.9)
        assert_allclose(ax.lines[0].get_xydata(), rows.groupby("bin")[["p", "event"]].mean())
        tests = (binomtest(own.sum(), len(own)) for _, own in rows.groupby("bin")["event"])
        ends = [tuple(test.proportion_ci(0.9)) for test in tests]
        assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], ends, atol=1e-9)


def test_only_probabilities_have_a_calibration_plot(logistic, result):
    page = export.to_html(logistic, draws=0)
    assert 'alt="Calibration plot"' in page
    assert "Residuals" not in page
    with pytest.raises(cbf.InputError, match="for probabilities"):
        plots.calibration(result)
