"""The dependencies among very many columns, where no search may look at every pair.

Copies are always found. From a triangle, so are the columns that all the others nearly explain, and
those few are then searched as a small problem's are.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array, vstack

from clusterbf.problem import copies
from clusterbf.problem.rank import eliminate, for_any_order, needed_null_vectors
from clusterbf.problem.unrounding import Products, unround

_SUSPECT, _SURELY_TIED, _RIDGE = 0.05, 1e-7, 1e-13
_MOST_SUSPECTS = 1000


class Ties:
    """Restores the rounded dependencies among unit `columns`, in place. The response comes last.

    `error` is the length of each moved column's rounding, and `nearly` has the sets that stand.
    `thresholds` are raised in place. Column j is a copy of `original[j]`, which may be itself.
    """

    def __init__(
        self, columns: np.ndarray, thresholds: np.ndarray, names: Sequence[str], products: Products
    ) -> None:
        self.columns, self.thresholds = columns, thresholds
        self.names, self.products = names, products
        self.response = len(thresholds)
        self.error = np.zeros(self.response + 1)
        self.nearly: list[tuple[int, ...]] = []
        self.original = np.arange(self.response + 1)
        self._longer = csr_array((0, self.response))

    def find_copies(self) -> None:
        keys = copies.projections(self.columns)
        self.original = copies.originals(self.columns, keys)
        for group in copies.near_copies(self.columns, keys, self._distinct()):
            if not self._join(group):
                self._unround(group)
                self._join(group)
        self.original = self.original[self.original]
        self._follow()

    def find_longer(self, residual_df: int) -> None:
        """Call it once the copies are found, and only if there are fewer columns than rows."""
        distinct = self._distinct()
        left = _left_by_the_others(self.columns, distinct)
        suspects = distinct[left < _SUSPECT]
        if len(suspects) > _MOST_SUSPECTS:
            suspects = distinct[left < _SURELY_TIED]
        elif len(suspects) > 2:
            self._unround(suspects)
            self._follow()
        suspects = suspects[suspects < self.response]
        if 1 < len(suspects) <= _MOST_SUSPECTS:
            thresholds = self.thresholds[suspects]
            rows = np.asarray(np.linalg.qr(self.columns[:, suspects], "r"))
            triangle = eliminate(rows, thresholds)[0]
            found = csr_array(needed_null_vectors(triangle, thresholds))
            shape = found.shape[0], self.response
            self._longer = csr_array((found.data, suspects[found.indices], found.indptr), shape)
            self.thresholds[suspects] = for_any_order(triangle, thresholds, residual_df)
            np.maximum(self.thresholds, self.thresholds[self.original[:-1]], out=self.thresholds)

    def null_vectors(self) -> csr_array:
        """A row for each dependency among the candidates: a combination of them that vanishes."""
        copy = np.flatnonzero(self.original[:-1] != np.arange(self.response))
        signs = [self.columns[:, j] @ self.columns[:, self.original[j]] for j in copy]
        values = np.column_stack([-np.sign(signs), np.ones(len(copy))]).ravel()
        at = np.column_stack([self.original[copy], copy]).ravel()
        pairs = csr_array((values, at, 2 * np.arange(len(copy) + 1)), (len(copy), self.response))
        return csr_array(vstack([pairs, self._longer]))

    def _distinct(self) -> np.ndarray:
        return np.flatnonzero(self.original == np.arange(len(self.original)))

    def _join(self, group: np.ndarray) -> bool:
        """Marks the exact copies among a few columns, and says whether all are."""
        rest = group
        while len(rest) > 1:
            limits = self.thresholds.take(rest, mode="clip") * (rest < self.response)
            same = copies.distances(self.columns, rest[0], rest) <= np.maximum(limits, limits[0])
            self.original[rest[same]] = rest[0]
            rest = rest[~same]
        return bool((self.original[group] == group[0]).all())

    def _unround(self, some: np.ndarray) -> None:
        candidates = some[some < self.response]
        at = np.append(candidates, self.response)
        columns = self.columns[:, at]
        columns[:, -1] *= self.response in some
        order = np.argsort([self.names[j] for j in candidates])
        moved, error, nearly = unround(
            columns, len(columns) + 1, order, lambda among: self.products(at[list(among)].tolist())
        )
        changed = error > 0
        self.columns[:, at[changed]] = moved[:, changed]
        self.error[at] = np.maximum(self.error[at], error)
        self.nearly += [tuple(at[list(circuit)].tolist()) for circuit in nearly]

    def _follow(self) -> None:
        """Makes each copy the same as its original to the last bit, but for its sign."""
        for column in np.flatnonzero(self.original != np.arange(len(self.original))):
            first = self.columns[:, self.original[column]]
            self.columns[:, column] = np.sign(self.columns[:, column] @ first) * first
        self.error = np.maximum(self.error, self.error[self.original])


def _left_by_the_others(columns: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The length that the others leave of each of these columns. A ridge keeps it above 0."""
    ridge = np.zeros((len(among),) * 2, order="F")
    np.fill_diagonal(ridge, _RIDGE)
    triangle = absorb(ridge, columns[:, among])
    inverse = lapack.dtrtri(triangle, overwrite_c=True)[0]
    return 1 / np.sqrt(np.einsum("ij,ij->i", inverse, inverse))


def absorb(triangle: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The triangular factor of a triangle with more rows. Both are overwritten."""
    panel = min(len(triangle), 64)
    return lapack.dtpqrt(0, panel, triangle, rows, overwrite_a=True, overwrite_b=True)[0]
