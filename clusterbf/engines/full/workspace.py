"""The working memory of one thread of a full enumeration. Its size depends on p, never on 2^p.

`to_root` says whether the lanes carry exact averages up to the root, or only within blocks.
"""

import numpy as np

from clusterbf.engines.full.tree import work_length
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.memory import in_lanes
from clusterbf.kernel.full.arrays import BY_LANE_ROWS, KEY_COLUMNS, BlockQueue, Tree, TreeScratch
from clusterbf.kernel.full.moments import state_rows
from clusterbf.kernel.full.traversal import PATH_ROWS
from clusterbf.kernel.full.weights import STRIP

_SLOTS = 127
_QUEUE_ROWS = 2**18


def carried_columns(tree: Tree, to_root: bool) -> int:
    """The columns that the lanes hold: all, or those of the largest block."""
    return int(tree.edge[-1 if to_root else tree.deepest])


def new_queue(tree: Tree, to_root: bool) -> BlockQueue:
    columns = carried_columns(tree, to_root)
    entries = (columns + 1) * (columns + 2) // 2
    slots = min(_SLOTS, _QUEUE_ROWS // entries)
    model, ruled_out_bits = np.zeros((2, slots, WIDTH), np.int64)
    key = np.zeros((slots, KEY_COLUMNS), np.int64)
    return BlockQueue(
        key, in_lanes(slots, entries), int(to_root), model, ruled_out_bits, in_lanes(slots)
    )


def new_scratch(tree: Tree, channels: int, averaging: bool, to_root: bool = False) -> TreeScratch:
    p, n, positions = len(tree.term) - 1, carried_columns(tree, to_root) + 1, 1 << tree.deepest
    dependent = np.count_nonzero(tree.root[np.arange(1, n) * np.arange(4, n + 3) // 2] == 0)
    return TreeScratch(
        path=np.zeros((PATH_ROWS, p + 1), np.int64),
        reserve=np.zeros(p + 1),
        upper=np.zeros(work_length(tree, p)),
        bounds=np.zeros((channels, p + 1)),
        lower=in_lanes(work_length(tree, tree.deepest)),
        source=np.zeros(p + 1, np.int64),
        holds=np.zeros(p + 1, np.int64),
        by_lane=in_lanes(BY_LANE_ROWS),
        q=in_lanes(positions),
        every_q=in_lanes(positions),
        dependent=in_lanes(positions + tree.deepest + 2),
        dilution=in_lanes((positions + tree.deepest + 2) * (tree.dilution > 0)),
        weight=in_lanes(positions + 1),
        mean=in_lanes((positions + 1) * averaging),
        variance=in_lanes((positions + 1) * averaging),
        point=in_lanes(STRIP),
        dilation=in_lanes(STRIP),
        totals=np.zeros(positions),
        running=np.zeros(positions),
        lowest=in_lanes(2 * positions),
        levels=np.zeros(2 * positions),
        factors=np.zeros(2 * positions),
        states=in_lanes((tree.deepest + 1) * state_rows(p, n - 1).length * averaging),
        nulls=in_lanes((2 * n + 1) * n * to_root * bool(dependent)),
    )
