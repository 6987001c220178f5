"""The sampler against exact answers, within its own errors."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from clusterbf.analysis import pipeline
from clusterbf.engines.mcmc import (
    adaptation,
    convergence,
    groups,
    independence_moves,
    length,
    moves,
    normalizer,
    sampling,
)
from clusterbf.models import Models
from clusterbf.options import Execution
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
)
from tests.closeness import assert_allclose
from tests.comparing import assert_within_errors, errors_in_se
from tests.engines.mcmc.blocks import hard_problem
from tests.engines.mcmc.hidden import in_linkage, only_together


def enumerated(problem):
    return pipeline.solve(lambda: problem, Execution(quiet=True))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        slow("together", {"prior": "zellner-siow"}),
        ("copies", {"model_prior": "uniform"}),
        ("factors", {"max_size": 4, "prior": "eb-local", "model_prior": {"x3": 0.9, "x5": 0.01}}),
        slow("wide", {}),
        slow("wide", {"max_size": 14, "prior": "hyper-g"}),
        slow("products", {"heredity": "strong", "prior": "tess1"}),
        slow("plain", {"model_prior": [0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]}),
    ],
)
def test_it_agrees_with_the_enumeration(kind, options):
    problem = problem_of(*sample(kind, 0, 14, signal=0.3), average=False, top=10, **options)
    found, exact = sampled(problem), enumerated(problem)
    assert_within_errors(found, exact)
    assert_allclose(found.dimension, exact.dimension, atol=0.03)
    assert found.saturated_probability == pytest.approx(exact.saturated_probability, abs=0.03)
    assert found.top_models["terms"].tolist() == exact.top_models["terms"].tolist()


def test_inactive_terms_move_by_metropolis_steps_alone(monkeypatch):
    for name in "ALL_ACTIVE_COLUMNS", "FEWEST_ACTIVE_TERMS", "MOST_ACTIVE_COLUMNS":
        monkeypatch.setattr(moves, name, 1)
    monkeypatch.setattr(groups, "best_groups", lambda *_: Models.of([]))
    monkeypatch.setattr(moves, "mode_differences", lambda modes: modes[:0])
    actives, run_chains = [], sampling.run_chains

    def recorded(target, packed, plan, *others):
        actives.append(plan.schedule.active)
        return run_chains(target, packed, plan, *others)

    monkeypatch.setattr(sampling, "run_chains", recorded)
    X, y = regression(80, 20, shared=0, effects=np.r_[1, 0.3, np.zeros(18)])
    problem = problem_of(list(X.T), y, average=False)
    assert_within_errors(sampled(problem, 0.01), enumerated(problem))
    assert len(actives[-1]) < 10


def test_the_top_models_include_those_that_no_chain_enters():
    blocks, noise, _ = sample("plain", 1, 12)
    y = blocks[0] + blocks[3] + 1e-7 * noise
    problem = problem_of(blocks, y, prior="g(1e15)", average=False, top=10)
    found, exact = sampled(problem).top_models, enumerated(problem).top_models
    assert exact["probability"][9] < 1e-6
    assert found["terms"].tolist() == exact["terms"].tolist()
    assert_allclose(found["probability"], exact["probability"], rtol=1e-4)


@pytest.mark.slow
def test_bridge_sampling_gives_the_normaliser_of_a_diffuse_posterior():
    options = {"model_prior": "uniform", "prior": "g(1)", "average": False}
    problem = problem_of(*sample("plain", 1, 26, signal=0), **options)
    found = sampled(problem, 0.002)
    assert found.top_models["probability"].sum() < normalizer.LEAST_REFERENCE_SHARE / 5
    assert_within_errors(found, enumerated(problem))
    assert found.log_normalizer_se < 0.05


@pytest.mark.parametrize("ladder", [slow(False), True])
def test_independence_moves_keep_the_posterior(monkeypatch, ladder):
    stiffnesses = []

    class Recorded(independence_moves.IndependenceSampler):
        def __init__(self, plan, stiffness):
            stiffnesses.append(stiffness)
            super().__init__(plan, stiffness)

    monkeypatch.setattr(normalizer, "LEAST_REFERENCE_SHARE", ladder)
    monkeypatch.setattr(independence_moves, "IndependenceSampler", Recorded)
    monkeypatch.setattr(independence_moves, "reached_locally", lambda *_: False)
    X, y = regression(16, 22, 1, shared=0, effects=np.r_[1.5, np.zeros(21)])
    problem = problem_of(list(X.T), y, average=False)
    found, exact = sampled(problem), enumerated(problem)
    assert (max(stiffnesses) > 0) == ladder
    assert exact.dimension[8:].sum() > 0.1
    assert_within_errors(found, exact)
    assert found.dimension[8:].sum() == pytest.approx(exact.dimension[8:].sum(), abs=0.03)


def test_large_models_that_no_chain_reaches_get_a_warning(monkeypatch):
    monkeypatch.setattr(
        independence_moves, "random_log_masses", lambda *_: np.r_[np.zeros(30), 1e3]
    )
    monkeypatch.setattr(independence_moves.IndependenceSampler, "step", lambda *_: None)
    data = planted_table(400, np.r_[1, np.zeros(29)])
    found = fit(data, method="sample", precision=0.1, average=False)
    assert not found.converged
    assert "no chain reached" in found.summary(200)


@pytest.mark.slow
def test_a_round_that_never_visits_the_reference_set_is_followed_by_a_ladder(monkeypatch):
    ladders, choose = [np.zeros(0)], normalizer.choose_ladder
    monkeypatch.setattr(
        normalizer, "choose_ladder", lambda *a: ladders.pop() if ladders else choose(*a)
    )
    data = planted_table(60, np.zeros(40), shared=0)
    found = fit(
        data, prior="g(1e-9)", model_prior="uniform", method="sample", precision=0.05, average=False
    )
    assert found.converged and not ladders
    assert abs(found.log_normalizer) < 5 * found.log_normalizer_se < 2.5


def test_stuck_chains_disagree_even_where_copies_halve_the_probabilities():
    stuck = np.resize([0.0, 0.5], 64)
    mixing = np.random.default_rng(0).binomial(50, 0.25, 64) / 50
    assert (convergence.disagreement(np.column_stack([stuck, mixing]), 50) > 1).tolist() == [
        True,
        False,
    ]


@cache
def hard(p):
    return hard_problem(p)


@cache
def of_hard(p, seed, precision=0.005):
    options = {"prior": "unit-information", "average": False, "quiet": True}
    options["model_prior"] = "scott-berger"
    return cbf.fit_arrays(hard(p).X, hard(p).y, precision=precision, seed=seed, **options)


def test_near_copies_a_hidden_pair_and_two_far_modes():
    assert_within_errors(of_hard(200, 0), hard(200))


@pytest.mark.slow
def test_the_standard_errors_cover_the_true_ones_on_such_a_problem():
    exact, errors = hard(200), []
    for seed in range(4):
        assert_within_errors(found := of_hard(200, seed), exact)
        errors.append(np.abs(found.inclusion - exact.inclusion) / found.inclusion_se)
    assert np.mean(np.array(errors) < 2) > 0.9
    assert np.mean(np.square(errors)) > 0.4


@pytest.mark.slow
def test_such_a_problem_with_inactive_terms(monkeypatch):
    monkeypatch.setattr(moves, "ALL_ACTIVE_COLUMNS", 16)
    assert_within_errors(of_hard(504, 0), hard(504))


@pytest.mark.parametrize(
    ("size", "p", "precision"), [(3, 1000, 0.02), (4, 300, 0.02), (5, 80, 0.02), (5, 1000, 0.005)]
)
def test_terms_that_matter_only_together_are_found(size, p, precision):
    X, y, members = only_together(size, p)
    found = cbf.fit_arrays(X, y, precision=precision, average=False, quiet=True)
    assert found.converged
    assert found.inclusion.to_numpy()[members].min() > 0.95


def test_blocks_of_many_near_copies_at_a_coarse_precision():
    X, y = in_linkage(240)
    problem = problem_of(list(X.T), y, max_size=3, average=False)
    found, exact = sampled(problem, 0.02), enumerated(problem)
    assert_within_errors(found, exact)
    # Most terms are negligible, and at the size limit they enter only by a swap that is never made.
    assert np.mean(np.abs(found.inclusion - exact.inclusion) < 2 * found.inclusion_se) > 0.95


def test_chains_that_stay_in_different_modes_say_so_first(monkeypatch):
    monkeypatch.setattr(moves, "mode_differences", lambda modes: modes[:0])
    monkeypatch.setattr(convergence, "MOST_DISAGREEMENTS", 1)
    monkeypatch.setattr(length, "MOST_GROWTH", 1)
    found = of_hard.__wrapped__(200, 0, precision=0.1)
    assert not found.converged
    assert "chains disagree" in found.summary(200)[:200]


def test_a_budget_that_runs_out_says_so_first(monkeypatch, tmp_path):
    monkeypatch.setattr(adaptation, "BUDGET_SECONDS", 0.2)
    options = job_options("growth")
    found = reloaded(
        fit(options.pop("data"), **options, method="sample", precision=0.001, average=False),
        tmp_path,
    )
    exact = pd.read_csv(JOBS / "growth_inclusion.csv", index_col=0)["exact"][list(found.terms)]
    assert not found.converged
    assert "budget" in found.summary(200)[:200]
    assert found.inclusion_se.max() > 0.001
    assert errors_in_se(found, exact.to_numpy()).max() < 5


@pytest.mark.slow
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


def sampled_and_exact(**options):
    data = table(60, 10).assign(f=np.resize(list("abc"), 60), w=np.linspace(1, 3, 60))
    options |= {"weights": "w", "top": 20}
    return data, fit(data, method="sample", precision=0.003, **options), fit(data, **options)


@pytest.fixture(scope="module")
def both():
    return sampled_and_exact(prior=["robust", "bic"], average=False)


def test_each_pair_of_priors_has_its_own_chains(both):
    _, found, exact = both
    for pair in exact.pairs:
        assert_within_errors(found.under(*pair), exact.under(*pair))


def test_coefficients_and_predictions_after_loading(tmp_path):
    data, saved, exact = sampled_and_exact()
    found = reloaded(saved, tmp_path)
    assert found.to_dict() == saved.to_dict()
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
    data = planted_table(100, [2, 0.5, 0, 0], seed=6, shared=0)
    options = {"top": 1, "average": False}
    found = fit(data, model_prior="uniform", method="sample", precision=0.01, **options)
    best = fit(data, model_prior="bernoulli(0.2)", **options).top_models["terms"][0]
    assert best == found.under(model_prior="bernoulli(0.2)").top_models["terms"][0]
    assert best != found.top_models["terms"][0]


def test_a_model_prior_that_the_draws_cannot_serve_is_refused(both):
    with pytest.raises(cbf.InputError, match=r"seldom met.*run again"):
        both[1].under(model_prior="bernoulli(0.95)")
