"""The memory that one thread needs to walk chunks. Its size depends on p, never on 2^p."""

import math

import numpy as np

from clusterbf.engine.tree import work_length
from clusterbf.kernel.averaging import state_rows
from clusterbf.kernel.lanes import WIDTH
from clusterbf.kernel.layout import Queue, Scratch, Tree
from clusterbf.kernel.upper import PATH_ROWS
from clusterbf.kernel.weights import BY_LANE_ROWS, STRIP

_SLOTS = 127
_QUEUE_ROWS = 2**18


def aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(math.prod(shape) + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def in_lanes(*shape: int) -> np.ndarray:
    return aligned(*shape, WIDTH)


def new_queue(tree: Tree, averaging: bool) -> Queue:
    columns = tree.edge[-1 if averaging else tree.deepest]
    entries = (columns + 1) * (columns + 2) // 2
    slots = min(_SLOTS, _QUEUE_ROWS // entries)
    model, forbidden = np.zeros((2, slots, WIDTH), np.int64)
    return Queue(np.zeros((slots, 4), np.int64), in_lanes(slots, entries), model, forbidden)


def new_scratch(tree: Tree, channels: int, averaging: bool) -> Scratch:
    p, n, places = len(tree.term) - 1, tree.edge[-1] + 1, 1 << tree.deepest
    dependent = np.count_nonzero(tree.root[np.arange(1, n) * np.arange(4, n + 3) // 2] == 0)
    return Scratch(
        path=np.zeros((PATH_ROWS, p + 1), np.int64),
        reserve=np.zeros(p + 1),
        upper=np.zeros(work_length(tree, p)),
        bounds=np.zeros((channels, p + 1)),
        lower=in_lanes(work_length(tree, tree.deepest)),
        source=np.zeros(p + 1, np.int64),
        holds=np.zeros(p + 1, np.int64),
        by_lane=in_lanes(BY_LANE_ROWS),
        q=in_lanes(places),
        weight=in_lanes(places),
        mean=in_lanes(places * averaging),
        variance=in_lanes(places * averaging),
        point=in_lanes(STRIP),
        dilation=in_lanes(STRIP),
        totals=np.zeros(places),
        levels=np.zeros((2 * places, 2)),
        states=in_lanes((tree.deepest + 1) * state_rows(p, n - 1).length * averaging),
        nulls=in_lanes((2 * n + 1) * n * averaging * (dependent > 0)),
    )
