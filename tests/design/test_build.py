"""Factors, missing values, weights, and columns that are not what they seem."""

import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from clusterbf.design.build import build_design
from clusterbf.errors import InputError
from clusterbf.io.table import read_table
from tests.builders import JOBS
from tests.closeness import assert_allclose
from tests.io.sweeps import crossed

DATA = JOBS / "data"


def blocks(design):
    ends = np.cumsum([len(term.columns) for term in design.terms])
    parts = np.split(design.candidates, ends[:-1], axis=1)
    return {frozenset(t.name.split(":")): part for t, part in zip(design.terms, parts, strict=True)}


def projection(columns):
    return columns @ np.linalg.pinv(columns)


def test_factors_take_sum_to_zero_contrasts_in_interactions_too(mixed):
    design = build_design("y ~ a*f", mixed)
    contrasts = np.array([{"hi": [1, 0], "lo": [0, 1], "mid": [-1, -1]}[f] for f in mixed.f])
    a = mixed[["a"]].to_numpy()
    np.testing.assert_array_equal(design.candidates, np.hstack([a, contrasts, a * contrasts]))
    assert design.terms[2].columns == ("a:f[hi]", "a:f[lo]")
    assert "f is a factor with 3 levels: hi, lo, mid." in design.notes


def test_a_factor_nested_in_a_term_has_a_column_for_each_level(mixed):
    slopes = blocks(build_design("y ~ f + f:a", mixed))[frozenset("fa")]
    np.testing.assert_array_equal(slopes, pd.get_dummies(mixed.f).mul(mixed.a, axis=0))


@pytest.mark.parametrize(
    "terms", [("a", "f", "a:f"), ("f:g", "f", "g"), ("f:g", "a:f", "a:g"), ("g", "f:g", "bs(a):f")]
)
def test_spans_depend_on_no_order(mixed, terms):
    expected = blocks(build_design(f"y ~ {' + '.join(terms)}", mixed))
    rng = np.random.default_rng(4)
    for order in permutations(terms):
        for name in "fg":
            levels = rng.permutation([*set(mixed[name]), "unused"])
            mixed[name] = pd.Categorical(mixed[name].astype(str), levels)
        swapped = " + ".join(":".join(rng.permutation(term.split(":"))) for term in order)
        for key, block in blocks(build_design(f"y ~ {swapped}", mixed)).items():
            assert block.shape == expected[key].shape
            assert_allclose(projection(block), projection(expected[key]), atol=1e-12)


def test_levels_can_be_ordered(mixed):
    design = build_design("y ~ relevel(f, ref='mid') + C(g, levels=['s', 'r', 'q', 'p'])", mixed)
    levels = [[name.rpartition("[")[2][:-1] for name in term.columns] for term in design.terms]
    assert levels == [["mid", "hi"], ["s", "r", "q"]]


def test_a_level_lost_with_its_rows_has_no_column(mixed):
    mixed.loc[mixed.f == "hi", "a"] = np.nan
    assert build_design("y ~ a + f", mixed).terms[1].columns == ("f[lo]",)


def test_a_single_level_is_a_constant_column(mixed):
    design = build_design("y ~ f + flag + a", mixed.assign(f="only", flag=True))
    assert [term.columns for term in design.terms] == [("f",), ("flag",), ("a",)]
    assert not design.candidates[:, :2].any()


def test_always_factors_span_the_constant_without_an_intercept(mixed):
    fixed = build_design("y ~ a - 1", mixed, always="f + g").fixed
    assert fixed.shape[1] == np.linalg.matrix_rank(fixed) == 6
    assert_allclose(projection(fixed) @ np.ones(48), 1)


def test_only_missing_values_in_used_columns_drop_rows(mixed):
    mixed.loc[[0, 1], "a"], mixed.loc[[1, 2], "f"], mixed.loc[5:, "c"] = np.nan, None, np.nan
    design = build_design("y ~ . - c", mixed)
    np.testing.assert_array_equal(design.y, mixed.y[3:])
    assert "Dropped 3 of 48 rows for missing values in a (2), f (2)." in design.notes


def test_ozone_has_203_complete_rows():
    assert len(build_design("ozone ~ .", read_table(DATA / "ozone.csv")).y) == 203


def test_no_rows_left(mixed):
    with pytest.raises(InputError, match=r"No rows are left.* a \(48\)"):
        build_design("y ~ .", mixed.assign(a=np.nan))


def test_infinite_values(mixed):
    mixed.loc[4, "b"] = -np.inf
    with pytest.raises(InputError, match="Column b is infinite in row 5"):
        build_design("y ~ .", mixed)
    assert len(build_design("y ~ . - b", mixed).y) == 48


def test_weights(mixed):
    mixed.loc[:2, "c"] = 0, np.nan, 0
    design = build_design("y ~ . - f - g - flag - k", mixed, weights="c")
    assert [term.name for term in design.terms] == ["a", "b"]
    np.testing.assert_array_equal([design.y, design.weights], [mixed.y[3:], mixed.c[3:]])
    assert "Dropped 2 rows of weight 0." in design.notes
    from_list = build_design("y ~ a", mixed, weights=list(mixed.c))
    np.testing.assert_array_equal(from_list.weights, design.weights)


def test_bad_weights(mixed):
    for weights, message in [
        (mixed.a - mixed.a[0] + 1e-9 * mixed.index, "not negative"),
        (np.full(48, np.inf), "row 1"),
        (np.ones(47), "each of the 48 rows"),
        (np.zeros(48), "No rows are left"),
        (mixed.a[::-1], "different orders"),
        ("f", "must be numbers"),
        ("flg", "Did you mean"),
    ]:
        with pytest.raises(InputError, match=message):
            build_design("y ~ a", mixed, weights=weights)


@pytest.mark.parametrize(
    ("stray", "formula", "distinct"),
    crossed(
        ["n/b", "1O5", "1,5", "<3", ",", "None", "1.2.3", "1_0"],
        ["y ~ .", "y ~ x", "y ~ log(x)", "y ~ I(x)", "x ~ y"],
        [2, 20],
    ),
)
def test_a_stray_word_is_named(write, stray, formula, distinct):
    cells = [str(i % distinct + 1) for i in range(20)]
    cells[6] = stray
    path = write("y,x\n" + "".join(f'{i}.5,"{cell}"\n' for i, cell in enumerate(cells)))
    message = f"Column x has {stray!r} in row 7 (line 8 of the file)"
    with pytest.raises(InputError, match=re.escape(message)):
        build_design(formula, read_table(path))


def test_factor_settles_a_column_of_numbers_and_words(mixed):
    mixed["kids"] = np.resize(["0", "1", "2", "many"], 48)
    assert len(build_design("y ~ factor(kids)", mixed).terms[0].columns) == 3


def test_numbers_as_text(mixed):
    mixed["text"], mixed["code"] = mixed.a.map(repr), np.resize(["01", "1", "2"], 48)
    with pytest.raises(InputError, match=r"as\.numeric\(text\)"):
        build_design("y ~ text", mixed)
    design = build_design("y ~ as.numeric(text) + code", mixed)
    np.testing.assert_array_equal(design.candidates[:, 0], mixed.a)
    assert design.terms[1].columns == ("code[01]", "code[1]")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("who", [f"person {i}" for i in range(48)]),
        ("who", pd.Categorical([f"person {i}" for i in range(48)])),
        ("firm_id", np.resize([1001, 1007, 1020], 48)),
        ("ID", np.arange(48)),
        ("day", pd.date_range("2020-01-01", periods=48)),
        ("day", np.resize(["2020-01-31", "2020-02-29"], 48)),
        ("day", np.resize(["31/01/2020", "29/02/2020"], 48)),
        ("day", np.resize(["Jan 2020", "Feb 2020"], 48)),
        ("day", np.resize(["2020Q1", "2020Q2"], 48)),
    ],
)
def test_identifiers_and_dates_are_refused_through_dot(mixed, name, values):
    mixed = mixed[["y", "a"]].assign(**{name: values})
    for formula in ("y ~ .", f"y ~ .^2 - {name}"):
        with pytest.raises(InputError, match=rf"Column {name} .*'\. - {name}'"):
            build_design(formula, mixed)
    assert len(build_design(f"y ~ . - {name}", mixed).terms) == 1


def test_a_numeric_identifier_can_be_asked_for(mixed):
    assert len(build_design("y ~ . + id", mixed[["y", "a"]].assign(id=range(48))).terms) == 2


def test_the_growth_data_need_country_left_out():
    growth = read_table(DATA / "growth.csv")
    with pytest.raises(InputError, match=r"'\. - country'"):
        build_design("y ~ .", growth)
    assert build_design("y ~ . - country", growth).candidates.shape == (72, 41)


@pytest.mark.parametrize("other", ["LO", "lo.", "l o", "ｌｏ"])
def test_a_level_spelled_two_ways(mixed, other):
    mixed.loc[3, "f"] = other
    with pytest.raises(InputError, match=f"both 'lo' and '{other}'"):
        build_design("y ~ f", mixed)
    assert len(build_design("y ~ factor(f)", mixed).terms[0].columns) == 3


def test_a_row_of_totals(mixed):
    mixed = mixed[["f", "y", "a"]].copy()
    mixed.loc[48] = "Total", mixed.y.sum(), mixed.a.sum()
    with pytest.raises(InputError, match="total: in row 49"):
        build_design("y ~ a", mixed)
    mixed.loc[48] = "Total", 2.0, 3.0
    assert len(build_design("y ~ a", mixed).y) == 49


def test_a_very_wide_design_is_refused_before_it_is_built():
    table = pd.DataFrame({"y": np.arange(50_000.0), "firm": np.arange(50_000)})
    with pytest.raises(InputError, match=r"49,999 columns.*factor\(firm\)"):
        build_design("y ~ factor(firm)", table)


def test_notes_name_a_level_of_one_row():
    table = pd.DataFrame({"y": range(8), "x": [3, 1, 4, 1, 5, 9, 2, 6], "f": list("aaabbbbc")})
    notes = build_design("y ~ f", table).notes
    assert notes == ("f is a factor with 3 levels: a, b, c. In one row only: c.",)
    assert build_design("y ~ x", table).notes == ()


@pytest.mark.parametrize("cell", ["#N/A", "#REF!", "#NAME?"])
def test_a_spreadsheet_error_is_not_a_level(cell):
    table = pd.DataFrame({"y": range(8), "f": [*"aaabbb", cell, "b"]})
    with pytest.raises(InputError, match=r"f has the spreadsheet error .* in row 7"):
        build_design("y ~ f", table)
    assert len(build_design("y ~ factor(f)", table).terms[0].columns) == 2


def test_habits_from_r_get_a_fix_that_works():
    table = pd.DataFrame({"y": range(6), "x": [5, 8, 12, 15, 25, 30]})
    with pytest.raises(InputError, match="no response or ~"):
        build_design("y ~ x", table, always="y ~ x")
    bands = "factor((x > 10) + (x > 20))"
    with pytest.raises(InputError) as refusal:
        build_design("y ~ cut(x, 3)", table)
    assert bands in str(refusal.value)
    assert build_design(f"y ~ {bands}", table).candidates[:, 1].tolist() == [0, 0, 1, 1, -1, -1]
