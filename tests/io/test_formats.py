"""Parquet, Excel, Stata and HDF5 files, and frames."""

import decimal
import os
import re
import sys

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import rdata

from clusterbf.design.build import build_design
from clusterbf.errors import InputError
from clusterbf.io.cells import label
from clusterbf.io.table import read_table
from clusterbf.options import ReadOptions
from tests.io.clean import CLEAN, FILES, assert_clean, write_ods
from tests.io.sweeps import slow

pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")


@pytest.fixture
def frame(write):
    return pd.read_csv(write(CLEAN), keep_default_na=False, na_values=["", "NA", "NaN"])


def for_r(frame):
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), object))


WRITERS = {
    "a.ods": write_ods,
    "a.xls": lambda frame, path: path.write_bytes((FILES / "clean.xls").read_bytes()),
    "a.sav": pyreadstat.write_sav,
    "a.zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "a.rds": lambda frame, path: rdata.write_rds(path, for_r(frame)),
    "a.RData": lambda frame, path: rdata.write_rda(path, {"n": 7, "survey": for_r(frame)}),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "b.parquet": lambda frame, path: (
        frame.astype({"kind": "category"}).set_axis(list("abcdefg")).to_parquet(path)
    ),
    "c.parquet": lambda frame, path: pl.from_pandas(frame).write_parquet(path),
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


@pytest.mark.parametrize("name", [slow(name) if name == "a.xls" else name for name in WRITERS])
def test_other_formats(frame, tmp_path, name):
    WRITERS[name](frame, tmp_path / name)
    assert_clean(read_table(tmp_path / name, wanted=["y"]))


@pytest.mark.parametrize("suffix", ["xpt", "sas7bdat"])
def test_sas(frame, tmp_path, suffix):
    write = pyreadstat.write_xport if suffix == "xpt" else pyreadstat.write_sas7bdat
    write(frame.rename(columns={"größe": "size"}), tmp_path / f"a.{suffix}")
    assert_clean(read_table(tmp_path / f"a.{suffix}").rename(columns={"size": "größe"}))


def test_the_columns_of_a_tibble_that_r_saved():
    """files/tibble.R wrote it."""
    table = read_table(FILES / "tibble.rds")
    assert {name: list(map(label, table[name].dropna())) for name in table} == {
        "n": ["1", "3", "2"],
        "flag": ["True", "False", "True"],
        "text": ["é", "b", "b"],
        "f": ["lo", "hi", "lo"],
        "day": ["2020-01-02", "2020-01-03", "2021-01-01"],
        "job": ["clerk", "other (2)", "other (5)"],
        "mood": ["bad", "good"],
        "long": ["1", "-3", str(2**40)],
        "z": ["-1.5", "-0.5", "0.5", "1.5"],
        "named": ["1", "2", "4"],
        "m.1": ["1", "2", "3", "4"],
        "m.2": ["5", "6", "7"],
    }


def test_an_r_file_of_several_tables(frame, tmp_path):
    rdata.write_rda(tmp_path / "a.rda", {"other": frame[["age"]], "survey": for_r(frame)})
    assert_clean(read_table(tmp_path / "a.rda", wanted=["y", "age"]))
    with pytest.raises(InputError, match="--sheet: other, survey"):
        read_table(tmp_path / "a.rda", wanted=["age"])


@pytest.mark.parametrize("name", ["a.parquet", "a.dta", "a.h5"])
def test_single_precision_keeps_its_values(tmp_path, name):
    frame = pd.DataFrame({"y": [1, 2, 4, 3], "x": [0.1, 0.7, np.nan, 1 / 3]}, dtype=np.float32)
    WRITERS[name](frame, tmp_path / name)
    design = build_design("y ~ x", read_table(tmp_path / name))
    assert design.candidates[:, 0].tolist() == [float(x) for x in frame.x.dropna().to_numpy()]


@pytest.mark.parametrize(
    "name",
    [name if name in ("a.xlsx", "a.dta") else slow(name) for name in WRITERS if name != "a.xls"],
)
@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_words_for_missing_values_in_every_format(frame, tmp_path, name):
    WRITERS[name](frame.assign(age=["31", "45", "28", "N/a", "39", "..", "24"]), tmp_path / name)
    assert_clean(read_table(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [
        ("a.sav", "pyreadstat", "spss"),
        ("a.xpt", "pyreadstat", "sas"),
        ("a.ods", "python_calamine", "excel"),
        ("a.rda", "rdata", "r"),
        ("a.parquet", "pyarrow", "parquet"),
    ],
)
def test_the_error_names_the_extra(write, monkeypatch, name, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "clusterbf.io.parquet", raising=False)
    with pytest.raises(InputError, match=re.escape(f"clusterbf[{extra}]")):
        read_table(write(CLEAN, name))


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


def test_the_lines_of_an_old_workbook():
    table = read_table(FILES / "clean.xls", ReadOptions(sheet="survey", skip_rows=2))
    assert_clean(table)
    assert table.index.tolist() == list(range(4, 11))


def test_a_partly_labelled_stata_column_is_no_factor(tmp_path):
    frame = pd.DataFrame({"y": np.arange(8.0), "age": [20, 30, 99, 30, 20, 40, 40, 20]})
    frame.to_stata(tmp_path / "a.dta", value_labels={"age": {99: "refused"}})
    design = build_design("y ~ age", read_table(tmp_path / "a.dta"))
    assert design.candidates[:, 0].tolist() == frame.age.tolist()


@pytest.mark.parametrize(
    "name",
    [
        "a.csv.gz",
        "a.zip",
        "a.xz",
        "a.zst",
        "a.xpt",
        "a.sas7bdat",
        *(slow(name) if name == "a.ods" else name for name in WRITERS if name[0] == "a"),
    ],
)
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


def test_the_callers_frame_is_left_alone(mixed):
    mixed = mixed.rename(columns={"a": " a "}).assign(f=mixed.f + " ")
    before = mixed.copy(deep=True)
    build_design("log(y) ~ . + scale(a)", read_table(mixed))
    pd.testing.assert_frame_equal(mixed, before)
    assert mixed.attrs == {}


def test_parquet_names_with_dots(tmp_path):
    frame = pd.DataFrame({"M": [1.0], "M.F": [2.0], "flag": [True]})
    frame.to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.parquet"), frame)


def test_numbered_categories_in_parquet_stay_a_factor(mixed, tmp_path):
    mixed.assign(k=pd.Categorical(mixed.k % 3)).to_parquet(tmp_path / "a.parquet")
    design = build_design("y ~ k", read_table(tmp_path / "a.parquet"))
    assert design.terms[0].columns == ("k[0]", "k[1]")
