"""Arithmetic and functions in formulas."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import BSpline, CubicSpline
from scipy.linalg import subspace_angles

from clusterbf.data.formula import build_design
from clusterbf.data.functions import FUNCTIONS
from clusterbf.errors import InputError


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
        ("pmax(a - 3, 0)", lambda t: (t.a - 3).clip(0)),
        ("scale(a)", lambda t: (t.a - t.a.mean()) / t.a.std()),
        ("scale(a, scale = F)", lambda t: t.a - t.a.mean()),
        ("center(log(a))", lambda t: np.log(t.a) - np.log(t.a).mean()),
        ("I((a - median(a))/sd(a))", lambda t: (t.a - t.a.median()) / t.a.std()),
    ],
)
def test_values(table, term, expected):
    column = build_design(f"y ~ {term}", table).candidates[:, 0]
    np.testing.assert_allclose(column, np.array(expected(table), float), rtol=1e-13, atol=1e-14)


def test_a_product_of_small_integers_does_not_overflow(table):
    table["k"] = table["j"] = table.k.astype("uint8")
    columns = build_design("y ~ k:j + I(k*j)", table).candidates
    np.testing.assert_array_equal(columns.T, [table.k.astype(float) ** 2] * 2)


@pytest.mark.parametrize("unit", [1, 1e-60, 1e60])
def test_poly_is_the_orthonormal_basis(table, unit):
    q, r = np.linalg.qr(np.vander(table.a, 5, increasing=True))
    columns = build_design("y ~ poly(a, 4)", table.assign(a=table.a * unit)).candidates
    np.testing.assert_allclose(columns, (q * np.sign(r.diagonal()))[:, 1:], atol=1e-11)


def test_raw_poly(table):
    columns = build_design("y ~ poly(k, 2, raw = TRUE)", table).candidates
    np.testing.assert_array_equal(columns.T, [table.k, table.k**2])


def test_splines_agree_with_scipy(table):
    knots = np.quantile(table.a, [0, 1 / 3, 2 / 3, 1])
    b_splines = BSpline.design_matrix(table.a, np.pad(knots, 3, "edge"), 3).toarray()[:, 1:]
    np.testing.assert_allclose(
        build_design("y ~ bs(a, 5)", table).candidates, b_splines, atol=1e-13
    )
    natural = CubicSpline(knots, np.eye(4), bc_type="natural")(table.a)[:, 1:]
    for term in ("ns(a, df = 3)", "cr(a, df=4)", f"ns(a, knots = c({knots[1]}, {knots[2]}))"):
        columns = build_design(f"y ~ {term}", table).candidates
        assert columns.shape == natural.shape
        assert subspace_angles(columns, natural).max() < 1e-12


@pytest.mark.parametrize(
    "term",
    ["log(a)", "I(1/a)", "sqrt(a - 0.5)", "scale(log(a))", "I(sqrt(a - 0.5) > 1)", "b:I(1/a)"],
)
def test_nan_or_infinity_names_the_term_and_the_row(table, term):
    table.loc[1, "y"], table.loc[6, "a"] = np.nan, 0
    named = re.escape(term.removeprefix("b:"))
    with pytest.raises(InputError, match=rf"{named} makes \w+ in row 7 \(index 6\)"):
        build_design(f"y ~ c + {term}", table)


def test_the_response_and_products_are_checked_too(table):
    table.loc[2, ["y", "a", "b"]] = 0, 1e200, 1e200
    with pytest.raises(InputError, match=r"log\(y\) makes infinity in row 3"):
        build_design("log(y) ~ c", table)
    with pytest.raises(InputError, match="a:b makes infinity in row 3"):
        build_design("y ~ a:b", table)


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
def test_nothing_off_the_list_runs(table, tmp_path, term, message):
    term = term.format(path=tmp_path / "touched")
    for formula, always in ((f"y ~ {term}", None), (f"{term} ~ c", None), ("y ~ c", term)):
        with pytest.raises(InputError, match=re.escape(message)):
            build_design(formula, table, always=always)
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
        ("I(f == 'low')", "no row holds 'low'"),
        ("relevel(f, ref = 'low')", "no row holds 'low'"),
        ("factor(f, levels = c('lo', 'hi'))", "lack 'mid'"),
        ("C(f, contr.treatment)", "sum-to-zero"),
    ],
)
def test_bad_arguments_are_named(table, term, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build_design(f"y ~ {term}", table)


def test_every_function_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    assert [name for name in FUNCTIONS if not re.search(rf"`{name}[`(]", page)] == []
