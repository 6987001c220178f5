"""The stage that takes a power of the product of a model's pivots, for its weight."""

import math

from clusterbf.kernel.capped.arrays import (
    BASE,
    CHILD,
    HEAD_COLUMNS,
    INVERSE,
    LEVELS,
    NODE,
    PLACES,
    Scratch,
)
from clusterbf.kernel.common.arrays import Int, Real
from clusterbf.kernel.common.elementary import log
from clusterbf.kernel.common.lanes import load, out_of_line, spread, store, where


def dilute(scratch: Scratch, power: Real, depth: Int, place: Int, column: Int) -> float:
    """Puts a log factor at a place of `scratch.dilution`.

    It is that of the NODE at `depth`, of its CHILD, or of it with one column. The last two need
    the node's own, at the place PLACES.
    """
    out_of_line()
    path = scratch.path
    value = spread(0.0) if column == NODE else load(scratch.dilution, PLACES)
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
    store(scratch.dilution, place, value)
    return 0.0
