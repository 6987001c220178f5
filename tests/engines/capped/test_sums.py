"""The capped engine's probabilities and averages, against the oracle and the full engine."""

import numpy as np
import pytest

from clusterbf.engines.capped import planner
from clusterbf.engines.capped.planner import make_plan
from clusterbf.problem import regression as sizes
from tests.builders import KINDS, MODEL_PRIORS, oracle_of, problem_of, regression, sample
from tests.closeness import assert_allclose
from tests.comparing import assert_averages, assert_close, assert_matches, assert_same
from tests.engines.capped.ways import capped, full
from tests.engines.sweeps import sweep
from tests.oracle import PRIORS, Oracle

BY_TERM = "bernoulli(0.3, x1=0.9, x4=0.05)"


@pytest.mark.parametrize(
    ("seed", "kind"), sweep(enumerate(KINDS), [(3, "copies"), (7, "products")])
)
def test_every_kind_matches_the_oracle(seed, kind):
    blocks, y, parents = sample(kind, seed, 9)
    space = {"max_size": 4 + seed % 2, "heredity": "weak" if parents else None}
    priors = ["robust", "tess1"]
    result = capped(problem_of(blocks, y, parents, prior=priors, model_prior=MODEL_PRIORS, **space))
    oracle = oracle_of(blocks, y, parents, **space)
    assert_matches(result, oracle, priors)
    assert_averages(result, oracle)


@pytest.mark.slow
def test_every_prior_matches_the_oracle():
    blocks, y, _ = sample("factors", 3, 6)
    problem = problem_of(blocks, y, prior=list(PRIORS), max_size=3, average=False)
    assert_matches(capped(problem), oracle_of(blocks, y, max_size=3), PRIORS, MODEL_PRIORS[:1])


@pytest.mark.parametrize(
    ("seed", "kind"), sweep(enumerate(2 * KINDS), [(0, "plain"), (12, "factors")])
)
def test_every_kind_matches_the_full_engine(seed, kind):
    """With longer heads, prior log odds and windows, and at times no cap or no averages."""
    p, first = 16 + seed % 3, seed < len(KINDS)
    blocks, y, parents = sample(kind, seed, p, n=80, signal=1 + 3 * (seed % 3))
    options = {"max_size": (6, p, 7)[seed % 3] if kind != "factors only" else 5, "average": first}
    options |= {"heredity": ("strong" if first else "weak") if parents else None, "top": 50}
    problem = problem_of(blocks, y, parents, model_prior=["scott-berger", BY_TERM], **options)
    result, expected = capped(problem, 11), full(problem)
    assert_same(result, expected, 1e-10)
    assert result.saturated_probability == pytest.approx(expected.saturated_probability, abs=1e-10)
    # Copies tie but for rounding, which then decides who gets the last places.
    assert list(result.top_models["terms"][:40]) == list(expected.top_models["terms"][:40])
    others = [each.under(model_prior="beta-binomial(2, 5)") for each in (result, expected)]
    assert_allclose(others[0].inclusion, others[1].inclusion, rtol=0, atol=1e-10)
    if first:
        scale = expected.coefficients["sd"].to_numpy()
        assert_close(result.coefficients["mean"], expected.coefficients["mean"], scale, kind)
        assert_close(result.covariance, expected.covariance, np.outer(scale, scale), kind)
        pairs = ~np.eye(p, dtype=bool)
        assert_allclose(*(each.jointness.to_numpy()[pairs] for each in (result, expected)), 1e-6)


def test_the_limit_on_columns():
    blocks, y, _ = sample("factors", 0, 10, n=10)
    problem = problem_of(blocks, y, model_prior=MODEL_PRIORS)
    assert problem.space.binding_columns == 6
    result, oracle = capped(problem, 4), oracle_of(blocks, y)
    assert_matches(result, oracle, ["robust"])
    assert_averages(result, oracle)


def test_saturated_models():
    blocks, y, _ = sample("wide", 0, 8)
    result = capped(problem_of(blocks, y, max_size=7, model_prior="scott-berger"))
    oracle = oracle_of(blocks, y, max_size=7)
    assert result.saturated_probability > 0.01
    assert_matches(result, oracle, ["robust"], MODEL_PRIORS[:1])
    assert_averages(result, oracle)


@pytest.mark.parametrize("noise", sweep([1e-2, 1e-4, 1e-6], [1e-4]))
@pytest.mark.parametrize("hard", ["close fit", "close pair", "powers"])
def test_cross_products_cost_no_digits(hard, noise):
    X, y = regression(40, 8, noise=noise, effects=[1, 0, 0, 1, 0, 0, 0, 0])
    if hard == "close pair":
        X[:, 1] = X[:, 2] + 1e-5 * X[:, 3]
        X[:, 3] = np.random.default_rng(1).normal(size=40)
    if hard == "powers":
        X = np.linspace(1, 2, 40)[:, None] ** np.arange(1, 9)
        y = X[:, 1] - X[:, 2] + noise * np.random.default_rng(1).normal(size=40)
    result = capped(problem_of(list(X.T), y, max_size=5))
    oracle = Oracle.plain(X, y, max_size=5)
    # The factor's own rounding costs n·ε·|β|/√Q. Cross-products would cost n·ε·|β|²/Q.
    largest = 1e5 if hard == "close pair" else 100
    assert_matches(result, oracle, ["robust"], MODEL_PRIORS[:1], 1e-9 + 1e-14 * largest / noise)
    if hard == "close fit" and noise > 1e-5:
        assert_averages(result, oracle)


@pytest.mark.parametrize("cap", sweep([1, 2, 3, 4, 6], [2, 3]))
@pytest.mark.parametrize("kind", sweep(["factors", "copies", "products"], ["products"]))
def test_tiles_and_chunks_change_nothing(kind, cap, monkeypatch):
    """A large regression, in tiles of a few columns and with no whole VᵀV."""
    blocks, y, parents = sample(kind, cap, 22, n=19)
    options = {"max_size": cap, "average": False, "heredity": "strong" if parents else None}
    whole = capped(problem_of(blocks, y, parents, **options))
    assert_same(capped(whole.problem, 7), whole, 1e-12)
    monkeypatch.setattr(sizes, "MAX_PAIRWISE_COLUMNS", 5)
    for name in "TILE_COLUMNS", "MAX_GRAM_ROWS", "MIN_GRAM_ROWS":
        monkeypatch.setattr(planner, name, 10)
    problem = problem_of(blocks, y, parents, **options)
    assert problem.regression.large
    assert len(make_plan(problem).tiles) > 2 or cap not in (2, 3)
    assert_same(capped(problem), whole, 1e-10)


def test_columns_of_many_rows():
    blocks, y, _ = sample("together", 0, 240, n=300)
    result = capped(problem_of(blocks, y, max_size=2, average=False, top="all"))
    columns = np.column_stack([np.ones(300), *blocks])
    for terms, q in list(zip(result.view.top.models, result.view.top.q, strict=True))[::500]:
        left = np.linalg.lstsq(columns[:, [0, *np.add(terms, 1).astype(int)]], y)[1][0]
        assert q == pytest.approx(left / (300 * y.var()), rel=1e-11)


def test_ties_go_to_the_lower_index():
    """Among models of one size and rank, a prior that ignores the data leaves only the index."""
    blocks, y, _ = sample("wide", 0, 9)
    problem = problem_of(blocks, y, model_prior=[[0] * 7 + [1, 0, 0]], max_size=7, top=5)
    found = capped(problem, 5).top_models["terms"]
    assert list(found) == list(full(problem).top_models["terms"])
    assert found[0] == tuple(f"x{j}" for j in range(7))
