"""Files as people have them, from the file to the probabilities and the predictions."""

import openpyxl
import pandas as pd
import pytest

import clusterbf as cbf
from tests.io.clean import FILES


@pytest.mark.parametrize(
    ("name", "formula", "expected"),
    [
        ("dots.csv", "y ~ .", [1, 0.8469, 0.3508]),
        ("labelled_numbers.dta", "y ~ x1 + age", [0.9994, 0.2941]),
        ("labelled_numbers.dta", "y ~ x1 + as.numeric(mood)", [0.9996, 0.4496]),
        ("labelled_numbers.dta", "mood ~ x1 + x2", [0.2238, 0.1846]),
        ("repeated_label.dta", "y ~ x1 + x2", [1, 0.9804]),
        ("repeated_name.csv", "y ~ x1 + x2", [1, 0.9804]),
        ("repeated_name.csv", "y ~ . - x3", [1, 0.9804]),
        ("plain.sav", "y ~ .", [1, 0.9715, 0.3804]),
        ("plain.xpt", "y ~ .", [1, 0.9715, 0.3804]),
    ],
)
def test_inclusion(name, formula, expected):
    assert cbf.fit(formula, FILES / name).inclusion.tolist() == pytest.approx(expected, abs=5e-5)


def test_a_workbook_with_two_rows_of_names():
    with pytest.raises(cbf.InputError, match="header has two rows, on lines 3 and 4"):
        cbf.fit("Return ~ x1", FILES / "two_headers.xlsx")


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ ."},
        {"formula": "x3 ~ x1"},
        {"formula": "y ~ x1", "always": "I(x3^2)"},
        {"formula": "y ~ x1", "weights": "x3"},
    ],
)
def test_a_repeated_name_in_use_is_refused(options):
    with pytest.raises(cbf.InputError, match="2 columns are called 'x3'"):
        cbf.fit(data=FILES / "repeated_name.csv", **options)


def test_a_repeated_name_in_new_rows_or_arrays():
    assert len(cbf.fit("y ~ x1", FILES / "plain.sav").predict(FILES / "repeated_name.csv"))
    with pytest.raises(cbf.InputError, match="2 columns are called 'x3'"):
        cbf.fit("y ~ .", FILES / "plain.sav").predict(FILES / "repeated_name.csv")
    with pytest.raises(cbf.InputError, match="2 columns are called 'a'"):
        cbf.fit_arrays(pd.DataFrame([[1, 2], [4, 3], [5, 7]], columns=["a", "a"]), [1, 2, 4])


def test_missing_values_in_new_rows(write):
    result = cbf.fit("y ~ x1 + x2", FILES / "dots.csv")
    assert result.predict(write("x1,x2\n1,.\n"))["mean"].isna().tolist() == [True]
    new = {"x1": [1, 1], "x2": ["n/a", 2]}
    assert result.predict(new)["mean"].isna().tolist() == [True, False]


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, table in sheets.items():
            table.to_excel(book, sheet_name=name, index=False)
    return path


def test_the_sheet_with_the_formulas_columns(mixed, tmp_path):
    mixed = mixed[["y", "a", "b"]].round(3).assign(w=2.0)
    codebook = pd.DataFrame({"name": ["y", "a", "b"], "log": ["no"] * 3})
    path = workbook(tmp_path / "a.xlsx", codebook=codebook, pilot=mixed[["y", "a"]], main=mixed)
    result = cbf.fit("y ~ a + log(b^2 + 1)", path)
    assert result.inclusion.equals(cbf.fit("y ~ a + log(b^2 + 1)", mixed).inclusion)
    assert any("sheet 'main'" in note for note in result.notes)
    assert result.predict(path, weights="w").equals(result.predict(mixed, weights="w"))
    assert any("sheet 'main'" in note for note in cbf.fit("y ~ a", path, always=["b"]).notes)
    with pytest.raises(cbf.InputError, match=r"--sheet: pilot, main\."):
        cbf.fit("y ~ a", path)
    with pytest.raises(cbf.InputError, match="Unknown column 'zz'"):
        cbf.fit("y ~ b + zz", path)


def test_empty_rows_and_failed_cells_of_a_workbook(tmp_path):
    result = cbf.fit("y ~ x1", FILES / "dots.csv")
    book = openpyxl.Workbook()
    for row in [["x1", "f"], [1, "p"], [], ["#DIV/0!", "q"], [" - ", "p"], [2], [" "]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    absent = result.predict(tmp_path / "a.xlsx")["mean"].isna()
    assert absent.tolist() == [False, True, True, True, False]
