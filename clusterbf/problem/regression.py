"""The sufficient statistic of a normal linear model: a factor R of the cross-products of [V y].

V is the candidate columns with the fixed columns X0 projected out. Since RᵀR = [V y]ᵀ[V y], least
squares on any columns of R gives the coefficients and the residual sum of squares of the same fit
to the n rows. So no work after the reduction grows with n, and workers never see the table.
"""

import mmap
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

EXACT_FIT = 1e-24
"""A model whose Q = SSE/SSE0 is below this fits exactly."""
MAX_PAIRWISE_COLUMNS = 500
"""Above so many candidate columns, nothing is computed or stored for every pair of them."""


def is_large(columns: int) -> bool:
    """Whether so many candidate columns make a `Regression.large`."""
    return columns > MAX_PAIRWISE_COLUMNS


@dataclass(frozen=True)
class Regression:
    """The data after weighting, and after X0 is projected out of the c candidate columns and y.

    n, k0            the rows that count, and the rank of X0
    lengths          (c + 1) the length of each column of [V y]; the last is √SSE0
    factor           (r, c + 1) R, with RᵀR = [V y]ᵀ[V y] once the columns have unit length. It is
                     square and upper triangular, unless the regression is `large`
    thresholds       (c) a unit column is dependent if its residual on others is no longer
    effective_sizes  (c) Σv² / max v² of each column v, for the TESS priors
    kept             (c) each column's position among the Design's candidate columns
    fixed_fit        (c0, c + 1) the least-squares coefficients of [X y] on the c0 columns of X0
    fixed_root       (c0, k0) F, with FFᵀ = (X0ᵀX0)⁻¹, or its Moore-Penrose inverse
    relations        (d, c0 + the Design's candidate columns) exact dependencies, in the data's
                     units and scaled so that a fitted row gives rounding error: relations @ row
                     is above 1 in size only for a row outside the span of the fitted ones. It
                     is sparse if the Design's candidate columns are many (`is_large`)
    unidentified     (c0 + c) the coefficients that take part in a dependency
    held             the candidate columns that `factor` holds, ascending, or None for all. The
                     others read as zero
    """

    n: int
    k0: int
    lengths: np.ndarray
    factor: np.ndarray
    thresholds: np.ndarray
    effective_sizes: np.ndarray
    kept: np.ndarray
    fixed_fit: np.ndarray
    fixed_root: np.ndarray
    relations: np.ndarray | csr_array
    unidentified: np.ndarray
    held: np.ndarray | None = None

    @property
    def large(self) -> bool:
        """Whether the columns are too many for anything that is quadratic in them.

        Then `factor` has at most n rows, need not be triangular, and is stored by columns.
        `relations` and `unidentified` have only the dependencies that were searched for.
        """
        return is_large(len(self.thresholds))

    @property
    def dependent_fixed(self) -> bool:
        """Whether the c0 columns of X0 are linearly dependent."""
        return bool(np.count_nonzero(self.fixed_root.any(axis=0)) < len(self.fixed_root))

    @property
    def least_q(self) -> float:
        """A lower bound on every model's Q: the full model's, or 0 where that isn't known."""
        known = self.held is None and not self.factor[-1, :-1].any()
        return float(self.factor[-1, -1]) ** 2 if known else 0.0

    def restricted_to(self, columns: ArrayLike) -> "Regression":
        """If it is large, a copy whose factor holds only these candidate columns, and y.

        A result keeps only the columns of the models that it may be asked about.
        """
        if not self.large:
            return self
        held = np.unique(np.asarray(columns, np.int64))
        held = held if self.held is None else np.intersect1d(held, self.held)
        by_column = self.factor.T[np.append(held, -1)]
        return replace(
            self, factor=zero_filled_factor(by_column, held, len(self.thresholds)), held=held
        )

    def triangularised(self) -> "Regression":
        """A restricted one with no more rows than it holds columns: R of their QR factorisation."""
        assert self.held is not None
        by_column = np.asarray(np.linalg.qr(self.by_column.T, "r")).T
        return replace(self, factor=zero_filled_factor(by_column, self.held, len(self.thresholds)))

    @property
    def by_column(self) -> np.ndarray:
        """A row for each column that `factor` holds, and last for y."""
        return self.factor.T if self.held is None else self.factor.T[np.append(self.held, -1)]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the columns that are not held."""
        return vars(self) if self.held is None else vars(self) | {"factor": self.by_column}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.held is not None:
            vars(self)["factor"] = zero_filled_factor(self.factor, self.held, len(self.thresholds))


def zero_filled_factor(by_column: np.ndarray, held: np.ndarray, candidates: int) -> np.ndarray:
    """A factor of full shape, from the rows of `Regression.by_column`. Other columns are zero.

    It lies in an anonymous memory map, which the system fills with zeros and backs only where it is
    written. `np.zeros` asks for huge pages, of which nearly all would be written: 500 columns of
    100,000, with 1,000 rows, take 6 MB here and 570 MB there.
    """
    shape = candidates + 1, by_column.shape[1]
    pages = mmap.mmap(-1, 8 * shape[0] * shape[1], access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with suppress(OSError):  # This system has no huge pages.
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    columns = np.frombuffer(pages).reshape(shape)
    columns[np.append(held, -1)] = by_column
    return columns.T
