"""Model averaging, joint inclusion and prediction against the oracle, under every prior."""

from itertools import product

import numpy as np
import pytest

import clusterbf as cbf
from tests.builders import contrasts, frame, regression, reloaded
from tests.closeness import assert_allclose
from tests.oracle import PRIORS, Oracle

RELATIVE = 1e-8


def assert_close(found, expected, scale, pair):
    """To a relative 1e-8. A value that cancels to about 0 is judged against `scale`.

    Under eb-local a coefficient can be exactly 0 with no spread: it may then be off by rounding.
    """
    error = np.abs(np.asarray(found, float) - expected)
    allowed = RELATIVE * (np.abs(expected) + 1e-4 * scale)
    assert np.all(error <= np.where(allowed == 0, 1e-14, allowed)), (pair, found, expected)


def assert_averages(result, oracle, model_priors=("scott-berger",)):
    for pair in product(PRIORS, model_priors):
        seen, posterior = result.under(*pair), oracle.posterior(*pair)
        expected, table = posterior.average(), seen.coefficients
        given = expected.sd_given_inclusion
        assert_close(table["mean"], expected.mean, expected.sd, pair)
        assert_close(table["sd"], expected.sd, 0, pair)
        assert_close(table["mean_given_inclusion"], expected.mean_given_inclusion, given, pair)
        assert_close(table["sd_given_inclusion"], given, 0, pair)
        assert_close(seen.covariance, expected.covariance, np.outer(expected.sd, expected.sd), pair)
        assert_close(seen.joint_inclusion, posterior.joint, 1e-8, pair)


def assert_predictions(result, oracle, new, fixed, candidates):
    for prior in PRIORS:
        seen, posterior = result.under(prior), oracle.posterior(prior)
        best = seen.top_models["terms"][0]  # with ties, the oracle's first may be another
        models = {
            "average": None,
            "median": posterior.median_model,
            "best": tuple(map(result.terms.index, best)),
        }
        for name, model in models.items():
            mean, sd = posterior.average(model).predict(fixed, candidates)
            found = seen.predict(new, name, level=None, weights=1)
            assert_close(found["mean"], mean, sd, (prior, name))
            assert_close(found["sd"], sd, 0, (prior, name))


def fit_every_prior(formula, data, folder, **options):
    return reloaded(cbf.fit(formula, data, prior=list(PRIORS), **options), folder)


@pytest.mark.parametrize(("n", "p"), [(4, 1), (7, 5), (30, 8)])
def test_plain_columns(n, p, tmp_path):
    X, y = regression(n + 3, p)
    oracle, data = Oracle.plain(X[3:], y[3:]), frame(X, y)
    model_priors = ["scott-berger", "uniform"]
    result = fit_every_prior("y ~ .", data[3:], tmp_path, model_prior=model_priors, top=1)
    assert_averages(result, oracle, model_priors)
    assert_predictions(result, oracle, data[:3], np.ones((3, 1)), X[:3])


def test_a_close_fit(tmp_path):
    X, y = regression(25, 5, noise=2e-5)
    oracle = Oracle.plain(X, y, digits=40)
    assert 3e-11 < oracle.fits[-1].q < 3e-10
    assert_averages(fit_every_prior("y ~ .", frame(X, y), tmp_path), oracle)


def test_extreme_units_and_no_intercept(tmp_path):
    X, y = regression(20, 4)
    X = X * [1e12, 1e-12, 1, 1e5]
    oracle = Oracle(np.ones((20, 0)), X.T, y)
    result = fit_every_prior("y ~ . - 1", frame(X, y), tmp_path)
    assert_averages(result, oracle)
    assert_predictions(result, oracle, frame(X, y)[:2], np.ones((2, 0)), X[:2])


def test_a_factor_an_always_term_weights_and_heredity(tmp_path):
    rng = np.random.default_rng(2)
    data = frame(*regression(30, 3)).assign(f=list("abc") * 10, w=rng.uniform(0.2, 5, 30))
    fixed, f = np.c_[np.ones(30), data.x3], contrasts(data.f)
    blocks = [data.x1, data.x2, f, data[["x1"]].to_numpy() * f]
    oracle = Oracle(fixed, blocks, data.y, data.w, heredity="strong", parents={3: [0, 2]})
    model_priors = ["scott-berger", "bernoulli(0.2, 0.9, 0.5, 0.7)"]
    options = {"always": "x3", "weights": "w", "heredity": "strong", "model_prior": model_priors}
    result = fit_every_prior("y ~ x1 + x2 + f + x1:f", data, tmp_path, **options)
    # The contrasts are (a − c, b − c), so the level a has the first, and b and c differ from it.
    recoding = np.eye(8)
    recoding[[0, 2], [4, 6]] = 1
    recoding[4:6, 4:6] = recoding[6:, 6:] = [[-1, 1], [-2, -1]]
    for pair in product(PRIORS, model_priors):
        seen, truth = result.under(*pair), oracle.posterior(*pair)
        average, table = truth.average(), seen.coefficients
        mean, covariance = recoding @ average.mean, recoding @ average.covariance @ recoding.T
        sd, inside = np.sqrt(np.diag(covariance)), np.r_[1, 1, truth.inclusion[oracle.owner]]
        given = np.sqrt(np.maximum((sd**2 + mean**2) / inside - (mean / inside) ** 2, 0))
        assert_close(table["mean"], mean, sd, pair)
        assert_close(table["sd"], sd, 0, pair)
        assert_close(table["mean_given_inclusion"], mean / inside, given, pair)
        assert_close(table["sd_given_inclusion"], given, 0, pair)
        assert_close(seen.covariance, covariance, np.outer(sd, sd), pair)
        assert_close(seen.joint_inclusion, truth.joint, 1e-8, pair)
    assert_predictions(result, oracle, data[:4], fixed[:4], np.column_stack(blocks)[:4])


def test_dependent_columns(tmp_path):
    X, y = regression(22, 4)
    X = np.c_[X, 1000 * X[:, 0] + 7, X[:, 1] - X[:, 2]]
    oracle, result = Oracle.plain(X[2:], y[2:]), fit_every_prior("y ~ .", frame(X, y)[2:], tmp_path)
    assert_averages(result, oracle)
    assert_predictions(result, oracle, frame(X, y)[:2], np.ones((2, 1)), X[:2])
    assert list(result.coefficients.query("identified").index) == ["x4"]


def test_more_columns_than_rows(tmp_path):
    X, y = regression(8, 7)
    oracle = Oracle.plain(X[2:], y[2:], max_size=7)
    options = {"max_size": 7, "model_prior": "scott-berger"}
    result = fit_every_prior("y ~ .", frame(X, y)[2:], tmp_path, **options)
    assert_averages(result, oracle)
    assert_predictions(result, oracle, frame(X, y)[:2], np.ones((2, 1)), X[:2])


def test_too_few_rows_for_a_variance():
    X, y = regression(3, 1)
    result = cbf.fit_arrays(X, y)
    assert_allclose(result.coefficients["mean"], Oracle.plain(X, y).posterior().average().mean)
    assert result.to_dict()["posteriors"][0]["coefficients"]["x1"]["sd"] is None
    assert "standard deviation" in " ".join(result.notes)


def test_conditional_inclusion_and_jointness():
    X, y = regression(25, 6)
    result, joint = cbf.fit_arrays(X, y), Oracle.plain(X, y).posterior().joint
    single, others = np.diag(joint), ~np.eye(6, dtype=bool)
    just_one = single[:, None] + single - 2 * joint
    assert_allclose(result.conditional_inclusion, joint / single, rtol=RELATIVE)
    assert_allclose(result.jointness.to_numpy()[others], joint[others] / just_one[others], RELATIVE)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("n", range(550, 950, 50))
def test_every_term_matters_so_that_some_models_weigh_barely_a_float(n):
    """Weights between e^-745 and e^-708 are above zero, but their reciprocals overflow."""
    rng = np.random.default_rng(9)
    X, noise = rng.normal(size=(n, 7)), rng.normal(size=n)
    y = X @ np.linspace(0.5, 3, 7) + noise
    found, expected = cbf.fit_arrays(X, y), Oracle.plain(X, y).posterior()
    assert_close(found.coefficients["sd"], expected.average().sd, 0, n)
    assert_close(found.joint_inclusion, expected.joint, 1e-8, n)


def test_moments_given_inclusion_are_right_or_missing_for_all_but_impossible_terms():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 7)), rng.normal(size=60)

    def given(q):
        result = cbf.fit_arrays(X, y, model_prior=f"bernoulli({q}, .5, .5, .5, .5, .5, .5)")
        return result.coefficients.sd_given_inclusion.iloc[1]

    assert given(1e-230) == pytest.approx(given(0.5), rel=1e-8)
    assert np.isnan(given(1e-275))
