"""Numerical rank: which columns depend linearly on others, told apart from rounding error.

Columns are taken in order, by Householder QR without pivoting. One is dependent if its residual on
those before it is shorter than its own threshold, or than the rounding error Σ |b_i|·ε_i that it
inherits from them, where b are its coefficients on them and ε their errors. The second matters for
a small difference of large columns, such as a duration beside its start and end.

A *triangle* here is square and upper triangular, with a row of zeros for each dependent column.
"""

import math

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.sparse import csr_array

from clusterbf.problem.circuits import in_short_circuits
from clusterbf.problem.regression import EXACT_FIT, Regression

RANK_TOLERANCE = 1e-10
"""A column's threshold, as a share of its length as given."""
ROUNDING_ERROR = 2e-15
"""Its floating-point error, as a share of that length."""

_ERROR_PER_THRESHOLD = ROUNDING_ERROR / RANK_TOLERANCE
_MOSTLY_EXPLAINED = 1e-2
"""The inherited error is worked out only for a residual below this share of the fitted part."""
_PLAINLY_INVOLVED = 1e-4
"""An entry of a null vector above this share of its largest is never taken for noise."""


def _inherited_error(rows: np.ndarray, j: int, thresholds: np.ndarray) -> float:
    """The rounding error that column j inherits from the columns before it in a triangle."""
    pivots = rows.diagonal()[:j].nonzero()[0]
    if not len(pivots):
        return 0.0
    own = rows[pivots]
    coefficients = dtrsv(own[:, pivots], own[:, j])
    return _ERROR_PER_THRESHOLD * float(np.abs(coefficients) @ thresholds[pivots])


def eliminate(matrix: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Householder QR of the first len(thresholds) columns: their rows of R, and the trailing rows.

    A dependent column gets a row of zeros. One with a threshold of 0 keeps whatever it has.
    """
    trailing = matrix[matrix.any(axis=1)]
    rows = np.zeros((len(thresholds), matrix.shape[1]))
    for j, threshold in enumerate(thresholds):
        reflector, fitted = trailing[:, j].copy(), rows[:, j]
        length = math.sqrt(reflector @ reflector)
        if 0 < threshold < length < _MOSTLY_EXPLAINED * math.sqrt(fitted @ fitted):
            threshold = _inherited_error(rows, j, thresholds)
        if length > threshold:
            reflector[0] += math.copysign(length, reflector[0])
            rest = trailing[:, j:]
            rest -= reflector[:, None] * (2 * reflector @ rest / (reflector @ reflector))
            rows[j], trailing = trailing[0], trailing[1:]
        trailing[:, j] = 0
    return rows, trailing


def column_lengths(matrix: np.ndarray) -> np.ndarray:
    """`np.linalg.norm` by column, without its overhead on small matrices."""
    return np.asarray(np.sqrt((matrix * matrix).sum(axis=0)))


def null_vectors(triangle: np.ndarray) -> np.ndarray:
    """For each column with a zero row, the combination of it and earlier ones that vanishes."""
    pivots = triangle.diagonal() != 0
    if pivots.all():
        return np.zeros((0, len(triangle)))
    vectors = np.eye(len(triangle))[~pivots]
    solved = np.linalg.solve(triangle[pivots][:, pivots], triangle[pivots][:, ~pivots])
    vectors[:, pivots] = -solved.T
    return vectors


def _significant_entries(triangle: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The null vectors' absolute entries, or 0 where a dependency holds without the column.

    Dropping a column adds its entry times its residual on the other independent columns.
    """
    if not len(vectors := null_vectors(triangle)):
        return vectors
    pivots, entries = triangle.diagonal() != 0, np.abs(vectors)
    residuals = np.full(len(triangle), np.inf)
    residuals[pivots] = 1 / np.linalg.norm(np.linalg.inv(triangle[pivots][:, pivots]), axis=1)
    tolerance = np.maximum(thresholds[~pivots], _ERROR_PER_THRESHOLD * entries @ thresholds)
    needed = entries > tolerance[:, None] / residuals
    return entries * (needed | (entries > _PLAINLY_INVOLVED * entries.max(axis=1, keepdims=True)))


def sparse_null_vectors(triangle: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The null vectors, with 0 where a dependency holds without the column."""
    return null_vectors(triangle) * (_significant_entries(triangle, thresholds) > 0)


def dependencies(regression: Regression) -> np.ndarray:
    """One row of flags, over the candidate columns, for each exact dependency among them."""
    return _significant_entries(regression.factor[:-1, :-1], regression.thresholds) > 0


def short_dependencies(regression: Regression, longest: int) -> list[np.ndarray]:
    """The columns of each dependency that has at most `longest` of them.

    A large regression has only those that were searched for. With more columns than rows, a copy
    hides behind the long dependency that its original has, so short circuits are searched for too.
    """
    if regression.large:
        among = csr_array(regression.relations)[:, len(regression.fixed_root) + regression.kept]
        each = np.split(among.sorted_indices().indices, among.indptr[1:-1])
        return [columns for columns in each if 0 < len(columns) <= longest]
    found = dependencies(regression)
    if len(found) and (found.sum(axis=1) > longest).any():
        triangle = regression.factor[:-1, :-1]
        rows = triangle[triangle.diagonal() != 0]
        close = in_short_circuits(rows)
        thresholds = regression.thresholds[close]
        among = _significant_entries(eliminate(rows[:, close], thresholds)[0], thresholds) > 0
        hidden = np.zeros((len(among), len(triangle)), bool)
        hidden[:, close] = among
        found = np.vstack([found, hidden])
    return [np.flatnonzero(flags) for flags in found if flags.sum() <= longest]


def order_free_thresholds(
    triangle: np.ndarray, thresholds: np.ndarray, residual_df: int
) -> np.ndarray:
    """Thresholds raised to the error that each column would inherit as the last of a dependency.

    An engine may then take the columns in any order, and find the same ranks.
    """
    if not len(entries := _significant_entries(triangle, thresholds)):
        return thresholds
    entries = entries[np.count_nonzero(entries, axis=1) <= residual_df]
    inverse = 1 / np.where(entries > 0, entries, np.inf)
    error = _ERROR_PER_THRESHOLD * entries @ thresholds
    for _ in range(2):  # The second pass hands a column's error on to its copies.
        inherited = (error[:, None] * inverse).max(axis=0, initial=0)
        error = (entries * inherited).max(axis=1, initial=0)
    return np.maximum(thresholds, inherited)


def exact_q(regression: Regression) -> float:
    """The Q below which a model fits exactly: higher if y is a difference of large columns."""
    if regression.large:
        return EXACT_FIT
    triangle, last = regression.factor, len(regression.thresholds)
    error = _inherited_error(triangle, last, regression.thresholds)
    saturated = np.count_nonzero(triangle.diagonal()[:last]) == regression.n - regression.k0
    return EXACT_FIT if saturated or abs(triangle[-1, -1]) > error else max(EXACT_FIT, error**2)
