"""Counts and sums over the allowed models, against a list of all models and closed forms."""

import math
from itertools import combinations, pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clusterbf._util.messages import count_text
from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.priors.counting import exchangeable, generating_polynomial
from clusterbf.priors.counting.dynamic_programme import DynamicProgramme
from clusterbf.priors.counting.exchangeable import ExchangeableClasses
from clusterbf.priors.counting.terms import WeightedTerms
from clusterbf.priors.models import parse_model_prior
from clusterbf.priors.space import ModelSpace
from tests.closeness import assert_allclose
from tests.oracle import is_allowed


def with_products(mains, products):
    return ((),) * mains + tuple(products)


NEEDS = {
    "free": ((),) * 11,
    "pairs": with_products(6, combinations(range(4), 2)),
    "treatment": with_products(7, ((0, j) for j in range(1, 6))),
    "squares": with_products(6, ((j,) for j in (0, 1, 2, 3, 3, 4))),
    "triples": with_products(4, [*combinations(range(4), 3), *combinations(range(3), 2)]),
    "chain": with_products(7, pairwise(range(6))),
}


@pytest.fixture(params=[ExchangeableClasses, DynamicProgramme], ids=lambda each: each.__name__)
def method(request, monkeypatch):
    """One method for the constrained terms, with the other ruled out."""
    if request.param is ExchangeableClasses:
        monkeypatch.setattr(generating_polynomial, "MAX_PROGRAMME_WORK", 0)
    else:
        monkeypatch.setattr(exchangeable, "MAX_SUMMANDS", 0)
    return request.param


def assert_sums_match_a_list(space):
    """Counts, weights by size and inclusion, under equal, unequal and partly equal log odds."""
    p, sizes, rng = space.p, space.max_size + 1, np.random.default_rng(space.max_size)
    flags = (np.arange(2**p)[:, None] >> np.arange(p) & 1).astype(bool)
    allowed = flags.sum(axis=1) < sizes
    if space.max_columns:
        allowed &= flags @ np.array(space.widths) <= space.max_columns
    for term, need in enumerate(space.needs):
        if need:
            met = (np.all if space.strong else np.any)(flags[:, need], axis=1)
            allowed &= ~flags[:, term] | met
    for members in space.exclusive:
        allowed &= flags[:, members].sum(axis=1) <= 1
    assert_array_equal(space.allows(Models.from_flags(flags)), allowed)
    flags = flags[allowed]
    size = flags.sum(axis=1)
    assert space.counts == tuple(np.bincount(size, minlength=sizes))
    for log_odds in (np.zeros(p), rng.normal(size=p), np.r_[np.full(p - 1, -1.0), 2]):
        weights, by_size = np.exp(flags @ log_odds), rng.normal(size=sizes)
        by_size -= np.log(weights @ np.exp(by_size[size]))
        polynomial = space.generating_polynomial(log_odds)
        assert_allclose(np.exp(polynomial.log_weights()), np.bincount(size, weights, sizes))
        assert_allclose(polynomial.inclusion(by_size), weights * np.exp(by_size[size]) @ flags)


def method_of(space):
    return type(space.generating_polynomial(np.zeros(space.p)).constrained)


@pytest.mark.parametrize("needs", NEEDS.values(), ids=NEEDS)
@pytest.mark.parametrize("heredity", ["strong", "weak"])
@pytest.mark.parametrize(("cap", "columns"), [(11, None), (3, None), (7, 8)])
def test_sums_under_heredity_and_limits(method, needs, heredity, cap, columns):
    widths = np.ones(len(needs), int)
    widths[[0, 5, 6, 9]] = 3, 2, 2, 4
    space = ModelSpace(needs, heredity, cap, columns, tuple(widths) if columns else ())
    assert_sums_match_a_list(space)
    assert method_of(space) is method or not space.mains


@pytest.mark.parametrize("heredity", ["strong", "weak"])
def test_sums_with_exclusive_main_effects(method, heredity):
    needs, sets = with_products(6, combinations(range(4), 2)), ((0, 1, 2), (2, 3, 4), (4, 5))
    space = ModelSpace(needs, heredity, 9, exclusive=sets)
    assert_sums_match_a_list(space)
    assert method_of(space) is method


@pytest.mark.parametrize("heredity", ["strong", "weak"])
def test_sums_with_exclusive_products(heredity):
    sets = (0, 7), (6, 7, 8), (5, 11)
    assert_sums_match_a_list(ModelSpace(NEEDS["pairs"], heredity, 12, exclusive=sets))


@pytest.mark.parametrize("heredity", ["strong", "weak"])
def test_exclusive_sets_among_thirty_exchangeable_main_effects(heredity):
    needs, sets = with_products(32, combinations(range(30), 2)), ((0, 1, 2), (2, 3, 30), (30, 31))
    space = ModelSpace(needs, heredity, 9, exclusive=sets)
    assert space.counts[2] == math.comb(32, 2) - 7 + 30 * 29 * (heredity == "weak")


def test_the_cheaper_method_is_chosen_at_any_p():
    for mains in 10, 40:
        every_pair = with_products(mains, combinations(range(mains), 2))
        assert method_of(ModelSpace(every_pair, "strong", 20)) is ExchangeableClasses
    for free in 0, 100:
        chain = with_products(13 + free, pairwise(range(13)))
        assert method_of(ModelSpace(chain, "strong", 20)) is DynamicProgramme


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("columns", [99, 9, 5])
@pytest.mark.parametrize("heredity", ["strong", "weak"])
def test_a_space_counts_and_weighs_the_models_that_it_allows(heredity, columns, seed):
    rng = np.random.default_rng(seed)
    p, cap, terms = 9, int(rng.integers(1, 10)), rng.permutation(9).tolist()
    parents = {j: tuple(sorted(set(rng.choice(terms[:3], 2).tolist()))) for j in terms[3:7]}
    space = ModelSpace(tuple(parents.get(j, ()) for j in range(p)), heredity, cap)
    widths = rng.choice([1, 1, 2, 4], p)
    space = space.limited_to_columns(columns, widths)
    every = [model for size in range(p + 1) for model in combinations(range(p), size)]
    allowed = [len(model) <= cap and is_allowed(model, heredity, parents, ()) for model in every]
    allowed = (allowed & (Models.of(every).sum(widths) <= columns)).tolist()
    assert space.allows(Models.of(every)).tolist() == allowed
    models = Models.of(every)[np.array(allowed)]
    assert space.counts == tuple(
        np.bincount(models.sizes, minlength=cap + 1 if columns == 99 else 0)
    )
    by_term = f"bernoulli({', '.join(map(str, rng.uniform(0.1, 0.9, p)))})"
    for name in "scott-berger", "bernoulli(0.3)", by_term:
        prior = parse_model_prior(name, list("abcdefghi"), space)
        probability = np.exp(prior.log_probability(models))
        assert probability.sum() == pytest.approx(1)
        assert_allclose(prior.inclusion, probability @ models.flags(p))


@pytest.mark.parametrize(("p", "cap"), [(67, 67), (100_000, 6)])
def test_counts_do_not_overflow_and_end_at_the_cap(p, cap):
    space = ModelSpace(((),) * p, "none", cap)
    assert space.counts == tuple(math.comb(p, size) for size in range(cap + 1))
    prior = parse_model_prior("scott-berger", [f"x{j}" for j in range(p)], space)
    assert_allclose(prior.dimension, np.full(cap + 1, 1 / (cap + 1)))
    assert_allclose(prior.inclusion, cap / 2 / p)


def test_a_limit_on_columns_is_counted_among_very_many_terms():
    widths = np.repeat([1, 3], [99_000, 1000])
    space = ModelSpace(((),) * 100_000, "none", 100_000).limited_to_columns(7, widths)
    by_factors = [
        [
            math.comb(1000, f) * math.comb(99_000, s - f) if f <= s <= 7 - 2 * f else 0
            for s in range(8)
        ]
        for f in range(3)
    ]
    assert space.counts == tuple(map(sum, zip(*by_factors, strict=True)))
    prior = parse_model_prior("uniform", [f"x{j}" for j in range(100_000)], space)
    factors = sum(f * sum(counts) for f, counts in enumerate(by_factors))
    assert_allclose(prior.inclusion[-1000:], factors / space.count / 1000)


def test_counts_of_thousands_of_digits():
    p = 20_000
    space = ModelSpace(((),) * p, "none", p)
    assert space.count == 2**p and count_text(space.count) == "4.0e+6020"
    terms = [f"x{j}" for j in range(p)]
    assert_allclose(parse_model_prior("scott-berger", terms, space).inclusion, 0.5)
    assert_allclose(parse_model_prior("beta-binomial(1, 99)", terms, space).inclusion, 0.01)


def test_counts_that_would_take_long_are_right_to_ten_digits(monkeypatch):
    widths = np.resize([1, 2, 3], 300)
    exact = ModelSpace(((),) * 300, "none", 300).limited_to_columns(80, widths)
    counts = exact.counts
    assert counts[:3] == (1, 300, math.comb(300, 2)) and counts[80] == math.comb(100, 80)
    monkeypatch.setattr(generating_polynomial, "MAX_EXACT_WORK", 0)
    rough = ModelSpace(((),) * 300, "none", 300).limited_to_columns(80, widths)
    assert rough.counts != counts
    assert_allclose(np.array(rough.counts, float), np.array(counts, float), rtol=1e-10)
    assert rough.count / exact.count == pytest.approx(1, rel=1e-10)
    enumerable = ModelSpace(((),) * 62, "none", 62)
    assert enumerable.counts == tuple(math.comb(62, size) for size in range(63))


def test_each_of_thousands_of_terms_keeps_its_own_probability():
    q = np.random.default_rng(0).uniform(1e-4, 1e-2, 3000)
    terms = [f"x{j}" for j in range(len(q))]
    space = ModelSpace(((),) * len(q), "none", 100)
    prior = parse_model_prior(dict(zip(terms, q, strict=True)), terms, space)
    assert_allclose(prior.inclusion, q, rtol=1e-9)
    assert prior.dimension[0] == pytest.approx(np.prod(1 - q))
    with pytest.raises(InputError, match=r"^.{0,300}$"):
        parse_model_prior(dict.fromkeys(terms, 2), terms, space)


def test_all_products_of_eighty_columns():
    space = ModelSpace(with_products(80, combinations(range(80), 2)), "strong", 50)
    ways = (math.comb(80, k) * math.comb(math.comb(k, 2), 50 - k) for k in range(51))
    assert space.counts[50] == sum(ways)


@pytest.mark.parametrize("strong", [False, True])
@pytest.mark.parametrize(
    ("pairs", "most"),
    [
        ([(0, j) for j in range(1, 15)], 2),
        ([(i, j) for i in range(3) for j in range(3, 14)], 8),
        ([(3 * i, 3 * i + j) for i in range(8) for j in (1, 2)], 2),
        ([(j, j + 1) for j in range(20)], 4),
    ],
    ids=["treat*(…)", "(a + b + c)*(…)", "many small stars", "a chain"],
)
def test_the_dynamic_programme_keeps_few_states_in_any_order_of_the_terms(pairs, most, strong):
    mains, rng = np.max(pairs) + 1, np.random.default_rng(0)
    for order in np.arange(mains), np.arange(mains)[::-1], rng.permutation(mains):
        needs = [()] * mains + [tuple(sorted(order[list(pair)].tolist())) for pair in pairs]
        zeros = np.zeros(len(needs), int)
        terms = WeightedTerms(needs, strong, [()] * len(needs), zeros, zeros)
        programme = DynamicProgramme.plan(terms, np.ones((1, 1), bool), np.inf)
        assert max(stage.target.max() for stage in programme.stages) < most


@pytest.mark.parametrize("max_work", [1e6, pytest.param(None, marks=pytest.mark.slow)])
def test_a_tangle_of_products_is_refused(max_work, monkeypatch):
    if max_work:
        monkeypatch.setattr(generating_polynomial, "MAX_PROGRAMME_WORK", max_work)
    rng = np.random.default_rng(0)
    pairs = [pair for pair in combinations(range(40), 2) if rng.random() < 0.5]
    with pytest.raises(InputError, match="can't be counted"):
        ModelSpace(with_products(40, pairs), "strong", 400).counts[0]


@pytest.mark.parametrize(
    ("count", "text"),
    [(0, "0"), (10**15, "1,000,000,000,000,000"), (2**67, "1.5e+20"), (10**30 - 1, "1.0e+30")],
)
def test_counts_as_text(count, text):
    assert count_text(count) == text
