"""What each format's library gets wrong or leaves open: tables, ids, encodings, labels, dates."""

from datetime import date

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import clusterbf as cbf
from clusterbf.design.build import build_design
from clusterbf.families.registry import response_reader
from clusterbf.io.cells import label
from clusterbf.io.table import NOTES, read_table
from clusterbf.options import ReadOptions
from tests.io.clean import FILES

PRIORS = {"prior": "g(100)", "model_prior": "uniform"}
ROW = np.arange(24)
PLAIN = pd.DataFrame({"y": np.sin(ROW) + ROW % 3, "x": np.cos(ROW)})


def cells(column):
    return [None if pd.isna(cell) else label(cell) for cell in column]


@pytest.mark.parametrize(
    ("name", "formula", "options", "expected"),
    [
        ("two_members.xpt", "y ~ x1 + x2", {}, [0.9871, 0.2412]),
        ("long_ids.csv", "y ~ x0 + x1 + x2", {"always": "factor(firm)"}, [0.7337, 0.1021, 0.3951]),
        ("native_encoding.rds", "y ~ x1 + sex", {}, [0.9855, 1]),
        ("index_column.dta", "y ~ index + x1", {}, [0.9999, 0.9821]),
        ("stata_encoding.dta", "y ~ x1 + I(g == 'муж')", {"encoding": "cp1251"}, [0.9859, 0.0968]),
        ("far_date.sav", "y ~ x1 + x2", {}, [0.9871, 0.2412]),
        ("r_column.rds", "y ~ x1 + x2", {}, [0.9871, 0.2412]),
        ("workspace.RData", "y ~ x1 + x2", {}, [0.9871, 0.2412]),
        ("strict.xlsx", "y ~ x1 + x2", {}, [0.9871, 0.2412]),
    ],
)
def test_inclusion(name, formula, options, expected):
    result = cbf.fit(formula, FILES / name, **PRIORS, **options)
    assert result.inclusion.tolist() == pytest.approx(expected, abs=5e-5)


def test_each_table_of_a_transport_file():
    with pytest.raises(
        cbf.InputError, match=r"2 tables. Choose one with --sheet: TRIAL, "
    ) as error:
        read_table(FILES / "two_members.xpt")
    names = str(error.value).rpartition(": ")[2].rstrip(".").split(", ")
    tables = [read_table(FILES / "two_members.xpt", ReadOptions(sheet=name)) for name in names]
    assert [table.shape for table in tables] == [(60, 3), (20, 2)]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_columns_that_rdata_does_not_convert():
    """files/columns.R wrote it."""
    table = read_table(FILES / "columns.rds")
    assert table.pop("calls").nunique() == 3
    assert {name: cells(table[name]) for name in table} == {
        "x": ["1.5", "2.5", "4"],
        "f": ["b", "<NA>", "a"],
        "clock": ["2020-01-02 03:04:05", None, "2021-06-07"],
        "day": ["2020-01-02", None, "10183-09-21"],
        "moment": ["1970-01-01 00:00:00.500000", None, "1970-01-02"],
        "words.1": ["a", None, "c"],
        "words.2": ["d", "e", "f"],
        **{f"cube.{j + 1}": [str(3 * j + i) for i in (1, 2, 3)] for j in range(4)},
        "inner.u": ["1", "2", "3"],
        "inner.v": ["k", "l", "k"],
        "sex": ["Male", "Female", "Male"],
    }


def test_a_workspace_that_rdata_can_t_parse():
    with pytest.raises(cbf.InputError, match="saveRDS"):
        read_table(FILES / "beside_a_fit.RData")


IDS = [None, *(202401150000000001 + int(i) % 3 for i in ROW[1:])]
WITH_IDS = PLAIN.assign(firm=pd.array(IDS, dtype="Int64"))
PADDING = pd.DataFrame(np.ones((24, 600))).add_prefix("z")
AS_TEXT = PLAIN.assign(firm=[id and str(id) for id in IDS])
ID_WRITERS = {
    "a.csv": lambda path: WITH_IDS.to_csv(path, index=False),
    "wide.csv": lambda path: WITH_IDS.join(PADDING).to_csv(path, index=False),
    "word.csv": lambda path: WITH_IDS.to_csv(path, index=False, na_rep="refused"),
    "code.csv": lambda path: WITH_IDS.fillna(-9).to_csv(path, index=False),
    "a.parquet": lambda path: pl.from_pandas(WITH_IDS).write_parquet(path),
    "wide.parquet": lambda path: WITH_IDS.join(PADDING).to_parquet(path),
    "a.xlsx": lambda path: AS_TEXT.to_excel(path, index=False),
}


@pytest.mark.parametrize("source", [*ID_WRITERS, "pandas", "objects", "polars"])
def test_long_ids_with_a_missing_value_stay_apart(tmp_path, source):
    frames = {
        "pandas": WITH_IDS,
        "objects": WITH_IDS.astype({"firm": object}),
        "polars": pl.from_pandas(WITH_IDS),
    }
    if source in ID_WRITERS:
        ID_WRITERS[source](tmp_path / source)
    table = read_table(frames.get(source, tmp_path / source))
    formula = f"y ~ factor(firm) + as.numeric(firm == '{IDS[1]}')"
    design = build_design(formula, table, missing=["firm=refused", "firm=-9"])
    assert design.coding.variables[0].levels == sorted(map(str, set(IDS[1:])))
    assert design.candidates[:, -1].tolist() == [id == IDS[1] for id in IDS[1:]]


def test_ids_beyond_64_bits(write):
    ids = [f"8944100000000000000000{i % 3}" for i in ROW]
    table = read_table(write(PLAIN.assign(firm=ids).to_csv(index=False)))
    assert build_design("y ~ factor(firm)", table).coding.variables[0].levels == ids[:3]


def test_long_whole_numbers_alone_are_still_numbers():
    table = PLAIN.assign(t=ROW**2 * 10**16)
    assert build_design("y ~ t", table).candidates[:, 0].tolist() == (ROW**2 * 1e16).tolist()


def test_an_unseen_long_id_is_not_taken_for_its_neighbour():
    result = cbf.fit("y ~ factor(firm)", PLAIN.assign(firm=10**17 + ROW % 3 * 1000))
    assert result.predict({"firm": [10**17]})["mean"].notna().all()
    with pytest.raises(cbf.InputError, match="'100000000000000001' in row 1"):
        result.predict({"firm": [10**17 + 1]})


@pytest.mark.parametrize(
    ("name", "response", "event"),
    [
        ("labelled_event.sav", "y", "yes"),
        ("labelled_event.sav", "relevel(y, 'yes')", "no"),
        ("labelled_event.sav", "factor(y, levels = c('yes', 'no'))", "no"),
        ("labelled_one_two.sav", "y", "yes"),
        ("labelled_one_two.sav", "relevel(y, 'yes')", "no"),
        ("labelled_one_two.sav", "relevel(y, 2)", "yes"),
    ],
)
def test_a_response_of_two_value_labels(name, response, event):
    labels = pd.read_spss(FILES / name).y
    design = build_design(
        f"{response} ~ x1", read_table(FILES / name), reader=response_reader("binomial")
    )
    assert design.y.tolist() == (labels == event).tolist()
    assert event in design.event


@pytest.mark.parametrize("name", ["labelled_event.sav", "labelled_one_two.sav"])
def test_a_labelled_response_is_fitted_and_read_again_as_in_a_frame(name):
    frame = pd.read_spss(FILES / name).astype({"y": str})
    labelled, plain = (
        cbf.fit("relevel(y, 'yes') ~ x1 + x2", data, family="binomial", **PRIORS)
        for data in (FILES / name, frame)
    )
    assert labelled.inclusion.tolist() == pytest.approx(plain.inclusion.tolist())
    assert labelled.coefficients.loc["x1", "mean"] < 0
    assert labelled.residuals().tolist() == pytest.approx(plain.residuals().tolist())


@pytest.mark.parametrize("family", [None, "poisson", "binomial"])
@pytest.mark.parametrize("kind", [str, "category"])
def test_an_ordinal_response_is_called_that(family, kind):
    table = PLAIN.assign(y=pd.Series(["low", "medium", "high"] * 8, dtype=kind))
    with pytest.raises(cbf.InputError, match=r"y has 3.*no family for an ordinal.*I\(y == "):
        build_design("y ~ x", table, reader=response_reader(family))


@pytest.mark.parametrize("response", ["f", "cbind(s, 2 - s)"])
def test_quasibinomial_reads_its_response_as_binomial_does(response):
    table = PLAIN.assign(f=["no", "yes"] * 12, s=ROW % 3)
    quasi, plain = (
        build_design(f"{response} ~ x", table, reader=response_reader(family))
        for family in ("quasibinomial", "binomial")
    )
    assert (quasi.y.tolist(), quasi.event) == (plain.y.tolist(), plain.event)


@pytest.mark.filterwarnings("ignore:Dropped 6 of 24 rows")
def test_spss_labels_on_text(tmp_path):
    coded = PLAIN.assign(sex=["m", "f", "x", ""] * 6)
    words = {"m": "Male", "f": "Female", "x": "Refused"}
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(coded, path, variable_value_labels={"sex": words})
    table = read_table(path)
    assert cells(table.sex[:4]) == ["Male", "Female", "Refused", None]
    for term in "sex == 'm'", "sex == 'Male'", "sex %in% c('m')":
        design = build_design(f"y ~ as.numeric({term})", table, missing=["sex=x"])
        assert design.candidates[:, 0].tolist() == [1, 0] * 6
    for options in {"formula": "y ~ sex"}, {"formula": "y ~ x", "absorb": "sex"}:
        unlabelled = cbf.fit(data=coded.replace("", None).dropna(), **options)
        expected = unlabelled.predict(coded, level=None)["mean"].dropna().tolist()
        assert len(expected) == 18
        for result in unlabelled, cbf.fit(data=path, **options):
            assert result.predict(path, level=None)["mean"].dropna().tolist() == pytest.approx(
                expected
            )


@pytest.mark.parametrize("encoding", ["latin-1", "L1", "windows-1252"])
@pytest.mark.parametrize("suffix", ["sav", "xpt"])
def test_python_s_names_of_encodings(tmp_path, suffix, encoding):
    path = tmp_path / f"a.{suffix}"
    write = pyreadstat.write_sav if suffix == "sav" else pyreadstat.write_xport
    write(pd.DataFrame({"y": [1.0], "place": ["caf@"]}), path)
    path.write_bytes(path.read_bytes().replace(b"caf@", "café".encode("latin-1")))
    assert cells(read_table(path, ReadOptions(encoding=encoding)).place) == ["café"]


@pytest.mark.parametrize("version", [114, 117, 118])
def test_the_encoding_of_stata_s_text_and_labels(tmp_path, version):
    word = "муж" if version == 118 else "муж".encode("cp1251").decode("latin-1")
    pd.DataFrame({"text": [word], "f": [1]}).to_stata(
        tmp_path / "a.dta", version=version, write_index=False, value_labels={"f": {1: word}}
    )
    table = read_table(tmp_path / "a.dta", ReadOptions(encoding="cp1251"))
    assert cells(table.iloc[0]) == ["муж", "муж"]


def test_bytes_that_are_not_utf_8_stay_apart(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g"] = np.array([word.encode("cp1251") for word in ("муж", "жен")])
    assert read_table(tmp_path / "a.h5").g.nunique() == 2
    assert cells(read_table(tmp_path / "a.h5", ReadOptions(encoding="cp1251")).g) == ["муж", "жен"]


SAS_DAY = (date(2020, 3, 1) - date(1960, 1, 1)).days
SPSS_DAY = (date(2020, 3, 1) - date(1582, 10, 14)).days


@pytest.mark.parametrize(
    ("suffix", "shown_as", "stored", "expected"),
    [
        *(("xpt", name, SAS_DAY, "2020-03-01") for name in ("DATE9.", "MONYY7.", "YYQ6.")),
        ("xpt", "DTDATE9.", SAS_DAY * 86400, "2020-03-01"),
        ("xpt", "TIME8.", 3661, "01:01:01"),
        ("xpt", "BEST12.", SAS_DAY, str(SAS_DAY)),
        *(("sav", name, SPSS_DAY * 86400, "2020-03-01") for name in ("ADATE10", "MOYR8", "QYR8")),
        ("sav", "DATETIME20", SPSS_DAY * 86400 + 61, "2020-03-01 00:01:01"),
        ("sav", "MONTH3", 3, "3"),
    ],
)
def test_date_formats(tmp_path, suffix, shown_as, stored, expected):
    path = tmp_path / f"a.{suffix}"
    write = pyreadstat.write_sav if suffix == "sav" else pyreadstat.write_xport
    write(pd.DataFrame({"t": [np.nan, stored]}), path, variable_format={"t": shown_as})
    assert cells(read_table(path).t) == [None, expected]


@pytest.mark.parametrize("source", ["frame", "a.parquet", "a.h5"])
@pytest.mark.filterwarnings("ignore:serializing objects with pickle")
def test_a_named_index_is_a_column_where_it_is_named(tmp_path, source):
    flat = PLAIN.assign(firm=ROW % 3, year=ROW // 3)
    data = panel = flat.set_index(["firm", "year"])
    if source != "frame":
        data = tmp_path / source
        panel.to_parquet(data) if source == "a.parquet" else panel.to_hdf(data, key="panel")
    result, expected = cbf.fit("y ~ .", data, absorb="firm"), cbf.fit("y ~ x", flat, absorb="firm")
    assert result.inclusion.to_dict() == pytest.approx(expected.inclusion.to_dict())
    assert result.predict(data, level=None)["mean"].tolist() == pytest.approx(
        expected.predict(flat, level=None)["mean"].tolist()
    )


def test_a_named_range_in_parquet(tmp_path):
    PLAIN.set_axis(pd.RangeIndex(1990, 2014, name="year")).to_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet", wanted=["year"]).year.tolist() == [*range(1990, 2014)]


def test_a_note_says_that_parquet_lost_the_order_of_numeric_levels(tmp_path):
    levels = {"dose": [3, 1, 2], "size": ["small", "medium", "large"]}
    frame = pd.DataFrame({k: pd.Categorical(v, v, ordered=True) for k, v in levels.items()})
    frame.to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    assert table["size"].cat.categories.tolist() == levels["size"]
    (note,) = table.attrs[NOTES]
    assert "levels of dose, so they are sorted" in note
