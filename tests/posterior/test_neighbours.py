from functools import cache

import numpy as np
import pytest

from clusterbf.families.gaussian import interpolation
from clusterbf.families.marginal import MarginalLikelihood
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.priors.names import parse_prior
from tests.builders import oracle_of, problem_of, sample
from tests.closeness import assert_allclose
from tests.posterior.drawing import quick

PER_TERM = "bernoulli(0.2, 0.9, 0.5, 0.1, 0.6, 0.3, 0.4)"
CASES = {
    "plain": ("plain", {}, "robust", "scott-berger"),
    "cap": ("correlated", {"max_size": 2}, "zellner-siow", "uniform"),
    "no mass above 3": ("plain", {}, "robust", [0, 1, 0, 1, 0, 0, 0, 0]),
    "together": ("together", {"max_size": 4}, "tess1", PER_TERM),
    "copies": ("copies", {}, "robust", "uniform"),
    "copies under a cap": ("copies", {"max_size": 4}, "bic", "uniform"),
    "factors": ("factors", {}, "tess1", "uniform"),
    "factors under a cap": ("factors only", {"max_size": 3}, "eb-local", PER_TERM),
    "limit on columns": ("few rows", {}, "robust", "uniform"),
    "saturated": ("wide", {"max_size": 7}, "robust", "uniform"),
    "nested factors": ("nested", {"max_size": 4}, "robust", "uniform"),
    "strong": ("products", {"heredity": "strong", "max_size": 4}, "intrinsic", "uniform"),
    "weak": ("products", {"heredity": "weak", "max_size": 3}, "robust", "uniform"),
    "weak with room": ("products", {"heredity": "weak"}, "robust", "uniform"),
    "near-exact fit": ("close", {"max_size": 5}, "robust", "uniform"),
    "near copies": ("near", {"max_size": 5}, "robust", "uniform"),
}


@cache
def case(name):
    kind, options, prior, model_prior = CASES[name]
    made_from = {"few rows": "factors", "nested": "factors"}.get(kind, kind)
    blocks, y, parents = sample(made_from, 1, 7, n=11 if kind == "few rows" else 40, signal=0.4)
    if kind == "nested":
        blocks[2], blocks[6] = blocks[1][:, 0], np.column_stack([blocks[1][:, 1:], blocks[0]])
    if kind == "close":
        y = blocks[0] - blocks[3] + 1e-8 * y
    if kind == "near":
        blocks[1] = blocks[0] + 1e-6 * blocks[1]
    problem = problem_of(blocks, y, parents, prior=prior, model_prior=[model_prior], **options)
    oracle = oracle_of(blocks, y, parents, **options)
    return problem, oracle, oracle.posterior(prior, model_prior)


class Plain(MarginalLikelihood):
    """The linear model as a family that has only the defaults, and so fits every neighbour."""

    def fit(self, prior, models):
        return marginal_likelihood_of(self.problem).fit(prior, models)

    def fit_seconds(self, columns):
        return 1e-4


def assert_unbiased(marginal, oracle, truth):
    possible = truth.probabilities > 0
    around = marginal.neighbours(0).around(Models.of(oracle.models)[possible])
    mean = sum(truth.probabilities[possible][draw] @ share for draw, _, share in around)
    assert_allclose(mean, truth.inclusion, rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_the_estimate_averages_to_the_inclusion_probabilities(name):
    problem, oracle, truth = case(name)
    assert_unbiased(marginal_likelihood_of(problem), oracle, truth)


@pytest.mark.parametrize("name", ["cap", "limit on columns", "weak"])
def test_so_does_that_of_a_family_without_updates(name):
    problem, oracle, truth = case(name)
    assert_unbiased(Plain(problem), oracle, truth)


@pytest.mark.parametrize("name", CASES)
def test_scores_with_each_term_added(name):
    problem, oracle, truth = case(name)
    _, model_prior = problem.pairs[0]
    models = Models.of(oracle.models)
    score = truth.log_bayes_factors + model_prior.log_probability(models)
    known = dict(zip(oracle.models, score, strict=True))
    expected = [
        [known.get(tuple(sorted((*model, j))), -np.inf) for j in range(7)] for model in models
    ]
    assert_allclose(
        marginal_likelihood_of(problem).scores_added(0, models), expected, atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("cap", [2, None])
def test_terms_that_are_in_no_draw(cap):
    blocks, y, _ = sample("plain", 3, 10, n=200, signal=0)
    y = y + blocks[0] - blocks[1] * 0.5
    problem = problem_of(blocks, y, max_size=cap, model_prior="bernoulli(0.01)")
    truth = oracle_of(blocks, y, max_size=cap).posterior("robust", "bernoulli(0.01)")
    found = marginal_likelihood_of(problem).inclusion_from(0, Models.of([(0, 1)] * 4))
    assert truth.ranked[0].terms == (0, 1)
    assert truth.inclusion[2:].max() < 0.02
    assert_allclose(found, truth.inclusion, rtol=0.25)


@pytest.mark.parametrize("name", ["robust", "tess1", "zellner-siow", "intrinsic", "bic"])
@pytest.mark.parametrize("n", quick([12, 1000, 10**6], 1000))
def test_interpolated_integrals(name, n):
    rng, prior = np.random.default_rng(0), parse_prior(name, n, 1, 400)
    k = np.minimum(rng.choice([0, 1, 2, 9, 40, 300], 600), n - 1)
    q = 1 / (1 + np.exp(rng.uniform(-18, 12, 600)))
    given = k, q, rng.uniform(1, n, 600)
    found = interpolation.log_bayes_factor(prior, *given)
    assert_allclose(found, prior.log_bayes_factor(*given), atol=2e-6, rtol=0)
    assert_allclose(interpolation.shrinkage(prior, *given), prior.shrinkage(*given), rtol=1e-4)
