"""A family that the package doesn't know runs exactly, sampled and on a backend."""

import json
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import clusterbf as cbf
from tests.builders import ROOT, candidates, fit, planted_table, reloaded, table
from tests.closeness import assert_allclose
from tests.comparing import assert_within_errors
from tests.families import known_variance

DATA = table(40, 6)
OPTIONS = {"family": known_variance.NAME, "model_prior": "uniform"}


@pytest.fixture(scope="module")
def exact():
    """From each model's marginal distribution of the centred response, N(0, I + g·projection)."""
    X, y, n = candidates(DATA), DATA["y"].to_numpy(), len(DATA)
    X, flags, logs = X - X.mean(axis=0), np.array(list(product([False, True], repeat=6))), []
    for held in flags:
        covariance = np.eye(n) + n * X[:, held] @ np.linalg.pinv(X[:, held])
        logs.append(multivariate_normal(cov=covariance).logpdf(y - y.mean()))
    logs = np.array(logs) - logs[0]
    probability = np.exp(logs - logsumexp(logs))
    means, second = np.zeros((2, 64, 7))
    for mean, squares, held in zip(means, second, flags, strict=True):
        # The intercept is ȳ − x̄ᵀβ, plus an error of variance 1/n.
        to_all = np.vstack([-candidates(DATA).mean(axis=0), np.eye(6)])[:, held]
        covariance = n / (1 + n) * np.linalg.inv(X[:, held].T @ X[:, held])
        mean[:] = np.eye(7)[0] * y.mean() + to_all @ covariance @ X[:, held].T @ y
        squares[:] = mean**2 + np.diag(to_all @ covariance @ to_all.T) + np.eye(7)[0] / n
    return SimpleNamespace(
        mean=probability @ means,
        sd=np.sqrt(probability @ second - (probability @ means) ** 2),
        inclusion=probability @ flags,
        log_normalizer=logsumexp(logs) - np.log(64),
        flags=flags,
        probability=probability,
    )


def assert_exact(result, exact):
    assert result.family == known_variance.NAME
    assert_allclose(result.inclusion, exact.inclusion, rtol=0, atol=1e-12)
    assert result.log_normalizer == pytest.approx(exact.log_normalizer, abs=1e-10)


def assert_answers(result, exact, within):
    best = exact.flags[exact.probability.argmax()]
    assert result.top_models["terms"][0] == tuple(np.array(result.terms)[best])
    of_x1_and_x3 = exact.probability[0b010100]
    assert result.probability("x1 + x3") == pytest.approx(of_x1_and_x3, rel=10 * within)
    any_of = exact.probability @ exact.flags[:, 2:5].any(axis=1)
    assert result.any_of("x2 + x3 + x4") == pytest.approx(any_of, abs=within)
    assert "Median probability model" in result.summary()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["family"] == result.family
    for question in result.draws, result.fitted, lambda: result.predict(DATA):
        with pytest.raises(cbf.InputError, match=r"not available for the family|holds no rows"):
            question()


def test_exactly(exact, tmp_path):
    fitted = fit(DATA, **OPTIONS, chunk_bits=3)
    for result in fitted, reloaded(fitted, tmp_path):
        assert_exact(result, exact)
        assert_answers(result, exact, 1e-10)
        assert_allclose(result.coefficients["mean"], exact.mean, rtol=1e-9)
        assert_allclose(result.coefficients["sd"], exact.sd, rtol=1e-9)
        assert_allclose(np.diag(result.covariance), exact.sd**2, rtol=1e-9)
        assert_allclose(result.joint_inclusion, exact.flags.T * exact.probability @ exact.flags)


@pytest.mark.slow
def test_sampled(exact, tmp_path):
    result = reloaded(fit(DATA, **OPTIONS, method="sample", precision=0.02), tmp_path)
    assert_within_errors(result, exact)
    assert_answers(result, exact, 0.002)
    table = result.coefficients
    assert (abs(table["mean"] - exact.mean) < 4 * table["mean_se"]).all()
    assert_allclose(table["sd"], exact.sd, rtol=0.05)


def test_without_moments_it_answers_for_the_models_and_refuses_coefficients(exact, tmp_path):
    result = reloaded(fit(DATA, **OPTIONS | {"family": known_variance.WITHOUT_MOMENTS}), tmp_path)
    assert_answers(result, exact, 1e-10)
    assert not result.averaged
    with pytest.raises(cbf.InputError, match="Coefficients are not available for the family"):
        _ = result.coefficients


def test_unlikely_terms_get_models_of_their_own():
    """With 2^15 models the run keeps only a sample. A rare term has one likely model."""
    data = planted_table(200, np.r_[1, np.zeros(14)], noise=1)
    table = fit(data, family=known_variance.NAME, model_prior="bernoulli(1e-9)").coefficients
    X, t = candidates(data) - candidates(data).mean(axis=0), 200 / 201
    for j in range(1, 15):
        covariance = t * np.linalg.inv(X[:, [0, j]].T @ X[:, [0, j]])
        true = (covariance @ X[:, [0, j]].T @ data.y)[1], covariance[1, 1] ** 0.5
        found = table.loc[f"x{j}", ["mean_given_inclusion", "sd_given_inclusion"]]
        assert_allclose(found.to_numpy(float), true, rtol=1e-5)


def test_its_error_comes_through_the_compiled_chain(monkeypatch):
    monkeypatch.setattr(known_variance.Marginal, "fit", lambda *_: 1 / 0)
    with pytest.raises(Exception, match="division by zero"):
        fit(DATA, **OPTIONS, method="sample")


@pytest.mark.cluster
def test_on_dask(exact, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert_exact(fit(DATA, **OPTIONS, chunk_bits=3, backend="dask", workers=2), exact)
