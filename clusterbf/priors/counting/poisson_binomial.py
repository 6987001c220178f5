"""The Poisson-binomial polynomial Π_j (1 + w_j·z), for terms with unequal prior odds w_j.

Its coefficient of z^h is the elementary symmetric polynomial e_h(w): the total weight of the ways
to include h of the terms. The factors are multiplied in pairs, up a binary tree, in logarithms. A
pass back down the tree gives every term's inclusion probability at about the same cost.
"""

import numpy as np

_LOG_NEGLIGIBLE = -50
"""A summand this far below the largest, in logs, is lost in rounding."""


class PoissonBinomial:
    """`coefficients[h]` is log e_h(exp(log_odds)), for h up to `degree`."""

    def __init__(self, log_odds: np.ndarray, degree: int) -> None:
        self.log_odds = log_odds
        self._levels = []  # From the leaves up, each with a row of coefficients for each node.
        level = np.column_stack([np.zeros(len(log_odds)), log_odds])
        while len(level) > 1:
            if len(level) % 2:
                one = np.append(0, np.full(level.shape[1] - 1, -np.inf))
                level = np.vstack([level, one])
            self._levels.append(level)
            level = _convolve(level[::2], level[1::2], min(2 * level.shape[1] - 1, degree + 1))
        self.coefficients = level[0, : len(log_odds) + 1]

    def inclusion(self, adjoint: np.ndarray) -> np.ndarray:
        """Each term's w_j·∂Z/∂w_j, from `adjoint`, which is log ∂Z/∂e_h."""
        adjoints = adjoint[None]
        for level in reversed(self._levels):
            of_parents = np.repeat(adjoints[: len(level) // 2], 2, axis=0)
            siblings = level.reshape(-1, 2, level.shape[1])[:, ::-1].reshape(level.shape)
            adjoints = _adjoint_of_factor(of_parents, siblings)
        return np.exp(adjoints[: len(self.log_odds), 1] + self.log_odds)


def _convolve(one: np.ndarray, other: np.ndarray, length: int) -> np.ndarray:
    """Row by row, the first `length` log coefficients of the product of two polynomials."""
    width = one.shape[1]
    padded = np.pad(other, ((0, 0), (width - 1, length - width)), constant_values=-np.inf)
    return _correlate(padded, one[:, ::-1], length)


def _adjoint_of_factor(of_product: np.ndarray, other_factor: np.ndarray) -> np.ndarray:
    """Row by row, the adjoint of one factor of a product of two polynomials."""
    width = other_factor.shape[1]
    padding = (0, 0), (0, 2 * width - 1 - of_product.shape[1])
    return _correlate(np.pad(of_product, padding, constant_values=-np.inf), other_factor, width)


def _correlate(long: np.ndarray, short: np.ndarray, length: int) -> np.ndarray:
    """log Σ_h exp(long[:, lag + h] + short[:, h]), for each lag below `length`."""
    result = np.empty((len(long), length))
    for lag in range(length):
        logs = long[:, lag : lag + short.shape[1]] + short
        peak = logs.max(axis=1, keepdims=True)
        logs -= np.where(peak > -np.inf, peak, 0)
        # Clipping keeps exp off its slow path for arguments that underflow.
        sums = np.exp(np.maximum(logs, _LOG_NEGLIGIBLE, out=logs), out=logs).sum(axis=1)
        result[:, lag] = peak[:, 0] + np.log(sums)
    return result
