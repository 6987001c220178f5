"""Many responses on one table, each against its own analysis."""

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf.batch import shared_table
from tests.builders import fit, mixed_table, regression
from tests.closeness import assert_allclose
from tests.comparing import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def with_responses(predictors, count=3):
    rng, first = np.random.default_rng(3), predictors.select_dtypes("number").iloc[:, 0]
    signal = 0.7 * (first / first.std()).fillna(0)
    responses = {f"g{j}": 10 * j + signal + rng.normal(size=len(signal)) for j in range(count)}
    return pd.concat([pd.DataFrame(responses), predictors], axis=1)


def numbers(n, p):
    return pd.DataFrame(regression(n, p)[0]).add_prefix("x")


def assert_each_as_alone(data, formula, **options):
    names = [name for name in data if name.startswith("g") and name != "g"]
    results = cbf.fit_many(
        data=data, formula=formula, responses=names, workers=1, quiet=True, **options
    )
    for name in names:
        try:
            alone = fit(data.drop(columns=list({*names} - {name})), f"{name} {formula}", **options)
        except cbf.InputError as error:
            assert results.errors[name] == str(error)
            continue
        found = results[name]
        assert_same(found, alone, 1e-11)
        assert (found.n, found.notes, found.settings) == (alone.n, alone.notes, alone.settings)
        if alone.averaged:
            moments = ["mean", "sd"]
            assert_allclose(found.coefficients[moments], alone.coefficients[moments], 1e-8, 1e-11)
    return results


@pytest.fixture
def reductions(monkeypatch):
    """The responses that were reduced in full."""
    names, reduce = [], shared_table.reduce_design

    def recording(design):
        names.append(design.response)
        return reduce(design)

    monkeypatch.setattr(shared_table, "reduce_design", recording)
    return names


MIXED = mixed_table().drop(columns="y")
SHARED = {
    "numbers": (numbers(40, 6), "~ .", {}),
    "no intercept": (numbers(40, 3), "~ . - 1", {}),
    "factors and weights": (MIXED, "~ a * f + log(b)", {"weights": "k", "always": "c"}),
    "incomplete rows": (MIXED.assign(b=MIXED.b.mask(MIXED.k > 180)), "~ a + b", {}),
    "dependent columns": (numbers(40, 4).eval("sum = x0 + x1").assign(one=1.0), "~ .", {}),
    "clustered": (numbers(80, 3), "~ .", {"vcov": "hetero"}),
    "large and wide": (numbers(30, 510), "~ .", {"max_size": 1, "average": False}),
    "large and long": (numbers(600, 510), "~ .", {"max_size": 1, "average": False}),
}


@pytest.mark.parametrize("case", SHARED)
def test_they_share_one_reduction(case, reductions):
    predictors, formula, options = SHARED[case]
    assert len(assert_each_as_alone(with_responses(predictors), formula, **options)) == 3
    assert set(reductions) == {"g0"}


def test_odd_responses_take_their_own_steps():
    data = with_responses(numbers(40, 4))
    odd = {
        "g_missing": data.g0.mask(data.x1 > 1),
        "g_constant": 2.0,
        "g_total": (data.x0 + data.x1).round(6),
        "g_close": data.x0 + 1e-3 * data.g1,
        "g_coded": data.g0.mask(data.index < 3, -999),
        "g_two": 1 * (data.g0 > 0),
        "g_text": "a",
    }
    results = assert_each_as_alone(data.assign(**odd), "~ .")
    assert list(results.errors) == ["g_constant", "g_total", "g_coded", "g_two", "g_text"]


@pytest.mark.parametrize(
    ("predictors", "formula", "options"),
    [(MIXED, "~ a + b", {"absorb": "g", "vcov": "iid"}), (numbers(6, 8), "~ .", {})],
)
def test_designs_whose_reduction_depends_on_the_response(predictors, formula, options):
    assert len(assert_each_as_alone(with_responses(predictors), formula, **options)) == 3


def test_counts():
    data = with_responses(numbers(60, 3), 2)
    data[["g0", "g1"]] = np.random.default_rng(0).poisson(2, (60, 2))
    assert len(assert_each_as_alone(data, "~ .", family="poisson")) == 2


def test_a_code_for_one_response():
    data = with_responses(numbers(30, 2), 2)
    data.loc[:1, "g1"] = -999
    results = cbf.fit_many(data=data, formula="~ .", responses="g*", missing="g1=-999")
    assert [result.n for result in results.values()] == [30, 28]


def test_names_and_patterns():
    data = with_responses(numbers(30, 2), 12).rename(columns={"g2": "a b"})
    results = cbf.fit_many(data=data, formula="~ x0 + x1", responses="`a b` + G1* + g1")
    assert list(results) == ["a b", "g1", "g10", "g11"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "g0 ~ ."}, "starts with ~"),
        ({"formula": "~ x0 + g1"}, "g1 is one of the --responses"),
        ({"formula": "~ x7"}, "Unknown column 'x7'"),
        ({"responses": "h*"}, "No column matches"),
        ({"responses": "g0 + g9"}, "Unknown column 'g9'"),
        ({"analyses": {"a": {}}}, "not both"),
    ],
)
def test_what_is_wrong_for_all_is_refused_at_once(options, message):
    given = {"data": with_responses(numbers(30, 2)), "formula": "~ .", "responses": "g*"}
    with pytest.raises(cbf.InputError, match=message):
        cbf.fit_many(**given | options)
