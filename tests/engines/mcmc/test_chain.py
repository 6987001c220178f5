"""One chain's arithmetic, against the oracle's."""

import numpy as np
import pytest

from clusterbf.engines.mcmc.chain import Chain
from clusterbf.engines.mcmc.moves import trial_scan
from clusterbf.engines.mcmc.ranking import nothing_known
from clusterbf.engines.mcmc.rules import Prepared, Rules
from clusterbf.models import Models
from tests.builders import KINDS, oracle_of, problem_of, sample
from tests.closeness import assert_allclose
from tests.engines.mcmc.blocks import hard_problem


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
    """A heated chain meets most models, by flips, sets and proposals, and never fits them anew."""
    space = {"max_size": 8, "heredity": "weak" if kind == "products" else None}
    prior = "tess2" if kind in ("correlated", "factors") else "g(50)"
    problem = problem_of(*TABLES[kind], prior=prior, **space)
    exact = oracle_of(*TABLES[kind], **space).posterior(prior)
    scan = trial_scan(problem, np.arange(active), 2, Models.of([[0, 1, 2], [1, 2, 3, 4]]))
    scan.chance[:] = 1 / 8
    start, rng = np.zeros(0, np.int64), np.random.default_rng(0)
    prepared = Prepared(problem, scan, nothing_known())
    chain = Chain(Rules(problem, 0), prepared, start, rng, np.zeros(1, np.int64))
    chain.run(250, power=0.003)
    models, scores = chain.finds()
    log_prior = problem.model_priors[0].log_probability(models)
    log_b = dict(zip(exact.oracle.models, exact.log_bayes_factors, strict=True))
    assert len(models) > len(log_b) / 2
    assert_allclose(scores - log_prior, [log_b[model] for model in models], rtol=0, atol=2e-5)


def test_the_blocks_exact_answer_is_the_oracle_s():
    exact = hard_problem(8)
    expected = oracle_of(list(exact.X.T), exact.y).posterior("unit-information")
    assert_allclose(exact.inclusion, expected.inclusion, atol=1e-9)
    assert exact.log_normalizer == pytest.approx(expected.log_normalizer, abs=1e-9)
