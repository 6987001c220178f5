"""A dependency that rounding has broken gives the result of the unrounded data, and no other."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from tests.acceptance.sweeps import sweep
from tests.builders import JOBS, MODEL_PRIORS, fit, frame, table_oracle
from tests.closeness import assert_allclose
from tests.comparing import assert_matches, assert_same


def digits(count):
    return lambda data: data.map(lambda value: float(f"{value:.{count}g}"))


STORED = {
    "float32": lambda data: data.astype("float32"),
    "float32 as text": lambda data: data.astype("float32").astype(str).astype(float),
    "6 digits": digits(6),
    "8 digits": digits(8),
    "10 digits": digits(10),
    "13 digits": digits(13),
    "7 decimals": lambda data: data.round(7),
}


def shares(rng, n):
    return pd.DataFrame(rng.dirichlet([3] * 4, n), columns=list("abcd"))


def copies(rng, n):
    celsius = rng.normal(20, 8, n)
    return pd.DataFrame({"a": celsius, "F": 1.8 * celsius + 32, "K": celsius + 273.15})


def subtotals(rng, n):
    parts = pd.DataFrame(rng.lognormal(size=(n, 4)) * [1, 30, 2, 0.1], columns=list("abcd"))
    return parts.assign(ab=parts.a + parts.b, cd=parts.c + parts.d, total=parts.sum(axis=1))


def ratio(rng, n):
    a, people = rng.lognormal(2, 1, (2, n))
    return pd.DataFrame({"a": a, "people": people, "each": a / people})


def with_response(kind, seed, n=120, others=2):
    rng = np.random.default_rng(seed)
    data = kind(rng, n).join(pd.DataFrame(rng.normal(size=(n, others))).add_prefix("x"))
    return data.assign(y=0.4 * data.a / data.a.std() + 0.3 * data.x0 + rng.normal(size=n))


def assert_unrounded(found, expected):
    assert_same(found, expected, 1e-3)
    ours, theirs = found.coefficients, expected.coefficients
    assert ours["identified"].equals(theirs["identified"])
    assert_allclose(ours["mean"] / theirs["sd"], theirs["mean"] / theirs["sd"], atol=1e-2)
    assert_allclose(ours["sd"], theirs["sd"], rtol=1e-2)
    assert found.notes == expected.notes


ROWS = 25, 120, 5000


@cache
def unrounded(kind, n):
    data = with_response(kind, ROWS.index(n), n)
    return data, fit(data)


@pytest.mark.parametrize(
    ("kind", "n", "stored"),
    sweep(
        product([shares, copies, subtotals], ROWS, STORED),
        quick=[
            (shares, 25, "float32"),
            (shares, 25, "7 decimals"),
            (copies, 5000, "float32 as text"),
            (copies, 5000, "13 digits"),
            (subtotals, 120, "6 digits"),
        ],
    ),
)
def test_the_result_is_that_of_the_unrounded_data_in_any_order(kind, n, stored):
    data, expected = unrounded(kind, n)
    rounded = STORED[stored](data)
    found = fit(rounded)
    assert not found.coefficients["identified"].all()
    assert_unrounded(found, expected)
    assert not found.predict(rounded, level=None)["outside_span"].any()
    shuffled = rounded[np.random.default_rng(ROWS.index(n)).permutation(list(rounded))]
    assert_same(fit(shuffled, average=False), found, 1e-9)


@pytest.mark.parametrize("stored", sweep(["float32", "6 digits"], quick=["float32"]))
@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        (ratio, "y ~ log(a) + log(people) + log(each) + x0", {}),
        (copies, "y ~ scale(a) + scale(F) + x0 + a:x1 + I(F - 32):x1", {}),
        (copies, "y ~ a + x0 + x1", {"always": "F"}),
        (copies, "y ~ x0 + x1", {"always": "a + F"}),
        (copies, "y ~ a + F + I(2*a) + x0", {}),
        (shares, "y ~ a + b + c + d + x0", {"weights": np.arange(1, 121) ** 2}),
        (subtotals, "y ~ a + b + ab + x0 - 1", {}),
    ],
)
def test_through_transforms_always_terms_and_weights(kind, formula, options, stored):
    data = with_response(kind, 3)
    assert_unrounded(fit(STORED[stored](data), formula, **options), fit(data, formula, **options))


def test_from_arrays_and_with_more_columns_than_rows():
    data = with_response(copies, 4, n=14, others=12)
    found, expected = (
        cbf.fit_arrays(each.drop(columns="y"), each.y, max_size=4, average=False)
        for each in (data.astype("float32"), data)
    )
    assert_same(found, expected, 1e-4)


def test_a_response_that_is_a_rounded_total_is_an_exact_fit():
    data = with_response(subtotals, 5).astype("float32")
    with pytest.raises(cbf.InputError, match="fitted exactly by a, b"):
        fit(data, "ab ~ a + b + x0")


def test_models_that_lack_part_of_a_dependency_stay_as_they_are():
    rounded = with_response(shares, 6).astype("float32").astype(float)
    found = dict(fit(rounded, top="all").top_models[["terms", "log_bayes_factor"]].to_numpy())
    for model in table_oracle(rounded).posterior().ranked:
        held = len(set(model.terms) & {0, 1, 2, 3})
        ours = found[tuple(rounded.columns[list(model.terms)])]
        if held < 4:
            assert ours == pytest.approx(model.log_bayes_factor, abs=1e-5 if held else 1e-11)


@pytest.mark.parametrize("stored", [digits(3), digits(5), lambda data: (100 * data).round()])
def test_with_fewer_digits_the_numbers_stand_and_the_columns_are_named(stored):
    data = stored(with_response(shares, 7))
    found = fit(data, model_prior=MODEL_PRIORS, average=False)
    assert_matches(found, table_oracle(data), ["robust"], tolerance=1e-7)
    assert "nearly depend on each other, and are taken as they stand: a, b, c, d." in found.notes[0]


def independent():
    rng = np.random.default_rng(8)
    x, noise = rng.normal(size=(2, 80))
    yield "1e-3 apart", digits(6)(frame(np.c_[x, x + 1e-3 * noise], x + rng.normal(size=80)))
    yield "real at 1e-7", frame(np.c_[x, x + 1e-7 * noise], x + rng.normal(size=80))
    year = np.arange(1990.0, 2021)
    yield "a year and its square", frame(np.c_[year, year**2], rng.normal(size=31))
    big = rng.integers(10**6, 10**7, (80, 2))
    off_by_one = big.sum(axis=1) + rng.integers(-1, 2, 80)
    yield "whole numbers", frame(np.c_[big, off_by_one], noise)
    peaks = np.exp(-((np.linspace(0, 1, 12) - rng.random((40, 1))) ** 2) / 0.3)
    yield "a smooth spectrum", digits(6)(frame(rng.random((80, 40)) @ peaks, x))
    yield "Hald", pd.read_csv(JOBS / "data/hald.csv")


INDEPENDENT = dict(independent())


@pytest.mark.parametrize("name", INDEPENDENT)
def test_what_rounding_does_not_explain_stays_independent(name):
    assert fit(INDEPENDENT[name]).coefficients["identified"].all()


def test_powers_of_one_rounded_column_stay_independent():
    rng = np.random.default_rng(9)
    data = pd.DataFrame({"t": rng.uniform(1990, 2020, 60).round(2), "y": rng.normal(size=60)})
    assert fit(data, "y ~ t + I(t^2) + I(t^3)").coefficients["identified"].all()
    data["t"] = rng.uniform(-8.8, -3.1, 60).round(9)  # as in NIST's Filip
    powers = " + ".join(f"I(t^{j})" for j in range(1, 11))
    assert fit(data, f"y ~ {powers}").coefficients["identified"].all()
