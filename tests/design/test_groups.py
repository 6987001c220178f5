"""`group(a, b, c)`."""

import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.design.build import build_design
from tests.builders import contrasts, fit, mixed_table, oracle_of, reloaded
from tests.closeness import assert_allclose
from tests.comparing import assert_matches


@pytest.fixture
def data():
    table = mixed_table()[["a", "b", "c", "f"]]
    return table.assign(y=0.5 * table.a + np.random.default_rng(0).normal(size=len(table)))


def test_a_group_is_one_term(data, tmp_path):
    result = reloaded(fit(data, "y ~ group(a, exp(b), f) + c"), tmp_path)
    blocks = [np.column_stack([data.a, np.exp(data.b), contrasts(data.f)]), data.c]
    oracle = oracle_of(blocks, data.y)
    assert_matches(result, oracle, ["robust"], ["scott-berger"])
    mean, sd = oracle.posterior().average().predict(np.ones(len(data)), np.column_stack(blocks))
    assert_allclose(result.predict(data, level=None)[["mean", "sd"]].T, [mean, sd], rtol=1e-8)
    apart = fit(data, "y ~ a + exp(b) + f + c").coefficients
    assert list(result.coefficients.index) == list(apart.index)


def test_products_and_heredity(data):
    result = fit(data, "y ~ group(a, b)*c + I(a^2)", heredity="strong")
    assert result.terms == ("group(a, b)", "c", "group(a, b):c", "I(a^2)")
    both = data[["a", "b"]].to_numpy()
    blocks = [both, data.c, both * data[["c"]].to_numpy(), data.a**2]
    oracle = oracle_of(blocks, data.y, {2: (0, 1), 3: (0,)}, heredity="strong")
    assert_matches(result, oracle, ["robust"], ["scott-berger"])


@pytest.mark.parametrize(
    ("terms", "always", "expected"),
    [
        (". - f + group(A,b)", None, {"c": "c", "group(a, b)": "a b"}),
        (". - a - b - f + group(a, b)", None, {"c": "c", "group(a, b)": "a b"}),
        (". - f - group(a, b)", None, {"c": "c"}),
        ("group(a, b) + group(b, a) + c", None, {"group(a, b)": "a b", "c": "c"}),
        ("group(a*b, group(c))", None, {"group(a*b, group(c))": "a b a:b c"}),
        ("group(a, b, c)", "b", {"group(a, b, c)": "a c"}),
        ("group(a, b) + c", "group(a, b)", {"c": "c"}),
        ("group(pmin(a, b), c)", None, {"group(pmin(a, b), c)": "pmin(a, b) c"}),
    ],
)
def test_terms(data, terms, always, expected):
    design = build_design(f"y ~ {terms}", data, always=always)
    assert {term.name: " ".join(term.columns) for term in design.terms} == expected


def test_a_constant_member_is_left_out(data):
    result = fit(data.assign(k=1), "y ~ group(a, k, f)")
    assert "Left out, as constant or explained by the always terms: k." in result.notes
    assert result.coefficients.identified.all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ group(a, b) + a", "a is in two candidates"),
        ("y ~ group(a, b) + group(b, c)", "b is in two candidates"),
        ("y ~ group()", "Name its terms"),
        ("y ~ group(.)", "Name its terms"),
        ("y ~ group(a, 1)", "Name its terms"),
        ("y ~ group(a, y)", "also among the terms"),
        ("y ~ group(a, b", "group"),
        ("y ~ log(group(a, b))", "a term of its own"),
        ("y ~ group(a, b:c) + b + c + I(a^2)", "is one itself"),
    ],
)
def test_refusals(data, formula, message):
    with pytest.raises(cbf.InputError, match=message):
        fit(data, formula, heredity="strong")
