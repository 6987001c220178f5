"""Rough seconds that a wide run spends on the blocks that are handed over."""

import numpy as np

from clusterbf.engines.full.index import members
from clusterbf.engines.full.lapack_fallback import family_depth
from clusterbf.kernel.common.arrays import Tree
from clusterbf.problem.problem import Problem

_FIT, _ENTRY, _OPERATION, _IN_FAMILY = 6e-5, 5e-9, 2.5e-11, 5e-6
_TABLE, _TABLE_ON_FEW_ROWS = 2e-3, 8e-3


def table_seconds(problem: Problem) -> float:
    """For the tables of weights, one for each rank. With hundreds of ranks they take seconds."""
    widest = np.sort(problem.widths)[::-1][: problem.space.max_size].sum()
    each = _TABLE if widest < problem.residual_df else _TABLE_ON_FEW_ROWS
    return each * len(problem.priors) * int(min(widest, problem.residual_df))


def seconds_per_model(
    problem: Problem, tree: Tree, nodes: np.ndarray, depth: int, most_columns: int
) -> np.ndarray:
    """For one pair of priors, on average over the models below each node. Heredity is ignored.

    The seconds and the models below a node follow from its size and width, level by level.
    """
    size, width = np.ogrid[: tree.max_size + 1, : most_columns + 1]
    rows = int(np.count_nonzero(problem.regression.factor.diagonal()[:-1]))
    few_rows = rows == problem.residual_df
    saturated, one_fit = few_rows & (width >= rows), _fit_seconds(problem, width, rows)
    seconds, models = one_fit + 0.0 * size, np.ones((size.size, width.size))
    for level in range(1, depth + 1):
        step, undecided = tree.edge[level] - tree.edge[level - 1], tree.edge[level]
        seconds, models = _with_term(seconds, step), _with_term(models, step)
        if level <= tree.deepest:
            block = (4 * (tree.max_size - size) >= level) & (
                4 * (most_columns - width) >= undecided
            )
            block &= (width + undecided <= rows) | (not few_rows)
            seconds = np.where(block, _fit_seconds(problem, width, rows, undecided), seconds)
        if level == min(family_depth(tree.edge), depth):
            seconds = np.where(saturated, 2 * one_fit + _IN_FAMILY * models, seconds)
    held = members(nodes, problem.p)
    return (seconds / models)[held.sum(axis=1), held @ problem.widths]


def _with_term(below: np.ndarray, width: int) -> np.ndarray:
    """The sum over a node's two children, by its size and width."""
    both = below.copy()
    both[:-1, :-width] += below[1:, width:]
    return both


def _fit_seconds(problem: Problem, width: np.ndarray, rows: int, undecided: int = 0) -> np.ndarray:
    """Columns that depend on each other though the rows are many take a second factorisation."""
    nested = rows < min(len(problem.columns), problem.residual_df)
    every, rank = width + undecided, np.minimum(width, rows)
    operations = (4 + 4 * nested) * rank * rows * every + rank * every**2
    return np.asarray(_FIT + _ENTRY * every**2 + _OPERATION * operations)
