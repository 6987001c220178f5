"""A pool of terms that each have their own weight: a product of polynomials, taken in pairs."""

import numpy as np

_BELOW_ROUNDING = 50


class Unlike:
    """`ways[h]` is the log weight of holding h of the terms, up to `most`."""

    def __init__(self, tilt: np.ndarray, most: int) -> None:
        self.tilt, self.levels = tilt, []
        level = np.column_stack([np.zeros(len(tilt)), tilt])
        while len(level) > 1:
            if len(level) % 2:
                level = np.vstack([level, np.append(0, np.full(level.shape[1] - 1, -np.inf))])
            self.levels.append(level)
            level = _product(level[::2], level[1::2], min(2 * level.shape[1] - 1, most + 1))
        self.ways = level[0, : len(tilt) + 1]

    def inclusion(self, worth: np.ndarray) -> np.ndarray:
        """Each term's probability, if a unit of `ways[h]` has the probability exp(worth[h])."""
        above = worth[None]
        for level in reversed(self.levels):
            above, partners = (
                above[: len(level) // 2],
                level.reshape(-1, 2, level.shape[1])[:, ::-1],
            )
            above = _against(np.repeat(above, 2, axis=0), partners.reshape(level.shape))
        return np.exp(above[: len(self.tilt), 1] + self.tilt)


def _product(one: np.ndarray, other: np.ndarray, length: int) -> np.ndarray:
    """Row by row, of polynomials whose coefficients are given as logs."""
    width = one.shape[1]
    padded = np.pad(other, ((0, 0), (width - 1, length - width)), constant_values=-np.inf)
    return _sliding(padded, one[:, ::-1], length)


def _against(worth: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """What a coefficient of one factor is worth, from the worth of the product's."""
    width = partners.shape[1]
    padded = np.pad(worth, ((0, 0), (0, 2 * width - 1 - worth.shape[1])), constant_values=-np.inf)
    return _sliding(padded, partners, width)


def _sliding(long: np.ndarray, short: np.ndarray, length: int) -> np.ndarray:
    """log Σ_h exp(long[:, s + h] + short[:, h]), for s below `length`."""
    result = np.empty((len(long), length))
    for s in range(length):
        logs = long[:, s : s + short.shape[1]] + short
        top = logs.max(axis=1, keepdims=True)
        logs -= np.where(top > -np.inf, top, 0)
        # Clipping keeps exp off its slow path.
        sums = np.exp(np.maximum(logs, -_BELOW_ROUNDING, out=logs), out=logs).sum(axis=1)
        result[:, s] = top[:, 0] + np.log(sums)
    return result
