"""clusterbf report and clusterbf export."""

import io
import sys

import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf import export
from clusterbf.cli import main
from tests.builders import JOBS


@pytest.fixture
def saved(tmp_path):
    options = {"prior": ["robust", "bic"], "average": False}
    cbf.fit("y ~ .", JOBS / "data/hald.csv", **options).save(tmp_path / "hald.h5")
    return tmp_path / "hald.h5"


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["clusterbf", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_a_report_goes_beside_the_result_and_replaces_an_earlier_one(command, saved):
    page = saved.with_suffix(".html")
    assert command("report", saved)[:2] == (0, "")
    assert "<dt>Prior</dt><dd>robust</dd>" in page.read_text(encoding="utf-8")
    assert command("report", saved, "--out", page, "--prior", "bic")[0] == 0
    assert "<dt>Prior</dt><dd>bic</dd>" in page.read_text(encoding="utf-8")


def test_a_report_replaces_no_other_file_unless_forced(command, saved):
    other = saved.with_name("notes.html")
    other.write_text("mine")
    status, _, error = command("report", saved, "--out", other)
    assert (status, other.read_text()) == (2, "mine")
    assert "--force" in error
    assert command("report", saved, "--out", other, "--force")[0] == 0
    assert other.read_bytes().startswith(b"<!doctype html>")


def test_a_report_never_replaces_its_result(command, saved):
    assert command("report", saved, "--out", saved, "--force")[0] == 2
    assert cbf.load(saved).n == 13


def test_export_as_csv(command, saved):
    status, text, _ = command(
        "export", saved, "inclusion", "--prior", "bic", "--model-prior", "PMD"
    )
    found = pd.read_csv(io.StringIO(text), index_col="term")["inclusion"].to_dict()
    assert status == 0
    assert found == pytest.approx(cbf.load(saved).under("bic", "uniform").inclusion.to_dict())
    assert len(command("export", saved, "top-models", "--top", 3)[1].splitlines()) == 4


def test_export_as_latex(command, saved):
    _, text, _ = command("export", saved, "top_models", "--compare", "--latex", "--decimals", 3)
    assert "\nx1 + x2 & $0.464$ & $" in text


@pytest.fixture
def averaged(tmp_path):
    for name, formula in ("all", "y ~ ."), ("two", "y ~ x1 + x4"):
        cbf.fit(formula, JOBS / "data/hald.csv", prior=["robust", "bic"]).save(
            tmp_path / f"{name}.h5"
        )
    return tmp_path / "all.h5", tmp_path / "two.h5"


def test_residuals_come_from_the_data(command, averaged):
    page, rows = averaged[1].with_suffix(".html"), averaged[1].with_name("rows.txt")
    assert command("report", averaged[1], "--draws=0")[0] == 0
    assert "give them with --data" in page.read_text(encoding="utf-8")
    pd.read_csv(JOBS / "data/hald.csv").to_csv(rows, sep="!", index=False)
    assert command("report", averaged[1], "--draws=0", "--data", rows, "--separator=!")[0] == 0
    assert 'alt="Residuals against fitted values"' in page.read_text(encoding="utf-8")
    assert command("report", averaged[1], "--data", rows, "--out", rows, "--force")[0] == 2


def test_the_table_for_papers(command, averaged):
    results = dict(zip(["all", "two"], map(cbf.load, averaged), strict=True))
    expected = export.paper_table(results, format="latex", terms=2, columns=["mean", "sd"])
    assert (
        command("export", *averaged, "paper", "--latex", "--top=2", "--columns=mean,sd")[1]
        == expected
    )
    by_prior = {f"{prior} prior": results["all"].under(prior) for prior in ("robust", "bic")}
    assert command("export", averaged[0], "paper", "--compare", "--markdown")[
        1
    ] == export.paper_table(by_prior)
    assert command("export", *averaged, "paper", "--heading=A", "--heading=B")[1].startswith(
        '"term","A, inclusion"'
    )
    assert "--heading 2 times" in command("export", *averaged, "paper", "--heading=A")[2]


def test_intervals(command, averaged):
    arguments = "export", averaged[0], "intervals", "--level=0.8", "--seed=2", "--given-inclusion"
    expected = cbf.load(averaged[0]).intervals(0.8, seed=2, given_inclusion=True)
    assert command(*arguments)[1] == export.to_csv(expected)
    assert (
        f" {expected.loc['x1', 'upper']:.1f} |"
        in command(*arguments, "--markdown", "--decimals=1")[1]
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
def test_bad_input(command, saved, arguments, message):
    status, text, error = command(arguments[0], saved, *arguments[1:])
    assert (status, text) == (2, "")
    assert message in error


def test_ratios_for_a_rise_of_several_units(command, tmp_path):
    out = tmp_path / "pima.h5"
    result = cbf.fit("type ~ glu + age", JOBS / "data/pima.csv", family="binomial", out=out)
    for flags, per in [
        (["--per=sd"], "sd"),
        (["--per=age=10", "--per=glu=5"], {"age": 10, "glu": 5}),
    ]:
        assert command("export", out, "ratios", *flags)[1] == export.to_csv(result.ratios(per=per))
    status, _, error = command("export", out, "ratios", "--per=10")
    assert status == 2 and "as in age=10" in error
