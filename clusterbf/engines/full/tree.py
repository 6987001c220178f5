"""A Problem laid out as the kernel's tree, for a given order of the terms."""

from math import comb

import numpy as np

from clusterbf.engines.common.partial import summed_sets
from clusterbf.engines.full.index import index_of, members
from clusterbf.kernel.common.arrays import Blocks, Limits, Tree
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import eliminate, exact_q


def by_depth(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Values by term, along the last axis, rearranged by depth. Depth 0 gets a zero."""
    return np.ascontiguousarray(np.insert(values[..., order[::-1]], 0, 0, axis=-1))


def build_tree(problem: Problem, order: np.ndarray, deepest: int) -> Tree:
    """The tree that decides the terms in `order`, with blocks of up to `deepest` terms."""
    regression, p = problem.regression, problem.p
    columns = np.concatenate([np.flatnonzero(problem.owners == term) for term in order])
    thresholds = np.append(regression.thresholds[columns], 0)
    triangle, _ = eliminate(regression.factor[:, np.append(columns, -1)], thresholds)
    lower = triangle[::-1, ::-1]
    pivots = lower.diagonal()
    packed = lower / np.where(pivots == 0, 1, pivots)[:, None]
    np.fill_diagonal(packed, pivots**2)
    edge = by_depth(problem.widths, order).cumsum()
    widest = np.maximum(edge, np.append(edge[1:] - 1, 0))
    lengths = (widest + 1) * (widest + 2) // 2
    return Tree(
        root=packed[np.tril_indices(len(packed))],
        floors=thresholds[::-1] ** 2,
        edge=edge,
        narrowest=np.append(0, np.minimum.accumulate(np.diff(edge))),
        term=by_depth(np.arange(p), order),
        needs=by_depth(np.array(list(map(index_of, problem.space.needs)), np.int64), order),
        rivals=by_depth(np.array(list(map(index_of, problem.space.rivals)), np.int64), order),
        effective=by_depth(np.bincount(problem.owners, regression.effective_sizes), order),
        buffer=len(packed) + lengths.cumsum() - lengths,
        binomial=np.array([[comb(t, i) for i in range(p + 1)] for t in range(p + 1)], np.int64),
        sets=np.array(list(map(index_of, summed_sets(problem))), np.int64),
        strong=int(problem.space.strong),
        max_size=problem.space.max_size,
        max_columns=problem.space.binding_columns or len(columns),
        residual_df=problem.residual_df,
        deepest=deepest,
        exact_fit=exact_q(regression),
        dilution=problem.dilution.power if problem.dilution else 0.0,
    )


def work_length(tree: Tree, depth: int) -> int:
    """The room that the triangles of every depth up to `depth` need."""
    return int(tree.buffer[depth] + (tree.edge[depth] + 1) * (tree.edge[depth] + 2) // 2)


def build_blocks(tree: Tree, tilt: np.ndarray) -> Blocks:
    """Sorts the leaves of a block of each depth into groups."""
    below = slice(1, tree.deepest + 1)
    held = members(np.arange(1 << tree.deepest), tree.deepest).astype(np.int64)
    shape = np.column_stack([held.sum(axis=1), held @ np.diff(tree.edge)[: tree.deepest]])
    place, leaf, group = np.zeros((3, 2 << tree.deepest), np.int64)
    groups: list[np.ndarray] = []
    first_group = [0]
    for depth in range(tree.deepest + 1):
        span = slice(1 << depth, 2 << depth)
        leaf[span] = np.lexsort(shape[: 1 << depth].T[::-1])
        place[span] = np.argsort(leaf[span])
        kinds, counts = np.unique(shape[: 1 << depth], axis=0, return_counts=True)
        group[span] = first_group[-1] + np.repeat(np.arange(len(counts)), counts)[place[span]]
        groups.append(np.column_stack([kinds, counts.cumsum() - counts, counts.cumsum()]))
        first_group.append(first_group[-1] + len(counts))
    return Blocks(
        place=place,
        leaf=leaf,
        group=group,
        first_group=np.array(first_group, np.int64),
        groups=np.ascontiguousarray(np.concatenate(groups)),
        model=held @ (1 << tree.term[below]),
        effective=held @ tree.effective[below],
        tilt=np.ascontiguousarray(tilt[:, below] @ held.T),
    )


def build_limits(problem: Problem, tree: Tree, tilt: np.ndarray, allowance: np.ndarray) -> Limits:
    """What the ways to take i of the last t terms can come to."""
    p, widths = problem.p, np.diff(tree.edge)
    narrowest, widest = np.zeros((2, p + 1, p + 1), np.int64)
    tilt_sum, tilt_peak = np.full((2, len(tilt), p + 1, p + 1), -np.inf)
    tilt_sum[:, :, 0] = tilt_peak[:, :, 0] = 0
    for t in range(1, p + 1):
        narrowest[t, 1 : t + 1] = np.sort(widths[:t]).cumsum()
        widest[t, 1 : t + 1] = np.sort(widths[:t])[::-1].cumsum()
        for table, combine in ((tilt_sum, np.logaddexp), (tilt_peak, np.maximum)):
            table[:, t, 1:] = combine(table[:, t - 1, 1:], table[:, t - 1, :-1] + tilt[:, t, None])
    return Limits(allowance, narrowest, widest, tilt_sum, tilt_peak)
