"""The least-squares fit of one model that grows a term at a time, for forward selection."""

from collections.abc import Iterable

import numpy as np

from clusterbf.problem.problem import Problem


class Span:
    """The span of a model's columns, by Gram-Schmidt with one reorthogonalisation.

    vectors   (c + 1, r) the candidate columns and y, as rows
    basis     (k, r) an orthonormal basis of the model's columns
    residual  (r) what that leaves of y
    """

    def __init__(self, problem: Problem, terms: Iterable[int] = ()) -> None:
        self.problem, self.vectors = problem, problem.regression.factor.T
        self._first_column = np.append(0, problem.widths.cumsum())
        self.basis, self.residual = self.vectors[:0], self.vectors[-1]
        for term in terms:
            self.add(term)

    @property
    def rank(self) -> int:
        return len(self.basis)

    @property
    def q(self) -> float:
        """SSE/SSE0, which is exactly 0 in a saturated model."""
        return min(float(self.residual @ self.residual), 1) * (self.rank < self.problem.residual_df)

    def add(self, term: int) -> None:
        """Extends the basis by those of the term's columns that are independent of it."""
        for column in range(self._first_column[term], self._first_column[term + 1]):
            residual = self._residual_of(self.vectors[column])
            length = np.linalg.norm(residual)
            if length > self.problem.regression.thresholds[column] and self.q:
                self.basis = np.vstack([self.basis, residual / length])
                self.residual = self._residual_of(self.residual)

    def _residual_of(self, vector: np.ndarray) -> np.ndarray:
        for _ in range(2):
            vector = vector - self.basis @ vector @ self.basis
        return vector
