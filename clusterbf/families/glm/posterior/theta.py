"""From the working coefficients θ to those that users see.

θ has k0 entries for an orthonormal basis of the fixed columns, and then c for the unit-length
candidate columns, both under the null model's weights.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from clusterbf.models import ABSENT, Models
from clusterbf.posterior.rescaling import rescaling
from clusterbf.problem.problem import Problem


def theta_positions(problem: Problem, models: Models) -> np.ndarray:
    """The positions in θ of each model's fixed and candidate columns, one model after another."""
    k0 = problem.regression.k0
    fixed = np.zeros((len(models), 1), np.int64)
    shifted = np.where(models.positions == ABSENT, ABSENT, models.positions.astype(np.int64) + 1)
    return Models(np.hstack([fixed, shifted])).columns(np.append(k0, problem.widths))


def theta_matrix(problem: Problem, models: Models, values: np.ndarray) -> csr_array:
    """A row of θ for each model, from the values of its columns, one model after another."""
    k0 = problem.regression.k0
    starts = np.append(0, (k0 + models.sum(problem.widths)).cumsum())
    shape = len(models), k0 + len(problem.columns)
    return csr_array((values, theta_positions(problem, models), starts), shape)


def reporting(problem: Problem) -> tuple[np.ndarray, csr_array]:
    """The coefficients that users see are the first, plus the second times θ."""
    offset, slope, root = rescaling(problem)
    return offset, sparse.hstack([root, slope], "csr")
