"""Averages whose decided columns are added outside the kernel: wide runs, and delicate models."""

import numpy as np
import pytest

from clusterbf.engines.full import enumerator, lapack_fallback, order
from clusterbf.engines.full.job import FullEnumeration
from clusterbf.engines.full.planner import make_plan
from clusterbf.families.gaussian import mixture
from tests.acceptance.test_averages import assert_close
from tests.builders import KINDS, factor, oracle_of, problem_of, sample, solve, walk_all
from tests.closeness import assert_allclose

PAIRS = {"prior": ["robust", "g(20)"], "model_prior": ["scott-berger", "uniform"]}


def result_of(problem, chunk_bits=None):
    plan = make_plan(problem, chunk_bits)
    return FullEnumeration(plan).finish(walk_all(plan))


def assert_averages(result, oracle):
    for pair in result.pairs:
        seen, posterior = result.under(*pair), oracle.posterior(*pair)
        expected, table = posterior.average(), seen.coefficients
        given = expected.sd_given_inclusion
        assert_close(table["mean"], expected.mean, expected.sd, pair)
        assert_close(table["sd_given_inclusion"], given, 0, pair)
        assert_close(seen.covariance, expected.covariance, np.outer(expected.sd, expected.sd), pair)
        assert_close(seen.joint_inclusion, posterior.joint, 1e-8, pair)


def hand_everything_over(monkeypatch):
    monkeypatch.setattr(order, "_ALWAYS_IN_LANES", 0)
    monkeypatch.setattr(order, "_MOST_IN_LANES", 0)


def with_factors(n, levels, numbers=3):
    rng = np.random.default_rng(0)
    blocks = list(rng.normal(size=(numbers, n))) + [factor(rng, n, each) for each in levels]
    return blocks, blocks[0] + blocks[-1][:, 0] + rng.normal(size=n)


def nested(n=150):
    blocks, y = with_factors(n, [20])
    contrasts = [np.vstack([np.eye(levels - 1), -np.ones(levels - 1)]) for levels in (60, 30, 5)]
    return blocks + [each[np.arange(n) % len(each)] for each in contrasts], y


@pytest.mark.parametrize(
    "table",
    [with_factors(40, [20, 20, 25, 30]), with_factors(170, [45, 45, 45]), nested()],
    ids=["few rows", "full rank", "nested"],
)
def test_wide_factors_against_the_oracle_in_any_chunks(table):
    problem = problem_of(*table, prior=["g(20)"], max_size=1000)
    oracle = oracle_of(*table, max_size=1000)
    assert order.is_wide(problem)
    for chunk_bits in None, 1:
        assert_averages(result_of(problem, chunk_bits), oracle)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_with_every_block_handed_over(kind, monkeypatch):
    hand_everything_over(monkeypatch)
    monkeypatch.setattr(enumerator, "_FIRST_ROOM", (1, 5))
    table = sample(kind, 0, 8)
    space = {"products": {"heredity": "strong"}, "factors": {"max_size": 3}}.get(kind, {})
    space = {"max_size": 8} | space
    problem = problem_of(*table, **PAIRS, **space)
    assert_averages(result_of(problem, 6), oracle_of(*table, **space))


def test_a_tolerance_averages_the_same_models_either_way(monkeypatch):
    problem = problem_of(*sample("factors", 0, 16, n=200), tolerance=1e-2)
    in_lanes = solve(problem)
    hand_everything_over(monkeypatch)
    handed_over = solve(problem)
    assert in_lanes.walked.sum() == handed_over.walked.sum() < 2**16
    assert_allclose(handed_over.averages.mean, in_lanes.averages.mean, atol=1e-12)
    assert_allclose(handed_over.averages.covariance, in_lanes.averages.covariance, atol=1e-12)


def test_saturated_models_share_their_fits(monkeypatch):
    fits, extend = [], lapack_fallback._extend
    monkeypatch.setattr(lapack_fallback, "_extend", lambda *given: fits.append(1) or extend(*given))
    total = solve(problem_of(*with_factors(50, [30] * 5, numbers=7), max_size=1000))
    assert total.walked.sum() == 2**12
    assert len(fits) < 2**9


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("tie", ["copy", "sum"])
@pytest.mark.parametrize("bits", [20, 26])
def test_dependent_models_that_are_also_nearly_singular(bits, tie, refit, monkeypatch):
    """A near copy may cost its condition number, and not the square. The numbers are exact."""
    if not refit:
        monkeypatch.setattr(mixture, "_MOST_WORK", 0)
    rng = np.random.default_rng(0)
    *blocks, apart = rng.integers(-99, 99, size=(7, 20)) / 64
    blocks[1] = blocks[0] + apart / 2**bits
    blocks[4] = blocks[2] + blocks[3] * (tie == "sum")
    y = blocks[0] + blocks[3] + rng.normal(size=20)
    found = result_of(problem_of(blocks, y, prior=["g(20)"])).coefficients[1:]
    expected = oracle_of(blocks, y, digits=50).posterior("g(20)").average()
    sd, close = expected.sd[1:], 1e-15 * 2**bits
    assert_allclose(found["sd"], sd, rtol=close)
    assert_allclose((found["mean"] - expected.mean[1:]) / sd, 0, atol=close)
