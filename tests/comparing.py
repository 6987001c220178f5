"""Assertions on whole results: against the oracle, and against one another."""

import json
from functools import cache
from itertools import product

import numpy as np
import pytest

import clusterbf as cbf
from tests.builders import CHUNKS, MODEL_PRIORS, OPTIONS, chunked_table, posteriors
from tests.closeness import assert_allclose


def assert_matches(result, oracle, priors, model_priors=MODEL_PRIORS, tolerance=1e-9):
    """Every probability of every pair agrees. The oracle's terms are in the result's order."""
    found = result.to_dict()
    assert (found["n"], found["models"]) == (oracle.n, len(oracle.models))
    pairs = list(product(priors, model_priors))
    assert len(found["posteriors"]) == len(pairs)
    for pair, posterior in zip(pairs, found["posteriors"], strict=True):
        expected = oracle.posterior(*pair)
        close = {"atol": tolerance, "rtol": 0, "err_msg": str(pair)}
        logs = close | {"rtol": 1e-13}
        assert_allclose(list(posterior["inclusion"].values()), expected.inclusion, **close)
        assert_allclose(posterior["dimension"], expected.dimension, **close)
        assert_allclose(posterior["log_normalizer"], expected.log_normalizer, **logs)

        by_terms = {model.terms: model for model in expected.ranked}
        top = posterior["top"]
        same = [by_terms.pop(tuple(map(found["terms"].index, model["terms"]))) for model in top]
        probabilities = [model["probability"] for model in top]
        assert len(top) == min(1000, len(expected.ranked)), pair
        assert_allclose(probabilities, [model.probability for model in same], **close)
        assert_allclose(probabilities, [m.probability for m in expected.ranked[:1000]], **close)
        assert_allclose(
            [model["log_bayes_factor"] for model in top],
            [model.log_bayes_factor for model in same],
            **logs,
        )


def assert_same(first, second, tolerance):
    """Two results give the same probabilities, with terms matched by name."""
    pairs = zip(first.to_dict()["posteriors"], second.to_dict()["posteriors"], strict=True)
    for one, other in pairs:
        close = {"atol": tolerance, "rtol": 0, "err_msg": one["prior"]}
        inclusion = [other["inclusion"][term] for term in one["inclusion"]]
        assert_allclose(list(one["inclusion"].values()), inclusion, **close)
        assert_allclose(one["dimension"], other["dimension"], **close)
        assert_allclose(one["log_normalizer"], other["log_normalizer"], **close)
        assert_allclose(
            *([m["probability"] for m in each["top"]] for each in (one, other)), **close
        )


def assert_same_sums(problem, first, second, tolerance):
    """Two walks of one problem come to the same."""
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
