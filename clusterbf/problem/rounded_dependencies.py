"""Restores the linear dependencies that only the rounding of stored numbers has broken.

Shares that sum to 1 no longer do as float32, and a model that held them all would then fit the
rounding errors. A circuit v among unit columns A (see `circuits`) counts as rounded if

- its residual |Av| is at least MIN_GAP times below the next singular value of A, and
- it is at most MAX_ERROR_RATIO times √(vᵀEv), where E has the cross-products of the columns'
  rounding errors.

Its columns then move so that Av = 0, by the change D that minimises Σ |D_j|²/E_jj, as in weighted
total least squares. That treats them alike in any order. Any other circuit stands as it is.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from clusterbf.problem import circuits

MIN_GAP = 100
MAX_ERROR_RATIO = 4
_MAX_ITERATIONS = 200
_COLUMNS_PER_BATCH = 256

ErrorProducts = Callable[[Sequence[int]], np.ndarray]
"""From the positions of some columns to the cross-products of their rounding errors."""


class Restoration(NamedTuple):
    """What `restore_dependencies` gives.

    factor  the columns, with the rounded circuits made exact
    error   by column, the length of its rounding error if it was moved, and else 0
    nearly  the sets of columns that nearly depend on each other, and stand as given
    """

    factor: np.ndarray
    error: np.ndarray
    nearly: list[tuple[int, ...]]


def restore_dependencies(
    factor: np.ndarray, rows: int, order: np.ndarray, error_products: ErrorProducts
) -> Restoration:
    """`factor` has the cross-products of columns in a space of `rows` dimensions, with y last.

    The other columns are taken in the given `order`, so that no outcome depends on the formula's.
    """
    lengths = np.linalg.norm(factor, axis=0)
    unit = factor / np.where(lengths > 0, lengths, 1)
    if not circuits.may_have_gaps(unit):
        return Restoration(factor, np.zeros(len(lengths)), [])
    restorer = _Restorer(unit, lengths, error_products)
    columns, response = order[lengths[order] > 0], len(lengths) - 1
    wide = len(columns) >= rows
    if wide and rows > 1:
        columns = columns[circuits.in_short_circuits(restorer.columns[:, columns])]
    nearly = restorer.restore_among(columns) if 1 < len(columns) < rows else []
    if not wide and lengths[response] > 0 and len(columns) + 1 < rows:
        restorer.restore_among(np.append(columns, response))
    restored = np.where(restorer.error > 0, restorer.columns * lengths, factor)
    return Restoration(restored, restorer.error * lengths, nearly)


def rounding_that_explains(
    residuals: np.ndarray, among: np.ndarray, error_products: ErrorProducts
) -> np.ndarray:
    """By column, the length of its rounding error if that explains its residual's, and else 0.

    Only the columns that `among` flags are examined.
    """
    lengths, columns = np.zeros(len(residuals)), np.flatnonzero(among)
    for start in range(0, len(columns), _COLUMNS_PER_BATCH):
        batch = columns[start : start + _COLUMNS_PER_BATCH]
        lengths[batch] = np.sqrt(np.maximum(error_products(batch.tolist()).diagonal(), 0))
    return np.asarray(lengths * (residuals <= MAX_ERROR_RATIO * lengths))


class _Restorer:
    """Moves unit `columns` in place. `lengths` are theirs in the units of `error_products`."""

    def __init__(
        self, columns: np.ndarray, lengths: np.ndarray, error_products: ErrorProducts
    ) -> None:
        self.columns, self.lengths, self.error_products = columns, lengths, error_products
        self.error = np.zeros(len(lengths))

    def restore_among(self, used: np.ndarray) -> list[tuple[int, ...]]:
        """Restores the rounded circuits among these columns, and gives the other inexact ones."""
        nearly: set[tuple[int, ...]] = set()
        for rank, above, below in list(circuits.spectral_gaps(self.columns[:, used])):
            tolerance = min(10 * below, (above * below) ** 0.5)
            vectors = circuits.at_rank(self.columns[:, used], rank, tolerance)
            involved, vectors = used[vectors.any(axis=0)], vectors[:, vectors.any(axis=0)]
            lengths = self.lengths[involved]
            products = self.error_products(involved.tolist()) / np.outer(lengths, lengths)
            residual = np.linalg.norm(self.columns[:, involved] @ vectors.T, axis=0)
            expected = np.sqrt(np.maximum(((vectors @ products) * vectors).sum(axis=1), 0))
            exact = residual <= circuits.ZERO
            rounded = ~exact & (residual <= np.minimum(MAX_ERROR_RATIO * expected, above / MIN_GAP))
            standing = vectors[~exact & ~rounded & (residual < above)]
            nearly |= {tuple(np.sort(involved[each != 0]).tolist()) for each in standing}
            if rounded.any():
                linked = vectors[_with_linked_exact(vectors, rounded, exact)]
                at = linked.any(axis=0)
                self._move(involved[at], linked[:, at], products.diagonal()[at], tolerance)
        # One that was not far enough below its own gap may have been restored at a higher one.
        return _merge_overlapping(
            each for each in nearly if circuits.residual(self.columns[:, each]) > circuits.ZERO
        )

    def _move(
        self, at: np.ndarray, vectors: np.ndarray, variance: np.ndarray, tolerance: float
    ) -> None:
        """Makes the circuits exact by the least change, with one step of iterative refinement."""
        error = np.sqrt(np.maximum(variance, 1e-8 * variance.max()))
        null = _common_null_space(vectors, tolerance)
        for _ in range(2):
            change = np.linalg.lstsq(null * error, null @ self.columns[:, at].T, rcond=0)[0]
            self.columns[:, at] -= change.T * error
        self.error[at] = np.maximum(self.error[at], error)


def _merge_overlapping(found: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The unions of the sets of columns that overlap, in order."""
    merged: list[set[int]] = []
    for own in map(set, found):
        union = own.union(*(each for each in merged if each & own))
        merged = [each for each in merged if not each & own] + [union]
    return sorted(tuple(sorted(each)) for each in merged)


def _with_linked_exact(vectors: np.ndarray, rounded: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Flags the rounded circuits, and the exact ones that moving their columns would break."""
    while True:
        touched = rounded | exact & (vectors[:, vectors[rounded].any(axis=0)] != 0).any(axis=1)
        if np.array_equal(touched, rounded):
            return rounded
        rounded = touched


def _common_null_space(vectors: np.ndarray, tolerance: float) -> np.ndarray:
    """An orthonormal basis of a space that holds each circuit, with its zeros exactly in place.

    Circuits that follow from others do so only up to rounding. They are made to agree by
    alternating projections, on the matrices of their rank and on their pattern of zeros.
    """
    support = vectors != 0
    rank = np.count_nonzero(np.linalg.svd(vectors, compute_uv=False) > tolerance**0.5)
    for _ in range(_MAX_ITERATIONS):
        _, values, directions = np.linalg.svd(vectors, full_matrices=False)
        if values[rank:].sum() < 1e-15:
            break
        vectors = vectors @ directions[:rank].T @ directions[:rank] * support
    return directions[:rank]
