"""Arrays that are aligned for vector loads."""

import math

import numpy as np

from clusterbf.kernel.common.lanes import WIDTH


def aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(math.prod(shape) + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def in_lanes(*shape: int) -> np.ndarray:
    """Aligned zeros with a last axis of WIDTH lanes, so that each row loads as one vector."""
    return aligned(*shape, WIDTH)
