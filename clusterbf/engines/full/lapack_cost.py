"""The nominal cost of a run that averages every block by `lapack_fallback`, for the planner."""

import numpy as np

from clusterbf.engines.common.indices import members
from clusterbf.engines.common.sizes import widest_terms
from clusterbf.engines.full.lapack_fallback import shared_fit_depth
from clusterbf.kernel.full.arrays import Tree
from clusterbf.problem.problem import Problem

# Nominal seconds: for a fit, an entry of its covariance, a flop, and a model that shares a fit.
_FIT, _ENTRY, _OPERATION, _SHARED_FIT = 6e-5, 5e-9, 2.5e-11, 5e-6
# For one table of weights, with many residual degrees of freedom and with few.
_TABLE, _TABLE_ON_FEW_ROWS = 2e-3, 8e-3


def table_seconds(problem: Problem) -> float:
    """The cost of the tables of weights, one for each rank. Hundreds of ranks take seconds."""
    widest = widest_terms(problem, problem.space.max_size)
    each = _TABLE if widest < problem.residual_df else _TABLE_ON_FEW_ROWS
    return each * len(problem.priors) * int(min(widest, problem.residual_df))


def fallback_seconds(
    problem: Problem, tree: Tree, nodes: np.ndarray, depth: int, most_columns: int
) -> np.ndarray:
    """The mean cost of a model below each node, for one pair of priors. Heredity is ignored.

    A node's cost and its number of models depend on its size and width alone, so they follow by
    dynamic programming, from the leaves up.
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
        if level == min(shared_fit_depth(tree.edge), depth):
            seconds = np.where(saturated, 2 * one_fit + _SHARED_FIT * models, seconds)
    held = members(nodes, problem.p)
    return (seconds / models)[held.sum(axis=1), held @ problem.widths]


def _with_term(below: np.ndarray, width: int) -> np.ndarray:
    """The sum over a node's two children, by the node's size and width."""
    both = below.copy()
    both[:-1, :-width] += below[1:, width:]
    return both


def _fit_seconds(problem: Problem, width: np.ndarray, rows: int, undecided: int = 0) -> np.ndarray:
    """The cost of one block. Dependent columns on many rows take a second factorisation."""
    nested = rows < min(len(problem.columns), problem.residual_df)
    every, rank = width + undecided, np.minimum(width, rows)
    operations = (4 + 4 * nested) * rank * rows * every + rank * every**2
    return np.asarray(_FIT + _ENTRY * every**2 + _OPERATION * operations)
