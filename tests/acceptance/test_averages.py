"""Model averaging, joint inclusion and prediction against the oracle, under every prior."""

from itertools import cycle

import numpy as np
import pytest

import clusterbf as cbf
from tests.acceptance.sweeps import sweep
from tests.builders import MODEL_PRIORS, contrasts, frame, regression, reloaded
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


def assert_averages(result, oracle, pairs):
    for pair in pairs:
        seen, posterior = result.under(*pair), oracle.posterior(*pair)
        expected, table = posterior.average(), seen.coefficients
        given = expected.sd_given_inclusion
        assert_close(table["mean"], expected.mean, expected.sd, pair)
        assert_close(table["sd"], expected.sd, 0, pair)
        assert_close(table["mean_given_inclusion"], expected.mean_given_inclusion, given, pair)
        assert_close(table["sd_given_inclusion"], given, 0, pair)
        assert_close(seen.covariance, expected.covariance, np.outer(expected.sd, expected.sd), pair)
        assert_close(seen.joint_inclusion, posterior.joint, 1e-8, pair)


def assert_predictions(result, oracle, pairs, new, fixed, candidates):
    for pair in pairs:
        seen, posterior = result.under(*pair), oracle.posterior(*pair)
        best = seen.top_models["terms"][0]  # with ties, the oracle's first may be another
        models = {
            "average": None,
            "median": posterior.median_model,
            "best": tuple(map(result.terms.index, best)),
        }
        for name, model in models.items():
            mean, sd = posterior.average(model).predict(fixed, candidates)
            found = seen.predict(new, name, level=None, weights=1)
            assert_close(found["mean"], mean, sd, (pair, name))
            assert_close(found["sd"], sd, 0, (pair, name))


@pytest.fixture(params=sweep(["saved", "every prior"], quick=["saved"]))
def analyse(request, tmp_path):
    """Fit, and return the result with the pairs (prior on g, model prior) to be compared.

    A test runs twice: through a saved file under the default prior, with each model prior; and
    under every prior on g, with the model priors in turn.
    """

    def result_and_pairs(formula, data, model_priors=("scott-berger",), **options):
        options["model_prior"] = list(model_priors)
        if request.param == "saved":
            result = reloaded(cbf.fit(formula, data, **options), tmp_path)
            return result, [("robust", each) for each in model_priors]
        result = cbf.fit(formula, data, prior=list(PRIORS), **options)
        return result, list(zip(PRIORS, cycle(model_priors)))

    return result_and_pairs


@pytest.mark.parametrize(("n", "p"), sweep([(7, 5), (30, 8)], quick=[(7, 5)]))
def test_plain_columns(analyse, n, p):
    X, y = regression(n + 3, p)
    oracle, data = Oracle.plain(X[3:], y[3:]), frame(X, y)
    result, pairs = analyse("y ~ .", data[3:], MODEL_PRIORS, top=1)
    assert_averages(result, oracle, pairs)
    assert_predictions(result, oracle, pairs, data[:3], np.ones((3, 1)), X[:3])


def test_every_prior_through_a_saved_file_with_the_fewest_rows_for_a_variance(tmp_path):
    X, y = regression(7, 1)
    oracle, data = Oracle.plain(X[3:], y[3:]), frame(X, y)
    result = reloaded(cbf.fit("y ~ .", data[3:], prior=list(PRIORS), top=1), tmp_path)
    pairs = [(prior, "scott-berger") for prior in PRIORS]
    assert_averages(result, oracle, pairs)
    assert_predictions(result, oracle, pairs, data[:3], np.ones((3, 1)), X[:3])


def test_a_close_fit(analyse):
    X, y = regression(25, 5, noise=2e-5)
    oracle = Oracle.plain(X, y, digits=40)
    assert 3e-11 < oracle.fits[-1].q < 3e-10
    result, pairs = analyse("y ~ .", frame(X, y))
    assert_averages(result, oracle, pairs)


def test_extreme_units_and_no_intercept(analyse):
    X, y = regression(20, 4)
    X = X * [1e12, 1e-12, 1, 1e5]
    oracle = Oracle(np.ones((20, 0)), X.T, y)
    result, pairs = analyse("y ~ . - 1", frame(X, y))
    assert_averages(result, oracle, pairs)
    assert_predictions(result, oracle, pairs, frame(X, y)[:2], np.ones((2, 0)), X[:2])


def test_a_factor_an_always_term_weights_and_heredity(analyse):
    rng = np.random.default_rng(2)
    data = frame(*regression(30, 3)).assign(f=list("abc") * 10, w=rng.uniform(0.2, 5, 30))
    fixed, f = np.c_[np.ones(30), data.x3], contrasts(data.f)
    blocks = [data.x1, data.x2, f, data[["x1"]].to_numpy() * f]
    oracle = Oracle(fixed, blocks, data.y, data.w, heredity="strong", parents={3: [0, 2]})
    model_priors = ["scott-berger", "bernoulli(0.2, 0.9, 0.5, 0.7)"]
    options = {"always": "x3", "weights": "w", "heredity": "strong"}
    result, pairs = analyse("y ~ x1 + x2 + f + x1:f", data, model_priors, **options)
    # The contrasts are (a − c, b − c), so the level a has the first, and b and c differ from it.
    recoding = np.eye(8)
    recoding[[0, 2], [4, 6]] = 1
    recoding[4:6, 4:6] = recoding[6:, 6:] = [[-1, 1], [-2, -1]]
    for pair in pairs:
        seen, truth = result.under(*pair), oracle.posterior(*pair)
        average, table = truth.average(), seen.coefficients
        mean, covariance = recoding @ average.mean, recoding @ average.covariance @ recoding.T
        sd, inclusion = np.sqrt(np.diag(covariance)), np.r_[1, 1, truth.inclusion[oracle.owner]]
        given = np.sqrt(np.maximum((sd**2 + mean**2) / inclusion - (mean / inclusion) ** 2, 0))
        assert_close(table["mean"], mean, sd, pair)
        assert_close(table["sd"], sd, 0, pair)
        assert_close(table["mean_given_inclusion"], mean / inclusion, given, pair)
        assert_close(table["sd_given_inclusion"], given, 0, pair)
        assert_close(seen.covariance, covariance, np.outer(sd, sd), pair)
        assert_close(seen.joint_inclusion, truth.joint, 1e-8, pair)
    assert_predictions(result, oracle, pairs, data[:4], fixed[:4], np.column_stack(blocks)[:4])


def test_dependent_columns(analyse):
    X, y = regression(22, 4)
    X = np.c_[X, 1000 * X[:, 0] + 7, X[:, 1] - X[:, 2]]
    oracle = Oracle.plain(X[2:], y[2:])
    result, pairs = analyse("y ~ .", frame(X, y)[2:])
    assert_averages(result, oracle, pairs)
    assert_predictions(result, oracle, pairs, frame(X, y)[:2], np.ones((2, 1)), X[:2])
    assert list(result.coefficients.query("identified").index) == ["x4"]


def test_more_columns_than_rows(analyse):
    X, y = regression(8, 7)
    oracle = Oracle.plain(X[2:], y[2:], max_size=7)
    result, pairs = analyse("y ~ .", frame(X, y)[2:], max_size=7)
    assert_averages(result, oracle, pairs)
    assert_predictions(result, oracle, pairs, frame(X, y)[:2], np.ones((2, 1)), X[:2])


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
@pytest.mark.parametrize("n", sweep(range(550, 950, 50), quick=[600, 750]))
def test_models_whose_weights_are_subnormal(n):
    """With every term strong, some weights lie between e^-745 and e^-708, where 1/w overflows."""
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
