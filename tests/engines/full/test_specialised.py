"""Windows, Cholesky updates and unrolled code, against the tables and rotations of a small run.

`test_enumerator` holds those to the oracle.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clusterbf.engines.common import windows
from clusterbf.engines.full.enumerator import FullEnumerator
from clusterbf.engines.full.planner import make_plan
from clusterbf.kernel.common.arrays import NEXT
from tests.builders import enumerate_all, factor, oracle_of, posteriors, problem_of, sample
from tests.closeness import assert_allclose
from tests.engines.sweeps import sweep


def both_ways(data, **settings):
    plan = replace(make_plan(problem_of(*data, **{"average": False} | settings)), draws=16)
    assert not plan.specialised
    return replace(plan, specialised=True), enumerate_all(plan)


def assert_same_in_every_size(found, plain, error):
    held = plain.total > 0
    unit = np.exp(found.scale[held] - plain.scale[held]) / plain.total[held]
    assert_allclose(found.total[held] * unit, 1, rtol=error)
    share = plain.inclusion[held] / plain.total[held, None]
    assert_allclose(found.inclusion[held] * unit[:, None], share, rtol=0, atol=error)
    assert_array_equal(found.evaluated, plain.evaluated)
    assert_allclose(found.top.score, plain.top.score, rtol=1e-12, atol=100 * error)


PRIORS = ["robust", "hyper-g-n", "bric", "eb-local", "bic", "tess2"]


@pytest.mark.parametrize(
    ("prior", "n"), sweep(product(PRIORS, [50, 200, 100_000]), [("robust", 100_000), ("tess2", 50)])
)
def test_windows_agree_with_tables_in_every_size(prior, n, monkeypatch):
    """With poor incumbents, better models overshoot the windows."""
    monkeypatch.setattr(windows, "LINKED_FROM", 0)
    plan, plain = both_ways(sample("correlated", 3, 18, n), prior=prior)
    fitted = FullEnumerator(plan).weights.windows
    assert len(fitted) >= 9
    assert np.isfinite(fitted[:, NEXT]).any() == (prior != "tess2")
    for each in plan, replace(plan, incumbents=2 ** np.arange(19) - 1):
        found = enumerate_all(each)
        assert_same_in_every_size(found, plain, 3e-11 + 2e-14 * n)
        assert_array_equal(found.top.model, plain.top.model)


@pytest.mark.parametrize("top", [1, 30_000])
def test_negligible_models_still_enter_a_long_top(top):
    by_term = f"bernoulli({', '.join(map(str, np.linspace(0.01, 0.9, 17)))})"
    settings = {"prior": ["robust", "tess1"], "model_prior": ["uniform", by_term], "top": top}
    plan, plain = both_ways(sample("plain", 1, 17, 400, signal=3), **settings)
    negligible = FullEnumerator(plan).weights.negligible[0]
    assert top == 1 or plain.top.log_bayes_factor[top - 1] < negligible[8:12].min()
    found = enumerate_all(plan)
    assert_same_in_every_size(found, plain, 1e-10)
    assert_array_equal(found.top.model, plain.top.model)


@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize("noise", [1, 1e-6])
def test_cross_products_are_not_used_where_they_would_lose_digits(gap, noise):
    rng = np.random.default_rng(2)
    columns = rng.normal(size=(16, 80))
    columns[1::2] = columns[::2] + gap * columns[1::2]
    y = (columns[15] - columns[14]) / gap + columns[0] + noise * rng.normal(size=80)
    plan, plain = both_ways((list(columns), y), top=5000)
    assert_same_in_every_size(
        enumerate_all(replace(plan, order=plan.order[::-1])), plain, 1e-10 + 1e-13 / gap / noise
    )


@pytest.mark.parametrize("seed", sweep(range(4), [0]))
def test_blocks_of_dependent_columns_take_each_model_s_own_rank(seed):
    """Few rows of zeros and ones have many small dependencies."""
    rng = np.random.default_rng(seed)
    blocks = [*rng.permuted(np.tile([0.0, 0, 0, 0, 1, 1, 1], (9, 1)), axis=1), factor(rng, 7, 3)]
    data = blocks, rng.normal(size=7)
    priors = {"prior": ["robust", "tess1"], "model_prior": "scott-berger"}
    problem = problem_of(*data, max_size=10, average=False, top="all", **priors)
    total = enumerate_all(replace(make_plan(problem), specialised=True, deepest=8))
    true = oracle_of(*data, max_size=10).posterior()
    ours = posteriors(problem, total)[0]
    assert_allclose(ours.inclusion, true.inclusion, atol=1e-10)
    assert ours.saturated == pytest.approx(true.saturated, abs=1e-10)
    scores = np.exp(total.top.score[total.top.pair == 0] - ours.log_normalizer)
    assert_allclose(scores, [model.probability for model in true.ranked], rtol=1e-8)


@pytest.mark.parametrize(
    ("kind", "n", "signal"),
    [("correlated", 60, 1), ("plain", 400, 1), ("plain", 2000, 5), ("factors", 200, 1)],
)
@pytest.mark.parametrize("prior", sweep(["robust", "bric", "bic"], ["robust"]))
def test_exact_averages_keep_the_digits_of_their_smallest_sums(prior, kind, n, signal):
    settings = {"prior": prior, "model_prior": ["uniform", "scott-berger"], "average": True}
    plan, plain = both_ways(sample(kind, 4, 16, n, signal), **settings)
    found, true = enumerate_all(plan).averages, plain.averages
    for name in "both", "only":
        assert_allclose(getattr(found, name), getattr(true, name), rtol=1e-9, atol=1e-240)
    sd = np.sqrt(np.diagonal(true.covariance, axis1=1, axis2=2))
    assert_allclose(found.mean / sd, true.mean / sd, rtol=1e-9, atol=1e-9)
    scale = sd[:, :, None] * sd[:, None]
    assert_allclose(found.covariance / scale, true.covariance / scale, atol=1e-8)
    assert_allclose(found.noise, true.noise, rtol=1e-9)
