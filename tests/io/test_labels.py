"""Value labels, in the files of Stata and SPSS."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import clusterbf as cbf
from clusterbf.design.build import build_design
from clusterbf.io.table import read_table
from tests.builders import ROOT

ROW = np.arange(24)
TABLE = pd.DataFrame(
    {"y": np.sin(ROW) + ROW % 4, "job": ROW % 4 + 1, "dose": ROW % 3 + 1, "age": ROW % 5 + 76}
)
LABELS = {
    "job": {1: "clerk", 2: "driver", 3: "other", 4: "other"},
    "dose": {1: "2", 2: "3", 3: "100"},
    "age": {80: "8"},
}
FORMULA = "y ~ job + as.numeric(dose) + age"


@pytest.fixture(params=["dta", "sav"])
def saved(request, tmp_path):
    def saved(table=TABLE, **changed):
        path, labels = tmp_path / f"a.{request.param}", LABELS | changed
        if request.param == "dta":
            table.to_stata(path, write_index=False, value_labels=labels)
        else:
            pyreadstat.write_sav(table, path, variable_value_labels=labels)
        return path

    return saved


def test_a_wholly_labelled_column_is_a_factor_by_code(saved):
    coding = build_design("y ~ .", read_table(saved())).coding
    assert [variable.levels for variable in coding.variables] == [
        ["clerk", "driver", "other (3)", "other (4)"],
        ["2", "3", "100"],
        None,
    ]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("as.numeric(dose)", TABLE.dose),
        ("as.numeric(relevel(job, 'driver'))", TABLE.job),
        ("log(dose)", np.log(TABLE.dose)),
        ("age", TABLE.age),
        ("as.numeric(dose == 2)", TABLE.dose == 2),
        ("as.numeric(dose == '2')", TABLE.dose == 1),
        ("as.numeric(job == 4)", TABLE.job == 4),
        ("as.numeric(job %in% c(1, 4))", TABLE.job.isin([1, 4])),
    ],
)
def test_stored_numbers(saved, term, expected):
    table = read_table(saved())
    assert build_design(f"y ~ {term}", table).candidates[:, 0].tolist() == expected.tolist()


@pytest.mark.parametrize(("formula", "noted"), [("y ~ .", 1), ("y ~ age", 1), ("y ~ job", 0)])
def test_a_note_names_the_labels_of_a_column_that_stays_numbers(saved, formula, noted):
    notes = cbf.fit(formula, saved(age={80: "refused", 99: "unused"})).notes
    assert sum("count as numbers: age = 80 (refused)." in note for note in notes) == noted


def test_a_labelled_response(saved):
    assert build_design("dose ~ y", read_table(saved())).y.tolist() == TABLE.dose.tolist()


def test_prediction(saved, write, tmp_path):
    plain = cbf.fit("y ~ factor(job) + dose + age", TABLE)
    cbf.fit(FORMULA, saved()).save(tmp_path / "a.h5")
    result, expected = (
        cbf.load(tmp_path / "a.h5"),
        plain.predict(TABLE, level=None)["mean"].to_numpy(),
    )

    def check(fit, new, rows):
        assert fit.predict(new, level=None)["mean"].tolist() == pytest.approx(expected[rows])

    for fit in result, plain:
        check(fit, saved(), ROW)
        check(fit, saved(TABLE[4:5]), [4])
        check(fit, saved(TABLE[3:4], job={4: "other"}), [3])
        check(fit, saved(job={1: "clerk"}), ROW)
        check(fit, TABLE, ROW)
    check(result, saved(TABLE[1:2].assign(job=0), job={0: "driver"}), [1])
    check(result, write("job,dose,age\nother (3),100,78\n"), [2])
    assert result.predict(write("job,dose,age\n.,1,78\n"))["mean"].isna().all()
    with pytest.raises(cbf.InputError, match="its labels or its stored numbers"):
        result.predict(TABLE[1:2])
    with pytest.raises(cbf.InputError, match="'judge' in row 1"):
        result.predict(saved(job={1: "judge"}))


def test_a_result_from_before_labels_had_numbers_predicts_as_it_did():
    """Its as.numeric(dose) took the labels, age had a level 'refused', and years were dates."""
    stored = ROOT / "tests/stored/labelled"
    predicted = cbf.load(stored / "released.h5").predict(stored / "released.dta")
    expected = [0.05818367631873267, 1.7316553919571824, 3.612032001610735, 3.1451459416718457]
    assert predicted["mean"].head(4).tolist() == pytest.approx(expected, rel=1e-12)


def test_years_are_numbers_and_other_dates_are_not(tmp_path):
    dates = pd.to_datetime(["1990-01-01", None, "2005-01-01"])
    table = pd.DataFrame(dict.fromkeys(["ty", "td", "tq"], dates))
    table.to_stata(tmp_path / "a.dta", convert_dates={name: name for name in table})
    read = read_table(tmp_path / "a.dta")
    assert read.ty.dropna().tolist() == [1990, 2005]
    assert read.td.dtype.kind == read.tq.dtype.kind == "M"


def test_a_label_first_met_late_in_a_long_file(tmp_path):
    table = pd.DataFrame({"f": np.r_[np.full(60_000, np.nan), 1]})
    table.to_stata(tmp_path / "a.dta", value_labels={"f": {1: "yes"}})
    assert str(read_table(tmp_path / "a.dta").f.iloc[-1]) == "yes"


def test_spss_user_missing_values(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"f": [1, 2, 9, 1], "x": [-8, 0.5, -1, 3]}),
        tmp_path / "a.sav",
        variable_value_labels={"f": {1: "no", 2: "yes", 9: "refused"}},
        missing_ranges={"f": [9], "x": [{"lo": -9, "hi": -1}]},
    )
    table = read_table(tmp_path / "a.sav")
    assert [str(level) for level in table.f] == ["no", "yes", "nan", "no"]
    assert table.x.dropna().tolist() == [0.5, 3]
