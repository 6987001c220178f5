"""Branch and bound: an upper bound on the posterior weight below a node.

No model below a node has a smaller Q than the one with every undecided term, and B falls as Q
rises. So the models with i more terms together weigh at most

    max_k B(k, least Q) · Σ P(model),

where k runs over the ranks that they can have. The node is pruned if the sum of that over i, as a
share of each pair's allowance, is within the budget in hand.
"""

import math

import numpy as np

from clusterbf.kernel.common.arrays import Int, Ints, Reals, Reals3, Weights
from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.lanes import compiled
from clusterbf.kernel.common.references import refer
from clusterbf.kernel.full.arrays import SubtreeBounds, Tree, TreeRun, TreeScratch
from clusterbf.kernel.full.givens import rank_gain
from clusterbf.kernel.full.traversal import Node, count_skipped, go_to, node_at
from clusterbf.kernel.full.weights import decided_log_odds, max_log_bayes_factor

_BOUND_SLACK = 1e-6
"""Added to a bound on a log weight, to cover its rounding error."""


@compiled
def bound(
    tree: Tree,
    weights: Weights,
    limits: SubtreeBounds,
    work: np.ndarray,
    node: Node,
    budget: float,
    bounds: np.ndarray,
) -> float:
    """The largest share of any pair's allowance that pruning the node would spend.

    It returns ∞ as soon as that passes `budget`. Otherwise bounds[channel, i] is left as the bound
    on the log weight of one model with i more terms, apart from those terms' prior log odds. It is
    −∞ if they would all have too many columns.
    """
    compact()
    depth, columns = node.depth, tree.edge[node.depth]
    spanned = rank_gain(work, node.source, unliteral(0), columns)
    sizes = min(depth, tree.max_size - node.size) + 1
    spare = tree.max_columns - node.width
    worst = 0.0
    for pair in range(len(weights.channel)):
        channel = weights.channel[pair]
        log_odds = decided_log_odds(tree, weights, channel, node.model, depth)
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
                best = max(best, max_log_bayes_factor(tree, weights, channel, rank, q))
            bounds[channel, i] = best + log_odds + _BOUND_SLACK
            prior = weights.by_size[pair, node.size + i] + limits.log_odds_sum[channel, depth, i]
            share += math.exp(bounds[channel, i] + prior - limits.allowance[pair])
            if not share <= budget:
                return math.inf
        worst = max(worst, share)
    return worst


def prune(run: TreeRun, depth: Int) -> float:
    """The stage that prunes the node at `depth` if the budget covers it, and then returns 1."""
    compact()
    tree, limits, scratch, sums = run.tree, run.limits, run.scratch, run.sums
    node, budget = node_at(scratch, depth), scratch.reserve[0]
    cost = bound(tree, run.weights, limits, scratch.upper, node, budget, scratch.bounds)
    if not cost <= budget:
        return 0.0
    scratch.reserve[0] -= cost
    count_skipped(tree, sums, node.size, depth, unliteral(0))
    for channel in range(len(sums.omitted)):
        omitted, best = sums.omitted[channel], sums.omitted_best[channel]
        for i in range(min(depth, tree.max_size - node.size) + 1):
            one, size = scratch.bounds[channel, i], node.size + i
            if one == -math.inf:
                continue
            every = one + limits.log_odds_sum[channel, depth, i]
            high, low = max(omitted[size], every), min(omitted[size], every)
            omitted[size] = high + math.log1p(math.exp(low - high))
            best[size] = max(best[size], one + limits.log_odds_max[channel, depth, i])
    return 1.0


def bound_nodes(
    tree: Tree,
    weights: Weights,
    limits: SubtreeBounds,
    scratch: TreeScratch,
    models: Ints,
    depth: Int,
    costs: Reals,
    bounds: Reals3,
) -> None:
    """`bound` for each of some nodes of one depth. A cost above the whole allowance is ∞."""
    compact()
    tree, weights, limits, scratch = refer(tree), refer(weights), refer(limits), refer(scratch)
    for j in range(len(models)):
        node = go_to(tree, scratch, models[j], depth)
        costs[j] = bound(tree, weights, limits, scratch.upper, node, 1.0, bounds[j])


ENTRIES = (bound_nodes,)
