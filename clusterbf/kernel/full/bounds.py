"""A proved bound on the weight below a node.

No model below it has a smaller Q than the one that includes every undecided term, and B falls as
Q rises. So a model with i more terms has at most the largest B(k, least Q) over the ranks k that
it can have.
"""

import math

import numpy as np

from clusterbf.kernel.common.arrays import (
    Int,
    Ints,
    Limits,
    Reals,
    Reals3,
    Run,
    Scratch,
    Tree,
    Weights,
)
from clusterbf.kernel.common.compiling import compact, variable
from clusterbf.kernel.common.lanes import step
from clusterbf.kernel.common.references import refer
from clusterbf.kernel.common.weights import ceiling, tilt_of
from clusterbf.kernel.full.triangle import rank_gain
from clusterbf.kernel.full.upper import Node, go_to, node_at, pass_over

_ROUNDING = 1e-6


@step
def bound(
    tree: Tree,
    weights: Weights,
    limits: Limits,
    work: np.ndarray,
    node: Node,
    budget: float,
    bounds: np.ndarray,
) -> float:
    """The largest share of a pair's allowance that skipping the node would spend.

    It gives up as soon as that passes `budget`. Otherwise bounds[channel, i] is left as the bound
    on the log weight of a model with i more terms, apart from the tilt of those terms. It is −∞
    if they would all have too many columns.
    """
    compact()
    depth, columns = node.depth, tree.edge[node.depth]
    spanned = rank_gain(work, node.source, variable(0), columns)
    sizes = min(depth, tree.max_size - node.size) + 1
    spare = tree.max_columns - node.width
    worst = 0.0
    for pair in range(len(weights.channel)):
        channel = weights.channel[pair]
        tilt = tilt_of(tree, weights, channel, node.model, depth)
        share = 0.0
        for turn in range(sizes):
            i = (turn + sizes // 2) % sizes  # the middle first: it is the likeliest to be too heavy
            lowest = node.rank + max(limits.narrowest[depth, i] - (columns - spanned), 0)
            gain = min(limits.widest[depth, i], spanned, spare)
            if limits.narrowest[depth, i] > spare:
                gain = -1
            best = -math.inf
            for rank in range(lowest, node.rank + gain + 1):
                q = work[node.source]
                best = max(best, ceiling(tree, weights, channel, rank, q))
            bounds[channel, i] = best + tilt + _ROUNDING
            prior = weights.by_size[pair, node.size + i] + limits.tilt_sum[channel, depth, i]
            share += math.exp(bounds[channel, i] + prior - limits.allowance[pair])
            if not share <= budget:
                return math.inf
        worst = max(worst, share)
    return worst


def skip(run: Run, depth: Int) -> float:
    """The stage that skips the node at `depth` if the budget in hand covers it, and returns 1."""
    compact()
    tree, limits, scratch, sums = run.tree, run.limits, run.scratch, run.sums
    node, budget = node_at(scratch, depth), scratch.reserve[0]
    cost = bound(tree, run.weights, limits, scratch.upper, node, budget, scratch.bounds)
    if not cost <= budget:
        return 0.0
    scratch.reserve[0] -= cost
    pass_over(tree, sums, node.size, depth, variable(0))
    for channel in range(len(sums.omitted)):
        omitted, best = sums.omitted[channel], sums.omitted_best[channel]
        for i in range(min(depth, tree.max_size - node.size) + 1):
            one, size = scratch.bounds[channel, i], node.size + i
            if one == -math.inf:
                continue
            every = one + limits.tilt_sum[channel, depth, i]
            high, low = max(omitted[size], every), min(omitted[size], every)
            omitted[size] = high + math.log1p(math.exp(low - high))
            best[size] = max(best[size], one + limits.tilt_peak[channel, depth, i])
    return 1.0


def bound_nodes(
    tree: Tree,
    weights: Weights,
    limits: Limits,
    scratch: Scratch,
    models: Ints,
    depth: Int,
    costs: Reals,
    bounds: Reals3,
) -> None:
    """`bound` for each of some nodes. A cost above the whole allowance is infinite."""
    compact()
    tree, weights, limits, scratch = refer(tree), refer(weights), refer(limits), refer(scratch)
    for j in range(len(models)):
        node = go_to(tree, scratch, models[j], depth)
        costs[j] = bound(tree, weights, limits, scratch.upper, node, 1.0, bounds[j])


ENTRIES = (bound_nodes,)
