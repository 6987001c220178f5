"""The table for papers has the result's numbers, to the digits that are known."""

import csv
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf import export
from tests.builders import fit, regression, table, table_oracle

DATA = table(40, 5)


@pytest.fixture(scope="module")
def result():
    return fit(DATA, prior=["robust", "bic"])


def read(results, **options):
    """The cells as they are printed, and the note."""
    heads, *rows, note = csv.reader(
        io.StringIO(export.paper_table(results, format="csv", **options))
    )
    return pd.DataFrame(rows, columns=heads).set_index("term"), note[0]


def unit(cell):
    return 10.0 ** Decimal(cell).as_tuple().exponent


def assert_rounds(cells, values):
    assert all(abs(float(c) - v) <= 0.5001 * unit(c) for c, v in zip(cells, values, strict=True))


@pytest.mark.parametrize("given", [False, True])
def test_the_numbers_are_the_oracles_and_sorted(result, given):
    posterior = table_oracle(DATA).posterior()
    average, order = posterior.average(), [*(1 + np.argsort(-posterior.inclusion)), 0]
    cells, note = read(result, given_inclusion=given)
    assert list(cells.index) == [["Intercept", *result.terms][row] for row in order]
    assert_rounds(cells["inclusion"], np.append(1, posterior.inclusion)[order])
    assert_rounds(cells["mean"], (average.mean_given_inclusion if given else average.mean)[order])
    assert_rounds(cells["sd"], (average.sd_given_inclusion if given else average.sd)[order])
    assert_rounds(cells["positive"], result.coefficients["positive"].iloc[order])
    assert {len(Decimal(cell).as_tuple().digits) for cell in cells["sd"]} == {3}
    assert "n = 40; 5 candidate terms; prior robust; model prior scott-berger; exact" in note
    assert ("over all models" in note) != given


@pytest.mark.parametrize("decimals", [None, 8])
def test_a_sampled_result_has_no_more_digits_than_are_known(decimals):
    result = fit(table(40, 9), method="sample", precision=0.01)
    cells, note = read(result, decimals=decimals, fixed=False)
    own = result.coefficients.loc[cells.index]
    assert (cells["inclusion"].map(unit) >= result.inclusion_se[cells.index]).all()
    assert (cells["mean"].map(unit) >= own["mean_se"]).all()
    assert (cells["sd"].map(unit) >= 0.01 * own["sd"]).all()
    assert_rounds(cells["mean"], own["mean"])
    assert "models sampled" in note


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1e4, 1e12])
def test_any_units_keep_their_digits(scale):
    result = fit(DATA.assign(y=scale * DATA["y"]))
    lines = export.paper_table(result).splitlines()[2:8]
    cells = pd.DataFrame([line.replace("|", " ").split() for line in lines]).set_index(0)
    assert_rounds(cells[2], result.coefficients["mean"][cells.index])
    assert cells[3].astype(float).to_numpy() == pytest.approx(
        result.coefficients["sd"][cells.index], rel=0.005, abs=0
    )
    assert cells.map(len).max(axis=None) <= 12


def test_side_by_side(result):
    other = fit(DATA.iloc[:30], "y ~ x4 + x0 + I(x1^2)")
    cells, note = read({"all": result.under("bic"), "few": other}, columns=["inclusion", "mean"])
    assert list(cells) == ["all, inclusion", "all, mean", "few, inclusion", "few, mean"]
    assert list(cells.index[-2:]) == [other.terms[2], "Intercept"]
    assert cells.loc["x1", "few, mean"] == cells.loc[other.terms[2], "all, mean"] == ""
    assert_rounds(cells.loc[list(other.terms), "few, inclusion"], other.inclusion)
    assert_rounds(cells.loc[list(result.terms), "all, inclusion"], result.under("bic").inclusion)
    assert note.count("scott-berger") == 1
    assert (
        "all: n = 40; 5 candidate terms; prior bic. few: n = 30; 3 candidate terms; prior robust."
        in note
    )
    named, _ = read([result, other], terms=["x1", other.terms[2]], fixed=False)
    assert list(named.index) == ["x1", other.terms[2]]


def test_what_is_left_out_is_said(result):
    cells, note = read(result, terms=2, fixed=False)
    assert list(cells.index) == list(result.inclusion.nlargest(2).index)
    assert "3 of 5 candidate coefficients" in note
    assert "in every model, Intercept" in note


def test_intervals(result):
    cells, note = read(result, level=0.9, draws=1000, seed=3)
    ends = result.intervals(0.9, count=1000, seed=3).loc[cells.index]
    assert_rounds(cells["lower"], ends["lower"])
    assert_rounds(cells["upper"], ends["upper"])
    assert unit(cells.loc["x0", "upper"]) >= 0.01
    assert "90% credible interval" in note


def test_too_few_rows_for_an_sd_and_unidentified_coefficients():
    X, y = regression(30, 1)
    assert set(read(cbf.fit_arrays(X[:3], y[:3]))[0]["sd"]) == {""}
    cells, note = read(cbf.fit_arrays(np.hstack([X, X]), y))
    assert "x1 *" in cells.index
    assert note.endswith("* Not identified by the data.")


@pytest.mark.parametrize(
    ("name", "start"), [("t.tex", "\\"), ("t.CSV", '"term"'), ("t.md", "| Term")]
)
def test_the_ending_names_the_format(result, tmp_path, name, start):
    text = export.paper_table(result, tmp_path / name)
    assert text.startswith(start)
    assert (tmp_path / name).read_text(encoding="utf-8") == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"results": []}, "list of results"),
        ({"results": "run.h5"}, "clusterbf.load"),
        ({"path": "table.docx"}, r"\.tex"),
        ({"format": "latx"}, "Did you mean 'latex'"),
        ({"columns": ["means"]}, "Did you mean 'mean'"),
        ({"terms": ["x9"]}, "Unknown term"),
        ({"terms": 0}, "from 1 up"),
        ({"level": 95}, "probability"),
    ],
)
def test_bad_arguments(result, options, message):
    with pytest.raises(cbf.InputError, match=message):
        export.paper_table(**{"results": result} | options)
