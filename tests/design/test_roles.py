"""The response, the always terms and the weights, and the names that they go by."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from tests.builders import fit, reloaded, table_oracle
from tests.closeness import assert_allclose

PLAIN = Path(__file__).parents[1] / "data" / "cases" / "plain.csv"


def same(one, other):
    return one.problem.fingerprint == other.problem.fingerprint


@pytest.mark.parametrize("values", [(0, 1), (1.5, -2), (False, True), ("no", "yes")])
def test_a_response_with_two_values_needs_a_family(mixed, values):
    table = mixed[["a", "b"]].assign(y=np.where(mixed.a + mixed.c > 6, values[1], values[0]))
    with pytest.raises(cbf.InputError, match=r"only two values.*--family gaussian"):
        fit(table)
    result = fit(table, family="gaussian")
    truth = table_oracle(table.assign(y=1.0 * (table.y == values[1])))
    assert_allclose(result.inclusion, truth.posterior("robust", "scott-berger").inclusion)
    assert result.family == result.to_dict()["family"] == "gaussian"


def test_two_values_in_arrays_and_conditions(mixed):
    with pytest.raises(cbf.InputError, match="--family"):
        cbf.fit_arrays(mixed[["a"]], mixed.flag)
    with pytest.raises(cbf.InputError, match="--family"):
        fit(mixed, "I(y > 3) ~ a")
    assert cbf.fit_arrays(mixed[["a"]], mixed.flag, family="gaussian").n == 48
    assert same(fit(mixed), fit(mixed, family="gaussian"))


def test_an_always_product_brings_its_main_effects():
    result = fit(PLAIN, "y ~ x1*x2 + x1*x3", always="x1:x2", heredity="strong")
    assert result.inclusion.to_dict() == pytest.approx({"x3": 0.2296, "x1:x3": 0.0620}, abs=5e-5)
    assert "In every model, as main effects of always terms: x1, x2." in result.notes
    assert fit(PLAIN, "y ~ x1*x2 + x3", always="x1:x2", heredity="strong").terms == ("x3",)
    assert fit(PLAIN, "y ~ x1*x2", always="x1:x2").terms == ("x1", "x2")


def test_an_always_product_under_weak_heredity():
    def terms(always):
        return fit(PLAIN, "y ~ x1 + x2 + x3", always=always, heredity="weak").terms

    with pytest.raises(cbf.InputError, match=r"x1 or x2 must be too\. Add one of them to --always"):
        terms("x1:x2")
    assert terms("x1:x2 + x1") == terms("I(x1^2)") == terms("x1:x2 + I(x1^2)") == ("x2", "x3")


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ a + b", "y ~ a + b + firm_id"])
def test_an_identifier_in_always(mixed, formula):
    table = mixed[["y", "a", "b"]].assign(firm_id=np.arange(48) % 6 + 100)
    for always in "firm_id", "FIRM_ID", "a + firm_id:a":
        with pytest.raises(cbf.InputError, match=r"factor\(firm_id\).*I\(firm_id\)"):
            fit(table, formula, always=always)
    for always, width in ("factor(firm_id)", 6), ("I(firm_id)", 2):
        result = fit(table, formula, always=always)
        assert (result.terms, len(result.settings["fixed"])) == (("a", "b"), width)
    assert fit(table, "y ~ . + firm_id", always="firm_id").terms == ("a", "b")


def test_the_advice_on_a_column_of_dot_works(mixed):
    table = mixed[["y", "a", "b"]].assign(who=[f"p{i % 36}" for i in range(48)])
    assert fit(table, always="factor(who)").terms == ("a", "b")
    assert fit(table, "y ~ . + factor(who)").terms == ("a", "b", "factor(who)")
    with pytest.raises(cbf.InputError, match=re.escape("(. - who)^2")):
        fit(table, "y ~ .^2 - who")
    assert fit(table, "y ~ (. - who)^2").terms == ("a", "b", "a:b")
    numbers = table.assign(who=mixed.c.map(repr))
    assert fit(numbers, "y ~ . + as.numeric(who)").terms == ("a", "b", "as.numeric(who)")


def test_names_match_in_another_letter_case(mixed, tmp_path):
    mixed["f"] = np.resize(["01", "1", "2"], 48)
    typed = fit(mixed, "Y ~ log(A) + factor(`F`) + a:B", always="K", weights="C")
    assert same(typed, fit(mixed, "y ~ log(a) + factor(f) + a:b", always="k", weights="c"))
    mixed.rename(columns=str.upper).to_csv(tmp_path / "new.csv", index=False)
    pd.testing.assert_frame_equal(
        *(typed.predict(new, level=None, weights="c") for new in (mixed, tmp_path / "new.csv"))
    )


def test_a_letter_case_that_settles_nothing(mixed):
    table = mixed.rename(columns={"a": "Age", "b": "AGE"})
    with pytest.raises(cbf.InputError, match="could be the column 'Age' or 'AGE'"):
        fit(table, "y ~ age")
    with pytest.raises(cbf.InputError, match="lack the column AGE"):
        fit(table, "y ~ Age + AGE").predict(table[["Age"]])


def test_weights_as_an_expression(mixed, tmp_path):
    table = mixed[["y", "a", "b"]].assign(sdev=mixed.c)
    result = reloaded(fit(table, weights="mean(sdev)/sdev^2"), tmp_path)
    weights = table.sdev.mean() / table.sdev**2
    assert_allclose(result.inclusion, fit(table, "y ~ a + b", weights=weights).inclusion)
    assert "'.' leaves out the columns of the weights: sdev." in result.notes
    pd.testing.assert_frame_equal(
        *(result.predict(table[:3], weights=w) for w in ("mean(SDEV) / sdev^2", weights[:3]))
    )
    table.loc[0, "sdev"], table.loc[1, ["y", "sdev"]] = np.nan, [np.nan, 0]
    with pytest.warns(UserWarning, match="Dropped 2 of 48"):
        fit(table, weights="1/sdev^2")
    with pytest.raises(cbf.InputError, match="1/sdev makes infinity in row 2"):
        fit(table, "a ~ b", weights="1/sdev")


def test_nesting_as_in_r():
    inclusion = fit(PLAIN, "y ~ x1 + plot %in% site").inclusion.to_dict()
    assert inclusion == pytest.approx({"x1": 0.9993, "plot:site": 0.0220}, abs=5e-5)
