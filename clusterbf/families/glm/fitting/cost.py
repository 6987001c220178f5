"""The cost of fits and draws on one core, from counted work at fixed nominal rates.

With w columns, and the work of n binomial rows, a fit costs a + n (b + cw + dw²) + ew³.
"""

import numpy as np

from clusterbf.families.glm.problem.likelihood import rows_of
from clusterbf.problem.problem import Problem

_FIT, _ROW, _ENTRY, _PRODUCT, _SOLVE = 1.5e-6, 6e-9, 6e-10, 8e-11, 6e-10
"""a to e, in seconds."""
_LEAPFROG_STEPS, _GRADIENT_ROW, _GRADIENT_ENTRY = 4, 1e-9, 1.5e-10


def fit_seconds(problem: Problem, columns: np.ndarray | float) -> np.ndarray:
    """For the Bayes factor, under one prior, of a model of so many candidate columns."""
    width = np.asarray(columns, float) + problem.regression.k0
    by_row = _ROW + width * (_ENTRY + _PRODUCT * width)
    return np.asarray(_FIT + rows_of(problem).work * by_row + _SOLVE * width**3)


def draw_seconds(problem: Problem, columns: float) -> float:
    """For one iteration of Hamiltonian Monte Carlo in such a model."""
    width = columns + problem.regression.k0
    gradient = rows_of(problem).work * (_GRADIENT_ROW + _GRADIENT_ENTRY * width) + _SOLVE * width**2
    return _LEAPFROG_STEPS * gradient
