"""The order of the terms in the tree, and the depth of its blocks.

They decide the speed of a run, and how well exact averaging keeps its digits, but not which models
it sums.
"""

import numpy as np

from clusterbf.engines.common.indices import members
from clusterbf.models import Models
from clusterbf.problem.exact_averages import COLUMNS_IN_A_BLOCK, TERMS_IN_A_BLOCK
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import dependencies

UNROLLED_COLUMNS = 6
"""The most columns in the last levels of the tree, which the kernel unrolls."""
MAX_RECURSION_COLUMNS = 96
"""Exact averaging of more independent columns than this is faster by `lapack_fallback`."""
MIN_LAPACK_COLUMNS = 62
"""Up to so many columns the recursion is used, however many of them are dependent."""
_MIN_BLOCK_DEPTH = 4
_COLLINEAR = 1e-3
"""A column is nearly collinear if the others leave less than this of its length."""


def all_by_lapack(problem: Problem) -> bool:
    """Whether exact averaging has so many columns that every block goes to `lapack_fallback`.

    The kernel's recursion costs a block the cube of all the columns, and their square for each null
    vector.
    """
    c = len(problem.columns)
    dependent = np.count_nonzero(problem.regression.factor.diagonal()[:-1] == 0)
    costly = c**2 * (c + 8 * int(dependent)) > MAX_RECURSION_COLUMNS**3
    return problem.exact_averages and c > MIN_LAPACK_COLUMNS and costly


def choose_order(problem: Problem, incumbents: np.ndarray) -> np.ndarray:
    """The terms from the top of the tree down.

    Main effects come before the terms that need them, and exclusive and dependent terms before the
    rest. Otherwise those in the most incumbents come first, so that leaving one out shows at once
    in the bounds. Without pruning, it is the main effects that the most terms need. Where each
    block costs a LAPACK fit, the widest come first, so that the blocks hold many terms. So does a
    term that is too wide for a block, whose columns every node above it would have to rotate.
    """
    main, dependent = _flags(problem, problem.space.mains), _dependent(problem)
    usefulness = members(incumbents, problem.p).sum(axis=0)
    separation = _separation(problem)
    needed = Models.of(problem.space.needs).flags(problem.p).sum(axis=0) * (not problem.tolerance)
    widths = problem.widths * (_wants_large_blocks(problem) | (problem.widths > COLUMNS_IN_A_BLOCK))
    raised = _above_dependent(main, dependent, separation < _COLLINEAR)
    upper, exclusive = _above_blocks(problem), np.array(list(map(bool, problem.space.rivals)))
    by_merit = -usefulness, -needed, ~exclusive, -widths, separation
    order = np.lexsort((*by_merit, ~dependent, ~raised, ~upper, ~main))
    free = ~upper & ~dependent & ~raised
    if problem.space.strong and not problem.tolerance:
        order = _spread_needs(problem, order, free & (separation == _COLLINEAR))
    last = [term for term in order if free[term] and problem.widths[term] == 1][-UNROLLED_COLUMNS:]
    return np.array([term for term in order if term not in last] + last, np.int64)


def deepest_block(problem: Problem, order: np.ndarray) -> int:
    """How many of the last terms can form a block."""
    dependent, upward = _dependent(problem), order[::-1]
    fits = ~(_above_blocks(problem) | dependent & problem.exact_averages)[upward]
    fits &= problem.widths[upward].cumsum() <= COLUMNS_IN_A_BLOCK
    return min(int(np.cumprod(fits).sum()), TERMS_IN_A_BLOCK, max(problem.p - 7, _MIN_BLOCK_DEPTH))


def deepest_in_run(problem: Problem, order: np.ndarray) -> int:
    """`deepest_block`, but where each block costs a LAPACK fit they are as large as can be.

    Further draws use `deepest_block`. The two may differ only if nothing is pruned.
    """
    if not _wants_large_blocks(problem):
        return deepest_block(problem, order)
    upward = order[::-1]
    fits = (~_above_blocks(problem) & (_separation(problem) == _COLLINEAR))[upward]
    fits &= problem.widths[upward].cumsum() <= COLUMNS_IN_A_BLOCK
    return min(int(np.cumprod(fits).sum()), TERMS_IN_A_BLOCK)


def _above_blocks(problem: Problem) -> np.ndarray:
    """Flags the main effects, and all but the last term of each exclusive set."""
    space = problem.space
    return _flags(problem, [*space.mains, *(j for each in space.exclusive for j in each[:-1])])


def _flags(problem: Problem, terms: list[int]) -> np.ndarray:
    flags = np.zeros(problem.p, bool)
    flags[terms] = True
    return flags


def _wants_large_blocks(problem: Problem) -> bool:
    return all_by_lapack(problem) and not problem.tolerance


def _dependent(problem: Problem) -> np.ndarray:
    """Flags the terms with a column in a linear dependency."""
    return np.bincount(problem.owners, dependencies(problem.regression).any(axis=0)) > 0


def _above_dependent(main: np.ndarray, dependent: np.ndarray, collinear: np.ndarray) -> np.ndarray:
    """The nearly collinear terms, if others are dependent and enough are left for the blocks."""
    left = np.count_nonzero(~(main | dependent | collinear))
    return (
        collinear & dependent.any() & (left >= min(len(main) - TERMS_IN_A_BLOCK, TERMS_IN_A_BLOCK))
    )


def _spread_needs(problem: Problem, order: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Fills the blocks with terms that share few main effects, so few are ruled out at once."""
    needs, load = Models.of(problem.space.needs).flags(problem.p), np.ones(problem.p)
    upper, block = order[::-1].tolist(), []
    for _ in range(min(TERMS_IN_A_BLOCK, free.sum())):
        term = min((term for term in upper if free[term]), key=lambda term: needs[term] @ load)
        upper.remove(term)
        block.append(term)
        load += needs[term]
    return np.array((block + upper)[::-1])


def _separation(problem: Problem) -> np.ndarray:
    """By term, the least 1/√VIF of its columns, up to _COLLINEAR.

    A variance is carried up from those below it, and would lose its digits to their being huge. So
    with exact averaging, nearly collinear columns go to the top.
    """
    separation = np.full(problem.p, _COLLINEAR)
    if problem.exact_averages:
        triangle = problem.regression.factor[:-1, :-1]
        pivots = triangle.diagonal() != 0
        inverse = np.linalg.inv(triangle[pivots][:, pivots])
        np.minimum.at(separation, problem.owners[pivots], 1 / np.linalg.norm(inverse, axis=1))
    return separation
