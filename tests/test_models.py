"""Lists of models, against plain Python."""

import numpy as np
import pytest

from clusterbf.models import Models
from tests.closeness import assert_allclose


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("p", [1, 5, 200])
def test_models_keep_their_terms_sums_columns_and_order_at_any_p(p, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, min(p, 4) + 1, 40)
    listed = [tuple(sorted(rng.choice(p, size, replace=False).tolist())) for size in sizes]
    models = Models.joined([Models.of(listed[:1]), Models.of([]), Models.of(listed[1:])])
    assert list(models) == list(Models.from_flags(models.flags(p))) == listed
    assert list(models[5:9]) == listed[5:9]
    values = rng.normal(size=p)
    assert_allclose(models.sum(values), [values[list(model)].sum() for model in listed])
    widths = rng.integers(1, 4, p)
    owners = np.repeat(np.arange(p), widths)
    columns = [np.flatnonzero(np.isin(owners, model)) for model in listed]
    assert models.columns(widths).tolist() == np.concatenate(columns).tolist()
    numbers = [sum(2**term for term in model) for model in listed]
    assert models.unique_inverse().tolist() == [
        sorted(set(numbers)).index(each) for each in numbers
    ]
