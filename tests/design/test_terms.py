"""Which terms a formula comes to, and what they are called."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pytest

from clusterbf.design.build import build_design
from clusterbf.errors import InputError
from tests.io.sweeps import slow


def names(design):
    return [term.name for term in design.terms]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ .", "a b c k f g flag"),
        ("y~.-a-flag", "b c k f g"),
        ("log(y) ~ . - f - g", "a b c k flag"),
        ("y/a ~ . - f - g", "b c k flag"),
        ("y ~ c + a:b + a", "c a:b a"),
        ("y ~ b*a", "b a b:a"),
        ("y ~ a:b + b:a", "a:b"),
        ("y ~ (a + b + c)^2", "a b c a:b a:c b:c"),
        ("y ~ (a + b + c)**999 - a:c", "a b c a:b b:c a:b:c"),
        ("y ~ (. - k - f - g - flag)^2", "a b c a:b a:c b:c"),
        ("y ~ f/a", "f f:a"),
        ("y ~ -a + b", "b"),
        ("y ~ a*b - a", "b a:b"),
        ("y ~ a*b %in% f", "a b:f a:b:f"),
        ("y ~ (a + b) %in% (f + g)", "a:f:g b:f:g"),
        ("Y ~ A + log(B) + . - C - k - f - g - flag", "a log(b) b"),
        ("y ~ I(a^2) + I(a ** 2) + log(b) + np.log(b)", "I(a^2) log(b)"),
        ("y ~ factor(k) + C(k)", "factor(k)"),
        ("y ~ a +\n  `b`", "a b"),
    ],
)
def test_terms_come_in_the_order_written(mixed, formula, expected):
    assert names(build_design(formula, mixed)) == expected.split()


def test_dot_squared(mixed):
    assert names(build_design("y ~ .^2", mixed[["a", "y", "b"]])) == ["a", "b", "a:b"]


@pytest.mark.parametrize("right", ["a - 1", "a + 0", "0 + a", "-1 + a", "a + -1", "1 + a - 1"])
def test_the_intercept_can_be_removed(mixed, right):
    design = build_design(f"y ~ {right}", mixed)
    assert (design.intercept, design.fixed.shape, design.fixed_names) == (False, (48, 0), ())


ODD = ["x1", "x10", "M.F", "my var", "größe", "2019", "a-b", "class", "in", "v0", "T", "log", "年"]


@pytest.mark.parametrize("name", [*ODD, "Intercept", "1st", "cost ($)", "it's", "a~b", "a:b"])
def test_any_name_works(name):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({column: rng.uniform(1, 2, 9) for column in ["y", name, *ODD]})
    assert names(build_design("y ~ .", table)) == list(table.columns[1:])
    design = build_design(f"y ~ `{name}` + log(`{name}`)", table)
    assert names(design) == [name, f"log(`{name}`)"]
    np.testing.assert_array_equal(design.candidates.T, [table[name], np.log(table[name])])


@pytest.mark.parametrize("name", ["M.F", "größe", "class", "in", "v0", "T", "log", "年"])
def test_names_that_r_takes_bare_need_no_backticks(mixed, name):
    typed = unicodedata.normalize("NFD", name)
    design = build_design(f"y ~ {typed} + I({typed}^2)", mixed.rename(columns={"a": name}))
    assert design.terms[0].name == name
    np.testing.assert_array_equal(design.candidates.T, [mixed.a, mixed.a**2])


def test_always_terms_leave_the_candidates(mixed):
    for always in ("b:a + log(c)", ["b:a", "log(c)"]):
        design = build_design("y ~ a*b", mixed, always=always)
        assert names(design) == ["a", "b"]
        assert design.fixed_names == ("Intercept", "b:a", "log(c)")
        expected = [np.ones(48), mixed.a * mixed.b, np.log(mixed.c)]
        np.testing.assert_array_equal(design.fixed.T, expected)


@pytest.mark.parametrize(
    ("formula", "always", "parents", "anchored"),
    [
        ("a + b + c + a:c", None, "a c", False),
        ("a + b + I(a*b)", None, "a b", False),
        ("a + b + I(a^3)", None, "a", False),
        ("a + b + I(a^2*b/100)", None, "a b", False),
        ("a + I((a - mean(a))^2)", None, "a", False),
        ("a + b + I(a^2) + I(a^2):b", None, "a b", False),
        ("a*b*c", None, "a b c", False),
        ("a + log(a) + I(log(a)^2)", None, "log(a)", False),
        ("poly(a, 2)*f", None, "poly(a, 2) f", False),
        ("a + b + a:b", "a", "b", True),
        ("b + I(a^2)", "a", "", True),
        ("c + a:b", None, "", False),
        ("a + log(a)", None, "", False),
        ("a + I(2*a)", None, "", False),
    ],
)
def test_main_effects_of_the_last_term(mixed, formula, always, parents, anchored):
    design = build_design(f"y ~ {formula}", mixed, always=always)
    last = design.terms[-1]
    assert " ".join(design.terms[i].name for i in last.parents) == parents
    assert last.anchored == anchored


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a^2", "I(a^2)"),
        ("y ~ b + a**2", "I(a^2)"),
        ("y ~ log(a)^2", "I(log(a)^2)"),
        ("y ~ (a)^2", "I(x^2)"),
        ("y ~ (a - b)^2", "I(x^2)"),
        ("y ~ a*a", "I(a^2)"),
        ("y ~ (a + b)^0.5", "whole power"),
        ("y ~ 2*a", "inside I"),
        ("y ~ b + (a - 1)", "outside all brackets"),
        ("y ~ f + a - 1", "intercept can't be removed while f"),
        ("y ~ a + a:flag + 0", "intercept can't be removed while a:flag"),
        ("y ~ flags", "Did you mean 'flag'"),
        ("y ~ . - flg", "Did you mean 'flag'"),
        ("y ~ a-c", "Stata's a-c: join them with +, as in a + b + c"),
        ("y ~ k*(a - c) + c:f", "c is removed but was never a term"),
        ("y ~ a + (1|g)", "random effect"),
        ("y ~ a + (1 + a || g)", "--absorb g"),
        ("y ~ y + a", "also among the terms"),
        ("y + a ~ b", "one response"),
        ("poly(y, 2) ~ b", "one column"),
        ("f ~ a", "response must be numbers"),
        ("y ~ 1", "no candidate"),
        ("y ~", "no candidate"),
        ("a + b", "needs a response"),
        ("~ a", "needs a response"),
        ("y ~ a +", "Can't read"),
        ("y ~ a b", "Can't read"),
        ("y ~ (a + b", "Can't read"),
        ("y ~ log(a", "Can't read"),
        ("y ~ a * -b", "Can't read"),
        ("y ~ a - -b", "Can't read"),
        ("y ~ a, b", "isn't an operator"),
        ("y ~ a | g", "isn't an operator"),
        ("y ~ a + offset(b)", "I(y - z)"),
        ("y ~ a:offset(b)", "can't be in a product"),
        ("y ~ cbind(a, b)", "group(a, b)"),
    ],
)
def test_mistakes_are_named(mixed, formula, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build_design(formula, mixed)


@pytest.mark.parametrize("name", ["my var", "2019", "GDP-60", "net cost (USD)"])
def test_missing_backticks_are_named(mixed, name):
    with pytest.raises(InputError, match=re.escape(f"`{name}`")):
        build_design(f"y ~ b + {name}", mixed.rename(columns={"a": name}))


@pytest.mark.parametrize(
    "right",
    [
        ".^30",
        slow("*".join(f"x{j}" for j in range(30))),
        ".*.*.*.*.",
    ],
)
def test_an_explosion_of_terms_is_refused(right):
    table = pd.DataFrame(np.eye(31), columns=["y", *(f"x{j}" for j in range(30))])
    with pytest.raises(InputError, match="at most 100,000"):
        build_design(f"y ~ {right}", table)


@pytest.mark.parametrize(
    "right",
    [
        "(" * 5000 + "a" + ")" * 5000,
        "I(" * 5000 + "a" + ")" * 5000,
        "I(" + "-" * 290 + "a)",
        "I(" + "!" * 290 + "a)",
    ],
    ids=["brackets", "calls", "signs", "negations"],
)
def test_deep_nesting_is_refused(mixed, right):
    with pytest.raises(InputError, match=r"nested too deeply|too long"):
        build_design(f"y ~ {right}", mixed)


@pytest.mark.parametrize("count", [150, slow(1500)])
def test_any_text_is_a_design_or_an_input_error(mixed, count):
    words = "a b f flag . 0 1 2 + - * : / ^ ( ) ( ) , = log( I( poly( factor( c( 'lo' > == ! ` { }"
    rng = np.random.default_rng(3)
    built = 0
    for _ in range(count):
        right = " ".join(rng.choice(words.split(), rng.integers(1, 6)))
        try:
            design = build_design(f"y ~ {rng.choice(['a + {}', 'I({})']).format(right)}", mixed)
        except InputError:
            continue
        built += 1
        assert np.isfinite(design.candidates).all()
    assert built > count / 50
