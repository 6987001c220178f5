"""The stages that multiply each model's weight by a power of the product of its pivots.

A diluted run has only blocks of full rank, or saturated ones. The decided columns may be dependent.
"""

import math
from functools import cache

from clusterbf.kernel.common.arrays import FILLED, KEY_RANK, Group, Int, Run, start
from clusterbf.kernel.common.compiling import call, compact
from clusterbf.kernel.common.elementary import log
from clusterbf.kernel.common.lanes import PARTS, greatest, larger, load, out_of_line, spread, store
from clusterbf.kernel.common.weights import add_tilts
from clusterbf.kernel.full.codegen import Array, Value, written_out
from clusterbf.kernel.full.leaves import Stage, Triangle, read_triangle, without
from clusterbf.kernel.full.triangle import advance, begin
from clusterbf.kernel.full.upper import MODEL, SOURCE

_SMALL, _LEAST = 1e-200, 1e-300


def dilute_node(run: Run, slot: Int, depth: Int) -> float:
    """The stage that notes the log factor of a node's terms, in the lane that it is to take."""
    compact()
    tree, path, logs, product = run.tree, run.scratch.path, 0.0, 1.0
    for upper in range(depth + 1, len(tree.term)):
        if path[MODEL, depth] >> tree.term[upper] & 1:
            for column in range(tree.edge[upper - 1] + 1, tree.edge[upper] + 1):
                product *= run.scratch.upper[path[SOURCE, upper] + start(column) + column]
                if 0 < product < _SMALL:
                    logs, product = logs + math.log(product), 1.0
    factor = tree.dilution * (logs + math.log(product)) if product > 0 else -math.inf
    run.queue.dilution[slot, run.queue.key[slot, FILLED]] = factor
    return 0.0


@written_out
def multiply_leaves(
    widths: tuple[int, ...], entries: Array, place: Array, above: Array, products: Array
) -> None:
    def below(rows: Triangle, depth: int, leaf: int, product: Value) -> None:
        if not depth:
            products[place[leaf]] = product
            return
        width, more = widths[depth - 1], product
        for row in rows[-width:]:
            more = more * row[-1]
        below(rows[:-width], depth - 1, leaf + (1 << depth - 1), more)
        below(without(rows, width), depth - 1, leaf, product)

    below(read_triangle(entries, widths), len(widths), 0, above[0])


@cache
def diluting(digits: str) -> Stage:
    """The stage that fills `scratch.dilution`, with the terms of these widths written out."""
    written = len(digits)

    def dilute(run: Run, slot: Int, depth: Int) -> float:
        out_of_line()
        tree, blocks, scratch = run.tree, run.blocks, run.scratch
        place, products = blocks.place[1 << depth :], scratch.dilution
        bottom, above = written if depth >= written else 0, products[len(scratch.q) :]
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
                for part in range(PARTS):
                    multiply_leaves(
                        digits, part, (triangle, place[leaf:], above[bottom:], products)
                    )
            else:
                store(products, place[leaf], product)
        for index in range(blocks.first_group[depth], blocks.first_group[depth + 1]):
            (_, width, first, last), decided = blocks.groups[index], load(run.queue.dilution, slot)
            if run.queue.key[slot, KEY_RANK] + width > tree.residual_df:
                decided = spread(-math.inf)
            for at in range(first, last):
                store(
                    products, at, log(larger(load(products, at), _LEAST)) * tree.dilution + decided
                )
        return 0.0

    return dilute


def by_prior(run: Run, group: Group, to: Int) -> float:
    """`by_table` for a flat channel."""
    out_of_line()
    for j in range(group.last - group.first):
        store(run.scratch.weight, to + j, 0.0)
    return add_tilts(run, group, group.first, to, group.last - group.first)


def by_diluted_table(run: Run, group: Group, to: Int) -> float:
    """The channel's own table, with each model's log factor added."""
    out_of_line()
    scratch, peak = run.scratch, spread(-math.inf)
    call(run.stages.undiluted[group.channel], (run, group, to))
    for j in range(group.last - group.first):
        value = load(scratch.weight, to + j) + load(scratch.dilution, group.first + j)
        store(scratch.weight, to + j, value)
        peak = larger(peak, value)
    return greatest(peak)
