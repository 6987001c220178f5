"""Least squares for many models at once, from cross-products, to about 1e-6.

A model in which those would lose more digits is fitted from its columns.
"""

from collections.abc import Iterator

import numpy as np

from clusterbf.models import Models
from clusterbf.problem.least_squares import Fits, batches, solve, solve_batches
from clusterbf.problem.problem import Problem

_ERROR = 1e-6 / np.finfo(float).eps
"""Of (VᵀV)⁻¹, relative, and of log B, in units of rounding."""
_WIDEST = 100


def fit_quickly(problem: Problem, models: Models) -> Iterator[Fits]:
    """The models' fits, in batches of one width."""
    regression = problem.regression
    factor, large = regression.factor, regression.large
    every = np.zeros(0) if large else factor.T @ factor

    def solver(columns: np.ndarray) -> tuple[np.ndarray, ...]:
        if not 0 < columns.shape[1] < min(problem.residual_df, _WIDEST):
            return solve(regression, columns)
        used = np.column_stack([columns, np.full(len(columns), factor.shape[1] - 1)])
        if large:
            taken = factor.T[used]
            products = np.ascontiguousarray((taken @ taken.swapaxes(1, 2)).T)
        else:
            across = np.ascontiguousarray(used.T)
            products = every.take(across[:, None] * len(every) + across)
        with np.errstate(all="ignore"):
            estimate, root, q = _bordered(products)
            sound = np.einsum("mij,mij->m", root, root) < _ERROR
            sound &= problem.residual_df * (1 + (estimate**2).sum(axis=1)) < _ERROR * q
            pivots = 1 / np.diagonal(root, axis1=1, axis2=2)
            sound &= (pivots > 2 * regression.thresholds[columns]).all(axis=1)
        found = estimate, root, np.full(len(q), columns.shape[1]), np.minimum(q, 1)
        if not sound.all():
            for quick, careful in zip(found, solve(regression, columns[~sound]), strict=True):
                quick[~sound] = careful
        return found

    return solve_batches(solver, batches(problem, models, len(factor) if large else 0))


def _bordered(products: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """β̂, F and Q, a column at a time. The models go along the last axis, and y is last."""
    width, root = len(products) - 1, np.zeros_like(products[1:, 1:])
    for j in range(width + 1):
        along = np.einsum("ikm,im->km", root[:j, :j], products[j, :j])
        slopes = np.einsum("ikm,km->im", root[:j, :j], along)
        left = products[j, j] - np.einsum("km,km->m", along, along)
        if j < width:
            root[j, j] = 1 / np.sqrt(left)
            np.multiply(slopes, -root[j, j], out=root[:j, j])
    return slopes.T.copy(), root.transpose(2, 0, 1).copy(), left
