"""Factors of many levels and tables of many terms: the same numbers, in bounded arrays."""

import tracemalloc

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from clusterbf.families.gaussian import signs
from clusterbf.models import Models
from clusterbf.posterior import coefficients, moments
from clusterbf.posterior.rescaling import rescaling
from clusterbf.problem import least_squares
from tests.builders import fit, planted_table
from tests.closeness import assert_allclose
from tests.posterior.drawing import quick


def with_factor(levels, p, n=600):
    data = planted_table(n, np.r_[1, 0.3, np.zeros(p - 2)])
    return data.assign(f=np.arange(n) % levels)


def allocated(action):
    """The answer, and the most bytes that Python and numpy held for it at once."""
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_signs_of_a_wide_factor_are_those_of_all_the_models(monkeypatch):
    view = fit(with_factor(100, 7), "y ~ . - f + factor(f)").view
    monkeypatch.setattr(signs, "ENUMERATION_SECONDS", 0)
    monkeypatch.setattr(signs, "ENUMERATION_SECONDS_AT_NEED", 0)
    found, peak = allocated(lambda: signs.signs(view))
    assert peak < 100e6
    monkeypatch.setattr(signs, "ENUMERATION_SECONDS", np.inf)
    assert_allclose(found.positive, signs.signs(view).positive, atol=0.002)


def test_the_intercept_of_each_model_reads_only_that_model_s_columns():
    data = planted_table(30, np.zeros(3000))
    view = fit(data, max_size=1, prior="bic", average=False).view
    problem = view.problem
    terms = view.top.models.terms
    fitted = view.fitter.moments(Models(terms[:, None]))
    units = rescaling(problem)
    (mean, _), peak = allocated(lambda: fitted.along(units.slope, np.arange(len(terms)), 0 * terms))
    assert peak < 8 * len(terms) * problem.p / 10
    true = [np.polyfit(data[f"x{term}"], data.y, 1)[1] for term in terms]
    assert_allclose(units.offset[0] + mean, true, atol=1e-9)


@pytest.mark.slow
def test_many_fixed_columns_leave_room_for_fewer_draws(monkeypatch):
    data, options = with_factor(40, 12), {"always": "factor(f)", "model_prior": "uniform"}
    true = coefficients.moments(fit(data, "y ~ . - f", **options).view)
    options |= {"method": "sample", "precision": 0.005}
    roomy = coefficients.moments(fit(data, "y ~ . - f", **options).view)
    monkeypatch.setattr(moments, "MAX_MOMENTS", 4000)
    view = fit(data, "y ~ . - f", **options).view
    found = coefficients.moments(view)
    assert found["mean_se"].iloc[0] > 2 * roomy["mean_se"].iloc[0]
    assert (abs(found["mean"] - true["mean"]) < 4 * found["mean_se"]).all()


@pytest.mark.parametrize("exact", quick([True, False], True))
def test_fits_that_are_all_kept_hold_a_bounded_number_of_factors(exact, monkeypatch):
    problem = fit(with_factor(100, 8), "y ~ . - f + factor(f)", average=False).problem
    models = Models.from_flags(np.indices([2] * 8 + [1]).reshape(9, -1).T == 0)
    monkeypatch.setattr(least_squares, "BATCH_NUMBERS", 1)
    true = list(least_squares.fit_models(problem, models, exact))
    monkeypatch.setattr(least_squares, "MAX_STORED_ROOT_NUMBERS", 0)
    found, peak = allocated(lambda: list(least_squares.fit_models(problem, models, exact)))
    assert peak < sum(each.root.nbytes for each in true) / 2
    for ours, theirs in zip(found, true, strict=True):
        assert_allclose(ours.root, theirs.root, rtol=1e-12)


@pytest.mark.slow
def test_recomputed_factors_give_the_same_answers(monkeypatch):
    data = with_factor(5, 8, n=120)

    def answers():
        result = fit(data, "y ~ . - f + factor(f)", method="sample", precision=0.05)
        return [
            result.coefficients,
            result.covariance,
            result.intervals(),
            result.predict(data[:9]),
            result.predict(data[:9], weights=np.inf),
            result.score(data[:9]).to_frame(),
        ]

    true = answers()
    monkeypatch.setattr(least_squares, "MAX_STORED_ROOT_NUMBERS", 2000)
    for ours, theirs in zip(answers(), true, strict=True):
        assert_frame_equal(ours, theirs, rtol=1e-9)
