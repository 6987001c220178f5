"""The SIMD type, its elementary functions, and the compiler's intrinsics."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clusterbf.kernel.common import elementary, lanes
from clusterbf.kernel.common.compiling import copy_into
from tests.closeness import assert_allclose


@numba.njit
def apply(function, values, out):
    for row in range(len(values)):
        lanes.store(out, row, function(lanes.load(values, row)))
    return out


def test_log_and_exp_are_as_accurate_as_numpy():
    rng = np.random.default_rng(0)
    x = np.exp(np.append(rng.uniform(-70, 70, 1600), rng.normal(0, 1e-6, 160))).reshape(-1, 16)
    assert_allclose(apply(elementary.log, x, np.empty_like(x)), np.log(x), rtol=5e-16)
    assert_allclose(apply(elementary.log, x[0], np.empty(16)), np.log(x[0]), rtol=5e-16)
    t = -rng.exponential(10, (100, 16))
    assert np.all(
        np.abs(apply(elementary.exp, t, np.empty_like(t)) / np.exp(t) - 1) < 5e-16 * (1 - t)
    )
    nothing = np.resize([-np.inf, np.nan, -1e6, -601], (1, 16))
    assert_array_equal(apply(elementary.exp, nothing, np.ones((1, 16))), 0)


def test_masks_and_reductions_keep_the_order_of_lanes():
    @numba.njit
    def probe(values, bits):
        row = lanes.load(values, 0)
        chosen = lanes.where(lanes.from_bits(bits), row, 0.0)
        return (
            lanes.to_bits(row < 5.0),
            lanes.lane_sum(chosen),
            lanes.lane_min(row),
            lanes.lane_max(row),
        )

    assert probe(2.0 ** np.arange(16)[None], 0xA301) == (0b111, 0xA301, 1, 2**15)


def test_a_record_is_copied_only_into_enough_room():
    @numba.njit(**lanes.OPTIONS)
    def lay_out(record, room):
        copy_into(record, room)

    room = np.zeros(3, np.int64)
    with pytest.raises(ValueError, match="too small for a record of 24 bytes"):
        lay_out((1, 2, 3), room[:2])
    assert not room.any()
    lay_out((1, 2, 3), room)
    assert room.tolist() == [1, 2, 3]
