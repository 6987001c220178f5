"""What a result shows of a sampled posterior, and of more terms than can be shown."""

import json
import math
import re
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

import clusterbf as cbf
from clusterbf import export, plots
from clusterbf._util.messages import abridged
from clusterbf.cli import app
from clusterbf.families.gaussian import intervals
from clusterbf.posterior import draws
from clusterbf.report import digits, document
from clusterbf.store.version3 import root
from tests.builders import fit, planted_table, reloaded, table
from tests.closeness import assert_allclose
from tests.posterior.drawing import as_if_sampled, quick

P = 1100


@pytest.fixture(scope="module")
def exact():
    return fit(table(40, 6).rename(columns={"x2": "a + b"}))


@pytest.fixture(scope="module")
def wide():
    return planted_table(80, [2, -2, 0.8] + [0] * (P - 3), shared=0.3, noise=1)


@pytest.fixture(scope="module")
def large(wide):
    return fit(wide, method="sample", precision=0.02, average=True, top=50)


def texts(ax):
    return " ".join(text.get_text().replace("\n", " ") for text in ax.texts)


def test_an_exact_run_has_no_errors(exact):
    found = exact.to_dict()
    posterior = found["posteriors"][0]
    assert exact.method == found["method"] == found["settings"]["method"] == "exact"
    assert exact.converged is posterior["converged"] is True
    assert exact.log_normalizer_se == posterior["log_normalizer_se"] == 0
    assert set(exact.inclusion_se) == set(posterior["inclusion_se"].values()) == {0}
    assert {row["mean_se"] for row in posterior["coefficients"].values()} == {0}
    assert "Method: exact" in exact.summary()
    assert "s.e." not in exact.summary()


@pytest.mark.parametrize(("se", "places"), [(0.0007, 3), (0.004, 2), (0.05, 1)])
def test_the_summary_has_the_digits_that_are_known(exact, se, places):
    result = as_if_sampled(exact, se)
    text = result.summary()
    value, error = result.inclusion["x1"], result.inclusion_se["x1"]
    assert re.search(rf"\nx1 +0.5000 +{value:.{places}f} +{error:.4f}\n", text)
    assert f"Log normaliser {result.log_normalizer:.{places - 1}f} (s.e. " in text
    assert "Method: sample, precision 0.001, seed 0" in text
    assert not any("skipped" in note for note in result.notes)
    assert result.top_proved == 0


def test_digits():
    known = [(1.23456, 0.003), (1234.5, 30), (3e-6, 9e-6), (0.5, 0), (np.nan, 1)]
    assert [digits.known(*each) for each in known] == ["1.23", "1.2e+03", "3e-06", "0.5000", "-"]
    relative = [(0.12345, 0), (0.12345, 0.05), (0.0234, 2), (2.34e-7, 0.01), (2.34e-7, 0.2)]
    expected = ["0.1235", "0.12", "0.02", "2.3e-07", "2e-07"]
    assert [digits.probability(*each) for each in relative] == expected
    assert abridged(list(map(str, range(500)))).endswith("18, 19 and 480 more")


def test_a_doubt_comes_first(exact):
    result, said = as_if_sampled(exact, doubt="The <chains> differ."), "NOT CONVERGED. The "
    assert not result.converged
    assert result.to_dict()["posteriors"][0]["converged"] is False
    assert result.summary().startswith(said + "<chains> differ.")
    assert result.summary().count("NOT CONVERGED") == 1
    assert result.notes[0].startswith(said)
    page = export.to_html(result, draws=0)
    assert page.index(said + "&lt;chains&gt;") < page.index("<nav>")
    assert "NOT CONVERGED" in texts(plots.inclusion(result, Figure()))


def test_tables_of_named_terms(exact):
    names = ["x4", "a + b", "x0"]
    for given in names, "x4 + a + b + x0", "x4+`a + b` + x0":
        assert_frame_equal(exact.jointness_of(given), exact.jointness.loc[names, names])
    rows = [0, 5, 3, 1]
    assert_allclose(exact.covariance_of(names), exact.covariance.iloc[rows, rows], rtol=1e-12)
    for wrong, said in ("x0 + x9", "Unknown term 'x9'"), ([], "from 1 to"), (3, "Name the terms"):
        with pytest.raises(cbf.InputError, match=said):
            exact.joint_inclusion_of(wrong)


def test_a_large_summary_keeps_to_the_most_probable_terms(large):
    text = large.summary()
    assert len(text.splitlines()) < 150
    assert max(map(len, text.splitlines())) <= 80
    assert "Not shown: 1,070 of the 1,100 terms" in text
    assert "31 of 1,101" in text
    shown = set(re.findall(r"^x\d+", text, re.MULTILINE))
    assert shown == set(large.inclusion.nlargest(30).index)


def test_pairs_of_many_terms_are_on_request(large, tmp_path):
    likeliest = list(large.inclusion.round(12).nlargest(100).index)
    assert list(large.joint_inclusion) == likeliest
    assert list(large.covariance) == ["Intercept", *likeliest]
    rare = large.inclusion.idxmin()
    expected = large.coefficients["sd"][["Intercept", rare, "x0"]] ** 2
    assert_allclose(np.diag(large.covariance_of([rare, "x0"])), expected)
    assert "joint_inclusion" not in large.to_dict()["posteriors"][0]
    again = reloaded(large, tmp_path)
    assert again.to_dict() == large.to_dict()
    assert_frame_equal(again.covariance, large.covariance)
    with h5py.File(tmp_path / "result.h5") as file:
        assert not {"covariance", "joint_inclusion"} & set(file["posteriors/0"])
        assert_allclose(file["posteriors/0/inclusion_se"], large.inclusion_se)
        assert_allclose(file["posteriors/0/coefficients/mean_se"], large.coefficients["mean_se"])


def test_huge_counts_and_tables_of_flags_are_left_out(large, tmp_path, monkeypatch):
    assert json.loads(json.dumps(large.to_dict(), allow_nan=False))["models"] == large.models
    monkeypatch.setattr(document, "MAX_JSON_MODELS", 10**100)
    monkeypatch.setattr(root, "MAX_FLAGS", 1000)
    found = large.to_dict()
    assert (found["models"], found["log_models"]) == (None, math.log(large.models))
    large.save(tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5") as file:
        assert file["models"][()] == float(large.models)
        assert "included" not in file["posteriors/0/top"]
        best = file["posteriors/0/top/models"][0]
    assert tuple(large.terms[j] for j in best[best >= 0]) == large.top_models["terms"][0]


def test_sparse_draws_are_the_dense_ones(large, monkeypatch):
    dense = large.draws(300)
    monkeypatch.setattr(draws, "MAX_DENSE_NUMBERS", 0)
    sparse = large.draws(300)
    assert sparse.coefficients.sparse.density < 0.02
    assert_frame_equal(sparse.coefficients.sparse.to_dense(), dense.coefficients)
    assert_frame_equal(sparse.models.sparse.to_dense(), dense.models)
    assert ((dense.coefficients.iloc[:, 1:] != 0).to_numpy() == dense.models.to_numpy()).all()
    ends = np.quantile(dense.coefficients, [0.25, 0.5, 0.75], axis=0, method="inverted_cdf")
    assert_allclose(large.intervals(0.5, count=300).iloc[:, :3], ends.T, rtol=0)


def test_predictions_from_many_columns(large, wide, monkeypatch):
    new = wide.iloc[:20]
    drawn = large.draws(8000)
    values = np.column_stack([np.ones(20), new.drop(columns="y")]) @ drawn.coefficients.T.to_numpy()
    found = large.predict(new, weights=np.inf)
    assert (abs(found["mean"] - values.mean(axis=1)) < 0.06 * found["sd"]).all()
    assert_allclose(found["sd"], values.std(axis=1), rtol=0.06)
    monkeypatch.setattr(intervals, "MAX_DENSE_COLUMNS", 0)
    sparse = large.predict(new, weights=np.inf)
    assert (abs(sparse["lower"] - np.quantile(values, 0.025, axis=1)) < 0.25 * found["sd"]).all()
    assert_allclose(sparse["upper"], found["upper"], atol=0.01)
    for model, terms in ("median", large.median_model), ("best", large.top_models["terms"][0]):
        alone = fit(wide[[*terms, "y"]]).predict(new, "best", None)
        assert_allclose(large.predict(new, model, None)[["mean", "sd"]], alone[["mean", "sd"]])


def test_a_column_that_was_let_go_is_never_fitted_as_zero(large, wide):
    problem = replace(large.problem, regression=large.problem.regression.restricted_to([5]))
    with pytest.raises(ValueError, match="columns which this result doesn't hold"):
        replace(large, problem=problem).predict(wide.iloc[:2], "best")


@pytest.mark.parametrize(
    "name", quick(["inclusion", "top_models", "joint_inclusion", "coefficients"], "inclusion")
)
def test_figures_of_many_terms(large, name):
    def rows(**options):
        ax = getattr(plots, name)(large, Figure(), **options)
        assert re.search(r"of (the )?1,100 (terms|coefficients)", texts(ax))
        return [label.get_text() for label in ax.get_yticklabels()]

    ranked = list(large.inclusion.round(12).nlargest(30).index)
    assert rows()[:30] == ranked
    assert rows(terms=4) == ranked[:4]
    assert rows(terms="x900 + x0") == ["x0", "x900"]


@pytest.mark.slow
def test_the_report_of_many_terms_is_short(large):
    page = export.to_html(large, draws=200)
    assert page.count("<tr>") < 130
    assert "sample, precision 0.02, seed 0" in page
    assert "mean se" in page
    assert plots.dimension(large, Figure()).get_xlim()[1] < 60


def test_export_has_errors_and_takes_names(large, tmp_path):
    def exported(*arguments):
        done = CliRunner().invoke(app, ["export", str(tmp_path / "run.h5"), *arguments])
        (tmp_path / "out.csv").write_text(done.stdout)
        return pd.read_csv(tmp_path / "out.csv", index_col=0)

    large.save(tmp_path / "run.h5")
    assert_allclose(exported("inclusion")["inclusion_se"], large.inclusion_se)
    assert_allclose(exported("covariance", "--terms=x7 + x0"), large.covariance_of("x7 + x0"))
