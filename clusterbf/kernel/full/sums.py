"""Adds a group's weights to the sums by size, and by size and term.

Each size's sums are kept in a unit exp(scale) that rises as heavier models are met, as in a
streaming log-sum-exp.
"""

import math

from clusterbf.kernel.common.lanes import (
    ALL_LANES,
    WIDTH,
    broadcast,
    from_bits,
    inlined,
    lane_sum,
    load,
    where,
)
from clusterbf.kernel.full.arrays import BY_DIGIT, LANE_TOTAL, Group, TreeRun, TreeSums
from clusterbf.kernel.full.weights import leaf_at

_WITH_BIT = 0xAAAA, 0xCCCC, 0xF0F0, 0xFF00
"""For each bit of a hexadecimal digit, the lanes whose numbers have it."""


@inlined
def unit_of(sums: TreeSums, channel: int, size: int, level: float) -> float:
    """exp(level) in the unit of a size's sums, which are first rescaled if it is above 1."""
    scale = sums.scale[channel, size]
    if level <= scale:
        return math.exp(level - scale)
    shrink = math.exp(scale - level)
    sums.scale[channel, size] = level
    sums.total[channel, size] *= shrink
    sums.saturated[channel, size] *= shrink
    for term in range(sums.inclusion.shape[2]):
        sums.inclusion[channel, size, term] *= shrink
    return 1.0


@inlined
def split_by(run: TreeRun, group: Group, terms: int) -> tuple[float, float]:
    """The weight of the group's models with any of some terms, and with none.

    It reads each model's own weight, which `by_window` does not keep.
    """
    lanes = 0
    for lane in range(WIDTH):
        lanes |= (run.queue.model[group.slot, lane] & terms != 0) << lane
    some, none = broadcast(0.0), broadcast(0.0)
    for position in range(group.first, group.last):
        in_leaf = run.blocks.model[leaf_at(run, group, position)] & terms != 0
        held, weight = (
            from_bits(ALL_LANES if in_leaf else lanes),
            load(run.scratch.weight, position),
        )
        some += where(held, weight, 0.0)
        none += where(held, 0.0, weight)
    return lane_sum(some), lane_sum(none)


@inlined
def accumulate(run: TreeRun, group: Group, level: float, whole: float) -> None:
    """Adds a group that weighs `whole`·exp(`level`) to the sums.

    A decided term gets the weight of the lanes that hold it, and a block's term that of the leaves.
    """
    tree, scratch, sums = run.tree, run.scratch, run.sums
    by_lane = load(scratch.by_lane, LANE_TOTAL)
    unit = unit_of(sums, group.channel, group.size, level)
    sums.total[group.channel, group.size] += unit * whole
    if group.rank == tree.residual_df:
        sums.saturated[group.channel, group.size] += unit * whole
    inclusion = sums.inclusion[group.channel, group.size]
    for depth in range(group.depth + 1, len(tree.term)):
        lanes = scratch.holds[depth]
        if lanes:
            held = whole if lanes == ALL_LANES else lane_sum(where(from_bits(lanes), by_lane, 0.0))
            inclusion[tree.term[depth]] += unit * held
    for bit in range(group.depth):
        by_digit = load(scratch.by_lane, BY_DIGIT + bit // 4)
        held = lane_sum(where(from_bits(_WITH_BIT[bit % 4]), by_digit, 0.0))
        inclusion[tree.term[bit + 1]] += unit * held
    for at in range(len(tree.sets)):
        some, none = split_by(run, group, tree.sets[at])
        inclusion[len(tree.term) - 1 + 2 * at] += unit * some
        inclusion[len(tree.term) + 2 * at] += unit * none
