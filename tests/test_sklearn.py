import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_estimators_unfitted,
    check_no_attributes_set_in_init,
    check_set_params,
    parametrize_with_checks,
)

import clusterbf as cbf
from clusterbf.sklearn import BMAClassifier, BMARegressor
from tests.builders import fit, outcome_table, table, table_oracle
from tests.closeness import assert_allclose

EXPECTED_FAILURES = {
    "check_regressors_no_decision_function": "Its y is a copy of a feature, so the Bayes factor is "
    "infinite and the regressor refuses the data."
}
NOT_RUN = {
    "check_sample_weight_equivalence_on_dense_data": "It would take minutes. It compares "
    "to 1e-7, but with 30 features on 9 distinct rows the two fits take different random draws."
}


@pytest.mark.slow
@parametrize_with_checks([BMARegressor(), BMAClassifier()])
def test_scikit_learn_s_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, one check is skipped.
    name = check.func.__name__
    if name in NOT_RUN:
        pytest.xfail(NOT_RUN[name])
    if name in EXPECTED_FAILURES:
        with pytest.raises(cbf.InputError, match="fitted exactly"):
            check(estimator)
        pytest.xfail(EXPECTED_FAILURES[name])
    check(estimator)


@pytest.mark.parametrize("estimator", [BMARegressor, BMAClassifier])
def test_scikit_learn_s_basic_checks(estimator):
    for check in check_no_attributes_set_in_init, check_set_params, check_estimators_unfitted:
        check(estimator.__name__, estimator())


def test_the_regressor_has_no_method_of_a_classifier():
    """What check_regressors_no_decision_function would check, on data with noise."""
    data = table()
    model = BMARegressor().fit(data.drop(columns="y"), data.y)
    for method in "decision_function", "predict_proba", "predict_log_proba":
        assert not hasattr(model, method)


def test_it_gives_the_oracle_s_averages():
    data = table()
    X, posterior = data.drop(columns="y"), table_oracle(data).posterior("bric", "uniform")
    model = BMARegressor(prior="bric", model_prior="uniform").fit(X, data.y)
    true = posterior.average()
    assert_allclose([model.intercept_, *model.coef_], true.mean)
    assert_allclose(model.inclusion_, posterior.inclusion)
    assert_allclose(model.predict(X, return_std=True), true.predict(np.ones(30), X))
    assert model.score(X, data.y) == pytest.approx(model.result_.r_squared)


def test_coefficients_keep_the_features_order():
    data = table().assign(x1=3.0)
    X = data.drop(columns="y").rename(columns={"x2": " a b ", "x4": "Intercept"})
    model = BMARegressor(always="x3").fit(X, data.y)
    assert (model.coef_[1], model.inclusion_[1], model.inclusion_[3]) == (0, 0, 1)
    assert_allclose(model.predict(X), model.intercept_ + X @ model.coef_)


def test_in_a_pipeline_with_cross_validation():
    data = table(90)
    pipeline = make_pipeline(StandardScaler(), BMARegressor())
    search = GridSearchCV(pipeline, {"bmaregressor__prior": ["g(0.01)", "robust"]}, cv=3)
    search.fit(data.drop(columns="y"), data.y)
    assert search.best_params_ == {"bmaregressor__prior": "robust"}
    assert search.best_score_ > 0.3


def test_the_classifier_s_event_is_its_second_class():
    data = outcome_table(150, [1, 0, -1])
    X, labels = data.drop(columns="y"), np.where(data.y, "sick", "healthy")
    model, result = BMAClassifier().fit(X, labels), fit(data, family="binomial")
    assert_allclose(model.predict_proba(X)[:, 1], result.predict(data)["mean"])
    assert (model.coef_.shape, model.intercept_.shape) == ((1, 3), (1,))
    assert_allclose([*model.intercept_, *model.coef_[0]], result.coefficients["mean"])
    assert (model.predict(X) == labels).mean() > 0.7


@pytest.mark.parametrize("name", ["sample_weight", "weights"])
def test_the_classifier_s_weights_repeat_rows(name):
    data, times = outcome_table(60, [1, 0, -1]), np.resize([1, 0, 3, 2], 60)
    X, y = data.drop(columns="y").to_numpy(), data.y.to_numpy()
    weighted = BMAClassifier().fit(X, y, **{name: times})
    repeated = BMAClassifier().fit(X.repeat(times, axis=0), y.repeat(times))
    assert_allclose(weighted.inclusion_, repeated.inclusion_)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))
    assert np.abs(weighted.inclusion_ - BMAClassifier().fit(X, y).inclusion_).max() > 0.01


def test_the_classifier_refuses_weights_that_are_not_repeats():
    data = outcome_table(60, [1, 0, -1])
    X, ones = data.drop(columns="y"), np.ones(60)
    with pytest.raises(cbf.InputError, match="whole number"):
        BMAClassifier().fit(X, data.y, sample_weight=ones / 3)
    with pytest.raises(cbf.InputError, match="only one"):
        BMAClassifier().fit(X, data.y, sample_weight=ones, weights=ones)


def test_an_exact_fit_is_refused():
    X = np.random.default_rng(0).normal(size=(3, 20)).T
    with pytest.raises(cbf.InputError, match="fitted exactly"):
        BMARegressor().fit(X, 1 + 2 * X[:, 0])
