"""Exact averages by the LAPACK fallback: runs with many columns, and ill-conditioned models."""

from itertools import product

import numpy as np
import pytest

from clusterbf.engines.full import enumerator, lapack_fallback, order
from tests.builders import KINDS, factor, oracle_of, problem_of, sample, solve
from tests.closeness import assert_allclose
from tests.comparing import assert_averages
from tests.engines.capped.ways import full
from tests.engines.sweeps import sweep

PAIRS = {"prior": ["robust", "g(20)"], "model_prior": ["scott-berger", "uniform"]}


def export_every_block(monkeypatch):
    monkeypatch.setattr(order, "MIN_LAPACK_COLUMNS", 0)
    monkeypatch.setattr(order, "MAX_RECURSION_COLUMNS", 0)


def with_factors(n, levels, numbers=3):
    rng = np.random.default_rng(0)
    blocks = list(rng.normal(size=(numbers, n))) + [factor(rng, n, each) for each in levels]
    return blocks, blocks[0] + blocks[-1][:, 0] + rng.normal(size=n)


def nested(n=150):
    blocks, y = with_factors(n, [10], numbers=2)
    contrasts = [np.vstack([np.eye(levels - 1), -np.ones(levels - 1)]) for levels in (60, 30, 5)]
    return blocks + [each[np.arange(n) % len(each)] for each in contrasts], y


WIDE = {
    "few rows": with_factors(40, [20, 20, 25, 30], numbers=2),
    "full rank": with_factors(130, [34, 34, 34], numbers=2),
    "nested": nested(),
}


@pytest.mark.parametrize("name", sweep(WIDE, ["full rank"]))
def test_wide_factors_against_the_oracle_in_any_chunks(name):
    table = WIDE[name]
    problem = problem_of(*table, prior=["g(20)"], max_size=1000)
    oracle = oracle_of(*table, max_size=1000)
    assert order.all_by_lapack(problem)
    for chunk_bits in None, 1:
        assert_averages(full(problem, chunk_bits), oracle)


@pytest.mark.parametrize("kind", sweep(KINDS, ["factors", "wide"]))
def test_every_kind_of_table_with_every_block_exported(kind, monkeypatch):
    export_every_block(monkeypatch)
    monkeypatch.setattr(enumerator, "EXPORT_CAPACITY", (1, 5))
    table = sample(kind, 0, 8)
    space = {"products": {"heredity": "strong"}, "factors": {"max_size": 3}}.get(kind, {})
    space = {"max_size": 8} | space
    problem = problem_of(*table, **PAIRS, **space)
    assert_averages(full(problem, 6), oracle_of(*table, **space))


def test_a_tolerance_averages_the_same_models_either_way(monkeypatch):
    problem = problem_of(*sample("factors", 0, 16, n=200), tolerance=1e-2)
    by_recursion = solve(problem)
    export_every_block(monkeypatch)
    by_lapack = solve(problem)
    assert by_recursion.evaluated.sum() == by_lapack.evaluated.sum() < 2**16
    assert_allclose(by_lapack.averages.mean, by_recursion.averages.mean, atol=1e-12)
    assert_allclose(by_lapack.averages.covariance, by_recursion.averages.covariance, atol=1e-12)


def test_saturated_models_share_their_fits(monkeypatch):
    counts, fits = [], lapack_fallback.LapackFallback.fits
    monkeypatch.setattr(
        lapack_fallback.LapackFallback,
        "fits",
        lambda *given: (counts.append(1) or each for each in fits(*given)),
    )
    total = solve(problem_of(*with_factors(50, [30] * 5, numbers=7), max_size=1000))
    assert total.evaluated.sum() == 2**12
    assert 0 < len(counts) < 2**9


@pytest.mark.parametrize(("bits", "tie"), sweep(product([20, 26], ["copy", "sum"]), [(26, "sum")]))
def test_dependent_models_that_are_also_nearly_singular(bits, tie):
    """A near copy may cost its condition number, and not the square. The numbers are exact."""
    rng = np.random.default_rng(0)
    *blocks, apart = rng.integers(-99, 99, size=(7, 20)) / 64
    blocks[1] = blocks[0] + apart / 2**bits
    blocks[4] = blocks[2] + blocks[3] * (tie == "sum")
    y = blocks[0] + blocks[3] + rng.normal(size=20)
    problem = problem_of(blocks, y, prior=["g(20)"])
    expected = oracle_of(blocks, y, digits=50).posterior("g(20)").average()
    sd, close = expected.sd[1:], 1e-15 * 2**bits
    own, unit = (
        solve(problem).averages,
        problem.regression.lengths[-1] / problem.regression.lengths[:-1],
    )
    summed = own.mean[0] * unit, np.sqrt(own.covariance[0].diagonal()) * unit
    reported = full(problem).coefficients[["mean", "sd"]][1:].to_numpy().T
    for found_mean, found_sd in summed, reported:
        assert_allclose(found_sd, sd, rtol=close)
        assert_allclose((found_mean - expected.mean[1:]) / sd, 0, atol=close)
