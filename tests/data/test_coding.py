"""New rows get the columns of the fit."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from clusterbf.data.coding import encode
from clusterbf.data.formula import build_design
from clusterbf.errors import InputError

FORMULA = (
    "log(y) ~ a*f + poly(b, 3) + bs(c, df=5):flag + ns(a, 3) + cr(b, 4) + scale(log(k))"
    " + I((a - mean(a))^2) + factor(k > 150) + I(g == 'p') + relevel(g, 's') + I(b > median(b))"
)


@pytest.mark.parametrize("rows", [[5], [7, 4, 1], list(range(48))])
def test_rows_of_the_fit_get_their_own_columns(table, tmp_path, rows):
    design = build_design(FORMULA, table, always="center(c)")
    new = table.iloc[rows, :0:-1]
    new.to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    for source in (new, pl.from_pandas(new), tmp_path / "new.csv"):
        fixed, candidates = encode(design.coding, source)
        np.testing.assert_allclose(fixed, design.fixed[rows], atol=1e-14)
        np.testing.assert_allclose(candidates, design.candidates[rows], atol=1e-14)


def test_a_row_as_a_series_or_a_dict(table):
    design = build_design("y ~ .", table)
    for row in (table.iloc[3], table.iloc[3].to_dict()):
        np.testing.assert_array_equal(encode(design.coding, row)[1], design.candidates[[3]])


def test_bases_extend_beyond_the_range_of_the_fit(table):
    design = build_design("y ~ bs(a, 4) + ns(a, 3)", table)
    columns = encode(design.coding, {"a": np.arange(6.0, 11)})[1]
    np.testing.assert_allclose(np.diff(columns[:, :4], 4, axis=0), 0, atol=1e-10)
    np.testing.assert_allclose(np.diff(columns[:, 4:], 2, axis=0), 0, atol=1e-12)
    assert np.ptp(columns, axis=0).min() > 0.1


@pytest.mark.parametrize(
    ("levels", "cell", "position"),
    [
        (["01", "1", "x"], "01", 0),
        (["01", "1", "x"], "1", 1),
        (["01", "02", "03"], "2", 1),
        ([1, 2, 3], "2.0", 1),
        ([0.5, 1.0, 1.5], "1", 1),
        (["false", "true", "unsure"], "TRUE", 1),
        (pd.date_range("2020-01-01", periods=3), "2020-01-02", 1),
    ],
)
def test_levels_match_however_a_file_types_them(table, write, levels, cell, position):
    design = build_design("y ~ factor(f)", table.assign(f=np.resize(levels, 48)))
    assert encode(design.coding, write(f"f\n{cell}\n"))[1].tolist() == [list(np.eye(2)[position])]


def test_rows_with_gaps_keep_their_places(table, write):
    design = build_design("y ~ log(a) + f", table)
    fixed, candidates = encode(design.coding, write("a,f\n1,hi\n,lo\n,\n\n2,NA\n1,lo\n,\n"))
    gap = [np.nan] * 3
    np.testing.assert_array_equal(candidates, [[0, 1, 0], gap, gap, gap, [0, 0, 1]])
    np.testing.assert_array_equal(fixed[:, 0], [1, *gap, 1])
    assert np.isnan(encode(design.coding, write("a,f\n1,\n"))[1]).all()
    single = encode(build_design("y ~ a", table).coding, write("a\n1\n\n3\n\n"))[1]
    np.testing.assert_array_equal(single[:, 0], [1, np.nan, 3])


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"a": [1, 1], "b": [1, 1], "f": ["lo", "top"]}, "f has the level 'top' in row 2"),
        ({"a": [1], "b": [1], "f": [7]}, "f has the level '7'"),
        ({"a": [1], "f": ["lo"]}, "lack the column b"),
        ({"a": [0], "b": [1], "f": ["lo"]}, r"log\(a\) makes infinity in row 1"),
        ({"a": [1], "b": [np.inf], "f": ["lo"]}, "b is infinite"),
        ({"a": [1, 1], "b": [2, "two"], "f": ["lo"] * 2}, "b has 'two' in row 2"),
        (np.ones((1, 3)), "by name"),
    ],
)
def test_bad_new_rows(table, new, message):
    with pytest.raises(InputError, match=message):
        encode(build_design("y ~ log(a) + b + f", table).coding, new)


def test_a_coding_can_call_only_what_a_formula_can(table, tmp_path):
    coding = json.loads(build_design("y ~ log(a)", table).coding)
    coding["variables"][0]["name"] = f"open('{tmp_path / 'touched'}', 'w')"
    with pytest.raises(InputError, match="can't call 'open'"):
        encode(json.dumps(coding), table)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new"),
    [("{", ""), ('"width": 2', '"width": 1e12'), ('"center"', '"centre"'), ("[[[0,", "[[[9,")],
)
def test_a_damaged_coding(table, old, new):
    with pytest.raises(InputError, match="damaged"):
        encode(build_design("y ~ poly(a, 2)", table).coding.replace(old, new), table)
