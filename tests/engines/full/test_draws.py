"""The draws of the exponential race, and the coefficients that every run has from them."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import clusterbf as cbf
from clusterbf.engines.common.partial import merge
from clusterbf.engines.full.enumerator import FullEnumerator
from clusterbf.engines.full.planner import make_plan
from clusterbf.problem import exact_averages
from tests.builders import (
    enumerate_all,
    fit,
    oracle_of,
    planted_table,
    problem_of,
    reloaded,
    sample,
    table,
)
from tests.closeness import assert_allclose
from tests.engines.sweeps import sweep

LIMITS = {"products": {"heredity": "strong"}, "wide": {"max_size": 9}, "factors": {"max_size": 4}}


@pytest.mark.parametrize(
    ("kind", "specialised"),
    sweep(product(["correlated", "copies", *LIMITS], [False, True]), [("factors", True)]),
)
def test_they_are_independent_draws_from_each_pair_s_posterior(kind, specialised):
    data, limits = sample(kind, 2, p=9, signal=0.3), LIMITS.get(kind, {})
    pairs = {"prior": ["robust", "tess1"], "model_prior": ["scott-berger", "uniform"]}
    problem = problem_of(*data, average=False, **pairs, **limits)
    draws = enumerate_all(replace(make_plan(problem), specialised=specialised, draws=20_000)).draws
    oracle = oracle_of(*data, **limits)
    for pair, (prior, model_prior) in enumerate(problem.pairs):
        ranked = oracle.posterior(prior.name, model_prior.name).ranked
        drawn = draws.model[draws.pair == pair].tolist()
        for some in drawn, drawn[:2000]:
            counts, expected = Counter(some), np.array([m.probability for m in ranked]) * len(some)
            seen, often = np.array([counts[m.index] for m in ranked]), expected > 8
            assert seen.sum() == len(some)
            cells = (np.append(each[often], each[~often].sum() + 1e-9) for each in (seen, expected))
            assert stats.chisquare(*cells).pvalue > 1e-4


def test_they_do_not_depend_on_the_order_of_the_chunks_or_on_hints():
    problem = problem_of(*sample("factors", 1, p=17), average=False, top=50)
    plan = replace(make_plan(problem, 14), specialised=True)
    enumerator, hinted = FullEnumerator(plan), enumerate_all(plan)
    alone = merge(
        plan, [enumerator.enumerate_chunk(chunk) for chunk in reversed(range(plan.chunks))]
    )
    assert len(hinted.draws.model) == plan.draws
    assert_array_equal(alone.draws.model, hinted.draws.model)


@pytest.mark.slow
def test_a_stored_result_draws_without_the_kernel(tmp_path):
    fit(table(), out=tmp_path / "r.h5", average=False)
    script = """
import sys, clusterbf as cbf
result = cbf.load(sys.argv[1])
print(len(result.draws()), len(result.intervals()), "numba" in sys.modules)
"""
    said = subprocess.check_output([sys.executable, "-c", script, tmp_path / "r.h5"], text=True)
    assert said == "4000 6 False\n"


def test_another_seed_gives_new_models():
    result = fit(planted_table(40, np.zeros(20)), model_prior="uniform", average=False)
    first, second = ({*map(tuple, result.draws(seed=s).models.to_numpy())} for s in (0, 1))
    assert len(first & second) < len(first) / 2


@cache
def large_table():
    data = planted_table(120, np.resize([0, 0.2, 0, 0.7, 0], 25), seed=3)
    return data.assign(x4=[f"level {row % 24}" for row in range(120)])


def assert_near(found, exact):
    ours, true = found.coefficients, exact.coefficients
    assert not true["mean_se"].any()
    assert_allclose(ours["mean"] / true["sd"], true["mean"] / true["sd"], atol=0.02)
    assert_allclose(ours["sd"], true["sd"], rtol=0.05)
    assert (np.abs(ours["mean"] - true["mean"]) < 6 * ours["mean_se"]).all()
    assert_allclose(found.joint_inclusion, exact.joint_inclusion, atol=0.01)


@cache
def exactly_averaged(max_size):
    return fit(large_table(), average=True, max_size=max_size)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"tolerance": 1e-9}, {"max_size": 16}])
def test_a_large_run_has_coefficients_by_default(options, tmp_path):
    data = large_table()
    found, exact = (
        reloaded(fit(data, **options), tmp_path),
        exactly_averaged(options.get("max_size")),
    )
    assert found.models > 2**24
    assert exact.inclusion["x4"] < 1e-9
    assert_near(found, exact)
    assert "from draws" in found.summary()
    assert "from draws" not in exact.summary()
    assert_allclose(
        found.predict(data[:9]).iloc[:, :2], exact.predict(data[:9]).iloc[:, :2], atol=0.02
    )


@pytest.mark.parametrize("p", [14, 70], ids=["full", "capped"])
def test_either_engine_has_coefficients_from_its_draws(p, monkeypatch):
    data = planted_table(80, np.resize([0, 0.2, 0, 0.7, 0, 0, 0], p))
    exact = fit(data, max_size=3)
    monkeypatch.setattr(exact_averages, "MAX_MODELS", 0)
    assert_near(fit(data, max_size=3), exact)


def test_a_note_says_where_draws_miss_vast_variances(monkeypatch):
    monkeypatch.setattr(exact_averages, "MAX_MODELS", 0)
    data = planted_table(10, np.ones(12))
    for options, said in ({"max_size": 12}, True), ({}, False):
        assert ("far too small" in " ".join(fit(data, **options).notes)) == said


def test_a_result_without_coefficients_is_not_mistaken_for_one_with(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(exact_averages, "MAX_MODELS", 0)
    fit(table(), out=tmp_path / "r.h5", average=False)
    assert not cbf.fit("y ~ .", table(), out=tmp_path / "r.h5").averaged
    assert "already holds this analysis, without coefficients" in capsys.readouterr().err
    assert fit(table(), out=tmp_path / "r.h5", force=True).averaged
