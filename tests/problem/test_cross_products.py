"""Problems made from cross-products, against the rows that they came from."""

from dataclasses import replace

import numpy as np
import pytest

from clusterbf.analysis import pipeline
from clusterbf.analysis.build import problem_from_cross_products
from clusterbf.errors import InputError
from clusterbf.options import Execution, Settings
from clusterbf.problem.cross_products import CrossProducts
from tests.builders import fit, planted_table, reloaded, table
from tests.closeness import assert_allclose
from tests.comparing import assert_same, assert_within_errors


def products_of(data, adjusted_for=(), **more):
    """Of a table whose last column is y, with the intercept and `adjusted_for` projected out."""
    fixed = np.column_stack([np.ones(len(data)), data[list(adjusted_for)]])
    rest = data.drop(columns=list(adjusted_for))
    columns = rest.to_numpy() - rest.mean().to_numpy()
    if adjusted_for:
        columns -= fixed @ np.linalg.lstsq(fixed, columns)[0]
    whole = columns.T @ columns
    given = whole[:-1, :-1], whole[:-1, -1], whole[-1, -1], len(data), list(rest)[:-1]
    return CrossProducts(*given, k0=fixed.shape[1], means=rest.mean().to_numpy(), **more)


def rounded(data, decimals):
    """The correlations, to so many decimals."""
    r = data.corr().to_numpy().round(decimals)
    return CrossProducts(r[:-1, :-1], r[:-1, -1], 1.0, len(data), list(data)[:-1])


def run(products, **options):
    settings, execution = Settings(**options), Execution(quiet=True, workers=1)
    problem = problem_from_cross_products(products, settings)
    return pipeline.solve(lambda: pipeline.with_method(problem, settings, execution), execution)


def response_last(data):
    return data[[*data.columns.drop("y"), "y"]]


def with_dependencies(data):
    return response_last(data.assign(copy=-2 * data.x1, total=data.x0 + data.x2, constant=3.0))


def sparse_table(n, p):
    return planted_table(n, np.r_[2, -2, np.zeros(p - 2)], noise=1)


CASES = {
    "two priors": (lambda: table(40, 8), [], {"prior": ["robust", "bic"]}),
    "dependent columns": (lambda: with_dependencies(table(40, 5)), [], {}),
    "explained by always": (lambda: with_dependencies(table(40, 5)), ["x1"], {}),
    "rules": (lambda: table(40, 6), [], {"exclusive": "x0 + x3", "dilution": 0.5}),
    "more columns than rows": (lambda: table(9, 10), ["x4"], {}),
    "saturated models": (lambda: table(8, 9), [], {"max_size": 9}),
    "capped": (lambda: sparse_table(100, 70), [], {"max_size": 2}),
    "capped and large": (lambda: sparse_table(30, 510), ["x4"], {"max_size": 2, "average": False}),
}
QUICK = "dependent columns", "capped"


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES]
)
def test_the_answer_is_that_of_the_rows(case):
    make, always, options = CASES[case]
    data = make()
    expected = fit(data, always=always or None, workers=1, **options)
    found = run(products_of(data, always=always), **options)
    assert_same(found, expected, 1e-10)
    assert (found.n, found.models, found.notes) == (expected.n, expected.models, expected.notes)
    if found.problem.exact_averages:
        moments = ["mean", "sd"]
        assert_allclose(found.coefficients[moments], expected.coefficients[moments], 1e-10, 1e-12)


def test_the_sampler_targets_the_posterior_of_the_rows():
    """Chains part ways at the first difference in rounding, so only their models agree exactly."""
    data = table(40, 7)
    expected = fit(data, average=False, top="all")
    found = run(products_of(data), method="sample", precision=0.02, average=False, top=50)
    assert_within_errors(found, expected)
    sampled, exact = (
        {tuple(m["terms"]): m["log_bayes_factor"] for m in each.to_dict()["posteriors"][0]["top"]}
        for each in (found, expected)
    )
    assert len(sampled) == 50
    assert_allclose(list(sampled.values()), [exact[model] for model in sampled], 0, 1e-10)


def test_always_columns_and_predictions_are_those_of_the_rows(tmp_path):
    data, moments = table(40, 6), ["mean", "sd"]
    expected = fit(data, always="x1 + x4")
    found = reloaded(run(products_of(data, always=["x1", "x4"])), tmp_path)
    assert_same(found, expected, 1e-10)
    assert_allclose(found.coefficients[moments], expected.coefficients[moments], rtol=1e-10)
    assert_allclose(found.predict(data)[moments], expected.predict(data)[moments], rtol=1e-10)
    assert found.r_squared == pytest.approx(expected.r_squared, rel=1e-10)
    assert "In every model: Intercept, x1, x4" in found.summary()


def test_covariates_that_were_projected_out_count_as_fixed_columns(tmp_path):
    data, moments = table(25, 7), ["mean", "sd"]
    expected = fit(data, always="x1 + x4 + x5")
    found = reloaded(run(products_of(data, ["x4", "x5"], always=["x1"])), tmp_path)
    assert_same(found, expected, 1e-10)
    slopes = found.coefficients[moments].drop("Intercept")
    assert_allclose(slopes, expected.coefficients.loc[slopes.index, moments], rtol=1e-10)
    assert "25 rows" in found.summary()


@pytest.mark.parametrize("method", ["exact", pytest.param("sample", marks=pytest.mark.slow)])
def test_a_large_result_is_averaged_saved_and_summarised(method, tmp_path):
    data = sparse_table(40, 510)
    found = reloaded(run(rounded(data, 5), max_size=2, method=method, precision=0.05), tmp_path)
    expected = fit(data, "y ~ x0 + x1")
    assert found.problem.regression.large and found.median_model == ("x0", "x1")
    assert "510 candidates" in found.summary()
    slopes = found.coefficients["mean"][["x0", "x1"]] * data.y.std() / data[["x0", "x1"]].std()
    assert_allclose(slopes, expected.coefficients["mean"][slopes.index], atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_rounded_matrix_that_is_indefinite_passes(seed):
    """No model gains from the rounding errors, not even those that hold a whole dependency."""
    data = table(2000, 6, seed)
    totals = {f"s{i}": data[f"x{i}"] + (i + 1) * data[f"x{(i + 1) % 6}"] for i in range(6)}
    data = response_last(data.assign(**totals))
    products = rounded(data, 5)
    assert np.linalg.eigvalsh(products.xx)[0] < -1e-6
    factor = problem_from_cross_products(products, Settings()).regression.factor
    assert_allclose(factor.T @ factor, data.corr(), rtol=0, atol=5e-5)
    rows = (data - data.mean()).to_numpy() / data.std(ddof=0).to_numpy() / len(data) ** 0.5
    for model in [0, 1], [0, 1, 6], [3, 4, 9], list(range(12)):
        q = [
            np.sum((a[:, -1] - a[:, model] @ np.linalg.lstsq(a[:, model], a[:, -1], 1e-9)[0]) ** 2)
            for a in (factor, rows)
        ]
        assert q[0] == pytest.approx(q[1], abs=1e-4)


def test_a_copy_of_the_response_is_an_exact_fit():
    data = table(30, 4)
    with pytest.raises(InputError, match="exactly by leak"):
        run(products_of(response_last(data.assign(leak=data.y / 3))))


def test_the_fingerprint_covers_the_numbers_and_the_counts():
    products = products_of(table())
    changes = {}, {"n": 31}, {"k0": 2}, {"yy": products.yy + 1}, {"means": None}, {"always": ["x0"]}
    problems = (problem_from_cross_products(replace(products, **c), Settings()) for c in changes)
    assert len({problem.fingerprint for problem in problems}) == len(changes)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"names": ["a", "b"]}, {}, "2 distinct names need"),
        ({"xy": np.array([np.nan, 0, 0])}, {}, "missing or infinite"),
        ({"yy": 0.0}, {}, "the response's can't be 0"),
        ({"always": ["d"]}, {}, "Unknown column"),
        ({"k0": 50}, {}, "more rows than"),
        ({"xy": np.full(3, 0.7)}, {}, "No data set"),
        ({"xx": 1.9 * np.eye(3) - 0.9}, {}, "No data set"),
        ({"xx": np.eye(3) + 0.5 * np.eye(3, k=1)}, {}, "symmetric"),
        ({"n": 3}, {}, "No data set"),
        ({}, {"prior": "tess1"}, "needs the rows"),
        ({}, {"family": "poisson"}, "needs the rows"),
    ],
)
def test_refusals(changes, options, message):
    products = CrossProducts(np.eye(3), np.full(3, 0.1), 1.0, 50, ["a", "b", "c"])
    with pytest.raises(InputError, match=message):
        problem_from_cross_products(replace(products, **changes), Settings(**options))
