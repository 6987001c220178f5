"""Jobs and partials come back whole from the bytes of a checkpoint."""

import io
from dataclasses import dataclass
from typing import NamedTuple

import h5py
import numpy as np
import pytest

from clusterbf._util import hdf
from clusterbf._util.messages import say_nothing
from clusterbf.analysis.pipeline import prepare
from clusterbf.engines.choice import ENGINES, unpack_job
from clusterbf.engines.common.packing import pack, unpack
from clusterbf.models import Models
from tests.builders import carry_out, fit, outcome_table, table
from tests.closeness import assert_allclose
from tests.comparing import assert_same


class Leaf(NamedTuple):
    flag: bool
    text: str
    values: np.ndarray


@dataclass(frozen=True)
class Root:
    leaves: tuple[Leaf, ...]
    none: tuple[Leaf, ...]
    present: Models | None
    absent: Models | None


def through_a_file(packed):
    with h5py.File(io.BytesIO(hdf.image(packed, {}))) as file:
        return hdf.read(file)


def test_tuples_keep_their_order_and_none_stays_none():
    leaves = tuple(Leaf(j % 2 == 0, "é" * j, np.arange(j)) for j in range(12))
    root = unpack(through_a_file(pack(Root(leaves, (), Models.of([(1, 4)]), None))), Root)
    found = [(leaf.flag, leaf.text, leaf.values.tolist()) for leaf in root.leaves]
    assert found == [(j % 2 == 0, "é" * j, list(range(j))) for j in range(12)]
    assert root.leaves[0].flag is True
    assert (root.none, list(root.present), root.absent) == ((), [(1, 4)], None)


@pytest.mark.parametrize("name", ["full", "capped", "generic"])
def test_an_enumeration_and_its_sums(name):
    data, options = table(), {"max_size": 3}
    if name == "generic":
        data, options = outcome_table(60, [1, 0, 0]), {"family": "binomial"}
    problem = prepare({"formula": "y ~ .", "data": data, **options})[0]()
    planned = next(each for each in ENGINES if each.name == name).job(problem, 2, say_nothing)
    job = unpack_job(through_a_file(planned.pack()))
    assert job.fingerprint == planned.fingerprint
    result = job.finish(job.unpack_partial(through_a_file(job.pack_partial(carry_out(job)))))
    expected = fit(data, **options)
    assert_same(result, expected, 1e-9)
    if name != "generic":
        assert_allclose(result.covariance, expected.covariance, atol=1e-12)
