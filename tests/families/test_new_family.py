"""A family that the package doesn't know runs exactly, sampled and on a backend."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from tests.builders import ROOT, candidates, fit, table
from tests.closeness import assert_allclose
from tests.comparing import assert_within_errors
from tests.families import known_variance

DATA = table(40, 6)
OPTIONS = {"family": known_variance.NAME, "model_prior": "uniform", "average": False}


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
    return SimpleNamespace(
        inclusion=probability @ flags,
        log_normalizer=logsumexp(logs) - np.log(64),
        flags=flags,
        probability=probability,
    )


def assert_exact(result, exact):
    assert result.family == known_variance.NAME
    assert_allclose(result.inclusion, exact.inclusion, rtol=0, atol=1e-12)
    assert result.log_normalizer == pytest.approx(exact.log_normalizer, abs=1e-10)


def test_exactly(exact):
    assert_exact(fit(DATA, **OPTIONS, chunk_bits=3), exact)


def test_sampled(exact):
    assert_within_errors(fit(DATA, **OPTIONS, method="sample", precision=0.02), exact)


def test_its_error_comes_through_the_compiled_chain(monkeypatch):
    monkeypatch.setattr(known_variance.Marginal, "fit", lambda *_: 1 / 0)
    with pytest.raises(Exception, match="division by zero"):
        fit(DATA, **OPTIONS, method="sample")


@pytest.mark.cluster
def test_on_dask(exact, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert_exact(fit(DATA, **OPTIONS, chunk_bits=3, backend="dask", workers=2), exact)
