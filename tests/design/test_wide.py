"""Tables of very many columns: the same design as a column at a time, and no false alarms."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from clusterbf.analysis.build import build_problem
from clusterbf.analysis.pipeline import prepare
from clusterbf.design.arrays import design_from_arrays
from clusterbf.design.build import build_design
from clusterbf.design.lazy_matrix import LazyMatrix
from clusterbf.design.new_rows import encode
from clusterbf.errors import InputError
from clusterbf.io.table import read_table
from clusterbf.options import ReadOptions, Settings
from clusterbf.problem import regression
from tests.builders import mixed_table
from tests.closeness import assert_allclose
from tests.io.sweeps import slow


def wide(numbers, prefix="x"):
    y = np.random.default_rng(1).normal(size=len(numbers))
    return pd.DataFrame(numbers).add_prefix(prefix).assign(y=y)


def normal(n=20, p=600):
    return wide(np.random.default_rng(0).normal(size=(n, p)))


def both_ways(monkeypatch, make):
    one_by_one = make()
    monkeypatch.setattr("clusterbf.io.wide.MAX_NARROW_COLUMNS", 0)
    return one_by_one, make()


def holed():
    table = mixed_table().assign(s=np.float32(0.1) * np.arange(48) ** 2, count=np.arange(48))
    table.loc[[3, 40], "a"], table.loc[7, "k"], table.loc[9, "f"] = np.nan, -999, None
    return table


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ c + f*a + poly(b, 2) + k:s + . - g"])
def test_in_bulk_a_design_is_the_same(monkeypatch, formula):
    options = {"missing": ["-999"], "always": "flag", "weights": "1/c"}
    one, other = both_ways(monkeypatch, lambda: build_design(formula, holed(), **options))
    assert isinstance(other.candidates, LazyMatrix)
    assert (one.terms, one.notes, one.coding) == (other.terms, other.notes, other.coding)
    assert_array_equal(other.candidates[:, :], one.candidates)
    assert_array_equal(other.candidates[5:20, np.array([4, 0])], one.candidates[5:20, [4, 0]])
    assert len({build_problem(each, Settings()).fingerprint for each in (one, other)}) == 1


def test_in_bulk_new_rows_are_the_same(monkeypatch):
    coding = build_design("y ~ . + a:f", holed(), missing=["-999"]).coding
    new = holed().iloc[:12, ::-1].rename(columns=str.upper).assign(other="text")
    one, other = both_ways(monkeypatch, lambda: np.hstack(encode(coding, new)[:2]))
    assert_array_equal(one, other)
    assert list(np.flatnonzero(np.isnan(other).any(axis=1))) == [3, 7, 9]


def test_in_bulk_arrays_are_the_same(monkeypatch):
    table = holed()[["a", "b", "k", "s"]]
    one, other = both_ways(
        monkeypatch, lambda: design_from_arrays(table, holed().y, always="b", missing=["k=-999"])
    )
    assert one.notes == other.notes and len(other.y) == 45
    assert_array_equal(other.candidates[:, :], one.candidates)


TEXT = """A title
"";y;x;late;word;flag;ragged;
1;1,5;n/a;1;"a;b";TRUE;1_0;
2;-2e3; 4 ;2;NA;FALSE;2;

3;0,25;.;three;c;TRUE;3;
4;7; Missing ;4;c;FALSE;4.5;
"""


def test_in_bulk_a_text_file_is_the_same(monkeypatch, tmp_path):
    (tmp_path / "a.csv").write_text(TEXT)
    monkeypatch.setattr("clusterbf.io.layout.SAMPLE_LINES", 4)
    one, other = both_ways(monkeypatch, lambda: read_table(tmp_path / "a.csv", ReadOptions()))
    pd.testing.assert_frame_equal(one, other, check_dtype=False)
    assert list(other.y) == [1.5, -2000, 0.25, 7] and other.late.iloc[2] == "three"
    for line, cells in (("5;1;2\n", 3), ("5;1;2;3;c;TRUE;5;6;7\n", 9)):
        (tmp_path / "a.csv").write_text(TEXT + line)
        with pytest.raises(InputError, match=f"Line 8 .* has {cells} cells"):
            read_table(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text('y,x\n1,2\n3,"4\n5,6\n')
    with pytest.raises(InputError, match="never closed"):
        read_table(tmp_path / "a.csv")


def test_in_bulk_a_parquet_file_is_the_same(monkeypatch, tmp_path):
    table = holed().astype({"count": "category", "g": "category", "k": "Int64"})
    table.loc[2, "k"] = None
    table.set_index(table.index * 2 % 7).to_parquet(tmp_path / "a.parquet")
    one, other = both_ways(monkeypatch, lambda: read_table(tmp_path / "a.parquet"))
    pd.testing.assert_frame_equal(one, other, check_dtype=False)
    assert list(other) == list(table) and other["count"].dtype == "category"


def test_lines_longer_than_the_csv_modules_limit_on_a_cell(tmp_path):
    table = normal(6, 8000)
    np.savetxt(tmp_path / "a.csv", table, delimiter=",", header=",".join(table), comments="")
    assert_array_equal(read_table(tmp_path / "a.csv"), table)


@pytest.mark.parametrize("p", [4000, slow(20_000)])
def test_counts_that_end_at_a_code_by_chance_are_no_alarm(p):
    counts = np.random.default_rng(0).lognormal(0, 2, (30, p)).astype(int)
    counts[:, :2] = counts[:, :2].clip(max=9)
    counts[0, :2] = 888
    assert len(build_design("y ~ .", wide(counts)).terms) == p
    with pytest.raises(InputError, match="x0 has 888"):
        build_design("y ~ .", wide(counts[:, :50]))
    counts[:2, 7] = -9
    with pytest.raises(InputError, match="x7 has -9 in 2 rows, far"):
        build_design("y ~ .", wide(counts))


def test_a_code_in_hundreds_of_columns_is_told_briefly():
    table = normal()
    table.iloc[0, :-1] = 999.9
    with pytest.raises(InputError, match=r"and 592 more.*give --missing 999.9 \(") as caught:
        build_design("y ~ .", table)
    assert len(str(caught.value)) < 500
    (note,) = build_design("y ~ .", table, missing=["999.9"]).notes
    assert note.startswith("Dropped 1 of 20 rows") and note.endswith("x7 (1) and 592 more.")


def test_names_like_identifiers_tell_only_of_real_ones():
    counts = np.random.default_rng(0).poisson(1, (40, 600))
    assert len(build_design("y ~ .", wide(counts, "id_")).terms) == 600
    words = wide(counts).rename(columns={"x3": "date"})
    assert len(build_design("y ~ .", words).terms) == 600
    with pytest.raises(InputError, match="Column id looks like an identifier"):
        build_design("y ~ .", words.assign(id=np.arange(40) * 3))


def test_a_total_must_be_one_in_most_columns():
    table = wide(np.random.default_rng(0).poisson(0.3, (10, 600)))
    table["kind"] = ["part", "total"] * 5
    assert len(build_design("y ~ .", table).terms) == 601
    table.iloc[-1, :600] = table.iloc[:-1, :600].sum()
    with pytest.raises(InputError, match="ends with a total"):
        build_design("y ~ .", table)


def test_an_infinite_value_is_named():
    table = normal()
    table.loc[4, "x77"] = np.inf
    with pytest.raises(InputError, match="x77 is infinite in row 5"):
        build_design("y ~ .", table)


def test_thousands_of_terms_written_out():
    table = normal(5, 4000)
    written = build_design("y ~ " + " + ".join(table.columns[:-1].str.upper()) + " - x9", table)
    assert written.terms == build_design("y ~ . - x9", table).terms


def test_too_many_terms_are_refused():
    with pytest.raises(InputError, match="100,001 candidate terms, and the limit is 100,000"):
        design_from_arrays(np.zeros((2, 100_001)), [0, 1])
    with pytest.raises(InputError, match="at most 100,000"):
        build_design("y ~ .^2", normal())


def test_factors_among_many_terms_are_reported_as_among_few(monkeypatch):
    table = mixed_table().assign(again=mixed_table().a * 2)
    design = build_design("y ~ . + a:f + f:g", table)
    few = build_problem(design, Settings()).reported
    monkeypatch.setattr(regression, "MAX_PAIRWISE_COLUMNS", 5)
    many = build_problem(design, Settings()).reported
    fitted = np.random.default_rng(0).normal(size=(len(few.names), 3))
    assert many.names == few.names and not many.identified.all()
    assert_allclose(many.of(fitted), few.of(fitted))
    assert_array_equal(many.identified, few.identified)
    assert_array_equal(many.source, few.source)


def test_a_problem_holds_nothing_of_the_table():
    numbers = np.random.default_rng(0).normal(size=(20, 600))
    gone = weakref.ref(numbers)
    table = pd.DataFrame(numbers, columns=["y", *(f"x{j}" for j in range(599))], copy=False)
    gc.disable()
    try:
        problem = prepare({"formula": "y ~ .", "data": table})[0]()
        del numbers, table
        assert problem.p == 599 and gone() is None
    finally:
        gc.enable()
