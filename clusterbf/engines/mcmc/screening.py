"""Screening statistics for all the terms at once, from the working least-squares problem.

They choose starting models and candidate moves, and enter no estimate. A term's statistic is

    Σ (z² − 2) over its columns + 2 × its prior log odds,

for each column's z score: what the term takes off AIC, shifted by the model prior.
"""

import numpy as np
from scipy.linalg import cholesky, lapack

from clusterbf._util.slices import slices
from clusterbf.engines.mcmc.terms import largest, term_columns
from clusterbf.problem.problem import Problem

_NUMBERS_AT_ONCE = 2**21
_MOST_FLOPS = 3e11
_RIDGE_FLOPS = 1e5
"""Those allowed for a ridge regression, times the square of the precision."""
_RIDGE = 1e-8
_SUBSTITUTE_CORRELATION = 0.7


def blocks(count: int, height: int) -> list[slice]:
    """Slices of `count` columns of this height, each small enough to work on at once."""
    return list(slices(count, max(_NUMBERS_AT_ONCE // max(height, 1), 16)))


def partial_products(problem: Problem, model: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By column: its squared residual d on the model, and its z score times √d."""
    factor = problem.regression.factor
    basis = np.linalg.qr(factor[:, term_columns(problem, model)])[0]
    residual = factor[:, -1] - basis @ (basis.T @ factor[:, -1])
    residual *= np.sqrt(problem.residual_df / (residual @ residual + 1e-300))
    both, (unexplained, cross) = np.vstack([basis.T, residual]), np.empty((2, len(problem.columns)))
    for block in blocks(len(unexplained), len(both)):
        products = both @ factor[:, block]
        unexplained[block], cross[block] = 1 - (products[:-1] ** 2).sum(axis=0), products[-1]
    return np.maximum(unexplained, 1e-14), cross


def _by_term(problem: Problem, squares: np.ndarray) -> np.ndarray:
    """The terms' statistics, from the columns' squared z scores."""
    log_odds = np.max([other.log_odds for other in problem.model_priors], axis=0)
    return np.asarray(np.bincount(problem.owners, squares - 2) + 2 * log_odds)


def score_statistics(problem: Problem, model: np.ndarray) -> np.ndarray:
    """(p) from the score test for adding each column to the model."""
    unexplained, cross = partial_products(problem, model)
    return _by_term(problem, cross**2 / unexplained)


def full_model_statistics(problem: Problem) -> np.ndarray:
    """(p) from each column's t statistic in the full model, scaled by their median.

    With too few rows for that, it is from the coefficients of a ridge regression.
    """
    columns, y = problem.regression.factor[:, :-1], problem.regression.factor[:, -1]
    narrow = columns.shape[1] < problem.residual_df
    allowed = _MOST_FLOPS if narrow else min(_RIDGE_FLOPS / problem.precision**2, _MOST_FLOPS)
    if columns.size * min(columns.shape) > allowed:
        return score_statistics(problem, np.zeros(0, np.int64))
    if narrow:
        gram = columns.T @ columns + _RIDGE * np.eye(columns.shape[1])
        root = lapack.dtrtri(cholesky(gram.T, overwrite_a=True), overwrite_c=True)[0]
        squares = (root @ (y @ columns @ root)) ** 2 / np.einsum("jk,jk->j", root, root)
    else:
        outer = columns @ columns.T + 1e-3 * np.eye(len(y))
        squares = (np.linalg.solve(outer, y) @ columns) ** 2
    return _by_term(problem, squares / (np.median(squares) + 1e-300) / 2)


def close_substitutes(problem: Problem, terms: np.ndarray, count: int) -> np.ndarray:
    """The terms and, for each of their columns, up to `count` highly correlated others."""
    factor, own, found = problem.regression.factor, term_columns(problem, terms), [terms]
    for block in blocks(len(own), factor.shape[1]):
        for row in np.abs(factor[:, own[block]].T @ factor[:, :-1]):
            close = np.flatnonzero(row > _SUBSTITUTE_CORRELATION)
            found.append(problem.owners[close[largest(row[close], count + 1)]])
    return np.unique(np.concatenate(found))
