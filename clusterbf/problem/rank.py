"""Which columns depend on others, told apart from rounding error.

A column is dependent when little is left of it: less than its own threshold, or than the rounding
error of the columns that it is made from. The second matters for a small difference of large
columns, such as a duration beside its start and end.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array

from clusterbf.problem.circuits import short_ones
from clusterbf.problem.regression import EXACT_FIT, Regression

DEPENDENT = 1e-10
"""A column's threshold, as a share of its raw length."""
ROUNDING = 2e-15
"""Its rounding error, likewise."""

_NOISE = ROUNDING / DEPENDENT
_MOSTLY_EXPLAINED = 1e-2
_PLAINLY_INVOLVED = 1e-4


def _inherited(rows: np.ndarray, j: int, thresholds: np.ndarray) -> float:
    """The rounding error that column j takes on from the columns before it in a triangle."""
    pivots = np.flatnonzero(rows.diagonal()[:j])
    coefficients = solve_triangular(rows[np.ix_(pivots, pivots)], rows[pivots, j])
    return _NOISE * float(np.abs(coefficients) @ thresholds[pivots])


def eliminate(matrix: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Householder QR of the first len(thresholds) columns: their rows of R, and what is left.

    A dependent column gets a row of zeros. One with a threshold of 0 keeps whatever it has.
    """
    rest = matrix[matrix.any(axis=1)]
    rows = np.zeros((len(thresholds), matrix.shape[1]))
    for j, threshold in enumerate(thresholds):
        length = np.linalg.norm(rest[:, j])
        if 0 < threshold < length < _MOSTLY_EXPLAINED * np.linalg.norm(rows[:, j]):
            threshold = _inherited(rows, j, thresholds)
        if length > threshold:
            mirror = rest[:, j].copy()
            mirror[0] += np.copysign(length, mirror[0])
            rest[:, j:] -= np.outer(mirror, 2 * mirror @ rest[:, j:] / (mirror @ mirror))
            rows[j], rest = rest[0], rest[1:]
        rest[:, j] = 0
    return rows, rest


def null_vectors(triangle: np.ndarray) -> np.ndarray:
    """For each column with a zero row, the combination of it and earlier ones that vanishes."""
    pivots = triangle.diagonal() != 0
    vectors = np.eye(len(triangle))[~pivots]
    solved = np.linalg.solve(triangle[pivots][:, pivots], triangle[pivots][:, ~pivots])
    vectors[:, pivots] = -solved.T
    return vectors


def _parts(triangle: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The sizes of the null vectors' entries, or 0 where a dependency holds without the column."""
    pivots, parts = triangle.diagonal() != 0, np.abs(null_vectors(triangle))
    if not len(parts):
        return parts
    unique = np.full(len(triangle), np.inf)
    unique[pivots] = 1 / np.linalg.norm(np.linalg.inv(triangle[pivots][:, pivots]), axis=1)
    leeway = np.maximum(thresholds[~pivots], _NOISE * parts @ thresholds)
    needed = parts > leeway[:, None] / unique
    return parts * (needed | (parts > _PLAINLY_INVOLVED * parts.max(axis=1, keepdims=True)))


def needed_null_vectors(triangle: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The null vectors, with 0 where a dependency holds without the column."""
    return null_vectors(triangle) * (_parts(triangle, thresholds) > 0)


def dependencies(regression: Regression) -> np.ndarray:
    """One row of flags, over the candidate columns, for each exact dependency among them."""
    return _parts(regression.factor[:-1, :-1], regression.thresholds) > 0


def dependencies_within(regression: Regression, longest: int) -> list[np.ndarray]:
    """The columns of each that has at most so many. A large regression has only those found.

    With more columns than rows, a copy hides behind the long dependency that its original has.
    """
    if regression.large:
        among = csr_array(regression.relations)[:, len(regression.fixed_root) + regression.kept]
        each = np.split(among.sorted_indices().indices, among.indptr[1:-1])
        return [columns for columns in each if 0 < len(columns) <= longest]
    found = dependencies(regression)
    if (found.sum(axis=1) > longest).any():
        triangle = regression.factor[:-1, :-1]
        rows = triangle[triangle.diagonal() != 0]
        close = short_ones(rows)
        thresholds = regression.thresholds[close]
        among = _parts(eliminate(rows[:, close], thresholds)[0], thresholds) > 0
        hidden = np.zeros((len(among), len(triangle)), bool)
        hidden[:, close] = among
        found = np.vstack([found, hidden])
    return [np.flatnonzero(flags) for flags in found if flags.sum() <= longest]


def for_any_order(triangle: np.ndarray, thresholds: np.ndarray, residual_df: int) -> np.ndarray:
    """Thresholds raised to the error that each column would inherit as the last of a dependency."""
    parts = _parts(triangle, thresholds)
    parts = parts[np.count_nonzero(parts, axis=1) <= residual_df]
    inverse = 1 / np.where(parts > 0, parts, np.inf)
    error = _NOISE * parts @ thresholds
    for _ in range(2):  # The second turn passes a column's error on to its copies.
        inherited = (error[:, None] * inverse).max(axis=0, initial=0)
        error = (parts * inherited).max(axis=1, initial=0)
    return np.maximum(thresholds, inherited)


def exact_q(regression: Regression) -> float:
    """The Q below which a model fits exactly: higher if y is a difference of large columns."""
    if regression.large:
        return EXACT_FIT
    triangle, last = regression.factor, len(regression.thresholds)
    error = _inherited(triangle, last, regression.thresholds)
    saturated = np.count_nonzero(triangle.diagonal()[:last]) == regression.n - regression.k0
    return EXACT_FIT if saturated or abs(triangle[-1, -1]) > error else max(EXACT_FIT, error**2)
