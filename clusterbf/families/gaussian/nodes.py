"""A few values of u = 1/(1 + g) that stand for its posterior, in each of very many models.

They are its quantiles at the probabilities of the Gauss-Hermite nodes, and have those weights.
"""

import math
from statistics import NormalDist

import numpy as np

from clusterbf.priors.coefficients import Prior
from clusterbf.priors.hyperpriors import Continuous
from clusterbf.problem.regression import EXACT_FIT


class Nodes:
    """log u is interpolated at each rank, on a grid in log(1 + (n − k0) x) with this `step`."""

    def __init__(self, prior: Prior, count: int, step: float) -> None:
        self.prior, self.step, self._mixed = prior, step, isinstance(prior.law(1), Continuous)
        normal, weights = np.polynomial.hermite_e.hermegauss(count if self._mixed else 1)
        self.weights = weights / math.sqrt(2 * math.pi)
        self._levels = np.array([NormalDist().cdf(z) for z in normal])
        self._known: dict[tuple[int, int], np.ndarray] = {}

    def __call__(self, k: np.ndarray, q: np.ndarray, effective: np.ndarray) -> np.ndarray:
        """(nodes, models), from the models' k, Q and nT."""
        prior, u = self.prior, np.zeros((len(self.weights), len(q)))
        for rank in np.flatnonzero(np.bincount(k)).tolist():
            rows, law = np.flatnonzero(k == rank), prior.law(rank)
            r = np.maximum(prior.slope(rank) * (effective[rows] + 1), 1)
            x = 0 * r if law.trivial else (1 / np.clip(q[rows], EXACT_FIT, 1) - 1) / r
            u[:, rows] = (self._between(rank, x) if self._mixed else law.integrals(x).mean) / r
        return u

    def _between(self, rank: int, x: np.ndarray) -> np.ndarray:
        place = np.log1p((self.prior.n - self.prior.k0) * x) / self.step
        cell = place.astype(np.intp)
        table = np.zeros((len(self.weights), cell.max() + 2))
        for used in np.flatnonzero(np.convolve(np.bincount(cell), [1, 1])).tolist():
            table[:, used] = self._at(rank, used)
        return np.exp(table.take(cell, 1) + np.diff(table).take(cell, 1) * (place - cell))

    def _at(self, rank: int, cell: int) -> np.ndarray:
        if (rank, cell) not in self._known:
            x = math.expm1(self.step * cell) / (self.prior.n - self.prior.k0)
            u = self.prior.law(rank).draw(np.full(len(self._levels), x), self._levels)
            self._known[rank, cell] = np.log(np.maximum(u, 1e-300))
        return self._known[rank, cell]
