"""Codes for missing values: found, named, and kept for new rows."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf.design.build import build_design
from clusterbf.design.missing_codes import check_no_codes
from tests.builders import JOBS, fit, reloaded

CODED = Path(__file__).parents[1] / "data" / "cases" / "coded_missing.csv"
RIGHT = [0.9995, 0.9040, 0.4470]
pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


def beside_a_response(x):
    return pd.DataFrame({"x": x, "y": np.random.default_rng(0).normal(size=len(x))})


@pytest.mark.parametrize("types", [[], ["float32"], ["float32", "float64"]])
def test_the_error_s_advice_gives_the_right_result(types):
    table = pd.read_csv(CODED)
    for each in types:
        table = table.astype(each)
    before = table.copy()
    with pytest.raises(cbf.InputError, match=r"x1 has -999\.999 in 4 rows") as refusal:
        fit(table)
    advised = re.findall(r"--missing (\w+=-[\d.]+)", str(refusal.value))
    for missing in advised, -999.999, "-999.999", {"X1": [-999.999, 7], "y": -999.999}:
        assert list(fit(table, missing=missing).inclusion) == pytest.approx(RIGHT, abs=5e-5)
    for missing in re.findall(r"--missing (\w+=none)", str(refusal.value)), "none":
        assert fit(table, missing=missing).inclusion["x1"] == pytest.approx(0.12, abs=5e-3)
    pd.testing.assert_frame_equal(table, before)


def test_arrays():
    X, y = np.hsplit(pd.read_csv(CODED).to_numpy(), [3])
    with pytest.raises(cbf.InputError, match=r"--missing y=-999\.999"):
        cbf.fit_arrays(X, y, missing="x1=-999.999")
    result = cbf.fit_arrays(X, y, missing=-999.999)
    assert list(result.inclusion) == pytest.approx(RIGHT, abs=5e-5)
    assert result.predict(X, level=None)["mean"].isna().tolist() == list(X[:, 0] < -999)


@pytest.mark.parametrize(
    ("rest", "codes"),
    [
        (np.arange(18, 90), [999, 999]),
        (np.arange(18, 90), [-99, -99, 9999]),
        (np.arange(1990, 2020), [9999, 9999]),
        (np.arange(1990, 2020), [99, 99]),
        (np.arange(40) % 2, [-9, -9]),
        (np.arange(40) % 5, [98, 98, 99]),
        (np.geomspace(1, 1e6, 50), [-999, -999]),
        (np.r_[-20, -5, np.geomspace(1, 1e6, 50) - 3].clip(max=200), [-9999, -9999]),
        (np.linspace(-3, 3, 50), [99999, 99999]),
        (np.linspace(-3, 3, 50), np.float32([1e20, 1e20])),
        (np.arange(5, 30) - 0.01, [9999, 9999]),
    ],
)
def test_a_repeated_far_code_stops_the_run(rest, codes):
    table = beside_a_response(np.r_[rest, codes])
    for formula in "y ~ x", "x ~ y", "y ~ log(x)":
        with pytest.raises(cbf.InputError, match=re.escape(f"--missing x={codes[0]:g}")):
            build_design(formula, table)
    for weights in "x", "1/x", table.x:
        with pytest.raises(cbf.InputError, match="like a code"):
            build_design("y ~ z", table.assign(z=table.y**2), weights=weights)
    assert len(build_design("y ~ factor(x)", table).y) == len(table)


@pytest.mark.parametrize(
    "values",
    [
        [499, 599, 799, 899, 999, 999],
        [99, 149, 199, 249, 999, 999],
        [250, 400, 720, 999, 999, 1500],
        [0, 0, 0, 999, 999],
        [0, 0, 1, 1, 2, 9, 9],
        [90, 91, 92, 99, 99],
        [-1, -1, 0, 1, 1],
        [1, 2, 3, 4, 99999],
        [1, 2, 3, 4, 5000, 5000],
    ],
)
def test_real_values_pass(values):
    assert len(build_design("y ~ x", beside_a_response(values)).y) == len(values)


def test_published_and_skewed_data_pass():
    rng = np.random.default_rng(0)
    draws = (
        rng.lognormal(2, 1.5, (100, 200)),
        rng.pareto(1, (100, 200)),
        rng.standard_t(1, (100, 200)),
    )
    tables = [pd.DataFrame(each.round()).add_prefix("x") for each in draws]
    for table in [*tables, *map(pd.read_csv, (JOBS / "data").glob("*.csv"))]:
        check_no_codes(table, table.columns, [])


def test_a_code_of_one_column_is_known_in_another(mixed):
    mixed.loc[[0, 1], "a"], mixed.loc[2, "b"] = -999, -999
    with pytest.raises(cbf.InputError, match="b has -999 in 1 row,"):
        fit(mixed, missing="a=-999")
    assert fit(mixed, "y ~ c").n == 48


def test_a_word_as_a_code(write):
    path = write("y,x,f\n1,2,a\n2,refused,b\n4,3.5,refused\n3,7,a\n8,1,b\n5,2,b\n")
    design = fit(path, missing="refused").problem
    assert (design.regression.n, len(design.columns), design.coding.text) == (4, 2, ["f"])


def test_new_rows_take_the_fit_s_codes(tmp_path):
    result = reloaded(fit(CODED, missing=["x1=-999.999", "y=-999.999"]), tmp_path)
    new = pd.DataFrame({"X1": [-999.999, 0, 1, 2], "x2": [0, 1, 2, 7], "x3": 0})

    def empty(rows, **options):
        return result.predict(rows, level=None, **options)["mean"].isna().tolist()

    assert empty(new) == [True, False, False, False]
    assert empty(new, missing="x2=7") == [True, False, False, True]
    assert not any(empty(new, missing="none"))
    with pytest.raises(cbf.InputError, match="--missing x2=9999"):
        empty(new.assign(x2=[0, 1, 9999, 9999]))


@pytest.mark.parametrize("missing", [True, "", "x1=", [[1]], {"x1": {"a": 1}}, "z=1"])
def test_bad_codes(missing):
    with pytest.raises(cbf.InputError, match=r"--missing takes|Unknown column"):
        fit(CODED, missing=missing)


def test_dropped_rows_warn_at_the_caller_s_line(mixed):
    with warnings.catch_warnings(action="error"):
        cbf.fit("y ~ a", mixed)
    mixed.loc[0, "a"] = np.nan
    with pytest.warns(UserWarning, match="Dropped 1 of 48 rows") as caught:
        cbf.fit("y ~ a", mixed)
        cbf.fit_arrays(mixed[["a"]], mixed.y)
    assert [each.filename for each in caught] == [__file__] * 2
