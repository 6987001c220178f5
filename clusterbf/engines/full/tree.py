"""A Problem laid out as the kernel's tree for one order of the terms, and fits of single models.

Most of the layout does not depend on the data, so the latest are kept for later fits. The kernel
only reads them.
"""

from functools import lru_cache
from math import comb

import numpy as np

from clusterbf.engines.common.incumbents import Incumbents
from clusterbf.engines.common.indices import as_models, index_of, members
from clusterbf.engines.common.partial import summed_sets
from clusterbf.engines.common.weight_tables import by_depth
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.full import entries
from clusterbf.kernel.full.arrays import Blocks, SubtreeBounds, Tree
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import eliminate, exact_q


def build_tree(problem: Problem, order: np.ndarray, deepest: int) -> Tree:
    """The tree that decides the terms in `order`, with blocks of up to `deepest` terms."""
    regression, widths = problem.regression, tuple(problem.widths.tolist())
    tree, columns, below = _layout(problem.space, widths, tuple(order.tolist()))
    thresholds = np.append(regression.thresholds, 0)[columns]
    triangle, _ = eliminate(regression.factor[:, columns], thresholds)
    lower = triangle[::-1, ::-1]
    pivots = lower.diagonal()
    packed = lower / np.where(pivots == 0, 1, pivots)[:, None]
    np.fill_diagonal(packed, pivots**2)
    return tree._replace(
        root=packed[below],
        min_pivot=thresholds[::-1] ** 2,
        effective=by_depth(np.bincount(problem.owners, regression.effective_sizes), order),
        sets=np.array(list(map(index_of, summed_sets(problem))), np.int64),
        residual_df=problem.residual_df,
        deepest=deepest,
        exact_fit=exact_q(regression),
        dilution=problem.dilution.power if problem.dilution else 0.0,
    )


@lru_cache(maxsize=32)
def _layout(
    space: ModelSpace, widths: tuple[int, ...], terms: tuple[int, ...]
) -> tuple[Tree, np.ndarray, np.ndarray]:
    """A tree without its data; its columns from the top down, then y; and a triangle's mask."""
    p, order, owners = space.p, np.array(terms), np.repeat(np.arange(space.p), widths)
    columns = np.append(np.argsort(np.argsort(order)[owners], kind="stable"), -1)
    edge = by_depth(np.array(widths), order).cumsum()
    widest = np.maximum(edge, np.append(edge[1:] - 1, 0))
    lengths = (widest + 1) * (widest + 2) // 2
    tree = Tree._make([None] * len(Tree._fields))._replace(
        edge=edge,
        narrowest=np.append(0, np.minimum.accumulate(np.diff(edge))),
        term=by_depth(np.arange(p), order),
        needs=by_depth(np.array(list(map(index_of, space.needs)), np.int64), order),
        rivals=by_depth(np.array(list(map(index_of, space.rivals)), np.int64), order),
        buffer=len(columns) + lengths.cumsum() - lengths,
        binomial=np.array([[comb(t, i) for i in range(p + 1)] for t in range(p + 1)], np.int64),
        strong=int(space.strong),
        max_size=space.max_size,
        max_columns=space.binding_columns or len(owners),
    )
    return tree, columns, np.tri(len(columns), dtype=bool)


def work_length(tree: Tree, depth: int) -> int:
    """The length of a work array that holds the triangles of every depth up to `depth`."""
    return int(tree.buffer[depth] + (tree.edge[depth] + 1) * (tree.edge[depth] + 2) // 2)


def rank_and_q(tree: Tree, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """k and Q of each of some models, by the kernel's rotations."""
    p = len(tree.term) - 1
    rank, q = np.empty(len(indices), np.int64), np.empty(len(indices))
    work = np.empty(work_length(tree, p)), np.empty(p + 1, np.int64)
    load_kernel(entries).fit_models(tree, *work, np.array(indices, np.int64), rank, q)
    return rank, q


def fitted(tree: Tree, indices: np.ndarray) -> Incumbents:
    """Some allowed models with their fits."""
    return Incumbents(as_models(indices), *rank_and_q(tree, indices))


def build_blocks(tree: Tree, log_odds: np.ndarray) -> Blocks:
    """Sorts the leaves of a block of each depth into groups. `log_odds` is (channels, depths)."""
    below = slice(1, tree.deepest + 1)
    held, leaves = _leaves(_widths(tree)[: tree.deepest])
    return leaves._replace(
        model=held @ (1 << tree.term[below]),
        effective=held @ tree.effective[below],
        log_odds=np.ascontiguousarray(log_odds[:, below] @ held.T),
    )


def _widths(tree: Tree) -> tuple[int, ...]:
    """Of the terms, from the bottom up."""
    return tuple((tree.edge[1:] - tree.edge[:-1]).tolist())


@lru_cache(maxsize=32)
def _leaves(widths: tuple[int, ...]) -> tuple[np.ndarray, Blocks]:
    """(leaves, terms) indicators for a block of these terms, and `Blocks` less its sums by leaf."""
    deepest = len(widths)
    held = members(np.arange(1 << deepest), deepest).astype(np.int64)
    shape = np.column_stack([held.sum(axis=1), held @ np.array(widths, np.int64)])
    position, leaf, group = np.zeros((3, 2 << deepest), np.int64)
    groups: list[np.ndarray] = []
    first_group = [0]
    for depth in range(deepest + 1):
        span = slice(1 << depth, 2 << depth)
        leaf[span] = np.lexsort(shape[: 1 << depth].T[::-1])
        position[span] = np.argsort(leaf[span])
        kinds, counts = np.unique(shape[: 1 << depth], axis=0, return_counts=True)
        group[span] = first_group[-1] + np.repeat(np.arange(len(counts)), counts)[position[span]]
        groups.append(np.column_stack([kinds, counts.cumsum() - counts, counts.cumsum()]))
        first_group.append(first_group[-1] + len(counts))
    by_group = np.ascontiguousarray(np.concatenate(groups))
    starts, unset = np.array(first_group, np.int64), np.zeros(0)
    return held, Blocks(position, leaf, group, starts, by_group, unset, unset, unset)


def build_limits(tree: Tree, log_odds: np.ndarray, allowance: np.ndarray) -> SubtreeBounds:
    """`log_odds` is (channels, depths)."""
    return SubtreeBounds(allowance, *_extremes(_widths(tree), tuple(map(tuple, log_odds.tolist()))))


@lru_cache(maxsize=32)
def _extremes(
    widths: tuple[int, ...], by_channel: tuple[tuple[float, ...], ...]
) -> tuple[np.ndarray, ...]:
    """The extremes over the ways to take i of the last t terms, by dynamic programming in t."""
    p, log_odds = len(widths), np.array(by_channel)
    narrowest, widest = np.zeros((2, p + 1, p + 1), np.int64)
    log_odds_sum, log_odds_max = np.full((2, len(log_odds), p + 1, p + 1), -np.inf)
    log_odds_sum[:, :, 0] = log_odds_max[:, :, 0] = 0
    for t in range(1, p + 1):
        narrowest[t, 1 : t + 1] = np.sort(widths[:t]).cumsum()
        widest[t, 1 : t + 1] = np.sort(widths[:t])[::-1].cumsum()
        for table, combine in ((log_odds_sum, np.logaddexp), (log_odds_max, np.maximum)):
            table[:, t, 1:] = combine(
                table[:, t - 1, 1:], table[:, t - 1, :-1] + log_odds[:, t, None]
            )
    return narrowest, widest, log_odds_sum, log_odds_max
