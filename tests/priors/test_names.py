"""Priors as users spell them."""

import numpy as np
import pytest

from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.priors.models import parse_model_prior
from clusterbf.priors.names import log_bayes_factor, parse_prior
from clusterbf.priors.space import ModelSpace
from tests.closeness import assert_allclose

TERMS = "a", "I(a ** 2)", "two words"


def model_prior(given):
    return parse_model_prior(given, TERMS, ModelSpace(((),) * 3, "none", 3))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("r1", "robust"),
        (" JZS ", "zellner-siow"),
        ("Hyper_G_n", "hyper-g-n"),
        ("g(1e2)", "g(100)"),
        ("Robust(RHO = 1/4, a=0.5)", "robust(a=0.5, rho=0.25)"),
    ],
)
def test_a_prior_has_one_name_that_reads_back(text, name):
    assert parse_prior(text, 50, 1, 3).name == name
    assert parse_prior(name, 50, 1, 3) == parse_prior(text, 50, 1, 3)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("robst", "Did you mean 'robust'"),
        ("gZellner", "nearest here is 'unit-information'"),
        ("g", "a value"),
        ("g(nan)", "not a finite number"),
        ("hyper-g(2)", "2 < a"),
        ("robust(b=51)", "b ≤ n = 50"),
        ("robust(rho=0.001)", "≤ rho"),
        ("robust(a=1, a=2)", "twice"),
        ("berger(1)", "no arguments"),
    ],
)
def test_a_bad_prior_is_refused_with_the_rule_that_it_breaks(text, said):
    with pytest.raises(InputError, match=said):
        parse_prior(text, 50, 1, 3)


@pytest.mark.parametrize(
    ("given", "inclusion"),
    [
        ("PMD", [0.5] * 3),
        ("beta-binomial(1, 3)", [0.25] * 3),
        ([0, 1, 0, 0], [1 / 3] * 3),
        ("bernoulli(0.2, `two words`=0.9)", [0.2, 0.2, 0.9]),
        ({"I(a ** 2)": 0.1}, [0.5, 0.1, 0.5]),
    ],
)
def test_a_model_prior_sums_to_one_and_reads_back(given, inclusion):
    parsed, every = model_prior(given), Models.from_flags(np.indices([2] * 3).reshape(3, -1).T)
    assert_allclose(parsed.inclusion, inclusion)
    assert np.exp(parsed.log_probability(every)).sum() == pytest.approx(1)
    assert_allclose(model_prior(parsed.name).by_size, parsed.by_size)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("Constant", "nearest here is 'uniform'"),
        ("bernoulli(1)", "strictly between"),
        ("bernoulli(0.1, 0.2)", "each of the 3 terms"),
        ({"two word": 0.3}, "Did you mean 'two words'"),
        ([1, 1, 1], "must be 4 numbers"),
        ([0, 0, 0, 0], "no probability"),
    ],
)
def test_a_bad_model_prior_is_refused(given, said):
    with pytest.raises(InputError, match=said):
        model_prior(given)


def test_near_certain_terms_under_a_size_cap_leave_the_largest_size():
    terms, space = [f"x{j}" for j in range(62)], ModelSpace(((),) * 62, "none", 2)
    parsed = parse_model_prior("bernoulli(0.999999)", terms, space)
    assert_allclose(parsed.inclusion, 2 / 62, rtol=1e-6)
    assert np.exp(parsed.by_size[2]) == pytest.approx(1 / 1891, rel=1e-6)


@pytest.mark.parametrize(
    ("prior", "given", "said"),
    [
        ("robust", {"k": 10}, "whole numbers"),
        ("robust", {"k": 2, "q": 0}, "residual sum of squares"),
        ("bric", {"k": 2}, "number of candidate columns"),
        ("tess1", {"k": 2}, "effective sample size"),
    ],
)
def test_log_bayes_factor_says_what_it_needs(prior, given, said):
    with pytest.raises(InputError, match=said):
        log_bayes_factor(prior, n=10, **given)
