"""--exclusive and --dilution, under every engine, against the oracle."""

import math
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.analysis import build, pipeline
from clusterbf.engines.mcmc.moves import pilot_schedule
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from tests.builders import (
    carry_out,
    fit,
    mixed_table,
    oracle_of,
    planted_table,
    problem_of,
    reloaded,
    sample,
    sampled,
    table,
)
from tests.closeness import assert_allclose
from tests.comparing import assert_matches, assert_same, assert_within_errors
from tests.engines.capped.ways import capped, full
from tests.engines.sweeps import sweep

P, BY_TERM = 9, "bernoulli(0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)"
PRIORS, MODEL_PRIORS = ["robust", "tess2"], ["scott-berger", BY_TERM]
OVERLAPPING = (0, 2, 5), (2, 3), (5, 7, 8)
CASES = {
    "rivals": ("correlated", {"exclusive": OVERLAPPING}),
    "rivals under a cap": ("factors", {"exclusive": OVERLAPPING, "max_size": 4}),
    "rivals on few rows": ("wide", {"exclusive": [(0, 1, 2), (3, 4)]}),
    "strong rivals": ("products", {"exclusive": [(0, 1), (3, 5), (6, 8)], "heredity": "strong"}),
    "weak rivals": ("products", {"exclusive": [(0, 1), (3, 5), (6, 8)], "heredity": "weak"}),
    "diluted": ("correlated", {"dilution": 1}),
    "diluted near copies": ("together", {"dilution": 0.5}),
    "diluted copies": ("copies", {"dilution": 0.1}),
    "diluted factors": ("factors", {"dilution": 2, "max_size": 6}),
    "diluted and saturated": ("wide", {"dilution": 0.5, "max_size": 8}),
    "both": ("products", {"dilution": 0.7, "exclusive": [(1, 2), (4, 7)], "heredity": "weak"}),
}
SAVED = "both", "diluted copies"
"""The cases that go through a file too. Writing one costs more than the enumeration."""
every_case = pytest.mark.parametrize("case", sweep(CASES, ["both"]))


def as_text(sets):
    return [" + ".join(f"x{term}" for term in each) for each in sets]


def problem(case, **more):
    kind, rules = CASES[case]
    rules = rules | {"exclusive": as_text(rules.get("exclusive", ()))}
    return problem_of(*sample(kind, 3, P), **rules, **more)


@cache
def oracle(case):
    kind, rules = CASES[case]
    return oracle_of(*sample(kind, 3, P), **rules)


def assert_prior(result, expected):
    assert_allclose(result.prior_inclusion, expected.prior_inclusion, atol=1e-10)
    assert_allclose(result.view.prior_dimension, expected.prior_dimension, atol=1e-10)
    logs = result.view.model_prior.log_probability(Models.of(expected.oracle.models))
    assert_allclose(np.exp(logs), expected.prior, atol=1e-10)


@every_case
@pytest.mark.parametrize("way", [full, capped])
def test_enumerations(case, way, tmp_path):
    result = way(problem(case, prior=PRIORS, model_prior=MODEL_PRIORS))
    if case in SAVED:
        result = reloaded(result, tmp_path)
    assert_matches(result, oracle(case), PRIORS, MODEL_PRIORS)
    every = Models.from_flags(np.indices([2] * P).T.reshape(-1, P))
    assert set(every[result.problem.space.allows(every)]) == set(oracle(case).models)
    for name in (*MODEL_PRIORS, "bernoulli(0.3)"):
        seen, expected = result.under(model_prior=name), oracle(case).posterior("robust", name)
        assert_prior(seen, expected)
        assert_allclose(seen.inclusion, expected.inclusion, atol=1e-9)
        assert seen.log_normalizer == pytest.approx(expected.log_normalizer, abs=1e-9)
        assert next(iter(seen.view.top.models)) == expected.ranked[0].terms
    expected = oracle(case).posterior()
    average = expected.average()
    assert_allclose(result.coefficients["mean"], average.mean, atol=1e-8)
    assert_allclose(result.coefficients["sd"], average.sd, atol=1e-8)
    new = result.estimate.draw_models(0, 4000, np.random.default_rng(0), 1)
    for draws in result.estimate.kept_draws(0), new:
        assert set(draws) <= {model.terms for model in expected.ranked}
        assert_allclose(draws.flags(P).mean(axis=0), expected.inclusion, atol=0.035)


@every_case
def test_sampling(case, tmp_path):
    result = reloaded(sampled(problem(case), precision=0.01), tmp_path)
    expected = oracle(case).posterior()
    assert_within_errors(result, expected)
    assert_prior(result, expected)
    found, average = result.coefficients, expected.average()
    assert np.all(np.abs(found["mean"] - average.mean) <= 5 * found["mean_se"] + 1e-3 * average.sd)
    other, expected = (
        result.under(model_prior="beta-binomial(1, 2)"),
        oracle(case).posterior("robust", "beta-binomial(1, 2)"),
    )
    assert np.all(np.abs(other.inclusion - expected.inclusion) < 5 * other.inclusion_se)


@every_case
def test_neighbours_are_unbiased(case):
    settled, expected = problem(case).normalised()[0], oracle(case).posterior()
    likely = [model for model in expected.ranked if model.probability > 1e-5]
    each = [marginal_likelihood_of(settled).inclusion_from(0, Models.of([m.terms])) for m in likely]
    assert_allclose([m.probability for m in likely] @ np.array(each), expected.inclusion, atol=2e-3)


@pytest.mark.parametrize(
    "case", sweep((case for case in CASES if "dilution" in CASES[case][1]), ["both"])
)
def test_a_sampled_prior_is_within_its_errors(case):
    settled = problem(case, model_prior=MODEL_PRIORS).normalised(max_listed=0)[0]
    for name, prior in zip(MODEL_PRIORS, settled.model_priors, strict=True):
        expected, errors = oracle(case).posterior("bic", name), prior.errors
        total = np.logaddexp.reduce(prior.log_probability(Models.of(oracle(case).models)))
        assert abs(total) < 5 * errors.log_normalizer + 1e-9 < 0.1
        apart = np.abs(prior.inclusion - expected.prior_inclusion)
        assert np.all(apart < 5 * errors.inclusion + 1e-9) and errors.inclusion.max() < 0.01
        apart = np.abs(prior.dimension - expected.prior_dimension[: len(prior.dimension)])
        assert np.all(apart < 5 * errors.dimension + 1e-9)


@pytest.mark.parametrize(
    "rules",
    [{"exclusive": as_text(OVERLAPPING)}, pytest.param({"dilution": 0.5}, marks=pytest.mark.slow)],
)
def test_tolerance(rules, monkeypatch, tmp_path):
    monkeypatch.setattr(build, "NO_PRUNING_UP_TO", 0)
    data = planted_table(200, np.r_[0, 3, 0, 0, 3, 0, 3, np.zeros(11)])
    whole = fit(data, **rules)
    result = reloaded(fit(data, tolerance=1e-8, **rules), tmp_path)
    assert result.estimate.evaluated.sum() < result.models
    assert_allclose(result.inclusion, whole.inclusion, atol=1e-8)
    assert abs(result.log_normalizer - whole.log_normalizer) < 5 * result.log_normalizer_se + 1e-8
    assert any("was sampled" in note for note in result.notes) == ("dilution" in rules)
    draws = result.estimate.draw_models(0, 2000, np.random.default_rng(0), 1)
    assert_allclose(draws.flags(18).mean(axis=0), whole.inclusion, atol=0.05)


@pytest.mark.parametrize("kind", sweep(["correlated", "factors", "copies"], ["factors"]))
def test_unrolled_code_agrees_with_the_capped_engine(kind, monkeypatch):
    monkeypatch.setattr("clusterbf.engines.full.stages.SPECIALISED_FROM", 0)
    rules = {"dilution": 0.5, "exclusive": as_text([(2, 6), (6, 7, 9)]), "average": False}
    both = problem_of(*sample(kind, 1, 17), **rules)
    one, other = full(both), capped(both)
    assert_allclose(one.inclusion, other.inclusion, atol=1e-9)
    assert_allclose(one.prior_inclusion, other.prior_inclusion, atol=1e-9)
    assert one.log_normalizer == pytest.approx(other.log_normalizer, abs=1e-9)


@pytest.mark.parametrize(
    ("way", "sds"),
    [(full, 0.3), pytest.param(lambda each: sampled(each, 0.01), 1.5, marks=pytest.mark.slow)],
)
def test_the_rival_of_a_certain_term_has_moments(way, sds):
    blocks, y, _ = sample("correlated", 0, 12)
    rules = {"exclusive": as_text([(0, 1, 3), (3, 5)]), "dilution": 0.5, "top": 5}
    exact = problem_of(blocks, y + 4 * blocks[0], **rules)
    expected, found = (
        full(exact).coefficients,
        way(replace(exact, exact_averages=False)).coefficients,
    )
    assert expected["inclusion"].min() < 1e-9
    for moment in "mean_given_inclusion", "sd_given_inclusion":
        apart = (found[moment] - expected[moment]).abs() / expected["sd_given_inclusion"]
        assert apart.max(skipna=False) < sds


@pytest.mark.slow
def test_chains_swap_between_rivals_that_matter():
    rng = np.random.default_rng(0)
    hidden, X = rng.normal(size=(2, 300)), rng.normal(size=(300, 300))
    X[:, :4], X[:, 4:8] = (
        each[:, None] + 0.01 * X[:, at : at + 4] for each, at in zip(hidden, (0, 4), strict=True)
    )
    rules = {"exclusive": as_text([range(4), range(4, 8)]), "max_size": 3, "dilution": 1}
    wide = problem_of(list(X.T), hidden.sum(axis=0) + rng.normal(size=300), average=False, **rules)
    assert_within_errors(sampled(wide), capped(wide))


def test_chains_swap_one_term_for_two_rivals():
    overlapping = problem("rivals")
    tried = set(pilot_schedule(overlapping, np.arange(P), 0).sets)
    assert {(0, 5), (7, 8), (0, 2, 3), (2, 5, 8)} <= tried and (5, 7, 8) not in tried


def test_a_large_result_keeps_its_diluted_prior(tmp_path):
    data = planted_table(40, np.r_[2, 2, np.zeros(518)])
    result = fit(data, max_size=2, dilution=1, exclusive="x0 + x7 + x9", model_prior="uniform")
    squares = 1 - np.corrcoef(data.drop(columns="y").T) ** 2
    squares[np.ix_([0, 7, 9], [0, 7, 9])] = 0
    expected = (1 + squares.sum(axis=0)) / (1 + 520 + squares.sum() / 2)
    for seen in result, reloaded(result, tmp_path), pickle.loads(pickle.dumps(result)):
        assert_allclose(seen.prior_inclusion, expected, rtol=1e-9)
        assert seen.under(model_prior="scott-berger").prior_inclusion.sum() < 1


@pytest.mark.parametrize("case", [case for case in CASES if "exclusive" in CASES[case][1]])
def test_counts_and_prior_inclusion_under_exclusive_sets(case):
    many = problem(case, model_prior=BY_TERM).normalised()[0]
    assert many.space.count == len(oracle(case).models)
    expected = oracle(case).posterior("bic", BY_TERM).prior_inclusion
    assert_allclose(many.model_priors[0].inclusion, expected, atol=1e-10)


def test_hundreds_of_sets_are_counted():
    sets = np.arange(300).reshape(3, 100).T
    space = problem_of(*sample("plain", 0, 310, n=400), exclusive=as_text(sets)).space
    assert (space.count, space.max_size) == (4**100 * 2**10, 110)
    assert space.counts[2] == math.comb(310, 2) - 300


@pytest.mark.parametrize("method", sweep(["exact", "sample"], ["exact"]))
def test_a_job_comes_back_from_its_checkpoint(method, tmp_path):
    rules = {"dilution": 0.5, "exclusive": "x0 + x1", "method": method, "precision": 0.02}
    make_problem, execution = pipeline.prepare({"formula": "y ~ .", "data": table(), **rules})
    store = pipeline.checkpoints(tmp_path / "result.h5")
    with store.claimed():
        job = pipeline.make_job(make_problem(), execution)
        store.begin(job.analysis, lambda: job, False, execution.say)
    job = pickle.loads(pickle.dumps(store.current().job))
    assert_same(job.finish(carry_out(job)), fit(table(), **rules), 1e-12)


def test_a_term_with_dependent_columns_of_its_own_is_refused():
    blocks, y, _ = sample("plain", 0, 4)
    blocks[1] = np.column_stack([blocks[1], blocks[3], blocks[1] - blocks[3]])
    with pytest.raises(cbf.InputError, match="can't weigh x1"):
        problem_of(blocks, y, dilution=1)


def test_terms_are_named_as_in_a_formula():
    result = fit(mixed_table(), "y ~ a*b + f + I(c^2)", exclusive=["b : a+`f`", "I(c ** 2) + a"])
    assert result.models == 2 * 3 * 3
    assert len(result.settings["exclusive"]) == 2
    assert not any("--max-size" in note for note in result.notes)
    same = fit(mixed_table(), "y ~ a*b + f + I(c^2)", exclusive=result.settings["exclusive"][::-1])
    assert same.problem.fingerprint == result.problem.fingerprint


def test_each_option_changes_the_fingerprint():
    given = {}, {"dilution": 0}, {"dilution": 1}, {"dilution": 2}, {"exclusive": "x0 + x1"}
    found = [fit(table(), **each).problem.fingerprint for each in given]
    assert found[0] == found[1] and len(set(found)) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclusive": ["x0", "x1"]}, "takes 2 to"),
        ({"exclusive": "x0 + x0"}, "takes 2 to"),
        ({"exclusive": "x0 + x1 +"}, "takes 2 to"),
        ({"exclusive": "x0 + x11"}, "x11"),
        ({"exclusive": "x0 + x1", "always": "x0"}, "in every model"),
        ({"dilution": -1}, "a power from 0"),
        ({"dilution": math.nan}, "a power from 0"),
        ({"dilution": 1, "model_prior": [0] * 6 + [1]}, "leaves no model any probability"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cbf.InputError, match=message):
        fit(table().assign(copy=lambda data: 2 * data["x3"]), **options)
