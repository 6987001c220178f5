"""New rows get the columns of the fit."""

import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from clusterbf.design.build import build_design
from clusterbf.design.new_rows import encode
from clusterbf.errors import InputError
from tests.closeness import assert_allclose
from tests.io.sweeps import slow

FORMULA = (
    "log(y) ~ a*f + poly(b, 3) + bs(c, df=5):flag + ns(a, 3) + cr(b, 4) + scale(log(k))"
    " + I((a - mean(a))^2) + factor(k > 150) + I(g == 'p') + relevel(g, 's') + I(b > median(b))"
)


@pytest.mark.parametrize("rows", [[5], [7, 4, 1], list(range(48))])
def test_rows_of_the_fit_get_their_own_columns(mixed, tmp_path, rows):
    design = build_design(FORMULA, mixed, always="center(c)")
    new = mixed.iloc[rows, :0:-1]
    new.to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    for source in (new, pl.from_pandas(new), tmp_path / "new.csv"):
        fixed, candidates = encode(design.coding, source)[:2]
        assert_allclose(fixed, design.fixed[rows], atol=1e-14)
        assert_allclose(candidates, design.candidates[rows], atol=1e-14)


def test_a_row_as_a_series_or_a_dict(mixed):
    design = build_design("y ~ .", mixed)
    for row in (mixed.iloc[3], mixed.iloc[3].to_dict()):
        np.testing.assert_array_equal(encode(design.coding, row)[1], design.candidates[[3]])


def test_bases_extend_beyond_the_range_of_the_fit(mixed):
    design = build_design("y ~ bs(a, 4) + ns(a, 3)", mixed)
    columns = encode(design.coding, {"a": np.arange(6.0, 11)})[1]
    assert_allclose(np.diff(columns[:, :4], 4, axis=0), 0, atol=1e-10)
    assert_allclose(np.diff(columns[:, 4:], 2, axis=0), 0, atol=1e-12)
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
def test_levels_match_however_a_file_types_them(mixed, write, levels, cell, position):
    design = build_design("y ~ factor(f)", mixed.assign(f=np.resize(levels, 48)))
    assert encode(design.coding, write(f"f\n{cell}\n"))[1].tolist() == [list(np.eye(2)[position])]


def test_rows_with_missing_values_keep_their_places(mixed, write):
    design = build_design("y ~ log(a) + f", mixed)
    fixed, candidates = encode(design.coding, write("a,f\n1,hi\n,lo\n,\n\n2,NA\n1,lo\n,\n"))[:2]
    nan = [np.nan] * 3
    np.testing.assert_array_equal(candidates, [[0, 1, 0], nan, nan, nan, [0, 0, 1]])
    np.testing.assert_array_equal(fixed[:, 0], [1, *nan, 1])
    assert np.isnan(encode(design.coding, write("a,f\n1,\n"))[1]).all()
    single = encode(build_design("y ~ a", mixed).coding, write("a\n1\n\n3\n\n"))[1]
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
def test_bad_new_rows(mixed, new, message):
    with pytest.raises(InputError, match=message):
        encode(build_design("y ~ log(a) + b + f", mixed).coding, new)


def test_a_coding_can_call_only_what_a_formula_can(mixed, tmp_path):
    coding = build_design("y ~ log(a)", mixed).coding
    coding.variables[0].name = f"open('{tmp_path / 'touched'}', 'w')"
    with pytest.raises(InputError, match="can't call 'open'"):
        encode(coding, mixed)
    assert not list(tmp_path.iterdir())


def test_codings_of_one_fit_are_equal_and_new_rows_leave_them_so(mixed):
    coding = build_design(FORMULA + " + I(k == 7)", mixed).coding
    coding.check()
    before = deepcopy(coding)
    encode(coding, mixed.head(3).assign(a=9.0))
    assert coding == before == build_design(FORMULA + " + I(k == 7)", mixed).coding
    assert coding != build_design(FORMULA + " + I(k == 7)", mixed.head(40)).coding


def test_a_number_compared_in_the_fit_may_come_as_a_label(mixed):
    coding = build_design("y ~ I(k == 1)", mixed.assign(k=mixed.k % 2)).coding
    assert encode(coding, {"k": pd.Categorical([0, 1])})[1].tolist() == [[1], [-1]]
    assert coding.variables[0].states == [{}]


def test_the_widest_basis_passes_the_check(mixed):
    knots = ", ".join(f"{knot:.3f}" for knot in np.linspace(2, 4, 98))
    design = build_design(f"y ~ bs(a, knots = c({knots}), degree = 10)", mixed)
    np.testing.assert_array_equal(encode(design.coding, mixed)[1], design.candidates)


@pytest.mark.parametrize(
    ("width", "recipe"),
    [
        (10**12, [(0, True)]),
        (0, [(0, True)]),
        (1.0, [(0, True)]),
        (2, [(9, True)]),
        (2, [(-1, True)]),
        (2, [(0,)]),
        (2, [(0, True)] * 11),
    ],
)
def test_impossible_sizes_and_positions(mixed, width, recipe):
    coding = replace(build_design("y ~ poly(a, 2)", mixed).coding, candidates=[recipe])
    coding.variables[0].width = width
    with pytest.raises((ValueError, TypeError, LookupError)):
        coding.check()
    with pytest.raises(InputError):
        encode(coding, mixed)


@pytest.mark.parametrize(
    "term", ["poly(a, 2)", "bs(a, 4)", slow("ns(a, 3)"), "scale(a)", "I(a - sd(a))"]
)
def test_damaged_states(mixed, term):
    coding = build_design(f"y ~ {term}", mixed).coding
    [state] = coding.variables[0].states
    lost = [[{k: v for k, v in state.items() if k != key}] for key in state]
    wrong = [[state | {key: value}] for key in state for value in ([], [1.0], np.nan, "x", None)]
    for states in ([], [None], [{"other": 1.0}], *lost, *wrong):
        coding.variables[0].states = states
        with pytest.raises(InputError):
            encode(coding, mixed)


def test_a_coding_needs_neither_the_parser_nor_the_compiler():
    code = "import sys, clusterbf.design.coding; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"formulaic", "numba", "scipy"}.intersection(loaded)
