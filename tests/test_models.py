"""Sets of models and their counts, against plain Python."""

from itertools import combinations
from math import comb

import numpy as np
import pytest

from clusterbf.models import Models
from clusterbf.priors.models import parse_model_prior
from clusterbf.priors.space import ModelSpace
from clusterbf.priors.stages import stages
from tests.closeness import assert_allclose
from tests.oracle import is_allowed


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("p", [1, 5, 200])
def test_models_keep_their_terms_sums_and_order_at_any_p(p, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, min(p, 4) + 1, 40)
    listed = [tuple(sorted(rng.choice(p, size, replace=False).tolist())) for size in sizes]
    models = Models.joined([Models.of(listed[:1]), Models.of([]), Models.of(listed[1:])])
    assert list(models) == list(Models.from_flags(models.flags(p))) == listed
    assert list(models[5:9]) == listed[5:9]
    values = rng.normal(size=p)
    assert_allclose(models.sum(values), [values[list(model)].sum() for model in listed])
    numbers = [sum(2**term for term in model) for model in listed]
    assert models.places().tolist() == [sorted(set(numbers)).index(each) for each in numbers]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("columns", [99, 9, 5])
@pytest.mark.parametrize("heredity", ["strong", "weak"])
def test_a_space_counts_and_weighs_the_models_that_it_allows(heredity, columns, seed):
    rng = np.random.default_rng(seed)
    p, cap, terms = 9, int(rng.integers(1, 10)), rng.permutation(9).tolist()
    parents = {j: tuple(sorted(set(rng.choice(terms[:3], 2).tolist()))) for j in terms[3:7]}
    space = ModelSpace(tuple(parents.get(j, ()) for j in range(p)), heredity, cap)
    widths = rng.choice([1, 1, 2, 4], p)
    space = space.within(columns, widths)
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
    assert space.counts == tuple(comb(p, size) for size in range(cap + 1))
    prior = parse_model_prior("scott-berger", [f"x{j}" for j in range(p)], space)
    assert_allclose(prior.dimension, np.full(cap + 1, 1 / (cap + 1)))
    assert_allclose(prior.inclusion, cap / 2 / p)


def test_a_limit_on_columns_is_counted_among_very_many_terms():
    widths = np.repeat([1, 3], [99_000, 1000])
    space = ModelSpace(((),) * 100_000, "none", 100_000).within(7, widths)
    by_factors = [
        [comb(1000, f) * comb(99_000, s - f) if f <= s <= 7 - 2 * f else 0 for s in range(8)]
        for f in range(3)
    ]
    assert space.counts == tuple(map(sum, zip(*by_factors, strict=True)))
    prior = parse_model_prior("uniform", [f"x{j}" for j in range(100_000)], space)
    factors = sum(f * sum(counts) for f, counts in enumerate(by_factors))
    assert_allclose(prior.inclusion[-1000:], factors / space.count / 1000)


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
def test_counting_keeps_few_states_in_any_order_of_the_terms(pairs, most, strong):
    mains, rng = np.max(pairs) + 1, np.random.default_rng(0)
    for order in np.arange(mains), np.arange(mains)[::-1], rng.permutation(mains):
        needs = [()] * mains + [tuple(sorted(order[list(pair)].tolist())) for pair in pairs]
        assert (
            max(
                stage.target.max()
                for stage in stages(needs, strong, [()] * len(needs), [0] * len(needs))
            )
            < most
        )
