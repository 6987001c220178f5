"""Arithmetic and functions in formulas."""

import re

import numpy as np
import pytest

from clusterbf.design.build import build_design
from clusterbf.design.formula.functions import FUNCTIONS
from clusterbf.design.new_rows import encode
from clusterbf.errors import InputError
from tests.builders import ROOT
from tests.closeness import assert_allclose


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(k^2)", lambda t: t.k * t.k),
        ("I(k^12)", lambda t: [float(int(k) ** 12) for k in t.k]),
        ("I(k^-1)", lambda t: 1 / t.k),
        ("{k**2}", lambda t: t.k * t.k),
        ("I(a + b^2*c)", lambda t: t.a + t.b * t.b * t.c),
        ("I(-a^2)", lambda t: -t.a * t.a),
        ("I(a^2^3)", lambda t: t.a**8),
        ("I(a^1/2)", lambda t: t.a / 2),
        ("I(1e-3*k + 2L)", lambda t: t.k / 1000 + 2),
        ("log(k^2 + 1)", lambda t: np.log(t.k * t.k + 1)),
        ("log(a, base = 2)", lambda t: np.log2(t.a)),
        ("I(flag + flag)", lambda t: 2 * t.flag),
        ("I(a*(f == 'lo'))", lambda t: t.a * (t.f == "lo")),
        ("as.numeric(!a > 2 & b < 3 | flag)", lambda t: (t.a <= 2) & (t.b < 3) | t.flag),
        ("ifelse(a > 2, log(a - 2), 0)", lambda t: [np.log(a - 2) if a > 2 else 0 for a in t.a]),
        ("I(a*f %in% c('lo', 'hi', 'absent'))", lambda t: t.a * (t.f != "mid")),
        ("as.numeric((2*flag) %in% c(2, 3))", lambda t: t.flag),
        ("as.numeric(!f %in% 'lo')", lambda t: t.f != "lo"),
        ("pmax(a - 3, 0)", lambda t: (t.a - 3).clip(0)),
        ("scale(a)", lambda t: (t.a - t.a.mean()) / t.a.std()),
        ("scale(a, scale = F)", lambda t: t.a - t.a.mean()),
        ("center(log(a))", lambda t: np.log(t.a) - np.log(t.a).mean()),
        ("I((a - median(a))/sd(a))", lambda t: (t.a - t.a.median()) / t.a.std()),
    ],
)
def test_values(mixed, term, expected):
    column = build_design(f"y ~ {term}", mixed).candidates[:, 0]
    assert_allclose(column, np.array(expected(mixed), float), rtol=1e-13, atol=1e-14)


def test_a_product_of_small_integers_does_not_overflow(mixed):
    mixed["k"] = mixed["j"] = mixed.k.astype("uint8")
    columns = build_design("y ~ k:j + I(k*j)", mixed).candidates
    np.testing.assert_array_equal(columns.T, [mixed.k.astype(float) ** 2] * 2)


@pytest.mark.parametrize("unit", [1, 1e-60, 1e60])
def test_poly_is_the_orthonormal_basis(mixed, unit):
    q, r = np.linalg.qr(np.vander(mixed.a, 5, increasing=True))
    columns = build_design("y ~ poly(a, 4)", mixed.assign(a=mixed.a * unit)).candidates
    assert_allclose(columns, (q * np.sign(r.diagonal()))[:, 1:], atol=1e-11)


def test_raw_poly(mixed):
    columns = build_design("y ~ poly(k, 2, raw = TRUE)", mixed).candidates
    np.testing.assert_array_equal(columns.T, [mixed.k, mixed.k**2])


NEW = np.array([-2, 0.5, 1.5, 2.5, 3.25, 4.5, 5.5, 9])


def assert_basis(table, term, basis):
    """On the rows of the fit, and on new ones inside and outside their range."""
    design = build_design(f"y ~ {term}", table)
    for x, columns in ((table.a, design.candidates), (NEW, encode(design.coding, {"a": NEW})[1])):
        assert_allclose(columns, basis(np.asarray(x)), rtol=1e-11, atol=1e-11)


def test_poly_on_new_rows(mixed):
    r = np.linalg.qr(np.vander(mixed.a, 4, increasing=True)).R
    change = np.linalg.inv(r)[:, 1:] * np.sign(r.diagonal())[1:]
    assert_basis(mixed, "poly(a, 3)", lambda x: np.vander(x, 4, increasing=True) @ change)


def test_b_splines_without_inner_knots_are_bernstein_polynomials(mixed):
    def bernstein(x):
        u = (x - mixed.a.min()) / np.ptp(mixed.a)
        return np.column_stack([3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3])

    assert_basis(mixed, "bs(a)", bernstein)


@pytest.mark.parametrize(("degree", "df"), [(1, 3), (2, 4), (3, 5)])
def test_b_splines_follow_cox_and_de_boor(mixed, degree, df):
    knots = np.quantile(mixed.a, [0, 1 / 3, 2 / 3, 1])
    t = np.pad(knots, degree, "edge")

    def b(x, i, d):
        if d == 0:
            return i == degree + np.searchsorted(knots[1:-1], x)
        rising = (x - t[i]) / (t[i + d] - t[i]) if t[i + d] > t[i] else 0
        falling = (t[i + d + 1] - x) / (t[i + d + 1] - t[i + 1]) if t[i + d + 1] > t[i + 1] else 0
        return rising * b(x, i, d - 1) + falling * b(x, i + 1, d - 1)

    term = f"bs(a, {df}, degree = {degree})"
    assert_basis(mixed, term, lambda x: np.column_stack([b(x, i + 1, degree) for i in range(df)]))


@pytest.mark.parametrize("term", ["ns(a, df = 3)", "cr(a, df=4)", "ns(a, knots = c({2}, {1}))"])
def test_natural_splines_are_truncated_powers_that_pick_out_a_knot(mixed, term):
    knots = np.quantile(mixed.a, [0, 1 / 3, 2 / 3, 1])

    def powers(x):
        cubes = np.maximum(x[:, None] - knots, 0) ** 3
        d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.column_stack([np.ones(len(x)), x, d[:, :-1] - d[:, -1:]])

    change = np.linalg.inv(powers(knots))[:, 1:]
    assert_basis(mixed, term.format(*knots), lambda x: powers(x) @ change)


@pytest.mark.parametrize(
    ("term", "states"),
    [
        ("I(a - mean(a) + max(a))", [{"value": 2.0}, {"value": 4.0}]),
        ("scale(a)", [{"center": 2.0, "scale": 2.5**0.5}]),
        (
            "poly(a, 2)",
            [{"center": 2.0, "scale": 4.0, "alpha": [0, 0], "norms2": [5, 5 / 8, 7 / 128]}],
        ),
        ("bs(a, 4)", [{"knots": [0, 2, 4]}]),
        ("cr(a, 3)", [{"knots": [0, 2, 4]}]),
        ("I(f == 'lo')", [{"checked": 1.0}]),
    ],
)
def test_what_functions_learn(mixed, term, states):
    [variable] = build_design(f"y ~ {term}", mixed.head(5).assign(a=range(5))).coding.variables
    assert variable.states == states
    for value in (value for state in variable.states for value in state.values()):
        assert set(map(type, value if isinstance(value, list) else [value])) == {float}


@pytest.mark.parametrize(
    "term",
    ["log(a)", "I(1/a)", "sqrt(a - 0.5)", "scale(log(a))", "I(sqrt(a - 0.5) > 1)", "b:I(1/a)"],
)
def test_nan_or_infinity_names_the_term_and_the_row(mixed, term):
    mixed.loc[1, "y"], mixed.loc[6, "a"] = np.nan, 0
    named = re.escape(term.removeprefix("b:"))
    with pytest.raises(InputError, match=rf"{named} makes \w+ in row 7 \(index 6\)"):
        build_design(f"y ~ c + {term}", mixed)


def test_the_response_and_products_are_checked_too(mixed):
    mixed.loc[2, ["y", "a", "b"]] = 0, 1e200, 1e200
    with pytest.raises(InputError, match=r"log\(y\) makes infinity in row 3"):
        build_design("log(y) ~ c", mixed)
    with pytest.raises(InputError, match="a:b makes infinity in row 3"):
        build_design("y ~ a:b", mixed)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("open('{path}', 'w')", "can't call 'open'"),
        ("I(a + open('{path}', 'w'))", "can't call 'open'"),
        ("np.savetxt('{path}', a)", "can't call 'np.savetxt'"),
        ("a.to_csv('{path}')", "can't call 'a.to_csv'"),
        ("log(a).tofile('{path}')", "can't call '.tofile'"),
        ("{{__import__('os').mkdir('{path}')}}", "can't call '__import__'"),
        ("I(a.__class__)", "Unknown column"),
        ("I(a[0])", "Can't read"),
        ("I([a for a in b])", "Can't read"),
        ("I(lambda: a)", "isn't allowed"),
        ("sqrt(a, b)", "arguments of sqrt are x"),
    ],
)
def test_nothing_off_the_list_runs(mixed, tmp_path, term, message):
    term = term.format(path=tmp_path / "touched")
    for formula, always in ((f"y ~ {term}", None), (f"{term} ~ c", None), ("y ~ c", term)):
        with pytest.raises(InputError, match=re.escape(message)):
            build_design(formula, mixed, always=always)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("poly(a, 1e9)", "whole number"),
        ("poly(a, b)", "whole number"),
        ("poly(flag, 2)", "distinct values"),
        ("bs(a, df = 2)", "whole number from 3"),
        ("bs(a, knots = c(9))", "inside the range"),
        ("ns(flag, 5)", "knots must differ"),
        ("I(a^9^9^9^9)", "infinity"),
        ("mean(a)", "a value for each row"),
        ("log(f)", "'lo' in row 1"),
        ("I(a*factor(k))", "arithmetic on a factor"),
        ("I(f %in% c('low'))", "no row holds 'low'"),
        ("I(a %in% b)", "a list of values"),
        ("I(f == 'low')", "no row holds 'low'"),
        ("relevel(f, ref = 'low')", "no row holds 'low'"),
        ("factor(f, levels = c('lo', 'hi'))", "lack 'mid'"),
        ("C(f, contr.treatment)", "relevel"),
    ],
)
def test_bad_arguments_are_named(mixed, term, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build_design(f"y ~ {term}", mixed)


def test_every_function_is_documented():
    page = (ROOT / "docs/reference/formulas.md").read_text(encoding="utf-8")
    assert [name for name in FUNCTIONS if not re.search(rf"`{name}[`(]", page)] == []
