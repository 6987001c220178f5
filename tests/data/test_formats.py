"""Parquet, Excel, Stata and HDF5 files, and frames."""

import decimal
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
from tests.data.clean import CLEAN, assert_clean

pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")


@pytest.fixture
def frame(write):
    return pd.read_csv(write(CLEAN), keep_default_na=False, na_values=["", "NA", "NaN"])


WRITERS = {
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


def test_parquet_names_with_dots(tmp_path):
    frame = pd.DataFrame({"M": [1.0], "M.F": [2.0], "flag": [True]})
    frame.to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.parquet"), frame)


def test_numbered_categories_in_parquet_stay_a_factor(table, tmp_path):
    table.assign(k=pd.Categorical(table.k % 3)).to_parquet(tmp_path / "a.parquet")
    design = build_design("y ~ k", read_table(tmp_path / "a.parquet"))
    assert design.terms[0].columns == ("k[0]", "k[1]")
