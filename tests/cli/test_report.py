"""clusterbf report and clusterbf export."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf import export
from tests.builders import JOBS


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("results"), JOBS / "data/hald.csv"
    for name, formula, average in (
        ("hald", "y ~ .", False),
        ("all", "y ~ .", None),
        ("two", "y ~ x1 + x4", None),
    ):
        cbf.fit(formula, data, prior=["robust", "bic"], average=average, out=folder / f"{name}.h5")
    return folder


@pytest.fixture
def saved(originals, tmp_path):
    """A result with no coefficients."""
    return Path(shutil.copy(originals / "hald.h5", tmp_path))


@pytest.fixture
def averaged(originals, tmp_path):
    return [Path(shutil.copy(originals / name, tmp_path)) for name in ("all.h5", "two.h5")]


@pytest.mark.slow
def test_a_report_goes_beside_the_result_and_replaces_an_earlier_one(clusterbf, saved):
    page = saved.with_suffix(".html")
    assert clusterbf("report", saved)[:2] == (0, "")
    assert "<dt>Prior</dt><dd>robust</dd>" in page.read_text(encoding="utf-8")
    assert clusterbf("report", saved, "--out", page, "--prior", "bic")[0] == 0
    assert "<dt>Prior</dt><dd>bic</dd>" in page.read_text(encoding="utf-8")


def test_a_report_replaces_no_other_file_unless_forced(clusterbf, saved):
    other = saved.with_name("notes.html")
    other.write_text("mine")
    status, _, error = clusterbf("report", saved, "--out", other)
    assert (status, other.read_text()) == (2, "mine")
    assert "--force" in error
    assert clusterbf("report", saved, "--out", other, "--force")[0] == 0
    assert other.read_bytes().startswith(b"<!doctype html>")


def test_a_report_never_replaces_its_result(clusterbf, saved):
    assert clusterbf("report", saved, "--out", saved, "--force")[0] == 2
    assert cbf.load(saved).n == 13


def test_export_as_csv(clusterbf, saved):
    status, text, _ = clusterbf(
        "export", saved, "inclusion", "--prior", "bic", "--model-prior", "PMD"
    )
    found = pd.read_csv(io.StringIO(text), index_col="term")["inclusion"].to_dict()
    assert status == 0
    assert found == pytest.approx(cbf.load(saved).under("bic", "uniform").inclusion.to_dict())
    assert len(clusterbf("export", saved, "top-models", "--top", 3)[1].splitlines()) == 4


def test_export_as_latex(clusterbf, saved):
    _, text, _ = clusterbf("export", saved, "top_models", "--compare", "--latex", "--decimals", 3)
    assert "\nx1 + x2 & $0.464$ & $" in text


@pytest.mark.slow
def test_residuals_come_from_the_data(clusterbf, averaged):
    page, rows = averaged[1].with_suffix(".html"), averaged[1].with_name("rows.txt")
    assert clusterbf("report", averaged[1], "--draws=0")[0] == 0
    assert "give them with --data" in page.read_text(encoding="utf-8")
    pd.read_csv(JOBS / "data/hald.csv").to_csv(rows, sep="!", index=False)
    assert clusterbf("report", averaged[1], "--draws=0", "--data", rows, "--separator=!")[0] == 0
    assert 'alt="Residuals against fitted values"' in page.read_text(encoding="utf-8")
    assert clusterbf("report", averaged[1], "--data", rows, "--out", rows, "--force")[0] == 2


@pytest.mark.slow
def test_the_table_for_papers(clusterbf, averaged):
    results = dict(zip(["all", "two"], map(cbf.load, averaged), strict=True))
    expected = export.paper_table(results, format="latex", terms=2, columns=["mean", "sd"])
    assert (
        clusterbf("export", *averaged, "paper", "--latex", "--top=2", "--columns=mean,sd")[1]
        == expected
    )
    by_prior = {f"{prior} prior": results["all"].under(prior) for prior in ("robust", "bic")}
    assert clusterbf("export", averaged[0], "paper", "--compare", "--markdown")[
        1
    ] == export.paper_table(by_prior)
    assert clusterbf("export", *averaged, "paper", "--heading=A", "--heading=B")[1].startswith(
        '"term","A, inclusion"'
    )
    assert "--heading 2 times" in clusterbf("export", *averaged, "paper", "--heading=A")[2]


def test_intervals(clusterbf, averaged):
    arguments = "export", averaged[0], "intervals", "--level=0.8", "--seed=2", "--given-inclusion"
    arguments += ("--draws=200",)
    expected = cbf.load(averaged[0]).intervals(0.8, count=200, seed=2, given_inclusion=True)
    assert clusterbf(*arguments)[1] == export.to_csv(expected)
    assert (
        f" {expected.loc['x1', 'upper']:.1f} |"
        in clusterbf(*arguments, "--markdown", "--decimals=1")[1]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "--out", "no/such/folder.html"], "folder that exists"),
        (["report", "--draws", "-1"], "draws"),
        (["export", "inclusoin"], "Did you mean 'inclusion'"),
        (["export", "coefficients"], "--average"),
        (["export", "paper"], "--average"),
        (["export"], "and then a table"),
        (["export", "other.h5", "inclusion"], "give one"),
        (["export", "inclusion", "--seed", "0"], "--seed is for"),
        (["export", "inclusion", "--latex", "--markdown"], "not both"),
        (["export", "covariance", "--compare"], "--compare is for"),
        (["export", "inclusion", "--top", "2"], "--top is for"),
        (["export", "inclusion", "--decimals", "2"], "--latex"),
    ],
)
def test_bad_input(clusterbf, saved, arguments, message):
    status, text, error = clusterbf(arguments[0], saved, *arguments[1:])
    assert (status, text) == (2, "")
    assert message in error


@pytest.mark.slow
def test_ratios_for_a_rise_of_several_units(clusterbf, tmp_path):
    out = tmp_path / "pima.h5"
    result = cbf.fit("type ~ glu + age", JOBS / "data/pima.csv", family="binomial", out=out)
    for flags, per in [
        (["--per=sd"], "sd"),
        (["--per=age=10", "--per=glu=5"], {"age": 10, "glu": 5}),
    ]:
        assert clusterbf("export", out, "ratios", *flags)[1] == export.to_csv(
            result.ratios(per=per)
        )
    status, _, error = clusterbf("export", out, "ratios", "--per=10")
    assert status == 2 and "as in age=10" in error
