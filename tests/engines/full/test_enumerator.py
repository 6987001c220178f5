"""The full enumeration against the oracle, and under other chunks and depths of blocks."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clusterbf.engines.common.partial import check_complete, empty, merge
from clusterbf.engines.full.enumerator import FullEnumerator
from clusterbf.engines.full.planner import make_plan
from clusterbf.errors import InputError, RunError
from tests.builders import KINDS, enumerate_all, oracle_of, posteriors, problem_of, sample, solve
from tests.closeness import assert_allclose
from tests.comparing import assert_moments, assert_same_sums
from tests.engines.sweeps import sweep

PRIORS = ["robust", "tess2", "zellner-siow", "eb-local", "bic"]


def restrictions(kind):
    if kind == "products":
        return [{"heredity": "strong"}, {"heredity": "weak"}, {"heredity": "weak", "max_size": 4}]
    if kind == "wide":
        return [{"max_size": 14}, {}, {"max_size": 3}]
    return [{}, {"max_size": 3}]


CASES = [(kind, limits) for kind in KINDS for limits in restrictions(kind)]


@pytest.mark.parametrize(
    ("kind", "limits"),
    sweep(CASES, [("products", {"heredity": "strong"}), ("copies", {"max_size": 3})]),
)
def test_blocks_of_every_depth_agree_with_the_oracle(kind, limits):
    """Only TESS has code of its own. The other priors differ in their tables alone."""
    data = sample(kind, 1, p=9)
    oracle, q = oracle_of(*data, **limits), np.linspace(0.1, 0.8, 9)
    by_term = f"bernoulli({', '.join(map(str, q))})"
    priors = PRIORS if kind == "factors" else PRIORS[:2]
    expected = [oracle.posterior(a, b) for a in priors for b in ("scott-berger", by_term)]
    moments = {pair: expected[pair].average() for pair in (0, 3)}
    for average in (False, True):
        settings = {"prior": priors, "model_prior": ["scott-berger", by_term], "average": average}
        problem = problem_of(*data, top=20, **settings, **limits)
        plan = replace(make_plan(problem), draws=16)
        most = {"products": 5, "copies": 3 if average else 9, "wide": 0 if average else 9}
        shapes = {(0, False), (min(2, plan.deepest), False)}
        for deepest, specialised in shapes | {
            (most.get(kind, 9), specialised) for specialised in (False, True)
        }:
            total = enumerate_all(replace(plan, deepest=deepest, specialised=specialised))
            for pair, (ours, true) in enumerate(
                zip(posteriors(problem, total), expected, strict=True)
            ):
                assert_allclose(ours.inclusion, true.inclusion, atol=1e-10)
                assert_allclose(
                    ours.dimension, true.dimension[: problem.space.max_size + 1], atol=1e-10
                )
                assert ours.saturated == pytest.approx(true.saturated, abs=1e-10)
                assert ours.log_normalizer == pytest.approx(true.log_normalizer, abs=1e-9)
                top = np.exp(total.top.score[total.top.pair == pair] - ours.log_normalizer)
                assert_allclose(top, [model.probability for model in true.ranked[:20]], rtol=1e-8)
                if average:
                    assert_allclose(total.averages.both[pair], true.joint, atol=1e-10)
                if average and pair in moments:
                    assert_moments(problem, total.averages, pair, moments[pair], 1e-8)


@pytest.mark.parametrize(
    ("kind", "average"), sweep(product(KINDS, [False, True]), [("products", True), ("wide", False)])
)
def test_chunking_changes_nothing(kind, average):
    limits = restrictions(kind)[0]
    settings = {"prior": ["robust", "tess1"], "model_prior": ["uniform", "scott-berger"]}
    problem = problem_of(*sample(kind, 2, p=14), average=average, top=50, **settings, **limits)
    whole, *cuts = (
        enumerate_all(replace(make_plan(problem, bits), draws=16)) for bits in (None, 8, 11)
    )
    for cut in cuts:
        assert len(cut.chunks) > 1
        assert_same_sums(problem, whole, cut, 1e-12)
        if average:
            ours, true = cut.averages, whole.averages
            assert_allclose(ours.mean, true.mean, rtol=1e-10, atol=1e-13)
            assert_allclose(ours.covariance, true.covariance, rtol=1e-9, atol=1e-13)
        if kind not in ("copies", "wide"):
            assert_array_equal(cut.top.model, whole.top.model)


def test_equal_scores_go_to_the_lower_index():
    blocks, y, _ = sample("wide", 4, p=12)
    every = solve(problem_of(blocks, y, model_prior="uniform", top="all", max_size=12)).top
    saturated = np.flatnonzero(every.rank == 9)
    assert np.all(np.diff(every.model[saturated]) > 0)
    top = int(saturated[len(saturated) // 2])
    some = solve(problem_of(blocks, y, model_prior="uniform", top=top, max_size=12), 6).top
    assert_array_equal(some.model, every.model[:top])


def test_the_enumeration_finds_an_exact_fit_that_the_search_missed():
    rng = np.random.default_rng(5)
    blocks = list(rng.normal(size=(10, 30)))
    plan = make_plan(problem_of(blocks, rng.normal(size=30)))
    exact = replace(plan, problem=problem_of(blocks, blocks[2] - blocks[7]))
    with pytest.raises(InputError, match="exactly by x2, x7,"):
        enumerate_all(exact)


def test_an_exact_fit_beyond_the_size_cap_is_no_obstacle():
    blocks = list(np.random.default_rng(6).normal(size=(8, 30)))
    y = blocks[0] + blocks[1] + blocks[2]
    problem = problem_of(blocks, y, max_size=2)
    expected = oracle_of(blocks, y, max_size=2).posterior().inclusion
    assert_allclose(posteriors(problem, solve(problem))[0].inclusion, expected, atol=1e-10)


def test_a_stopped_chunk_gives_nothing_and_spoils_nothing():
    plan = make_plan(problem_of(*sample("plain", 7, p=12)))
    enumerator = FullEnumerator(plan)
    assert enumerator.enumerate_chunk(0, stop=np.ones(1, np.int64)) is None
    assert_array_equal(
        enumerator.enumerate_chunk(0).inclusion, FullEnumerator(plan).enumerate_chunk(0).inclusion
    )


def test_a_chunk_missing_or_twice_or_miscounted_is_refused():
    problem = problem_of(*sample("plain", 8, p=8))
    enumerator = FullEnumerator(make_plan(problem, 6))
    parts = [enumerator.enumerate_chunk(chunk) for chunk in range(4)]
    check_complete(problem, merge(enumerator.plan, [empty(enumerator.plan), *parts]))
    relabelled = replace(parts[0], chunks=np.array([3]))
    for wrong in (parts[1:], [*parts, parts[0]], [*parts[:3], relabelled]):
        with pytest.raises(RunError, match="No result was written"):
            check_complete(problem, merge(enumerator.plan, wrong))
