"""The normal equations DᵀWD a = b of the indicators D of some factors, by block elimination.

Write D = [D1 D2], where D1 is the factor with the most levels. A = D1ᵀWD1 is diagonal, so it is
eliminated by group means. With B = D1ᵀWD2 and C = D2ᵀWD2, that leaves the Schur complement

    S = C − BᵀA⁻¹B,    S a2 = b2 − BᵀA⁻¹b1,    a1 = A⁻¹(b1 − B a2).

A small S is solved by Cholesky factorisation. A large one is never formed, and is solved by
conjugate gradients with a Jacobi preconditioner.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array, diags_array

from clusterbf.errors import InputError

MAX_DENSE_LEVELS = 3000
"""Above so many levels in S, conjugate gradients take the place of its Cholesky factorisation."""
_CELLS_PER_BLOCK = 1 << 22


def level_offsets(levels: Sequence[np.ndarray]) -> np.ndarray:
    """Where each factor's columns begin in D, and where the last one's end."""
    return np.cumsum([0, *(int(codes.max()) + 1 for codes in levels)])


def indicators(levels: Sequence[np.ndarray], edges: np.ndarray) -> csr_array:
    """(rows, levels) D, from each factor's level in each row."""
    columns = (np.column_stack(levels) + edges[:-1]).ravel()
    rows = np.arange(0, len(columns) + 1, len(levels))
    return csr_array((np.ones(len(columns)), columns, rows), (len(rows) - 1, edges[-1]))


def not_solvable() -> InputError:
    return InputError(
        "The fixed effects can't be told apart to full accuracy: the weights are too unequal, or "
        "too few rows link the factors of --absorb. Absorb fewer factors, or even out the weights."
    )


class NormalEquations:
    """The system for D = `design`, with D1 as its columns `first` and D2 as its columns `rest`.

    Any other level has an effect of 0.
    """

    def __init__(
        self, design: csr_array, weights: np.ndarray, first: np.ndarray, rest: np.ndarray
    ) -> None:
        self.first, self.rest = first, rest
        one, others = design[:, first], design[:, rest]
        weighted = diags_array(weights) @ others
        # A's diagonal, B, C and A⁻¹B.
        self._totals = one.T @ weights
        self._cross, self._own = csr_array(one.T @ weighted), csr_array(others.T @ weighted)
        self._shares = csr_array(diags_array(1 / self._totals) @ self._cross)

    @property
    def dense(self) -> bool:
        return len(self.rest) <= MAX_DENSE_LEVELS

    @cached_property
    def diagonal(self) -> np.ndarray:
        """The diagonal of S, kept above 0."""
        own = self._own.diagonal()
        return np.asarray(np.maximum(own - (self._cross * self._shares).sum(axis=0), 1e-16 * own))

    def complement(self) -> np.ndarray:
        """S as a dense matrix."""
        return np.asarray((self._own - self._cross.T @ self._shares).toarray())

    def times(self, vector: np.ndarray) -> np.ndarray:
        """S times a vector or a matrix."""
        return np.asarray(self._own @ vector - self._cross.T @ (self._shares @ vector))

    def solve(self, sums: np.ndarray) -> np.ndarray:
        """(levels, k) the solutions a, for k right sides b = DᵀWx."""
        effects = np.zeros(sums.shape)
        left = sums[self.rest] - self._shares.T @ sums[self.first]
        effects[self.rest] = rest = (
            self._inverse_factor @ (self._inverse_factor.T @ left)
            if self.dense
            else self.iterate(left)
        )
        effects[self.first] = sums[self.first] / self._totals[:, None] - self._shares @ rest
        return effects

    def leverage(self, rows: csr_array) -> np.ndarray:
        """dᵀ(DᵀWD)⁻d for each of these rows of indicators."""
        one = rows[:, self.first]
        leverage = one @ (1 / self._totals)
        step = _CELLS_PER_BLOCK // max(len(self.rest), 1) + 1
        for at in (slice(start, start + step) for start in range(0, len(leverage), step)):
            left = rows[at][:, self.rest] - one[at] @ self._shares
            if self.dense:
                leverage[at] += ((left @ self._inverse_factor) ** 2).sum(axis=1)
            else:
                left = left.toarray().T
                leverage[at] += (left * self.iterate(left)).sum(axis=0)
        return np.asarray(leverage)

    def products(self, rows: csr_array) -> np.ndarray:
        """(rows, rows) aᵀ(DᵀWD)⁻b for each pair of these rows. The system must be `dense`."""
        one = rows[:, self.first]
        left = (rows[:, self.rest] - one @ self._shares) @ self._inverse_factor
        return np.asarray((one @ diags_array(1 / self._totals) @ one.T).toarray() + left @ left.T)

    def iterate(self, columns: np.ndarray, tolerance: float = 1e-9) -> np.ndarray:
        """S⁻ times each column, by conjugate gradients on S scaled to a unit diagonal."""
        from scipy.sparse.linalg import LinearOperator, cg

        scale, solved = self.diagonal**-0.5, np.empty(columns.shape)
        scaled = LinearOperator(
            (len(scale),) * 2, lambda v: scale * self.times(scale * v), dtype=float
        )
        for j, column in enumerate(columns.T):
            solved[:, j], failed = cg(scaled, scale * column, rtol=tolerance)
            if failed:
                raise not_solvable()
        return solved * scale[:, None]

    @cached_property
    def _inverse_factor(self) -> np.ndarray:
        """The triangular F with FFᵀ = S⁻¹."""
        if not len(self.rest):
            return np.zeros((0, 0))
        try:
            lower = np.linalg.cholesky(self.complement())
        except np.linalg.LinAlgError:
            raise not_solvable() from None
        return np.ascontiguousarray(solve_triangular(lower, np.eye(len(lower)), lower=True).T)
