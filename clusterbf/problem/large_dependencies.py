"""Linear dependencies among very many unit columns, found without comparing every pair.

**Copies** are found by random projections. Columns that are close, up to sign, have close absolute
projections on any direction. So the columns are sorted by a few of those to find exact copies, and
a k-d tree on them finds near copies.

**Longer dependencies** are searched for only with more rows than columns. The length of a column's
residual on all the others is 1/√VIF, from the diagonal of the inverse Gram matrix. The few columns
for which it is small are then searched as those of a small problem are.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array, vstack

from clusterbf.problem.rank import (
    eliminate,
    order_free_thresholds,
    short_dependencies,
    sparse_null_vectors,
)
from clusterbf.problem.regression import Regression
from clusterbf.problem.rounded_dependencies import MIN_GAP, ErrorProducts, restore_dependencies

_DIRECTIONS = 8
_EXACT_COPY_DISTANCE = 1e-11
_NEAR_COPY_DISTANCE = 1e-2
_MAX_NEAR_COPIES = 8
_SUSPECT_RESIDUAL = 0.05
"""A column whose residual on the others is shorter may be in a rounded dependency."""
_EXACT_RESIDUAL = 1e-7
"""If over `_MAX_SUSPECTS` may be, only those below this are searched, for exact dependencies."""
_MAX_SUSPECTS = 1000
_RIDGE = 1e-13


class DependencySearch:
    """Finds dependencies among unit `columns`, of which the response is the last.

    It restores rounded ones in `columns`, and raises the rank `thresholds`, both in place.

    error     by column, the length of its rounding error if it was moved, and else 0
    nearly    the sets of columns that nearly depend on each other, and stand as given
    original  by column, the first of which it is a copy; that may be itself
    """

    def __init__(
        self,
        columns: np.ndarray,
        thresholds: np.ndarray,
        names: Sequence[str],
        error_products: ErrorProducts,
    ) -> None:
        self.columns, self.thresholds = columns, thresholds
        self.names, self.error_products = names, error_products
        self.response = len(thresholds)
        self.error = np.zeros(self.response + 1)
        self.nearly: list[tuple[int, ...]] = []
        self.original = np.arange(self.response + 1)
        self._longer = csr_array((0, self.response))

    def find_copies(self) -> None:
        """Finds exact copies, and restores those that rounding alone keeps apart."""
        keys = _random_projections(self.columns)
        self.original = _exact_copies(self.columns, keys)
        for group in _near_copies(self.columns, keys, self._originals()):
            if not self._mark_copies(group):
                self._restore(group)
                self._mark_copies(group)
        self.original = self.original[self.original]
        self._equalise_copies()

    def find_longer(self, residual_df: int) -> None:
        """Finds dependencies of three or more columns. It follows `find_copies`."""
        originals = self._originals()
        residuals = _residuals_on_the_others(self.columns, originals)
        suspects = originals[residuals < _SUSPECT_RESIDUAL]
        if len(suspects) > _MAX_SUSPECTS:
            suspects = originals[residuals < _EXACT_RESIDUAL]
        elif len(suspects) > 2:
            self._restore(suspects)
            self._equalise_copies()
        suspects = suspects[suspects < self.response]
        if 1 < len(suspects) <= _MAX_SUSPECTS:
            thresholds = self.thresholds[suspects]
            rows = np.asarray(np.linalg.qr(self.columns[:, suspects], "r"))
            triangle = eliminate(rows, thresholds)[0]
            found = csr_array(sparse_null_vectors(triangle, thresholds))
            shape = found.shape[0], self.response
            self._longer = csr_array((found.data, suspects[found.indices], found.indptr), shape)
            self.thresholds[suspects] = order_free_thresholds(triangle, thresholds, residual_df)
            np.maximum(self.thresholds, self.thresholds[self.original[:-1]], out=self.thresholds)

    def null_vectors(self) -> csr_array:
        """A row for each dependency among the candidates: a combination of them that vanishes."""
        copy = np.flatnonzero(self.original[:-1] != np.arange(self.response))
        signs = [self.columns[:, j] @ self.columns[:, self.original[j]] for j in copy]
        values = np.column_stack([-np.sign(signs), np.ones(len(copy))]).ravel()
        at = np.column_stack([self.original[copy], copy]).ravel()
        pairs = csr_array((values, at, 2 * np.arange(len(copy) + 1)), (len(copy), self.response))
        return csr_array(vstack([pairs, self._longer]))

    def _originals(self) -> np.ndarray:
        """The columns that are no copies."""
        return np.flatnonzero(self.original == np.arange(len(self.original)))

    def _mark_copies(self, group: np.ndarray) -> bool:
        """Marks those of a few columns that agree within their thresholds. True if all do."""
        rest = group
        while len(rest) > 1:
            limits = self.thresholds.take(rest, mode="clip") * (rest < self.response)
            same = _distances(self.columns, rest[0], rest) <= np.maximum(limits, limits[0])
            self.original[rest[same]] = rest[0]
            rest = rest[~same]
        return bool((self.original[group] == group[0]).all())

    def _restore(self, group: np.ndarray) -> None:
        """`restore_dependencies` among some columns. The response is zero unless it is one."""
        candidates = group[group < self.response]
        at = np.append(candidates, self.response)
        columns = self.columns[:, at]
        columns[:, -1] *= self.response in group
        moved, error, nearly = restore_dependencies(
            columns,
            len(columns) + 1,
            np.argsort([self.names[j] for j in candidates]),
            lambda among: self.error_products(at[list(among)].tolist()),
        )
        changed = error > 0
        self.columns[:, at[changed]] = moved[:, changed]
        self.error[at] = np.maximum(self.error[at], error)
        self.nearly += [tuple(at[list(circuit)].tolist()) for circuit in nearly]

    def _equalise_copies(self) -> None:
        """Makes each copy the same as its original to the last bit, but for its sign."""
        for column in np.flatnonzero(self.original != np.arange(len(self.original))):
            first = self.columns[:, self.original[column]]
            self.columns[:, column] = np.sign(self.columns[:, column] @ first) * first
        self.error = np.maximum(self.error, self.error[self.original])


def triangle_of_large(regression: Regression) -> np.ndarray:
    """The factor made square, with a row of zeros for each dependent column, as `eliminate` does.

    With the last column of each known dependency set aside, the others are factored by blocks.
    Only if they too prove dependent are the columns taken one at a time.
    """
    factor, thresholds = regression.factor, np.append(regression.thresholds, 0)
    dependent = np.zeros(len(thresholds), bool)
    dependent[[columns[-1] for columns in short_dependencies(regression, len(factor))]] = True
    order, pivots = np.argsort(dependent, kind="stable"), np.flatnonzero(~dependent)
    rows = np.asarray(np.linalg.qr(factor[:, order], "r"))[: len(pivots)]
    if len(rows) < len(pivots) or (np.abs(rows.diagonal()) <= thresholds[pivots]).any():
        return eliminate(factor, thresholds)[0]
    triangle = np.zeros((len(thresholds),) * 2)
    triangle[pivots[:, None], order] = rows
    return np.triu(triangle)


def qr_append_rows(triangle: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The triangular factor of a triangle with more rows below it. Both are overwritten."""
    panel = min(len(triangle), 64)
    return lapack.dtpqrt(0, panel, triangle, rows, overwrite_a=True, overwrite_b=True)[0]


def _random_projections(columns: np.ndarray) -> np.ndarray:
    """A row for each column. Rows lie about as far apart as their columns, or nearer."""
    directions = np.random.default_rng(0).normal(size=(len(columns), _DIRECTIONS))
    return np.abs(columns.T @ directions) / _DIRECTIONS**0.5


def _distances(columns: np.ndarray, one: int, others: np.ndarray) -> np.ndarray:
    """Of the `others` from that column or from its negative, whichever is nearer."""
    own, theirs = columns[:, [one]], columns[:, others]
    return np.linalg.norm(theirs - own * np.where(own.T @ theirs < 0, -1, 1), axis=0)


def _exact_copies(columns: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each column, the first that equals it up to sign and floating-point error."""
    bucket = np.zeros(len(keys), int)
    for key in keys.T:
        order = np.lexsort((key, bucket))
        starts = (np.diff(key[order]) > _EXACT_COPY_DISTANCE) | (np.diff(bucket[order]) > 0)
        bucket[order] = np.append(0, starts.cumsum())
    original = np.unique(bucket, return_index=True)[1][bucket]
    for column in np.flatnonzero(original != np.arange(len(bucket))):
        own, first = columns[:, column], columns[:, original[column]]
        if np.linalg.norm(own - np.sign(own @ first) * first) > _EXACT_COPY_DISTANCE:
            original[column] = column
    return original


def _near_copies(columns: np.ndarray, keys: np.ndarray, among: np.ndarray) -> Iterator[np.ndarray]:
    """Disjoint sets of a few columns that are MIN_GAP times closer to each other than to any other.

    Neighbours in a smooth spectrum are not: the next one along is nearly as close.
    """
    from scipy.spatial import KDTree

    tree, taken = KDTree(keys[among]), np.zeros(len(keys), bool)
    nearest = tree.query(tree.data, [2], distance_upper_bound=3 * _NEAR_COPY_DISTANCE)[0][:, 0]
    close = np.flatnonzero(np.isfinite(nearest))
    rough, neighbours = tree.query(tree.data[close], _MAX_NEAR_COPIES + 1)
    # The projections give distances only roughly, so this lets more through.
    likely = (rough[:, 2:] > MIN_GAP / 10 * rough[:, 1:-1]).any(axis=1)
    for column, found in zip(among[close[likely]], neighbours[likely], strict=True):
        others = among[found[found < len(among)]]
        away = _distances(columns, column, others)
        others, away = others[away.argsort()], np.append(np.sort(away), 1)[: _MAX_NEAR_COPIES + 1]
        gaps = (away[2:] > MIN_GAP * away[1:-1]) & (away[1:-1] < _NEAR_COPY_DISTANCE)
        if gaps.any():
            group = np.sort(others[: np.flatnonzero(gaps)[-1] + 2])
            if not taken[group].any():
                taken[group] = True
                yield group


def _residuals_on_the_others(columns: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The length of each one's residual on the others of `among`. A ridge keeps it above 0."""
    ridge = np.zeros((len(among),) * 2, order="F")
    np.fill_diagonal(ridge, _RIDGE)
    triangle = qr_append_rows(ridge, columns[:, among])
    inverse = lapack.dtrtri(triangle, overwrite_c=True)[0]
    return 1 / np.sqrt(np.einsum("ij,ij->i", inverse, inverse))
