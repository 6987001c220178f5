"""One model that grows a term at a time."""

from collections.abc import Iterable

import numpy as np

from clusterbf.problem.problem import Problem


class Span:
    """An orthonormal `basis` of its columns, in rows, and the `residual` of y."""

    def __init__(self, problem: Problem, terms: Iterable[int] = ()) -> None:
        self.problem, self.vectors = problem, problem.regression.factor.T
        self.edge = np.append(0, problem.widths.cumsum())
        self.basis, self.residual = self.vectors[:0], self.vectors[-1]
        for term in terms:
            self.add(term)

    @property
    def rank(self) -> int:
        return len(self.basis)

    @property
    def q(self) -> float:
        return min(float(self.residual @ self.residual), 1) * (self.rank < self.problem.residual_df)

    def add(self, term: int) -> None:
        for column in range(self.edge[term], self.edge[term + 1]):
            left = self._left_of(self.vectors[column])
            length = np.linalg.norm(left)
            if length > self.problem.regression.thresholds[column] and self.q:
                self.basis = np.vstack([self.basis, left / length])
                self.residual = self._left_of(self.residual)

    def _left_of(self, vector: np.ndarray) -> np.ndarray:
        for _ in range(2):
            vector = vector - self.basis @ vector @ self.basis
        return vector
