"""The cluster jackknife of the full least-squares fit (CV3; HC3 if each row is a cluster).

Let U be an orthonormal basis of the weighted columns [X0 X], θ̂ = Uᵀy, and e the residuals. Leaving
out the rows of cluster g moves θ̂ by −K_gᵀe_g, where

    K_g = U_g (I − U_gᵀU_g)⁻¹ = (I − U_g U_gᵀ)⁻¹ U_g,

so nothing is refitted. Over G clusters, Σ = (G − 1)/G · Σ_g K_gᵀe_g e_gᵀK_g. The cost is O(nk²) for
the rank k, and the rows are read a few thousand at a time.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clusterbf.design.design import Design
from clusterbf.problem.large_dependencies import triangle_of_large
from clusterbf.problem.regression import Regression

_ROWS_AT_ONCE = 4096


class Batch(NamedTuple):
    """Clusters of one size: their numbers and rows, U_g (clusters, size, k), and e_g."""

    clusters: np.ndarray
    rows: slice | np.ndarray
    basis: np.ndarray
    residuals: np.ndarray

    def influence(self) -> np.ndarray:
        """K_g, from the smaller of its two systems. It is not finite where they are singular."""
        basis, (_, size, rank) = self.basis, self.basis.shape
        if size == 1:
            with np.errstate(divide="ignore", invalid="ignore"):
                return np.asarray(basis / (1 - np.einsum("gsk,gsk->gs", basis, basis))[..., None])
        transposed = basis.swapaxes(1, 2)
        try:
            if size < rank:
                return np.linalg.solve(np.eye(size) - basis @ transposed, basis)
            return np.asarray(basis @ np.linalg.inv(np.eye(rank) - transposed @ basis))
        except np.linalg.LinAlgError:
            return np.full(basis.shape, np.nan)


class Jackknife:
    """Of a design, from which any fixed effects have been projected out, and its Regression.

    `clusters` numbers each row's cluster from 0, and is None if each row is its own. U's columns
    are the intercept's, if there is one; the rest of X0's; and one for each of the `pivots`.
    """

    def __init__(self, design: Design, regression: Regression, clusters: np.ndarray | None) -> None:
        self.design, self.regression, self.clusters = design, regression, clusters
        self.count = len(design.y) if clusters is None else int(clusters.max()) + 1

    @cached_property
    def triangle(self) -> np.ndarray:
        """The Regression's factor, made square with a row of zeros for each dependent column."""
        factor, thresholds = self.regression.factor, self.regression.thresholds
        if not self.regression.large:
            return factor
        square = factor.shape == (len(thresholds) + 1,) * 2 and not np.tril(factor, -1).any()
        if square and (np.abs(factor.diagonal()[:-1]) > thresholds).all():
            return factor
        return triangle_of_large(self.regression)

    @cached_property
    def pivots(self) -> np.ndarray:
        """The candidate columns that don't depend on those before them."""
        return np.flatnonzero(self.triangle.diagonal()[:-1])

    @property
    def slopes(self) -> int:
        """The rank of the candidates and the always columns, beyond the intercept."""
        return self.regression.k0 - self.design.intercept + len(self.pivots)

    @property
    def residual_df(self) -> int:
        return self.regression.n - self.regression.k0 - len(self.pivots)

    @property
    def residual_variance(self) -> float:
        """s², the usual estimate of the variance of a row of weight 1."""
        return float(self.triangle[-1, -1] * self.regression.lengths[-1]) ** 2 / self.residual_df

    @cached_property
    def fixed_basis(self) -> np.ndarray:
        """(c0, k0) takes X0 to its columns of U."""
        design, root = self.design, self.regression.fixed_root
        if not design.intercept or root.shape[1] == 1:
            return root
        totals = np.average(design.fixed, axis=0, weights=design.weights)
        return np.asarray(root @ np.linalg.qr((totals @ root)[:, None], "complete")[0])

    @cached_property
    def _candidate_basis(self) -> np.ndarray:
        """(c + 1, pivots + 1) takes [V y] to the candidates' columns of U, and e."""
        pivots, lengths = self.pivots, self.regression.lengths
        inverse = np.linalg.inv(self.triangle[pivots][:, pivots]) / lengths[pivots, None]
        basis = np.zeros((len(lengths), len(pivots) + 1))
        basis[pivots, :-1] = inverse
        basis[pivots, -1], basis[-1, -1] = -inverse @ self.triangle[pivots, -1] * lengths[-1], 1
        return basis

    @cached_property
    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes' positions in [X0 X], and unit rows a such that each is a multiple of aᵀθ."""
        regression, (c0, k0) = self.regression, self.fixed_basis.shape
        of_candidates = self._candidate_basis[:, :-1]
        rows = np.zeros((c0 + len(self.pivots), k0 + len(self.pivots)))
        rows[:c0, :k0], rows[:c0, k0:] = self.fixed_basis, -regression.fixed_fit @ of_candidates
        rows[c0:, k0:] = of_candidates[self.pivots]
        lengths = np.linalg.norm(rows, axis=1)
        lengths[: self.design.intercept] = 0
        columns = np.append(np.arange(c0), c0 + regression.kept[self.pivots])
        return columns[lengths > 0], rows[lengths > 0] / lengths[lengths > 0, None]

    def rows(self, at: slice | np.ndarray) -> np.ndarray:
        """These rows of [U e]."""
        design, regression = self.design, self.regression
        fixed, kept = design.fixed[at], regression.kept
        candidates = design.candidates[at, :] if isinstance(at, slice) else self._candidates[at]
        if len(kept) < candidates.shape[1]:
            candidates = candidates[:, kept]
        projected = np.column_stack([candidates, design.y[at]])
        projected -= fixed @ regression.fixed_fit
        rows = np.hstack([fixed @ self.fixed_basis, projected @ self._candidate_basis])
        return rows if design.weights is None else rows * np.sqrt(design.weights[at, None])

    @cached_property
    def _candidates(self) -> np.ndarray:
        return self.design.candidates[:, :]

    def batches(self, chosen: np.ndarray | None = None) -> Iterator[Batch]:
        """Every cluster, or the `chosen` ones, in no particular order."""
        for clusters, at in self._groups(chosen):
            rows = self.rows(at)
            rows = rows.reshape(len(clusters), -1, rows.shape[1])
            yield Batch(clusters, at, rows[..., :-1], rows[..., -1])

    def _groups(self, chosen: np.ndarray | None) -> Iterator[tuple[np.ndarray, slice | np.ndarray]]:
        """Clusters of one size, and their rows in that order."""
        if self.clusters is None and chosen is not None:
            yield chosen, chosen
        elif self.clusters is None:
            for start in range(0, self.count, _ROWS_AT_ONCE):
                end = min(start + _ROWS_AT_ONCE, self.count)
                yield np.arange(start, end), slice(start, end)
        else:
            sizes = np.bincount(self.clusters)
            starts = sizes.cumsum() - sizes
            chosen = np.arange(self.count) if chosen is None else chosen
            for size in np.unique(sizes[chosen]).tolist():
                alike, step = chosen[sizes[chosen] == size], _ROWS_AT_ONCE // size + 1
                for some in np.split(alike, range(step, len(alike), step)):
                    yield some, self._by_cluster[starts[some, None] + np.arange(size)].ravel()

    @cached_property
    def _by_cluster(self) -> np.ndarray:
        assert self.clusters is not None
        return np.argsort(self.clusters, kind="stable")

    @cached_property
    def covariance(self) -> np.ndarray:
        """(k, k) Σ, of θ̂. It means nothing if the fit without some cluster is singular."""
        total = np.zeros((self.regression.k0 + len(self.pivots),) * 2)
        with np.errstate(invalid="ignore", over="ignore"):
            for batch in self.batches():
                moves = np.einsum("gsk,gs->gk", batch.influence(), batch.residuals)
                total += moves.T @ moves
        return total * ((self.count - 1) / self.count)
