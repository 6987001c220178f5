"""Probabilities against the oracle with factors, dependent columns, weights and restrictions."""

from itertools import product

import numpy as np
import pytest
from scipy.interpolate import BSpline

import clusterbf as cbf
from tests.acceptance.sweeps import sweep
from tests.builders import MODEL_PRIORS, contrasts, frame, regression, reloaded
from tests.closeness import assert_allclose
from tests.comparing import assert_matches, assert_same
from tests.oracle import PRIORS, Oracle

N = 36
ONES = np.ones((N, 1))
NOT_TESS = [prior for prior in PRIORS if "tess" not in prior]


@pytest.fixture(params=sweep(["averaged and saved", "every prior"], quick=["averaged and saved"]))
def check(request, tmp_path):
    """Fit, compare every probability with the oracle's, and return the result.

    A test runs twice: with model averaging through a saved file, under the default prior and the
    last of `model_priors`; and without averaging, under every prior and all the `model_priors`.
    """

    def fit_and_compare(formula, data, oracle, model_priors=MODEL_PRIORS, **options):
        saved = request.param == "averaged and saved"
        priors, model_priors = (["robust"], model_priors[-1:]) if saved else (PRIORS, model_priors)
        options |= {"prior": list(priors), "model_prior": list(model_priors), "average": saved}
        result = cbf.fit(formula, data, **options)
        if saved:
            result = reloaded(result, tmp_path)
        assert_matches(result, oracle, priors, model_priors)
        return result

    return fit_and_compare


@pytest.fixture
def data():
    rng = np.random.default_rng(7)
    table = frame(*regression(N, 6))
    table["f"] = rng.permutation(list("abc") * 12)
    table["g"] = rng.permutation(list("pppqqrrss") * 4)
    table["y"] += (table.f == "b") * (1 + table.x1)
    return table


def notes(result):
    return " ".join(result.notes)


def test_factors_and_their_interactions(check, data):
    f, g, x = contrasts(data.f), contrasts(data.g), data[["x1"]].to_numpy()
    both = np.column_stack([one * other for one in f.T for other in g.T])
    oracle = Oracle(ONES, [x, data.x2, data.x3, f, g, x * f, both], data.y)
    check("y ~ x1 + x2 + x3 + f + g + x1:f + f:g", data, oracle)


def test_a_factor_among_the_always_terms(check, data):
    oracle = Oracle(np.c_[ONES, contrasts(data.g)], [data.x1, contrasts(data.f)], data.y)
    check("y ~ x1 + f + g", data, oracle, always="g")


@pytest.mark.slow
def test_the_baseline_level_does_not_matter(data):
    renamed = data.replace({"f": {"a": "z"}, "g": {"s": "a"}})
    first, second = (
        cbf.fit("y ~ x1*f + f*g", each, prior=NOT_TESS, average=False) for each in (data, renamed)
    )
    assert_same(first, second, 1e-9)


def test_a_spline_is_one_term(check, data):
    knots = np.r_[[data.x1.min()] * 4, data.x1.median(), [data.x1.max()] * 4]
    basis = BSpline.design_matrix(data.x1, knots, 3).toarray()[:, 1:]
    check("y ~ bs(x1, df=4) + x2 + x3", data, Oracle(ONES, [basis, data.x2, data.x3], data.y))


def test_unused_levels_and_awkward_names(check, data):
    data["f"] = data.f.astype("category").cat.set_categories(["a", "unused", "b", "c", "spare"])
    names = {"x1": "x1", "x2": "x10", "x3": "per cent", "x4": "M.F", "f": "región"}
    table = data[[*names, "y"]].rename(columns=names)
    oracle = Oracle(ONES, [data.x1, data.x2, data.x3, data.x4, contrasts(data.f)], data.y)
    assert list(check("y ~ .", table, oracle).inclusion.index) == list(names.values())


@pytest.mark.parametrize(
    "extra",
    [
        lambda data: {"twin": data.x1},
        lambda data: {"twin": -1e9 * data.x1 + 5e9, "triplet": 1e-9 * data.x1},
        lambda data: {"total": data.x1 + data.x2 - 2 * data.x3},
        lambda data: {f"is_{level}": (data.f == level) * 1.0 for level in "abc"},
    ],
    ids=["a copy", "copies in other units", "a sum", "all dummies"],
)
def test_dependent_columns(check, data, extra):
    table = data[["x1", "x2", "x3", "x4", "x5", "y"]].assign(**extra(data))
    result = check("y ~ .", table, Oracle.plain(table.drop(columns="y"), data.y))
    assert all(name in notes(result) for name in extra(data))


def test_a_column_inside_a_factor(check, data):
    data["is_b"] = (data.f == "b") * 1.0
    oracle = Oracle(ONES, [data.x1, contrasts(data.f), data.is_b, contrasts(data.g)], data.y)
    check("y ~ x1 + f + is_b + g", data, oracle)


@pytest.mark.parametrize(
    ("n", "p"), sweep([(3, 2), (7, 6), (7, 7), (6, 9)], quick=[(3, 2), (7, 7)])
)
def test_as_many_columns_as_rows_or_more(check, n, p):
    X, y = regression(n, p)
    result = check("y ~ .", frame(X, y), Oracle.plain(X, y, max_size=p), max_size=p)
    assert "saturated" in notes(result).lower()


def test_columns_that_can_add_nothing_are_left_out(check, data):
    table = data[["x1", "x2", "x3", "y"]].assign(flat=4.0, echo=3 * data.x1 - 1)
    oracle = Oracle(np.c_[ONES, data.x1], [data.x2, data.x3], data.y)
    result = check("y ~ .", table, oracle, always="x1")
    assert list(result.inclusion.index) == ["x2", "x3"]
    assert "flat" in notes(result) and "echo" in notes(result)


def test_no_intercept(check, data):
    oracle = Oracle(ONES[:, :0], [data.x1, data.x2, data.x3, data.x4], data.y)
    check("y ~ x1 + x2 + x3 + x4 - 1", data, oracle)


def test_row_weights_with_zeros(check, data):
    data["w"] = np.random.default_rng(8).uniform(0.1, 9, N) * (np.arange(N) % 9 > 0)
    oracle = Oracle(ONES, [data.x1, data.x2, data.x3, contrasts(data.f)], data.y, data.w)
    assert oracle.n == 32
    check("y ~ x1 + x2 + x3 + f", data, oracle, weights="w")


def test_inclusion_probabilities_given_by_term(check):
    X, y = regression(N, 8)
    given = [0.9, 0.05, 0.5, 0.3, 0.999, 0.001, 0.6, 0.2]
    in_order = f"bernoulli({', '.join(map(str, given))})"
    result = check("y ~ .", frame(X, y), Oracle.plain(X, y), ["scott-berger", in_order])
    by_name = {f"x{j + 1}": q for j, q in reversed(list(enumerate(given)))}
    named = cbf.fit_arrays(X, y, model_prior=by_name)
    assert_allclose(named.inclusion, result.under(model_prior=in_order).inclusion, atol=1e-12)


RESTRICTED = (*MODEL_PRIORS, "bernoulli(0.3)", "beta-binomial(2, 5)")


@pytest.mark.parametrize("max_size", sweep([1, 3], quick=[3]))
def test_a_size_cap(check, max_size):
    X, y = regression(N, 9)
    oracle = Oracle.plain(X, y, max_size=max_size)
    check("y ~ .", frame(X, y), oracle, model_priors=RESTRICTED, max_size=max_size)


@pytest.mark.parametrize(
    ("heredity", "max_size"),
    sweep(product(["strong", "weak"], [None, 4]), quick=[("strong", None), ("weak", 4)]),
)
def test_heredity(check, data, heredity, max_size):
    """x4 is always there, and x5 and x6 are not candidates, so their product is free."""
    formula = "y ~ x1 + x2 + f + I(x1^2) + I(x1*x2) + x1:f + x2:x4 + x5:x6"
    x1, x2, f = data.x1, data.x2, contrasts(data.f)
    blocks = [
        x1,
        x2,
        f,
        x1**2,
        x1 * x2,
        x1.to_numpy()[:, None] * f,
        x2 * data.x4,
        data.x5 * data.x6,
    ]
    rules = {"heredity": heredity, "max_size": max_size}
    parents = {3: [0], 4: [0, 1], 5: [0, 2], 6: [1]}
    oracle = Oracle(np.c_[ONES, data.x4], blocks, data.y, parents=parents, anchored=[6], **rules)
    model_priors = (*RESTRICTED, "bernoulli(0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9)")
    check(formula, data, oracle, model_priors=model_priors, always="x4", **rules)


@pytest.mark.parametrize("model_prior", ["beta-binomial(1, 4)", [1, 2, 0, 4, 3, 9, 9], "uniform"])
def test_a_saved_file_answers_for_a_model_prior_that_was_not_run(tmp_path, model_prior):
    X, y = regression(N, 6)
    saved = reloaded(cbf.fit_arrays(X, y, max_size=4, top=3), tmp_path)
    found = saved.under(model_prior=model_prior)
    expected = Oracle.plain(X, y, max_size=4).posterior("robust", model_prior)
    assert_allclose(found.inclusion, expected.inclusion, atol=1e-9)
    assert_allclose(found.dimension, expected.dimension, atol=1e-9)
    assert found.log_normalizer == pytest.approx(expected.log_normalizer, abs=1e-9)
