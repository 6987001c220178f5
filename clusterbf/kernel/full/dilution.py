"""Dilution priors, which multiply a model's weight by det(VᵀV)^power.

V holds the model's columns, scaled to unit length, so the determinant is the product of the pivots
D along the model's path in the tree. A diluted run has only blocks of full rank, or saturated ones.
The decided columns may be dependent, and the factor is then 0.
"""

import math
from functools import cache

from clusterbf.kernel.common.arrays import Int
from clusterbf.kernel.common.compiling import call, compact
from clusterbf.kernel.common.elementary import log
from clusterbf.kernel.common.lanes import (
    broadcast,
    lane_max,
    load,
    maximum,
    out_of_line,
    store,
)
from clusterbf.kernel.full.arrays import FILLED, KEY_RANK, Group, TreeRun, start
from clusterbf.kernel.full.codegen import Array, Value, unrolled
from clusterbf.kernel.full.givens import advance, begin
from clusterbf.kernel.full.leaves import Stage, Triangle, read_positions, read_triangle, without
from clusterbf.kernel.full.traversal import MODEL, SOURCE
from clusterbf.kernel.full.weights import add_log_odds

_RESCALE_BELOW, _MIN_DETERMINANT = 1e-200, 1e-300
"""A product of pivots goes into logs below the first, and counts as at least the second."""


def dilute_node(run: TreeRun, slot: Int, depth: Int) -> float:
    """The stage that stores the log factor of a node's included terms, in the node's next lane."""
    compact()
    tree, path, logs, product = run.tree, run.scratch.path, 0.0, 1.0
    for upper in range(depth + 1, len(tree.term)):
        if path[MODEL, depth] >> tree.term[upper] & 1:
            for column in range(tree.edge[upper - 1] + 1, tree.edge[upper] + 1):
                product *= run.scratch.upper[path[SOURCE, upper] + start(column) + column]
                if 0 < product < _RESCALE_BELOW:
                    logs, product = logs + math.log(product), 1.0
    factor = tree.dilution * (logs + math.log(product)) if product > 0 else -math.inf
    run.queue.dilution[slot, run.queue.key[slot, FILLED]] = factor
    return 0.0


@unrolled
def multiply_leaves(
    widths: tuple[int, ...], entries: Array, position: Array, above: Array, products: Array
) -> None:
    """The product of the pivots for every leaf of the unrolled levels."""
    at = read_positions(position, widths)

    def below(rows: Triangle, depth: int, leaf: int, product: Value) -> None:
        if not depth:
            products[at[leaf]] = product
            return
        width, more = widths[depth - 1], product
        for row in rows[-width:]:
            more = more * row[-1]
        below(rows[:-width], depth - 1, leaf + (1 << depth - 1), more)
        below(without(rows, width), depth - 1, leaf, product)

    below(read_triangle(entries, widths), len(widths), 0, above[0])


@cache
def dilution_stage(digits: str) -> Stage:
    """The stage that fills `scratch.dilution`. Terms with the widths `digits` are unrolled."""
    unrolled_terms = len(digits)

    def dilute(run: TreeRun, slot: Int, depth: Int) -> float:
        out_of_line()
        tree, blocks, scratch = run.tree, run.blocks, run.scratch
        position, products = blocks.position[1 << depth :], scratch.dilution
        bottom, above = unrolled_terms if depth >= unrolled_terms else 0, products[len(scratch.q) :]
        begin(run, slot, depth)
        store(above, depth + 1, 1.0)
        for leaf in range((1 << depth) - (1 << bottom), -1, -(1 << bottom)):
            left = depth + 1
            if leaf + (1 << bottom) < 1 << depth:
                left = advance(tree, scratch, leaf, bottom, False)
            triangle, product = scratch.lower[scratch.source[bottom] :], load(above, left)
            for level in range(left - 1, bottom, -1):
                store(above, level, product)
                for column in range(tree.edge[level - 1] + 1, tree.edge[level] + 1):
                    product *= load(triangle, start(column) + column)
            store(above, bottom, product)
            if bottom:
                multiply_leaves(digits, (triangle, position[leaf:], above[bottom:], products))
            else:
                store(products, position[leaf], product)
        for index in range(blocks.first_group[depth], blocks.first_group[depth + 1]):
            (_, width, first, last), decided = blocks.groups[index], load(run.queue.dilution, slot)
            if run.queue.key[slot, KEY_RANK] + width > tree.residual_df:
                decided = broadcast(-math.inf)
            for at in range(first, last):
                store(
                    products,
                    at,
                    log(maximum(load(products, at), _MIN_DETERMINANT)) * tree.dilution + decided,
                )
        return 0.0

    return dilute


def by_prior_alone(run: TreeRun, group: Group, to: Int) -> float:
    """Takes the place of `by_table` in a channel that sums the model prior, where B = 1."""
    out_of_line()
    for j in range(group.last - group.first):
        store(run.scratch.weight, to + j, 0.0)
    return add_log_odds(run, group, group.first, to, group.last - group.first)


def by_diluted_table(run: TreeRun, group: Group, to: Int) -> float:
    """The stage that reads a channel's table, and adds each model's log dilution factor."""
    out_of_line()
    scratch, peak = run.scratch, broadcast(-math.inf)
    call(run.stages.undiluted[group.channel], (run, group, to))
    for j in range(group.last - group.first):
        value = load(scratch.weight, to + j) + load(scratch.dilution, group.first + j)
        store(scratch.weight, to + j, value)
        peak = maximum(peak, value)
    return lane_max(peak)
