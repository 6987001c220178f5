"""Branch and bound near the root of the tree, while a run is planned.

The *allowance* is the tolerance times the incumbents' weight. The planner spends up to half of it
on the lightest nodes above the cut, and the chunks share the rest. `kernel.full.pruning` has the
bound on a node's weight.
"""

import numpy as np

from clusterbf.engines.common.indices import column_counts
from clusterbf.engines.common.weight_tables import build_weights
from clusterbf.engines.full.tree import build_limits
from clusterbf.engines.full.workspace import new_scratch
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.full import pruning
from clusterbf.kernel.full.arrays import Tree
from clusterbf.problem.problem import Problem

_NODES_AT_ONCE = 4096
_PROBES = 8
_MAX_PROBES = 2**17


class Pruner:
    """Prunes nodes, and keeps account of their weight as the kernel does below the cut.

    `budget` is the share of the allowance that is left.
    """

    def __init__(
        self, problem: Problem, order: np.ndarray, tree: Tree, allowance: np.ndarray
    ) -> None:
        self.tree, self.widths = tree, problem.widths
        self.weights = build_weights(problem, order, averaging=False)
        self.limits = build_limits(tree, self.weights.log_odds, allowance)
        self.scratch = new_scratch(tree, len(self.weights.log_odds), averaging=False)
        self.omitted, self.omitted_best = np.full((2, *self.scratch.bounds.shape), -np.inf)
        self.budget = 1.0

    def prune(self, models: np.ndarray, depth: int) -> np.ndarray:
        """Prunes the lightest nodes of a level, for at most that level's share. Flags them."""
        costs = self._costs(models, depth)
        pruned = _lightest(costs, 1 / (2 * len(self.tree.term)))
        self.budget -= costs[pruned].sum()
        sizes = np.bitwise_count(models).astype(np.int64)
        for size in np.unique(sizes[pruned]):
            added = np.arange(min(depth, self.tree.max_size - size) + 1)
            for some in _pieces(models[pruned & (sizes == size)]):
                bounds = self._bound(some, depth)[1][:, :, added]
                every = np.logaddexp.reduce(bounds) + self.limits.log_odds_sum[:, depth, added]
                one = bounds.max(axis=0) + self.limits.log_odds_max[:, depth, added]
                at = slice(None), size + added
                self.omitted[at] = np.logaddexp(self.omitted[at], every)
                self.omitted_best[at] = np.maximum(self.omitted_best[at], one)
        return pruned

    def share_evaluated(self, models: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """The share of each chunk that will not be pruned, estimated from a few random blocks."""
        bottom = min(self.tree.deepest, depths.min())
        probes = max(1, min(_PROBES, _MAX_PROBES // len(models)))
        undecided = (1 << self.tree.term[1:]).cumsum()
        between = np.append(0, undecided)[depths] - np.append(0, undecided)[bottom]
        chance = np.random.default_rng(0).integers(2**62, size=(probes, len(models)))
        blocks = models | chance & between
        allowed = np.bitwise_count(blocks) <= self.tree.max_size
        allowed &= column_counts(self.widths, blocks) <= self.tree.max_columns
        costs = np.full(blocks.shape, np.inf)
        costs[allowed] = self._costs(blocks[allowed], bottom)
        costs *= 2.0 ** (depths - bottom) / probes
        kept = ~_lightest(costs.ravel(), self.budget).reshape(costs.shape)
        return (kept.sum(axis=0) + max(kept.mean(), 0.01)) / (probes + 1)

    def _costs(self, models: np.ndarray, depth: int) -> np.ndarray:
        """The share of the allowance that pruning each node would spend."""
        return np.concatenate([self._bound(some, depth)[0] for some in _pieces(models)])

    def _bound(self, models: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
        costs, bounds = np.empty(len(models)), np.empty((len(models), *self.omitted.shape))
        fixed = self.tree, self.weights, self.limits, self.scratch
        load_kernel(pruning).bound_nodes(*fixed, models.copy(), depth, costs, bounds)
        return costs, bounds


def _pieces(models: np.ndarray) -> list[np.ndarray]:
    return np.split(models, range(_NODES_AT_ONCE, len(models), _NODES_AT_ONCE))


def _lightest(costs: np.ndarray, budget: float) -> np.ndarray:
    """Flags as many of the smallest costs as the budget covers."""
    order = np.argsort(costs, kind="stable")
    flags = np.zeros(len(costs), bool)
    flags[order] = costs[order].cumsum() <= budget
    return flags
