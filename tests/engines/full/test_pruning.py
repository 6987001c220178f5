"""Branch and bound: with a tolerance, the true error never passes the reported bound."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from clusterbf.engines.common.estimate import posterior
from clusterbf.engines.common.indices import as_models
from clusterbf.engines.common.partial import size_sums
from clusterbf.engines.full.planner import make_plan
from tests.builders import KINDS, enumerate_all, posteriors, problem_of, sample
from tests.closeness import assert_allclose
from tests.engines.sweeps import sweep

P = 16
BY_TERM = f"bernoulli({', '.join(map(str, np.linspace(0.9, 0.02, P)))})"


def solve(problem, chunk_bits=None):
    return enumerate_all(replace(make_plan(problem, chunk_bits), draws=16))


def log_weights(total):
    with np.errstate(divide="ignore"):
        return total.scale + np.log(total.total)


@pytest.mark.parametrize(
    ("kind", "seed"), sweep(product(KINDS, range(3)), [("copies", 2), ("products", 1)])
)
def test_the_bound_holds_for_every_pair_and_size(kind, seed):
    data = sample(kind, seed, P, n=(50, 80, 400)[seed])
    settings = {
        "prior": (["robust"], ["tess1", "tess2"], ["zellner-siow", "bric"])[seed],
        "model_prior": ["scott-berger", BY_TERM],
        "heredity": ("weak", "strong", None)[seed] if kind == "products" else None,
        "max_size": 9 if seed == 1 else P,
        "average": False,
        "top": 200,
    }
    problem = problem_of(*data, **settings)
    full = solve(problem)
    for tolerance, bits in ((0.5, None), (0.05, 10), (1e-6, None)):
        total = solve(problem_of(*data, tolerance=tolerance, **settings), bits)
        if kind != "wide" and seed == 2:
            assert total.evaluated.sum() < full.evaluated.sum()
        most = np.logaddexp(log_weights(total), total.omitted)
        assert np.all(log_weights(full) <= most + 1e-9)
        for pair, (ours, true) in enumerate(
            zip(posteriors(problem, total), posteriors(problem, full), strict=True)
        ):
            assert ours.omitted_mass_bound <= tolerance
            check_within_bound(ours, true)
            proved = (full.top.pair == pair) & (full.top.score > ours.omitted_score)
            scores = total.top.score[total.top.pair == pair][: proved.sum()]
            assert_allclose(scores, full.top.score[proved], atol=1e-9)
        other = problem.model_prior("bernoulli(0.05)")
        check_within_bound(
            *(posterior(size_sums(problem, each), 0, other) for each in (total, full))
        )


def check_within_bound(ours, true):
    bound = ours.omitted_mass_bound + 1e-11
    assert np.abs(ours.inclusion - true.inclusion).max() <= bound
    assert np.abs(ours.dimension - true.dimension).max() <= bound
    assert -np.expm1(ours.log_normalizer - true.log_normalizer) <= bound


def test_clear_effects_settle_sixty_terms_in_any_order():
    """Only the models with all of the clear effects are evaluated."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 2000))
    effects = rng.permutation(60)[:44]
    y = x[effects].sum(axis=0) + rng.normal(size=2000)
    problem = problem_of(list(x), y, tolerance=1e-9)
    plan = make_plan(problem)
    total = enumerate_all(plan)
    (ours,) = posteriors(problem, total)
    assert 0 < ours.omitted_mass_bound <= 1e-9
    assert ours.inclusion[effects].min() > 1 - 1e-9
    assert total.evaluated.sum() == 2**16
    assert plan.work.sum() < 1


def test_the_plan_has_no_chunks_that_heredity_or_the_cap_rule_out():
    data = sample("products", 0, P)
    plan = make_plan(problem_of(*data, heredity="strong", max_size=3), 6)
    assert 1 < plan.chunks < 2 ** (P - 6) / 8
    assert plan.problem.space.allows(as_models(plan.prefixes)).all()
