"""The unrolled code of the full enumeration, at the width of each kind of processor."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clusterbf.kernel.common.lanes import OPTIONS, WIDTH
from clusterbf.kernel.full import codegen
from clusterbf.kernel.full.arrays import LEAF_DIGITS
from clusterbf.kernel.full.cholesky import cholesky_leaves
from clusterbf.problem.exact_averages import TERMS_IN_A_BLOCK
from tests.closeness import assert_allclose


@pytest.mark.parametrize("part_width", [4, 8])
def test_every_leaf_of_every_lane_goes_to_its_position(part_width, monkeypatch):
    """The wide term has as many columns as two others, but is not in their group."""
    monkeypatch.setattr(codegen, "_part_width", lambda context: part_width)

    @numba.njit(**OPTIONS)
    def fit(arrays):
        cholesky_leaves("1121", arrays)

    widths, data = np.array([1, 1, 2, 1]), np.random.default_rng(0).normal(size=(WIDTH, 20, 6))
    held = np.arange(16)[:, None] >> np.arange(4) & 1
    _, group = np.unique(np.column_stack([held.sum(1), held @ widths]), axis=0, return_inverse=True)
    position = np.argsort(np.argsort(group, kind="stable"))
    products = np.einsum("lni,lnj->ijl", data, data)[np.tril_indices(6)]
    q, lowest = np.zeros((16, WIDTH)), np.full((group.max() + 1, WIDTH), np.inf)
    fit((np.ascontiguousarray(products), q, position, lowest, group))

    for leaf, lane in np.ndindex(16, WIDTH):
        y, columns = data[lane, :, 0], data[lane, :, 1:][:, np.repeat(held[leaf], widths) == 1]
        residuals = y - columns @ np.linalg.lstsq(columns, y)[0]
        assert_allclose(q[position[leaf], lane], residuals @ residuals, rtol=1e-13)
    assert_array_equal(lowest, [q[position[group == j]].min(axis=0) for j in range(len(lowest))])


def test_the_digits_of_a_leaf_cover_the_largest_block():
    assert 2**TERMS_IN_A_BLOCK <= 16**LEAF_DIGITS
