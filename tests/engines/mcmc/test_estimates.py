"""The sampler against exact answers, within its own errors."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf.engines.full.job import FullEnumeration
from clusterbf.engines.full.planner import make_plan
from clusterbf.engines.mcmc import independence_moves, moves, normalizer, running, tuning
from clusterbf.engines.mcmc.chain import Chain
from clusterbf.engines.mcmc.ranking import nothing_known
from clusterbf.engines.mcmc.rules import Prepared, Rules
from tests.builders import (
    JOBS,
    fit,
    job_options,
    planted_table,
    problem_of,
    reference,
    regression,
    reloaded,
    sample,
    sampled,
    table,
    walk_all,
)
from tests.closeness import assert_allclose
from tests.comparing import assert_within_errors, errors_in_se
from tests.engines.mcmc.blocks import hard_problem


def walked(problem):
    plan = make_plan(problem)
    return FullEnumeration(plan).finish(walk_all(plan))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("together", {"prior": "zellner-siow"}),
        ("copies", {"model_prior": "uniform"}),
        ("factors", {"max_size": 4, "prior": "eb-local", "model_prior": {"x3": 0.9, "x5": 0.01}}),
        ("wide", {}),
        ("wide", {"max_size": 14, "prior": "hyper-g"}),
        ("products", {"heredity": "strong", "prior": "tess1"}),
        ("plain", {"model_prior": [0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]}),
    ],
)
def test_all_that_the_walk_has(kind, options):
    problem = problem_of(*sample(kind, 0, 14, signal=0.3), average=False, top=10, **options)
    found, exact = sampled(problem), walked(problem)
    assert_within_errors(found, exact)
    assert_allclose(found.dimension, exact.dimension, atol=0.03)
    assert found.saturated_probability == pytest.approx(exact.saturated_probability, abs=0.03)
    assert found.top_models["terms"].tolist() == exact.top_models["terms"].tolist()


def test_terms_that_are_only_proposed_and_surveyed(monkeypatch):
    monkeypatch.setattr(moves, "ALL_ACTIVE", 2)
    monkeypatch.setattr(moves, "_FEWEST_ACTIVE", 2)
    monkeypatch.setattr(moves, "_MOST_ACTIVE", 2)
    monkeypatch.setattr(moves, "between", lambda modes: modes[:0])
    actives, run = [], running.run_chain
    monkeypatch.setattr(
        running, "run_chain", lambda *a: actives.append(a[2].scan.active) or run(*a)
    )
    X, y = regression(80, 20, shared=0, effects=np.r_[1, 0.3, np.zeros(18)])
    problem = problem_of(list(X.T), y, average=False)
    assert_within_errors(sampled(problem, 0.01), walked(problem))
    assert len(actives[-1]) < 10


def test_the_top_models_include_those_that_no_chain_enters():
    blocks, noise, _ = sample("plain", 1, 12)
    y = blocks[0] + blocks[3] + 1e-7 * noise
    problem = problem_of(blocks, y, prior="g(1e15)", average=False, top=10)
    found, exact = sampled(problem).top_models, walked(problem).top_models
    assert exact["probability"][9] < 1e-6
    assert found["terms"].tolist() == exact["terms"].tolist()
    assert_allclose(found["probability"], exact["probability"], rtol=1e-4)


def test_the_normaliser_where_no_small_set_of_models_holds_much():
    options = {"model_prior": "uniform", "prior": "g(1)", "average": False}
    problem = problem_of(*sample("plain", 1, 26, signal=0), **options)
    found = sampled(problem, 0.002)
    assert found.top_models["probability"].sum() < normalizer._ENOUGH / 5
    assert_within_errors(found, walked(problem))
    assert found.log_normalizer_se < 0.05


@pytest.mark.parametrize("ladder", [False, True])
def test_leaps_to_the_largest_models_keep_the_posterior(monkeypatch, ladder):
    monkeypatch.setattr(normalizer, "_ENOUGH", ladder)
    turns, with_leaps = [], running._with_leaps
    monkeypatch.setattr(running, "_with_leaps", lambda *a: turns.append(a[4]) or with_leaps(*a))
    X, y = regression(16, 22, 1, shared=0, effects=np.r_[1.5, np.zeros(21)])
    problem = problem_of(list(X.T), y, average=False)
    found, exact = sampled(problem), walked(problem)
    assert (max(turns) > 0) == ladder
    assert exact.dimension[8:].sum() > 0.1
    assert_within_errors(found, exact)
    assert found.dimension[8:].sum() == pytest.approx(exact.dimension[8:].sum(), abs=0.03)


def test_large_models_that_no_chain_reaches_are_a_doubt(monkeypatch):
    monkeypatch.setattr(
        independence_moves, "random_masses", lambda problem, *_: np.r_[np.zeros(30), 1e3]
    )
    monkeypatch.setattr(running, "_with_leaps", lambda chain, _, scans, *__: chain.run(scans, 4))
    found = fit(planted_table(400, np.r_[1, np.zeros(29)]), method="sample", precision=0.01)
    assert not found.converged
    assert "no chain reached" in found.summary(200)


def test_a_normaliser_that_no_scan_finds_gets_a_ladder(monkeypatch):
    ladders, choose = [np.zeros(0)] * 2, normalizer.choose_ladder
    monkeypatch.setattr(
        normalizer, "choose_ladder", lambda *a: ladders.pop() if ladders else choose(*a)
    )
    data = planted_table(200, np.zeros(60), shared=0)
    found = fit(
        data, prior="g(1e-9)", model_prior="uniform", method="sample", precision=0.05, average=False
    )
    assert found.converged
    assert abs(found.log_normalizer) < 5 * found.log_normalizer_se < 2.5


def test_stuck_chains_are_disputed_even_where_copies_halve_the_probabilities():
    stuck = np.resize([0.0, 0.5], 64)
    mixing = np.random.default_rng(0).binomial(50, 0.25, 64) / 50
    assert tuning._is_disputed(np.column_stack([stuck, mixing])).tolist() == [True, False]


@cache
def hard(p):
    return hard_problem(p)


def of_hard(p, seed, precision=0.005):
    options = {"prior": "unit-information", "average": False, "quiet": True}
    options["model_prior"] = "scott-berger"
    return cbf.fit_arrays(hard(p).X, hard(p).y, precision=precision, seed=seed, **options)


def test_errors_are_honest_with_near_copies_a_hidden_pair_and_two_far_modes():
    exact, errors = hard(200), []
    for seed in range(4):
        assert_within_errors(found := of_hard(200, seed), exact)
        errors.append(np.abs(found.inclusion - exact.inclusion) / found.inclusion_se)
    assert np.mean(np.array(errors) < 2) > 0.9
    assert np.mean(np.square(errors)) > 0.4


def test_the_same_among_more_terms_than_a_scan_has():
    assert_within_errors(of_hard(504, 0), hard(504))


def test_chains_that_stay_in_different_modes_say_so_first(monkeypatch):
    monkeypatch.setattr(moves, "between", lambda modes: modes[:0])
    monkeypatch.setattr(tuning, "_MOST_QUARRELS", 1)
    monkeypatch.setattr(tuning, "_MOST_GROWTH", 1)
    found = of_hard(200, 0, precision=0.1)
    assert not found.converged
    assert "chains disagree" in found.summary(200)[:200]


def test_a_budget_that_runs_out_says_so_first(monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "BUDGET_SECONDS", 0.2)
    options = job_options("growth")
    found = reloaded(fit(options.pop("data"), **options, method="sample", average=False), tmp_path)
    exact = pd.read_csv(JOBS / "growth_inclusion.csv", index_col=0)["exact"][list(found.terms)]
    assert not found.converged
    assert "budget" in found.summary(200)[:200]
    assert found.inclusion_se.max() > 0.001
    assert errors_in_se(found, exact.to_numpy()).max() < 5


def test_sdm_against_a_long_gibbs_run():
    options = job_options("sdm")
    found = fit(options.pop("data"), **options, precision=0.003, average=False)
    assert (found.method, len(found.terms)) == ("sample", 67)
    for (prior, model_prior), rows in reference("sdm_mcmc.csv").groupby(["prior", "model_prior"]):
        seen, rows = found.under(prior, model_prior), rows.set_index("term")
        both = np.hypot(seen.inclusion_se, rows["standard_error"])
        assert seen.converged
        assert (abs(seen.inclusion - rows["inclusion"]) / both).max() < 5


def test_an_exact_fit_is_refused_with_its_terms():
    data = planted_table(100, np.zeros(80))
    with pytest.raises(cbf.InputError, match="fitted exactly by x3, x70, so"):
        fit(data.assign(y=data.x3 - 2 * data.x70))


def test_an_exact_fit_that_chance_explains_is_not():
    X, _ = regression(24, 400, shared=0, effects=np.zeros(400))
    problem = problem_of(list(X.T), X[:, :20] @ np.linspace(1, 2, 20))
    rules = Rules(problem, 0)
    prepared = Prepared(problem, moves.trial_scan(problem, np.arange(20), 1), nothing_known())
    chain = Chain(rules, prepared, np.arange(20), np.random.default_rng(0), np.zeros(1, np.int64))
    assert problem.space.log_counts[20] > 1.5 * np.log(1e24) - np.log(1e3) - 1
    assert len(chain.quench()) == 20


@pytest.fixture(scope="module")
def both():
    data = table(60, 14).assign(f=np.resize(list("abc"), 60), w=np.linspace(1, 3, 60))
    options = {"weights": "w", "prior": ["robust", "bic"], "top": 20}
    return data, fit(data, method="sample", precision=0.003, **options), fit(data, **options)


def test_coefficients_and_predictions_after_loading(both, tmp_path):
    data, found, exact = both
    found = reloaded(found, tmp_path)
    assert found.to_dict() == both[1].to_dict()
    for pair in exact.pairs:
        assert_within_errors(found.under(*pair), exact.under(*pair))
    ours, theirs = found.coefficients, exact.coefficients
    assert (abs(ours["mean"] - theirs["mean"]) < 5 * ours["mean_se"]).all()
    assert_allclose(ours["sd"], theirs["sd"], rtol=0.05)
    assert_allclose(found.joint_inclusion, exact.joint_inclusion, atol=0.02)
    assert_allclose(found.draws().models.mean(), exact.inclusion, atol=0.04)
    ours, theirs = (each.predict(data, weights="w").iloc[:, :4] for each in (found, exact))
    assert (abs(ours - theirs).max(axis=1) < 0.1 * theirs["sd"]).all()


@pytest.mark.parametrize("model_prior", ["beta-binomial(1, 4)", "bernoulli(0.2)"])
def test_another_model_prior_by_reweighting(both, model_prior):
    found, exact = (each.under(model_prior=model_prior) for each in both[1:])
    assert errors_in_se(found, exact.inclusion.to_numpy()).max() < 5
    assert abs(found.log_normalizer - exact.log_normalizer) < 5 * found.log_normalizer_se
    assert found.inclusion_se.max() < 0.02
    assert found.top_models["terms"][0] == exact.top_models["terms"][0]


def test_reweighting_finds_a_best_model_that_was_not_kept():
    data, options = (
        planted_table(100, [2, 0.5, 0, 0], seed=6, shared=0),
        {"top": 1, "average": False},
    )
    found = fit(data, model_prior="uniform", method="sample", precision=0.01, **options)
    best = fit(data, model_prior="bernoulli(0.2)", **options).top_models["terms"][0]
    assert best == found.under(model_prior="bernoulli(0.2)").top_models["terms"][0]
    assert best != found.top_models["terms"][0]


def test_a_model_prior_that_the_draws_cannot_serve_is_refused(both):
    with pytest.raises(cbf.InputError, match=r"seldom met.*run again"):
        both[1].under(model_prior="bernoulli(0.95)")
