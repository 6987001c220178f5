"""Whole capped runs, with more terms than the full engine takes: files, draws and resumes."""

import math
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import chisquare

from clusterbf.analysis import pipeline
from clusterbf.cli.progress import progress_of
from clusterbf.engines.capped.cost import nominal_seconds
from clusterbf.engines.capped.enumerator import CappedEnumerator
from clusterbf.engines.capped.job import CappedEnumeration
from clusterbf.engines.capped.plan import LANES
from clusterbf.engines.capped.planner import make_plan
from clusterbf.engines.choice import CAPPED, engine_for
from clusterbf.engines.common.enumerator import Hint
from clusterbf.engines.common.exponential_race import DRAWS
from clusterbf.errors import InputError, RunError
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.problem import regression as sizes
from tests.builders import (
    MODEL_PRIORS,
    carry_out,
    fit,
    frame,
    planted_table,
    problem_of,
    regression,
    reloaded,
    sample,
    table_oracle,
)
from tests.closeness import assert_allclose
from tests.comparing import assert_matches, assert_same
from tests.engines.capped.ways import capped, full
from tests.engines.sweeps import sweep

OPTIONS = {"max_size": 3, "model_prior": MODEL_PRIORS, "chunk_bits": 13}


def table(p=70, n=50):
    return planted_table(n, np.r_[1.5, np.zeros(p - 2), -1])


@cache
def answer():
    return fit(table(), **OPTIONS, workers=1)


def assert_the_answer(result):
    assert_same(result, answer(), 1e-12)
    assert list(result.top_models["terms"]) == list(answer().top_models["terms"])
    assert_allclose(result.covariance, answer().covariance, rtol=0, atol=1e-12)
    for drawn, expected in zip(
        *(each.estimate.record.draws for each in (result, answer())), strict=True
    ):
        assert_array_equal(drawn.positions, expected.positions)


def test_a_plan_fills_the_kernels_lanes():
    assert LANES == WIDTH


@pytest.mark.slow
def test_more_terms_than_an_index_holds(tmp_path):
    data = table(66, 20)
    result = reloaded(fit(data, max_size=2, model_prior=MODEL_PRIORS, workers=1), tmp_path)
    oracle = table_oracle(data, max_size=2)
    assert_matches(result, oracle, ["robust"])
    expected = oracle.posterior("robust", "scott-berger").average()
    assert_allclose(result.coefficients["sd"], expected.sd, 1e-8)
    assert result.predict(data[:2], count=200).notna().all(axis=None)


@pytest.mark.slow
def test_a_large_result_keeps_the_columns_that_it_needs(tmp_path, monkeypatch):
    X, y = regression(60, 600, effects=np.r_[2, np.zeros(598), -2])
    data = frame(X, y)
    result = reloaded(fit(data, max_size=2, top=20, workers=1), tmp_path)
    assert len(result.problem.regression.held) < 100
    assert result.median_model == ("x1", "x600")
    assert len(result.draws(DRAWS + 10).coefficients) == DRAWS + 10
    found = result.coefficients
    monkeypatch.setattr(sizes, "MAX_PAIRWISE_COLUMNS", 600)
    expected = fit(data, max_size=2, top=20, workers=1)
    assert_same(result, expected, 1e-10)
    table = expected.coefficients
    assert np.all(np.abs(found["mean"] - table["mean"]) <= 0.05 * table["sd"])


@pytest.mark.parametrize("backend", ["threads", pytest.param("dask", marks=pytest.mark.cluster)])
def test_workers_change_nothing(backend):
    assert_the_answer(fit(table(), **OPTIONS, backend=backend, workers=2))


@pytest.mark.parametrize("share", sweep([0.6, 1.5], [1.5]))
def test_a_run_resumes_in_either_round(share, tmp_path, monkeypatch):
    out, chunks, done = tmp_path / "out.h5", answer().estimate.record.chunks, []
    compute = CappedEnumerator.compute

    def counted(self, some, *rest):
        if len(done) >= most:
            raise OSError("the machine is gone")
        done.extend(some)
        return compute(self, some, *rest)

    monkeypatch.setattr(CappedEnumerator, "compute", counted)
    most = share * chunks
    with pytest.raises(OSError, match="gone"):
        fit(table(), **OPTIONS, workers=1, out=out)
    assert progress_of(out)[2] == {"models": answer().models}
    most = math.inf
    assert_the_answer(fit(table(), **OPTIONS, workers=1, out=out))
    assert len(done) == 2 * chunks
    assert progress_of(out)[0].chunks == chunks


@pytest.mark.parametrize("count", sweep([DRAWS, 3 * DRAWS], [DRAWS]))
@pytest.mark.parametrize(("kind", "average"), [("plain", False), ("copies", True)])
def test_draws_follow_the_posterior(kind, average, count):
    """New draws do, and so do their first few."""
    blocks, y, _ = sample(kind, 2, 12, signal=0.3)
    options = {"max_size": 5, "top": "all", "average": average, "model_prior": MODEL_PRIORS}
    result = capped(problem_of(blocks, y, **options), 7).under(model_prior="uniform")
    drawn = list(result.estimate.draw_models(1, count, np.random.default_rng(0), 2))
    place = {model: at for at, model in enumerate(result.view.top.models)}
    for some in drawn, drawn[:2000]:
        expected = result.top_models["probability"].to_numpy() * len(some)
        cell = np.minimum(np.arange(len(expected)), np.count_nonzero(expected > 10))
        found = np.bincount(cell[[place[model] for model in some]])
        assert len(found) > 20
        assert chisquare(found, np.bincount(cell, expected)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("response", "named"), [("x5", "x5,"), ("x3 + x64", "x3, x64,"), ("1e4 * (x8 - x9)", "x8, x9,")]
)
def test_an_exact_fit_is_refused(response, named):
    """The forward search can't find the last, whose terms matter only together."""
    data = table()
    data["x9"] = data["x8"] + 1e-2 * data["y"]
    with pytest.raises(InputError, match=f"fitted exactly by {named} so"):
        fit(data.assign(y=data.eval(response)), max_size=3, workers=1)


def test_an_exact_fit_above_the_cap_is_no_obstacle():
    data = table()
    result = fit(data.assign(y=data.eval("x1 + x2 + x3")), max_size=2, workers=1)
    assert set(result.top_models["terms"][0]) < {"x1", "x2", "x3"}


def test_a_tolerance_prunes_nothing():
    result = fit(table(), **OPTIONS, tolerance=1e-3, workers=1)
    assert_same(result, answer(), 1e-12)
    assert result.omitted_mass_bound == 0
    assert not any("skipped" in note for note in result.notes)


def test_a_chunk_that_is_lost_is_noticed():
    plan = make_plan(answer().problem, 12)
    with pytest.raises(RunError, match="count of models"):
        carry_out(CappedEnumeration(replace(plan, ranges=plan.ranges[1:], work=plan.work[1:])))


def test_a_chunk_stops_when_told():
    assert (
        CappedEnumerator(make_plan(answer().problem)).enumerate_chunk(0, stop=np.ones(1, np.int64))
        is None
    )


def test_a_partial_has_only_its_own_terms():
    X, y = regression(12, 20_000)
    plan = make_plan(problem_of(list(X.T), y, max_size=2, top=5, average=False), 20)
    part = CappedEnumerator(plan).enumerate_chunk(0, Hint(*np.full((2, 1), np.inf)))
    assert part.evaluated[2] > 10**5
    assert len(pickle.dumps(part)) < 10**5


def test_it_is_taken_where_it_is_needed_or_clearly_faster():
    def problem(p, n=100, **settings):
        X, y = regression(n, p)
        return problem_of(list(X.T), y, **settings)

    assert engine_for(problem(63, max_size=1)) is CAPPED
    assert engine_for(problem(62, max_size=8)) is CAPPED
    assert engine_for(problem(62, max_size=8, tolerance=1e-6)) is not CAPPED
    assert engine_for(problem(62, max_size=2)) is not CAPPED
    assert engine_for(problem(36)) is not CAPPED
    assert nominal_seconds(problem(62, max_size=7)) < nominal_seconds(problem(62, max_size=8))
    assert nominal_seconds(problem(1100, n=1200)) == math.inf


def test_a_product_without_its_margin():
    """Its reported coefficients need the probabilities of sets of terms."""
    data = table(4).assign(f=np.resize(list("abc"), 50))
    make_problem, _ = pipeline.prepare(
        {"formula": "y ~ x0*f + x1*f + x3", "data": data, "max_size": 4}
    )
    problem = make_problem()
    assert len(problem.reported.sets)
    tables = (way(problem).coefficients.astype(float) for way in (capped, full))
    assert_allclose(*tables, rtol=1e-8)
