"""Assertions on whole results: against the oracle, and against one another."""

import json
from functools import cache
from itertools import product

import numpy as np
import pytest

import clusterbf as cbf
from tests.builders import CHUNKS, MODEL_PRIORS, OPTIONS, chunked_table, positions, posteriors
from tests.closeness import assert_allclose


def assert_matches(result, oracle, priors, model_priors=MODEL_PRIORS, tolerance=1e-9):
    """Every probability of every pair agrees. The oracle's terms are in the result's order."""
    assert (result.n, result.models) == (oracle.n, len(oracle.models))
    pairs = list(product(priors, model_priors))
    assert len(result.pairs) == len(pairs)
    for pair, own in zip(pairs, result.pairs, strict=True):
        seen, expected = result.under(*own), oracle.posterior(*pair)
        close = {"atol": tolerance, "rtol": 0, "err_msg": str(pair)}
        logs = close | {"rtol": 1e-13}
        assert_allclose(seen.inclusion, expected.inclusion, **close)
        assert_allclose(seen.dimension, expected.dimension, **close)
        assert_allclose(seen.log_normalizer, expected.log_normalizer, **logs)

        by_terms, top = {model.terms: model for model in expected.ranked}, seen.top_models
        same = [by_terms.pop(positions(result, terms)) for terms in top["terms"]]
        assert len(top) == min(1000, len(expected.ranked)), pair
        for models in same, expected.ranked[:1000]:
            assert_allclose(top["probability"], [model.probability for model in models], **close)
        assert_allclose(top["log_bayes_factor"], [model.log_bayes_factor for model in same], **logs)


def assert_close(found, expected, scale, what):
    """To a relative 1e-8. A value that cancels to about 0 is judged against `scale`.

    Under eb-local a coefficient can be exactly 0 with no spread: it may then be off by rounding.
    """
    error = np.abs(np.asarray(found, float) - expected)
    allowed = 1e-8 * (np.abs(expected) + 1e-4 * scale)
    assert np.all(error <= np.where(allowed == 0, 1e-14, allowed)), (what, found, expected)


def assert_averages(result, oracle):
    """The model-averaged coefficients and the joint inclusion of every pair agree."""
    for pair in result.pairs:
        seen, posterior = result.under(*pair), oracle.posterior(*pair)
        expected, table = posterior.average(), seen.coefficients
        assert_close(table["mean"], expected.mean, expected.sd, pair)
        assert_close(table["sd_given_inclusion"], expected.sd_given_inclusion, 0, pair)
        assert_close(seen.covariance, expected.covariance, np.outer(expected.sd, expected.sd), pair)
        assert_close(seen.joint_inclusion, posterior.joint, 1e-8, pair)


def assert_moments(problem, moments, pair, expected, tolerance):
    """An enumeration's own means and covariances agree with the oracle's, in units of the sds."""
    sd = expected.sd[1:]
    unit = problem.regression.lengths[-1] / problem.regression.lengths[:-1] / sd
    assert_allclose(moments.mean[pair] * unit, expected.mean[1:] / sd, tolerance, tolerance / 10)
    correlation = expected.covariance[1:, 1:] / np.outer(sd, sd)
    assert_allclose(moments.covariance[pair] * np.outer(unit, unit), correlation, atol=tolerance)


def assert_same(first, second, tolerance):
    """Two results give the same probabilities, with terms matched by name."""
    for pairs in zip(first.pairs, second.pairs, strict=True):
        one, other = first.under(*pairs[0]), second.under(*pairs[1])
        close = {"atol": tolerance, "rtol": 0, "err_msg": str(pairs[0])}
        assert_allclose(one.inclusion, other.inclusion[one.inclusion.index], **close)
        assert_allclose(one.dimension, other.dimension, **close)
        assert_allclose(one.log_normalizer, other.log_normalizer, **close)
        assert_allclose(one.top_models["probability"], other.top_models["probability"], **close)


def assert_same_sums(problem, first, second, tolerance):
    """Two enumerations of one problem give the same sums and top scores."""
    for one, other in zip(posteriors(problem, first), posteriors(problem, second), strict=True):
        assert_allclose(one.inclusion, other.inclusion, rtol=0, atol=tolerance)
        assert_allclose(one.dimension, other.dimension, rtol=0, atol=tolerance)
        assert one.log_normalizer == pytest.approx(other.log_normalizer, abs=tolerance)
    assert_allclose(first.top.score, second.top.score, rtol=0, atol=tolerance * 100)


@cache
def chunked_answer():
    """From one chunk on one thread, which the acceptance tests compare with the oracle."""
    return cbf.fit("y ~ .", chunked_table(), **OPTIONS | {"chunk_bits": None}, workers=1).to_dict()


@cache
def chunked_draws():
    return list(cbf.fit("y ~ .", chunked_table(), **OPTIONS, workers=1).estimate.kept_draws(1))


def assert_right(found, wanted=None):
    """The chunked analysis: the same numbers to 1e-12, and the same top models in their order."""
    if not isinstance(found, str) and found.estimate.record.chunks == CHUNKS and not wanted:
        assert list(found.estimate.kept_draws(1)) == chunked_draws()
    found = json.loads(found) if isinstance(found, str) else found.to_dict()
    assert found["models"] == 2**16
    for mine, right in zip(
        found["posteriors"], (wanted or chunked_answer())["posteriors"], strict=True
    ):
        assert [each["terms"] for each in mine["top"]] == [each["terms"] for each in right["top"]]
        for key in "log_normalizer", "inclusion", "dimension", "omitted_mass_bound":
            assert mine[key] == pytest.approx(right[key], abs=1e-12, rel=0)
        for name, moments in (right.get("coefficients") or {}).items():
            for key in "mean", "sd":
                assert mine["coefficients"][name][key] == pytest.approx(moments[key], abs=1e-12)


def errors_in_se(result, inclusion):
    """Each term's error in standard errors, less 1e-4 if it is almost never in or out."""
    allowed = 1e-4 * (np.minimum(inclusion, 1 - inclusion) < 0.01)
    error = np.abs(result.inclusion.to_numpy() - inclusion) - allowed
    return np.maximum(error, 0) / (result.inclusion_se.to_numpy() + 1e-7)


def assert_within_errors(result, exact):
    """`exact` has an `inclusion` and a `log_normalizer`."""
    assert result.converged
    assert result.inclusion_se.max() <= result.settings["precision"]
    assert errors_in_se(result, np.asarray(exact.inclusion)).max() < 5
    assert abs(result.log_normalizer - exact.log_normalizer) < 5 * result.log_normalizer_se + 1e-6
