"""The breadth-first listing of models, against the oracle's."""

import numpy as np
import pytest

from clusterbf.priors.listing import by_size
from tests.builders import oracle_of, problem_of, sample


@pytest.mark.parametrize(
    ("kind", "n", "rules"),
    [
        ("plain", 60, {"max_size": 3}),
        ("products", 60, {"heredity": "strong"}),
        ("products", 60, {"heredity": "weak", "max_size": 4}),
        ("factors", 10, {}),
    ],
)
def test_every_allowed_model_is_listed_once(kind, n, rules):
    data = sample(kind, 0, 7, n)
    order = np.array([3, 1, 0, 2, 6, 4, 5])
    levels = by_size(problem_of(*data, **rules).space, order)
    listed = [tuple(sorted(model)) for level in levels for model in order[level].tolist()]
    assert sorted(listed) == sorted(oracle_of(*data, **rules).models)


def test_it_ends_before_a_size_with_too_many_candidates():
    space = problem_of(*sample("plain", 0, 7)).space
    assert [len(level) for level in by_size(space, np.arange(7), max_tried=34)] == [1, 7, 21]
