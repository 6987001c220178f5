"""A small column that is exactly the difference of two large ones, in every order and role."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from tests.acceptance.sweeps import sweep
from tests.closeness import assert_allclose
from tests.oracle import Oracle


def trips(seed, seconds, whole=True):
    """Unix times of the start and the end, spread over `seconds`, and durations of 1 to 10."""
    rng, n = np.random.default_rng(seed), 200
    start, duration = 1.7e9 + rng.uniform(0, seconds, n), rng.uniform(1, 10, n)
    if whole:
        start, duration = start.round(), duration.round()
    y = duration / 10 + seed * (start - 1.7e9) / seconds + rng.normal(0, 0.5, n)
    columns = {"start": start, "end": start + duration, "duration": duration}
    return pd.DataFrame(columns | {"minutes": duration / 60, "z": rng.normal(size=n), "y": y})


TABLES = list(product([(0, 3e7), (1, 3e8), (3, 3e8)], [False, True]))


@pytest.mark.parametrize("case", sweep(range(len(TABLES)), quick=[2]))
@pytest.mark.parametrize("copy", [[], ["minutes"]], ids=["alone", "with a copy"])
def test_every_order_gives_the_oracle_s_answer(copy, case):
    """Each table has six orders of the dependent columns, and the tables have all between them.

    The independent column z moves through every place.
    """
    (seed, seconds), whole = TABLES[case]
    data, related = trips(seed, seconds, whole), ["duration", *copy, "start", "end"]
    names = [*related, "z"]
    true = Oracle.plain(data[names].to_numpy(), data.y.to_numpy()).posterior()
    orders = list(permutations(related))
    step = len(orders) // 6
    for i, order in enumerate(map(list, orders[case % step :: step])):
        order.insert((case + i) % len(names), "z")
        result = cbf.fit(f"y ~ {' + '.join(order)}", data, quiet=True)
        assert_allclose(result.inclusion[names], true.inclusion, atol=1e-6, err_msg=str(order))
        assert list(result.coefficients.identified[names]) == [False] * len(related) + [True]


def test_a_difference_of_always_terms_is_left_out():
    result = cbf.fit("y ~ duration + z", trips(0, 3e7), always="start + end")
    assert result.terms == ("z",)


def test_a_difference_among_always_terms_adds_nothing():
    data = trips(0, 3e7)
    two, three = (cbf.fit("y ~ z", data, always=f"start + end{x}") for x in ("", " + duration"))
    assert three.log_normalizer == pytest.approx(two.log_normalizer, abs=1e-7)


@pytest.mark.parametrize("always", [None, "start", "start + end"])
def test_a_difference_as_the_response_is_an_exact_fit(always):
    with pytest.raises(cbf.InputError, match="exactly"):
        cbf.fit("duration ~ start + end + z", trips(0, 3e7), always=always)
