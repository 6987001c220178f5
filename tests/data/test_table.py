"""Files as people save them, and frames."""

import decimal
import gzip
import os
import re
import sys

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest

from clusterbf.data.formula import build_design
from clusterbf.data.table import ReadOptions, read_table
from clusterbf.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")

CLEAN = """y,größe,age,kind
12.5,1.125,31,None
9.25,NA,45,some
-14,0.5,28,None
8.5,7.75,,some
11,3e-2,39,some
NaN,4.5,61,None
13.5,6.25,24,None
"""
LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def lines(change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(LINES))


def assert_clean(table):
    design = build_design("y ~ .", table)
    assert [term.name for term in design.terms] == ["größe", "age", "kind"]
    assert design.y.tolist() == [12.5, -14, 11, 13.5]
    expected = [[1.125, 31, 1], [0.5, 28, 1], [0.03, 39, -1], [6.25, 24, 1]]
    assert design.candidates.tolist() == expected
    assert any(note.startswith("Dropped 3 of 7 rows") for note in design.notes)


BODIES = {
    "commas": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after": CLEAN.replace(",", ", "),
    "spaces around": GERMAN.replace(";", " ; "),
    "quoted": lines(lambda i, line: '"' + line.replace(",", '", "') + '"'),
    "blank lines": lines(lambda i, line: line + "\n  " * (i % 2) + "\n" * (i % 3)),
    "empty rows": lines(lambda i, line: line + "\n,,,"),
    "trailing separators": lines(lambda i, line: line + ",,"),
    "trailing separators on rows": lines(lambda i, line: line + "," * (i > 0)),
    "write.csv": lines(lambda i, line: f'"{i or ""}",{line}'),
    "to_csv twice": lines(lambda i, line: f"{i or ''},{i or 'Unnamed: 0'},{line}"),
    "write.table": lines(
        lambda i, line: f'"r{i}" ' * (i > 0) + line.replace(",,", ",NA,").replace(",", " ")
    ),
}
TITLES = [
    "",
    "\ufeff",
    "\n\n",
    "Survey of households\n",
    "Table 1{s}{s}{s}\n{s}{s}{s}\n",
    "Survey, wave 2; final\n\n",
    "Households, by age, in 2020\n",
    "Exported{s}2024-01-02\nBy{s}the office\n\n",
    '"A title of\ntwo lines"\n',
    "# y, size, age, kind\n",
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("title", TITLES)
def test_every_layout_gives_the_clean_table(write, body, title):
    separator = next(s for s in "\t;|, " if s in BODIES[body])
    if separator == " " and " " in title.strip():
        title = f'"{title.strip().strip(chr(34))}"\n'
    assert_clean(read_table(write(title.format(s=separator) + BODIES[body])))


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_line_ends(write, end):
    assert_clean(read_table(write(f"Title\n\n{GERMAN}".replace("\n", end))))


def test_excels_separator_line_and_compression(write, tmp_path):
    assert_clean(read_table(write("sep=;\n" + GERMAN)))
    (tmp_path / "data.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(read_table(tmp_path / "data.csv.gz"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1.5\n2\n", {"x": [1.5, 2]}),
        ("x\n1,5\n2,5\n3,5\n", {"x": [1.5, 2.5, 3.5]}),
        ("my x\n1.5\n", {"my x": [1.5]}),
        ("my x\n1.5\n2\n", {"my x": [1.5, 2]}),
        ("city\nNew York\nSan Juan\n", {"city": ["New York", "San Juan"]}),
        ("a,b\n1,2", {"a": [1], "b": [2]}),
        ("a;b\n1,5;2,5", {"a": [1.5], "b": [2.5]}),
        ("a,b\np;q,2\n", {"a": ["p;q"], "b": [2]}),
        ("a (m, net);b\n1;2\n", {"a (m, net)": [1], "b": [2]}),
        ("y,1990,1991\n1,2,3\n", {"y": [1], "1990": [2], "1991": [3]}),
        (",x\n0,5\n", {"Unnamed: 0": [0], "x": [5]}),
        (",f\nr1,p\nr2,q\n", {"Unnamed: 0": ["r1", "r2"], "f": ["p", "q"]}),
        ("x\n0.000000000012345678901234567\n", {"x": [1.2345678901234567e-11]}),
    ],
)
def test_small_files(write, text, expected):
    assert read_table(write(text)).to_dict("list") == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_the_option(write, encoding):
    path = write(CLEAN, encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_table(path)
    assert_clean(read_table(path, ReadOptions(encoding=encoding)))


@pytest.mark.parametrize("mark", ".,")
def test_a_mark_that_could_be_thousands_needs_the_option(write, mark):
    path = write(f"y;x\n1{mark}234;5\n12{mark}500;6\n")
    with pytest.raises(InputError, match="--decimal"):
        read_table(path)
    assert read_table(path, ReadOptions(decimal=mark)).y.tolist() == [1.234, 12.5]


def test_thousands_are_never_read_as_decimals(write):
    table = read_table(write("y;x\n1,5;1.234\n2,5;2.500\n3,5;1.234\n4,5;2.500\n"))
    with pytest.raises(InputError, match=r"Column x .*'1\.234'"):
        build_design("y ~ x", table)


def test_options_override_the_layout(write):
    path = write("a:b:c:d\n" + CLEAN.replace(",", ":"))
    assert_clean(read_table(path, ReadOptions(separator=":", skip_rows=1)))
    path = write(re.sub("([^;\n]+)", r'"\1"', GERMAN).replace(";", ","))
    with pytest.raises(InputError, match="--decimal"):
        build_design("y ~ .", read_table(path))
    assert_clean(read_table(path, ReadOptions(decimal=",")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("y,x\n", "no rows"),
        ("y,x,x\n1,2,3\n", "2 columns are called 'x'"),
        ("y,x, x \n1,2,3\n", "2 columns are called 'x'"),
        (CLEAN + "1,2,3\n", "Line 9"),
        (CLEAN + "1,2,5,3,some\n", "Line 9"),
        (CLEAN.replace("12.5", "12,5"), "Line 2"),
        (CLEAN + "Source: a survey\n", "Line 9"),
        (CLEAN + '1,2,3,"some\n1,2,3,some\n', "quotation marks"),
        ("1,2\n3,4\n5,6\n", "first row must name"),
        ("y,,x\n1,2.5,3\n", "no name"),
        ("y,x\n7,5,2\n2,5,3\n3,5,4\n", "2 names, but its rows have 3"),
    ],
)
def test_broken_files(write, text, message):
    with pytest.raises(InputError, match=message):
        build_design("y ~ .", read_table(write(text)))


@pytest.mark.parametrize(
    "options", [{"separator": "ab"}, {"decimal": ";"}, {"encoding": "utf9"}, {"skip_rows": -1}]
)
def test_bad_options(options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        ReadOptions(**options)


def test_a_late_stray_word_in_a_long_file(write):
    table = read_table(write("y,x\n" + "1,01\n2,02\n" * 150_000 + "3,oops\n4,01\n"))
    with pytest.raises(InputError, match="'oops' in row 300001"):
        build_design("y ~ x", table)
    assert set(table.x) == {"01", "02", "oops"}


@pytest.fixture
def frame(write):
    return pd.read_csv(write(CLEAN), keep_default_na=False, na_values=["", "NA", "NaN"])


WRITERS = {
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.xlsx": lambda frame, path: frame.to_excel(path),
    "b.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "a.dta": lambda frame, path: frame.to_stata(path, version=118),
    "b.dta": lambda frame, path: frame.astype({"kind": "category"}).to_stata(path, version=118),
    "a.h5": lambda frame, path: frame.to_hdf(path, key="survey"),
    "b.h5": lambda frame, path: frame.astype({"kind": "category"}).to_hdf(
        path, key="s", format="t"
    ),
    "c.h5": lambda frame, path: frame.astype({"kind": object}).to_hdf(path, key="wave/two"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats(frame, tmp_path, name):
    WRITERS[name](frame, tmp_path / name)
    assert_clean(read_table(tmp_path / name))


def test_plain_hdf5(frame, tmp_path):
    records = frame.to_records(index=False, column_dtypes={"kind": "S4"})
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["records"] = records
        file.create_group("columns", track_order=True).update({n: records[n] for n in frame})
    with pytest.raises(InputError, match="--sheet: columns, records"):
        read_table(tmp_path / "plain.h5")
    for key in ("records", "/columns"):
        assert_clean(read_table(tmp_path / "plain.h5", ReadOptions(sheet=key)))


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("place", ["cell", "attribute"])
def test_a_pickle_in_hdf5_is_not_run(frame, tmp_path, place):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "touched"),)

    with pd.HDFStore(tmp_path / "a.h5") as store:
        store["t"] = frame.assign(kind=Folder()) if place == "cell" else frame
        store.get_storer("t").attrs.extra = Folder() if place == "attribute" else None
    with pytest.raises(InputError, match="pickled"):
        read_table(tmp_path / "a.h5")
    assert not (tmp_path / "touched").exists()


def test_a_workbook_with_a_title_and_two_sheets(frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame.head(2).to_excel(book, sheet_name="pilot")
        frame.to_excel(book, sheet_name="survey", index=False, startrow=2)
        book.sheets["survey"]["A1"] = "Survey of households"
    with pytest.raises(InputError, match="--sheet: pilot, survey"):
        read_table(tmp_path / "a.xlsx")
    assert_clean(read_table(tmp_path / "a.xlsx", ReadOptions(sheet="survey")))


def test_a_partly_labelled_stata_column_is_no_factor(tmp_path):
    frame = pd.DataFrame({"y": np.arange(8.0), "age": [20, 30, 99, 30, 20, 40, 40, 20]})
    frame.to_stata(tmp_path / "a.dta", value_labels={"age": {99: "refused"}})
    with pytest.raises(InputError, match="age has 'refused' in row 3"):
        build_design("y ~ .", read_table(tmp_path / "a.dta"))


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.dta", "a.h5", "a.rds", "a.csv.gz"])
def test_a_file_that_is_not_what_it_is_called(write, name):
    with pytest.raises(InputError, match="Can't read"):
        read_table(write(CLEAN, name))


def test_a_missing_file_or_extra(frame, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / "a.xlsx")
    frame.to_excel(tmp_path / "a.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=re.escape("clusterbf[excel]")):
        read_table(tmp_path / "a.xlsx")


FRAMES = {
    "plain": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "decimals": lambda frame: frame.assign(age=frame.age.map(decimal.Decimal, na_action="ignore")),
    "repeated index": lambda frame: frame.set_axis([0] * 7),
    "row numbers": lambda frame: frame.reset_index(names="Unnamed: 0"),
    "dict": lambda frame: frame.to_dict("list"),
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "polars categories": lambda frame: pl.from_pandas(frame).cast({"kind": pl.Categorical}),
    "polars enum": lambda frame: pl.from_pandas(frame).cast(
        {"kind": pl.Enum(["None", "some", "x"])}
    ),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frames(frame, kind):
    assert_clean(read_table(FRAMES[kind](frame)))


def test_the_callers_frame_is_left_alone(table):
    table = table.rename(columns={"a": " a "}).assign(f=table.f + " ")
    before = table.copy(deep=True)
    build_design("log(y) ~ . + scale(a)", read_table(table))
    pd.testing.assert_frame_equal(table, before)
    assert table.attrs == {}
