"""Dilution priors, which multiply a model's weight by det(VᵀV)^power, the product of its pivots."""

import math

from clusterbf.kernel.capped.arrays import (
    BASE,
    CHILD,
    HEAD_COLUMNS,
    INVERSE,
    LEVELS,
    NODE,
    STRIP_LENGTH,
    CappedScratch,
)
from clusterbf.kernel.common.arrays import Int, Real
from clusterbf.kernel.common.elementary import log
from clusterbf.kernel.common.lanes import broadcast, load, out_of_line, store, where


def dilute(scratch: CappedScratch, power: Real, depth: Int, position: Int, column: Int) -> float:
    """The stage that puts a log dilution factor at a position of `scratch.dilution`.

    It is that of the NODE at `depth`, of its CHILD, or of the node with one more `column`. The last
    two need the node's own factor, at the position STRIP_LENGTH.
    """
    out_of_line()
    path = scratch.path
    value = broadcast(0.0) if column == NODE else load(scratch.dilution, STRIP_LENGTH)
    first, last = 0, path[depth, LEVELS]
    if column == CHILD:
        first, last = last, path[depth + 1, LEVELS]
    if column >= 0:
        square = load(scratch.squares, depth * scratch.span + column - scratch.state[BASE])
        value, last = value + log(square) * power, 0
    for level in range(first, last):
        inverse = load(scratch.steps, level * scratch.step_rows + INVERSE)
        if level < path[0, LEVELS]:
            inverse = where(load(scratch.head, HEAD_COLUMNS) > level, inverse, 1.0)
        value = where(inverse > 0.0, value - log(inverse) * power, -math.inf)
    store(scratch.dilution, position, value)
    return 0.0
