"""When model-averaged coefficients are exact by default."""

import numpy as np
import pytest

from clusterbf.posterior import coefficients
from clusterbf.problem import exact_averages
from tests.builders import factor, fit, planted_table, problem_of
from tests.closeness import assert_allclose


def columns(n, p):
    return list(np.random.default_rng(0).normal(size=(p, n)))


def factors(n, p, levels):
    rng = np.random.default_rng(0)
    return [factor(rng, n, levels) for _ in range(p)]


CASES = {
    "2^24 models": (lambda: columns(30, 24), {}, True),
    "2^25 models": (lambda: columns(30, 25), {}, False),
    "a few copies": (lambda: columns(60, 22) + columns(60, 2), {}, True),
    "all copies": (lambda: 2 * columns(60, 12), {}, False),
    "few rows and few models": (lambda: columns(20, 20), {}, True),
    "few rows": (lambda: columns(20, 24), {}, False),
    "few rows, a little too many models": (lambda: columns(20, 21), {}, False),
    "few rows, but asked for": (lambda: columns(20, 24), {"average": True}, True),
    "few rows under a cap": (lambda: columns(20, 60), {"max_size": 4}, False),
    "the capped enumeration": (lambda: columns(20, 400), {"max_size": 3}, True),
    "saturated models": (lambda: columns(20, 24), {"max_size": 24}, True),
    "a few wide factors": (lambda: factors(500, 10, 40), {}, True),
    "many wide factors": (lambda: factors(500, 24, 10), {}, False),
}


@pytest.mark.parametrize("name", CASES)
def test_they_are_exact_where_that_is_cheap_or_draws_cannot_do(name):
    make, settings, exact = CASES[name]
    blocks = make()
    y = np.random.default_rng(1).normal(size=len(blocks[0]))
    assert problem_of(blocks, y, **settings).exact_averages == exact


@pytest.mark.parametrize("p", [14, pytest.param(21, marks=pytest.mark.slow)])
def test_draws_have_their_stated_accuracy_with_more_columns_than_rows(p, monkeypatch):
    monkeypatch.setattr(exact_averages, "MAX_MODELS", 0)
    data = planted_table(p - 1, np.r_[1, 1, np.zeros(p - 2)], shared=0, noise=1)
    found, true = (coefficients.moments(fit(data, average=each).view) for each in (None, True))
    assert found["mean_se"].all()
    assert (abs(found["mean"] - true["mean"]) < 0.014 * true["sd"]).all()
    assert_allclose(found["sd"], true["sd"], rtol=0.04)
