"""The sums over models of many terms, against a list of all models and against closed forms."""

import math
from itertools import combinations, pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clusterbf._util.messages import count_text
from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.priors import exchangeable, many
from clusterbf.priors import space as spaces
from clusterbf.priors.models import parse_model_prior
from clusterbf.priors.space import ModelSpace
from tests.closeness import assert_allclose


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


def every_model(needs, strong, most, widths, columns):
    flags = (np.arange(2 ** len(needs))[:, None] >> np.arange(len(needs)) & 1).astype(bool)
    allowed = (flags.sum(axis=1) <= most) & (flags @ widths <= (columns or np.inf))
    for term, need in enumerate(needs):
        if need:
            allowed &= ~flags[:, term] | (np.all if strong else np.any)(flags[:, need], axis=1)
    return flags, allowed


@pytest.mark.parametrize("needs", NEEDS.values(), ids=NEEDS)
@pytest.mark.parametrize("heredity", ["strong", "weak"])
@pytest.mark.parametrize(("most", "columns"), [(11, None), (3, None), (7, 8)])
@pytest.mark.parametrize("cases", [20_000, 0], ids=["twins", "stages"])
def test_sums_are_those_of_all_the_models(monkeypatch, needs, heredity, most, columns, cases):
    monkeypatch.setattr(spaces, "MOST_TERMS", 0)
    monkeypatch.setattr(exchangeable, "_MOST_CASES", cases)
    rng, p = np.random.default_rng(most), len(needs)
    widths = np.ones(p, int)
    widths[[0, 5, 6, 9]] = 3, 2, 2, 4
    space = ModelSpace(needs, heredity, most, columns, tuple(widths) if columns else ())
    flags, allowed = every_model(needs, heredity == "strong", most, widths, columns)
    assert_array_equal(space.allows(Models.from_flags(flags)), allowed)
    flags = flags[allowed]
    sizes = flags.sum(axis=1)
    assert space.counts == tuple(np.bincount(sizes, minlength=most + 1))
    for tilt in (np.zeros(p), rng.normal(size=p), np.r_[np.full(p - 1, -1.0), 2]):
        by_size = rng.normal(size=most + 1)
        by_size -= np.log(np.exp(flags @ tilt + by_size[sizes]).sum())
        weights = np.exp(flags @ tilt)
        paths = space.paths(tilt)
        assert_allclose(np.exp(paths.log_weights()), np.bincount(sizes, weights, most + 1))
        assert_allclose(paths.inclusion(by_size), weights * np.exp(by_size[sizes]) @ flags)


def test_counts_of_thousands_of_digits():
    p = 20_000
    space = ModelSpace(((),) * p, "none", p)
    assert space.count == 2**p and count_text(space.count) == "4.0e+6020"
    terms = [f"x{j}" for j in range(p)]
    assert_allclose(parse_model_prior("scott-berger", terms, space).inclusion, 0.5)
    assert_allclose(parse_model_prior("beta-binomial(1, 99)", terms, space).inclusion, 0.01)


def test_counts_that_would_take_long_are_right_to_ten_digits(monkeypatch):
    widths = np.resize([1, 2, 3], 300)
    exact = ModelSpace(((),) * 300, "none", 300).within(80, widths)
    counts = exact.counts
    assert counts[:3] == (1, 300, math.comb(300, 2)) and counts[80] == math.comb(100, 80)
    monkeypatch.setattr(many, "_MOST_WORK", 0)
    rough = ModelSpace(((),) * 300, "none", 300).within(80, widths)
    assert rough.counts != counts
    assert_allclose(np.array(rough.counts, float), np.array(counts, float), rtol=1e-10)
    assert rough.count / exact.count == pytest.approx(1, rel=1e-10)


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


def test_a_tangle_of_products_is_refused():
    rng = np.random.default_rng(0)
    pairs = [pair for pair in combinations(range(40), 2) if rng.random() < 0.5]
    with pytest.raises(InputError, match="can't be counted"):
        ModelSpace(with_products(40, pairs), "strong", 100).counts[0]


@pytest.mark.parametrize(
    ("count", "text"),
    [(0, "0"), (10**15, "1,000,000,000,000,000"), (2**67, "1.5e+20"), (10**30 - 1, "1.0e+30")],
)
def test_counts_as_text(count, text):
    assert count_text(count) == text
