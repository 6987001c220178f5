"""Standard deviations from draws, where rare models with nearly collinear terms inflate them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from clusterbf.posterior import coefficients
from clusterbf.posterior.averaging.collinear import collinear_sets
from tests.builders import fit, planted_table, table_oracle
from tests.closeness import assert_allclose
from tests.posterior.drawing import averages_of, quick


def near_copies(p, gap=1e-3, n=200):
    """x3 copies x0, which has an effect; x5 copies x4, which has none; x6 is x1 + x2."""
    data = planted_table(n, np.r_[1, 1, 0.6, np.zeros(p - 3)], shared=0.3, noise=1)
    noise = gap * np.random.default_rng(5).normal(size=(3, n))
    return data.assign(
        x3=data.x0 + noise[0], x5=data.x4 + noise[1], x6=data.x1 + data.x2 + noise[2]
    )


def three_copies():
    data = near_copies(12, 1e-4)
    return data.assign(x7=data.x0 + 1e-4 * np.random.default_rng(6).normal(size=200))


def beside_a_factor():
    data = near_copies(12)
    level = np.arange(200) % 4
    return data.assign(f=np.array(list("abcd"))[level], x7=(level == 1) + 1e-3 * data.x7)


def with_x1(make):
    """y is x0 + x5 + noise, and x1 is made of x0 and more noise."""
    values = np.random.default_rng(0).normal(size=(100, 13))
    data = pd.DataFrame(values[:, :12]).add_prefix("x")
    return data.assign(y=data.x0 + data.x5 + values[:, 12], x1=make(data.x0, data.x1))


def shifted_copy():
    return with_x1(lambda x0, z: x0 + 1 + 1e-4 * z)


SPARSE = {"model_prior": "bernoulli(0.0001)"}
CASES = {
    "a shifted copy": (shifted_copy, SPARSE),
    "a near constant": (lambda: with_x1(lambda x0, z: 1 + 1e-4 * z), SPARSE),
    "a fixed column": (lambda: with_x1(lambda x0, z: x0 + 1e-4 * z), SPARSE | {"always": "x0"}),
    "single precision": (lambda: with_x1(lambda x0, z: x0 + 5e-8 * z), SPARSE),
    "a sparse prior": (lambda: near_copies(20), {"model_prior": "bernoulli(0.001)"}),
    "three copies": (three_copies, SPARSE),
    "a factor": (beside_a_factor, {"model_prior": "bernoulli(0.001)"}),
    "many terms": (lambda: near_copies(70), {"max_size": 4}),
}


@cache
def exact(name):
    make, options = CASES[name]
    return fit(make(), average=True, **options)


def test_the_sets_are_the_near_dependencies_and_not_the_exact_ones():
    data = near_copies(12)
    problem = fit(data.assign(x9=-2 * data.x8), average=False).problem
    assert set(collinear_sets(problem, np.ones(12))) == {(0, 3), (4, 5), (1, 2, 6)}


@pytest.mark.parametrize(("gap", "sets"), [(5e-8, {(0, 1)}), (1e-9, {(0, 1)}), (1e-14, set())])
def test_a_copy_is_exact_only_where_the_fits_take_it_to_be(gap, sets):
    problem = fit(with_x1(lambda x0, z: x0 + gap * z), average=False).problem
    assert problem.regression.unidentified.any() == (not sets)
    assert set(collinear_sets(problem, np.ones(12))) == sets


def test_a_term_is_a_set_by_itself_if_it_inflates_the_variance_of_the_intercept():
    problem = fit(with_x1(lambda x0, z: 10 + z), average=False).problem
    assert set(collinear_sets(problem, np.ones(12))) == {(1,)}
    assert not len(collinear_sets(problem, np.full(12, 1e-6)))


@pytest.mark.parametrize("name", quick(CASES, "a shifted copy"))
def test_sampled_moments_against_the_enumeration(name):
    make, options = CASES[name]
    found = coefficients.moments(fit(make(), method="sample", precision=0.003, **options).view)
    true = coefficients.moments(exact(name).view)
    spreads = ["sd", "sd_given_inclusion"]
    assert_allclose(found[spreads], true[spreads], rtol=0.06)
    assert (abs(found["mean"] - true["mean"]) < 4 * found["mean_se"]).all()


@pytest.mark.parametrize("effect", quick([0, 1], 1))
def test_a_margin_whose_term_or_product_has_a_near_copy(effect):
    sign = np.resize([1, -1], 100)
    data = with_x1(lambda x0, z: x0 * sign**effect + 1e-4 * z)
    data = data.assign(f=np.where(sign > 0, "a", "b"), y=data.y + effect * sign * data.x0)
    true, found = (
        coefficients.moments(fit(data, "y ~ . + x0:f", **SPARSE, **how).view).loc["x0"]
        for how in ({"average": True}, {"method": "sample", "precision": 0.01})
    )
    assert_allclose(found["sd"], true["sd"], rtol=0.01)
    assert abs(found["mean"] - true["mean"]) < 4 * found["mean_se"] < 0.01 * true["sd"]


@pytest.mark.slow
def test_the_variances_are_consistent_where_draws_and_proposals_both_meet_the_models():
    result = fit(three_copies(), model_prior="bernoulli(0.1)")
    variances = [averages_of(result, seed, 512).variance for seed in range(24)]
    error = np.std(variances, axis=0, ddof=1) / np.sqrt(len(variances))
    assert (
        abs(np.mean(variances, axis=0) - coefficients.moments(result.view)["sd"] ** 2) < 4 * error
    ).all()


def test_an_exact_run_of_over_500_columns_finds_the_model_beyond_its_top():
    """The other columns hold under 0.1% of the probability, so the oracle can do without them."""
    data = planted_table(200, np.r_[2, np.zeros(519)], shared=0, noise=1)
    data["x3"] = data.x0 + 1e-4 * data.x3
    options = {"max_size": 2, "model_prior": "bernoulli(1e-6)"}
    found = coefficients.moments(fit(data, top=2, **options).view)
    true = table_oracle(data[["x0", "x3", "y"]]).posterior("robust", "bernoulli(1e-6)").average()
    assert_allclose(found["sd"][["x0", "x3"]], true.sd[1:], rtol=0.01)
