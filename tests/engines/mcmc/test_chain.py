"""One chain's fits, against the oracle's."""

from dataclasses import replace

import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.analysis.pipeline import prepare
from clusterbf.engines.mcmc import reference_set
from clusterbf.engines.mcmc.chain import Chain, models_of
from clusterbf.engines.mcmc.kernel_inputs import PackedSchedule, Target
from clusterbf.engines.mcmc.moves import pilot_schedule
from clusterbf.families.glm import kernel
from clusterbf.families.glm.fitting.marginal import LaplaceMarginal
from clusterbf.models import Models
from tests.builders import KINDS, oracle_of, outcome_table, problem_of, regression, sample
from tests.closeness import assert_allclose
from tests.engines.mcmc.blocks import hard_problem
from tests.oracle_glm import GlmOracle


def chain_of(target, schedule, start=()):
    packed = PackedSchedule(target, schedule, reference_set.EMPTY)
    start, stop = np.array(start, np.int64), np.zeros(1, np.int64)
    return Chain(target, packed, start, np.random.default_rng(0), stop)


def near_exact():
    blocks, noise, _ = sample("plain", 0, 8)
    return blocks, blocks[0] + blocks[3] + 1e-7 * noise, {}


def near_copies():
    blocks, y, _ = sample("plain", 0, 8)
    blocks[5], blocks[6] = blocks[0] + 1e-8 * blocks[5], blocks[2] + 1e-3 * blocks[6]
    return blocks, y, {}


def powers():
    x = np.linspace(1, 2, 60)
    noise = np.random.default_rng(0).normal(size=60)
    return [x**j for j in range(1, 9)], np.sin(5 * x) + 0.01 * noise, {}


TABLES = {kind: sample(kind, 1, 8) for kind in KINDS}
TABLES |= {"near exact": near_exact(), "near copies": near_copies(), "powers": powers()}


@pytest.mark.parametrize("active", [8, 5])
@pytest.mark.parametrize("kind", TABLES)
def test_every_model_that_it_meets_has_the_oracle_s_score(kind, active):
    """A tempered chain meets most models, by Gibbs and Metropolis steps, with no periodic refit."""
    space = {"max_size": 8, "heredity": "weak" if kind == "products" else None}
    prior = "tess2" if kind in ("correlated", "factors") else "g(50)"
    problem = problem_of(*TABLES[kind], prior=prior, **space)
    exact = oracle_of(*TABLES[kind], **space).posterior(prior)
    schedule = pilot_schedule(problem, np.arange(active), 2, Models.of([[0, 1, 2], [1, 2, 3, 4]]))
    schedule.proposal[:] = 1 / 8
    chain = chain_of(Target(problem, 0), schedule)
    chain.run(250, inverse_temperature=0.003)
    models, scores = chain.found()
    log_prior = problem.model_priors[0].log_probability(models)
    log_b = dict(zip(exact.oracle.models, exact.log_bayes_factors, strict=True))
    assert len(models) > len(log_b) / 2
    assert_allclose(scores - log_prior, [log_b[model] for model in models], rtol=0, atol=2e-5)


@pytest.mark.parametrize("kind", ["copies", "correlated", "factors", "products"])
def test_replacements_keep_the_posterior(kind):
    """They far outnumber the other steps here, and g(2) is far from what their weights assume."""
    space = {"max_size": 8, "heredity": "strong" if kind == "products" else None}
    problem = problem_of(*TABLES[kind], prior="g(2)", **space)
    schedule = replace(pilot_schedule(problem, np.arange(8), 0), replacements=12.0)
    chain = chain_of(Target(problem, 0), schedule)
    assert chain.run(20_000, 20_000).replacements.sum() > 1000
    exact = oracle_of(*TABLES[kind], **space).posterior("g(2)")
    assert_allclose(models_of(chain.draws).flags(8).mean(axis=0), exact.inclusion, atol=0.02)


def test_an_exact_fit_that_chance_explains_is_no_error():
    X, _ = regression(24, 400, shared=0, effects=np.zeros(400))
    problem = problem_of(list(X.T), X[:, :20] @ np.linspace(1, 2, 20))
    chain = chain_of(Target(problem, 0), pilot_schedule(problem, np.arange(20), 1), range(20))
    assert problem.space.log_counts[20] > 1.5 * np.log(1e24) - np.log(1e3) - 1
    assert len(chain.quench()) == 20


OUTCOMES = outcome_table(60, [1, 0, 0.5])


def logistic_chain(in_python, spoil=lambda evidence: evidence):
    """With the compiled stage, or as if the family had none and `spoil` changed its fits."""

    class Marginal(LaplaceMarginal):
        def move_stage(self, *arguments):
            return None if in_python else super().move_stage(*arguments)

        def fit(self, prior, models):
            return spoil(super().fit(prior, models))

    given = {"formula": "y ~ .", "data": OUTCOMES, "family": "binomial", "prior": "g(30)"}
    target = Target(problem := prepare(given)[0](), 0)
    target.marginal = Marginal(problem, kernel)
    return chain_of(target, pilot_schedule(problem, np.arange(3), 1))


@pytest.mark.parametrize("in_python", [False, True])
def test_a_family_s_stage_gives_the_oracle_s_scores(in_python):
    chain = logistic_chain(in_python)
    chain.run(50, inverse_temperature=0.003)
    models, scores = chain.found()
    oracle = GlmOracle("binomial", np.ones((60, 1)), list(OUTCOMES.to_numpy().T[:3]), OUTCOMES.y)
    log_b = scores - chain.problem.model_priors[0].log_probability(models)
    assert len(models) == 8
    assert_allclose(log_b, [oracle.log_bayes_factor(model, "g(30)") for model in models], atol=2e-6)


def test_an_exception_in_a_python_stage_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        logistic_chain(True, lambda evidence: 1 / 0).run(5)


@pytest.mark.parametrize("log_b", [np.nan, np.inf])
def test_a_python_stage_with_no_finite_bayes_factor_ends_the_run(log_b):
    chain = logistic_chain(
        True,
        lambda evidence: evidence._replace(log_bayes_factor=evidence.log_bayes_factor * 0 + log_b),
    )
    with pytest.raises(cbf.RunError, match="a model next to"):
        chain.run(5)


def test_the_blocks_exact_answer_is_the_oracle_s():
    exact = hard_problem(8)
    expected = oracle_of(list(exact.X.T), exact.y).posterior("unit-information")
    assert_allclose(exact.inclusion, expected.inclusion, atol=1e-9)
    assert exact.log_normalizer == pytest.approx(expected.log_normalizer, abs=1e-9)
