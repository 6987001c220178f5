"""Polynomials and splines beside a far value are right, or refused by name."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from clusterbf.design.build import build_design
from clusterbf.design.new_rows import encode
from clusterbf.errors import InputError
from tests.builders import fit, reloaded
from tests.closeness import assert_allclose


def beside(far, n=200):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(18, 80, n - 1), far]
    return pd.DataFrame({"x": x, "y": np.sin(3 * np.log(abs(x))) + 0.3 * rng.normal(size=n)})


def exact_polynomials(x, new, degree):
    """Gram and Schmidt on the powers, in fractions, at the fit's rows and then the new ones."""
    points, n, basis = np.array([Fraction(value) for value in [*x, *new]]), len(x), []
    for power in range(degree + 1):
        column = points**power
        for other in basis:
            column = column - other * (column[:n] @ other[:n] / (other[:n] @ other[:n]))
        basis.append(column)
    return np.column_stack([c.astype(float) / float(c[:n] @ c[:n]) ** 0.5 for c in basis[1:]])


@pytest.mark.parametrize("far", [50, 999, 99999, -1e9])
def test_poly_is_exact_on_old_and_new_rows(far):
    table, new = beside(far, 30).round(), [20.5, 47.25, 90, far, far / 2]
    design = build_design("y ~ poly(x, 10)", table)
    columns = np.vstack([design.candidates, encode(design.coding, {"x": new})[1]])
    assert_allclose(columns, exact_polynomials(table.x, new, 10), rtol=1e-9, atol=1e-9)


def test_a_high_degree_gives_the_right_bayes_factor_and_is_stored(tmp_path):
    table = beside(99999)
    result = fit(table, "y ~ poly(x, 10)")
    assert result.top_models.log_bayes_factor[0] == pytest.approx(112.46, abs=0.005)
    assert result.notes == ()
    predicted = reloaded(result, tmp_path).predict(table, level=None)
    basis = build_design("y ~ poly(x, 10)", table).candidates
    unshrunk = table.y.mean() + basis @ (basis.T @ table.y)
    assert_allclose(predicted["mean"], unshrunk, atol=0.03)
    assert not predicted.outside_span.any()


@pytest.mark.parametrize(
    ("term", "far", "instead"),
    [
        ("poly(x, 10, raw = TRUE)", 99999, "poly(x, 10)"),
        ("I(x^2) + I(x^3) + I(x^4) + I(x^5)", 99999, "poly(x, 5)"),
        ("ns(x, 5)", -1e14, "ns(asinh(x), 5)"),
        ("bs(x, 6)", -1e14, "bs(asinh(x), 6)"),
        ("f:poly(x, 10)", 99999, "f:poly(asinh(x), 4)"),
    ],
)
def test_what_rounding_would_join_is_refused(term, far, instead):
    table = beside(far).assign(f=["a", "b"] * 100)
    with pytest.raises(InputError, match=re.escape(term.replace(" + ", ", "))):
        fit(table, f"y ~ {term}")
    assert not [note for note in fit(table, f"y ~ {instead}").notes if "Dependent" in note]


def test_powers_that_can_be_told_apart_or_truly_depend_pass():
    table = beside(50, 82).assign(year=np.arange(82) % 30 + 1990, x=np.linspace(-8.8, -3.1, 82))
    for terms in "year + I(year^2) + I(year^3)", "poly(x, 10, raw = TRUE)":
        assert not [note for note in fit(table, f"y ~ {terms}").notes if "Dependent" in note]
    few = fit(table.assign(x=np.arange(82) % 3), "y ~ x + I(x^2) + I(x^3)")
    assert "Dependent columns, counted by their rank: x, I(x^2), I(x^3)." in few.notes
