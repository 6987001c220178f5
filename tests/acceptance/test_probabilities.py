"""Probabilities against the oracle, under every prior, on ordinary and on hard numbers."""

import json

import numpy as np
import pytest

import clusterbf as cbf
from tests.acceptance.sweeps import sweep
from tests.builders import MODEL_PRIORS, frame, regression
from tests.comparing import assert_matches
from tests.oracle import PRIORS, Oracle

EVERY = {"prior": list(PRIORS), "model_prior": list(MODEL_PRIORS), "average": False}
SHAPES = [(3, 1), (30, 1), (4, 2), (5, 3), (40, 6), (9, 7), (25, 9)]


@pytest.mark.parametrize(("n", "p"), sweep(SHAPES, quick=[(3, 1), (5, 3), (40, 6)]))
def test_small_problems(n, p):
    X, y = regression(n, p, seed=n)
    assert_matches(cbf.fit_arrays(X, y, **EVERY), Oracle.plain(X, y), PRIORS)


def test_every_model_prior_with_more_models_than_are_kept():
    X, y = regression(30, 11)
    priors = ["robust", "tess1"]
    model_priors = [*MODEL_PRIORS, "bernoulli(0.2)", "beta-binomial(0.5, 3)", [3, 0, *range(1, 11)]]
    result = cbf.fit_arrays(X, y, prior=priors, model_prior=model_priors, average=False)
    assert_matches(result, Oracle.plain(X, y), priors, model_priors)


def test_always_terms():
    X, y = regression(20, 8)
    result = cbf.fit("y ~ .", frame(X, y), always="x1 + x2 + x3", **EVERY)
    assert_matches(result, Oracle(np.c_[np.ones(20), X[:, :3]], X[:, 3:].T, y), PRIORS)


def test_pure_noise():
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(200, 7)), rng.normal(size=200)
    assert_matches(cbf.fit_arrays(X, y, **EVERY), Oracle.plain(X, y), PRIORS)


def test_columns_that_explain_exactly_nothing():
    signs = np.array([[(-1) ** (row >> bit & 1) for bit in range(4)] for row in range(16)], float)
    X, y = signs[:, :3], signs[:, 3]
    assert_matches(cbf.fit_arrays(X, y, family="gaussian", **EVERY), Oracle.plain(X, y), PRIORS)


@pytest.mark.parametrize("unit", sweep([1e-12, 1e12], quick=[1e12]))
def test_extreme_units(unit):
    X, y = regression(30, 6)
    X, y = X * [1e12, 1e-12, 1e-12, 1, 1e12, 1], y * unit
    assert_matches(cbf.fit_arrays(X, y, **EVERY), Oracle.plain(X, y), PRIORS)


@pytest.mark.parametrize("degree", sweep([6, 8], quick=[6]))
def test_raw_polynomials(degree):
    rng = np.random.default_rng(4)
    x = rng.uniform(3, 9, 30)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(2 * x) + 0.05 * rng.normal(size=30)
    oracle = Oracle.plain(X, y, digits=40)
    assert oracle.fits[-1].rank == degree
    assert_matches(cbf.fit_arrays(X, y, **EVERY), oracle, PRIORS, tolerance=1e-6)


def test_a_close_fit():
    X, y = regression(20, 6, noise=2e-7)
    oracle = Oracle.plain(X, y, digits=40)
    assert 1e-15 < oracle.fits[-1].q < 1e-13
    assert_matches(cbf.fit_arrays(X, y, **EVERY), oracle, PRIORS, tolerance=1e-6)


def clear_effects(rng, n):
    X = rng.normal(size=(n, 4))
    return X, X @ [3, 0, 0.001, -1] + 0.3 * rng.normal(size=n)


def suppressor_pair(rng, n):
    """x3 - x4 is the signal. Each alone says next to nothing, and x1 is a decoy for both."""
    common, signal = rng.normal(size=(2, n))
    decoy = signal + rng.normal(size=n)
    X = np.c_[decoy, rng.normal(size=n), common + 1e-3 * signal, common]
    return X, signal + 0.05 * rng.normal(size=n)


@pytest.mark.parametrize(
    ("design", "n"),
    sweep(
        [(suppressor_pair, 10**4), (clear_effects, 10**6), (suppressor_pair, 10**6)],
        quick=[(suppressor_pair, 10**4)],
    ),
)
def test_so_many_rows_that_the_bayes_factors_overflow(design, n):
    X, y = design(np.random.default_rng(5), n)
    result = cbf.fit_arrays(X, y, prior=list(PRIORS), model_prior="scott-berger")
    assert result.log_normalizer > n
    assert_matches(result, Oracle.plain(X, y), PRIORS, ["scott-berger"], tolerance=1e-7)
    text = json.dumps(result.to_dict(), allow_nan=False)
    assert '"sd": null' not in text


@pytest.mark.slow
def test_a_suppressor_pair_among_many_terms():
    rng = np.random.default_rng(6)
    X, y = suppressor_pair(rng, 2000)
    X = np.c_[X[:, :1] + rng.normal(size=(2000, 6)), X]
    priors = ["robust", "zellner-siow", "tess2", "bic"]
    result = cbf.fit_arrays(X, y, prior=priors, model_prior=list(MODEL_PRIORS))
    assert list(result.median_model) == ["x9", "x10"]
    assert_matches(result, Oracle.plain(X, y), priors)
