"""Model priors by their expected size, and Zellner-Siow with a scale."""

import numpy as np
import pytest

import clusterbf as cbf
from tests.builders import fit, reloaded, table, table_oracle
from tests.closeness import assert_allclose
from tests.comparing import assert_matches
from tests.oracle_priors import evidence


def test_against_the_oracle(tmp_path):
    data, priors = table(p=6), ["zellner-siow(r=0.354)", "zellner-siow(r=0.01)"]
    given = ["bernoulli(size=2)", "beta-binomial(size=2)", "beta-binomial(a=2, size=1.5)"]
    meant = [f"bernoulli({1 / 3})", "beta-binomial(1, 2)", "beta-binomial(2, 6)"]
    result = reloaded(fit(data, prior=priors, model_prior=given), tmp_path)
    assert_matches(result, table_oracle(data), priors, meant)
    assert list(result.pairs) == [(prior, other) for prior in priors for other in given]


@pytest.mark.parametrize("name", ["bernoulli(size=2.5)", "beta-binomial(size=2.5)"])
def test_the_expected_size_is_the_one_given(name):
    assert fit(table(), average=False).under(
        model_prior=name
    ).prior_inclusion.sum() == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("given", "inclusion"),
    [
        ("bernoulli(size=0.9)", [0.9, 0.5, 0.5, 0.5]),
        ("bernoulli(0.2, size=0.9)", [0.9, 0.2, 0.2, 0.2]),
        ({"size": 0.1}, [0.1, 0.5, 0.5, 0.5]),
        ("bernoulli(size=1)", [0.25] * 4),
        ("bernoulli(size=1.5, x1=0.9)", [0.2, 0.9, 0.2, 0.2]),
    ],
)
def test_a_term_may_be_called_size(given, inclusion):
    result = fit(table(p=4).rename(columns={"x0": "size"}), model_prior=given)
    assert_allclose(result.prior_inclusion, inclusion)
    assert result.under(model_prior=result.model_prior).view.pair == 0


@pytest.mark.parametrize("r", [1e-4, 0.02, 0.354, 50, 1e4])
@pytest.mark.parametrize(("n", "k", "q"), [(5, 1, 0.9), (30, 12, 0.05), (10**5, 3, 0.999)])
def test_bayes_factors_at_any_scale(r, n, k, q):
    prior = f"zellner-siow(r={r})"
    expected = evidence(prior, n, k, 1, q).log_bayes_factor
    assert cbf.log_bayes_factor(prior, n, k, q=q) == pytest.approx(expected, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_prior": "bernoulli(size=5)"}, "strictly between 0 and 5"),
        ({"model_prior": "bernoulli(0.2, size=2)"}, "in the place of a probability"),
        ({"model_prior": "bernoulli(size=0.5, x1=0.9)"}, "strictly between 0.9 and 4.9"),
        ({"model_prior": {"size": 2}}, "term"),
        ({"model_prior": "beta-binomial(size=0)"}, "strictly between 0 and 5"),
        ({"model_prior": "beta-binomial(1, 2, size=2)"}, "in the place of b"),
        ({"prior": "zellner-siow(r=0)"}, "r ≤"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cbf.InputError, match=message):
        fit(table(), **options)


def test_the_default_scale_is_one():
    result = fit(table(), prior=["zellner-siow", "JZS(r=1)"])
    assert np.array_equal(result.inclusion, result.under("zellner-siow(r=1)").inclusion)
