"""Tail quantiles of many equally weighted mixtures of normals, in single precision.

They are found by Newton's method on the scale of Φ⁻¹, within Cantelli's bounds, to a fraction of
the Monte Carlo error of the draws that the normals stand for.

numpy has no quick Φ. So −logit Φ is an odd polynomial, fitted where it matters to this tail, and
the target is that approximation's value at Φ⁻¹(probability): its error cancels where the normals
agree.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from clusterbf._util.slices import slices

_NUMBERS_AT_ONCE, _IN_CACHE = 1 << 21, 1 << 16
_MIN_ROWS, _MAX_ROWS = 16, 256
_MAX_STEPS = 120
_MAX_DISTANCE = 1e4
"""The farthest quantile that single precision resolves, in sds of the narrowest normal."""
_NEGLIGIBLE = 1e-4
"""A share of the tail's probability."""


class _Mixtures(NamedTuple):
    mean: np.ndarray
    inverse_sd: np.ndarray
    sd: np.ndarray
    narrowest: np.ndarray


class TailQuantiles:
    """The quantiles at `probability` and 1 − `probability`, in mixtures of `count` normals.

    Mixtures come `rows` at a time, and are summed over so many `components` at a time, which fit
    in the processor's cache.
    """

    def __init__(self, probability: float, count: int) -> None:
        rows = min(max(_NUMBERS_AT_ONCE // count, _MIN_ROWS), _MAX_ROWS)
        self.rows = rows - rows % _MIN_ROWS
        self.components = _IN_CACHE // self.rows
        self.probability, self.z = probability, float(ndtri(probability))
        least = _NEGLIGIBLE * probability
        self.limits = ndtri([least, min(2 * count * probability, 1 - _NEGLIGIBLE)]).tolist()
        z = np.linspace(self.limits[0], self.limits[1], 200)
        weight = ndtr(z) * ndtr(-z) / np.maximum(ndtr(z), probability)
        powers = np.arange(7 if count > 10_000 else 5, 0, -2)
        exact = log_ndtr(-z) - log_ndtr(z)
        fitted = np.linalg.lstsq(weight[:, None] * z[:, None] ** powers, weight * exact)[0]
        self.series = (fitted / np.log(2)).tolist()
        self.target = 1 / (1 + np.exp(fitted @ self.z**powers))
        self.close, self.short = 0.1 / count**0.5, 0.3 / count**0.25

    def ends(self, mean: np.ndarray, inverse_sd: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """(2, rows), from the normals' `mean` and 1/sd as (count, rows).

        Each mixture has the mean 0 and this `sd`. An end that single precision can't place is NaN.
        """
        narrowest = 1 / inverse_sd.max(axis=0)
        mixtures = _Mixtures(mean, inverse_sd, sd, narrowest)
        ends = self._lower_end(mixtures, 1), -self._lower_end(mixtures, -1)
        return np.where(np.abs(ends) < _MAX_DISTANCE * narrowest, ends, np.nan)

    def _lower_end(self, mixtures: _Mixtures, sign: int) -> np.ndarray:
        """Of `sign` times each mixture.

        It stops after a step that is `short` beside the narrowest normal, or where the probability
        is `close` to the target without one. Rows that have converged are dropped in blocks.
        """
        mean, inverse_sd, sd, narrowest = mixtures
        at = self.z * sd
        odds = np.sqrt(self.probability / (1 - self.probability))
        low, high, rows, active = -sd / odds, sd * odds, np.arange(len(at)), ~np.isnan(at)
        for step in range(_MAX_STEPS):
            here = at[rows].astype(np.float32)
            below, density = self._evaluate(mean, inverse_sd, sign * here, sign)
            low[rows] = left = np.where(below < self.target, here, low[rows])
            high[rows] = right = np.where(below < self.target, high[rows], here)
            newton = here + self._step(below, density)
            short = np.abs(newton - here) <= self.short * narrowest[rows]
            close = np.abs(below / self.target - 1) <= self.close
            trusted = (left <= newton) & (newton <= right) & (step < 4 or step % 2 == 1)
            new = np.select([short, close, trusted], [newton, here, newton], (left + right) / 2)
            at[rows] = np.where(active, new, at[rows])
            active &= ~short & ~close & (np.maximum(left, -right) < _MAX_DISTANCE * narrowest[rows])
            if not active.any():
                break
            if 2 * active.sum() <= len(rows) > _MIN_ROWS:
                kept = np.argsort(~active)[: -(-active.sum() // _MIN_ROWS) * _MIN_ROWS]
                rows, active = rows[kept], active[kept]
                mean, inverse_sd = mean.take(kept, 1), inverse_sd[:, kept].copy()
        return at

    def _step(self, below: np.ndarray, density: np.ndarray) -> np.ndarray:
        z = ndtri(np.clip(below, 1e-300, 1 - 1e-9))
        return np.asarray((ndtri(self.target) - z) * np.exp(-(z**2) / 2) / density)

    def _evaluate(
        self, mean: np.ndarray, inverse_sd: np.ndarray, at: np.ndarray, sign: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The probability beyond `at`, and √(2π) times the density there."""
        beyond, density = np.zeros((2, len(at)))
        places = np.tile(at, (self.components, 1))
        for part in slices(len(mean), self.components):
            means = mean[part]
            z = places[: len(means)] - means if sign > 0 else means - places[: len(means)]
            z *= inverse_sd[part]
            z.clip(*self.limits, out=z)
            square = z * z
            value = square * self.series[0]
            for coefficient in self.series[1:-1]:
                value += coefficient
                value *= square
            value += self.series[-1]
            value *= z
            np.exp2(value, out=value)
            value += 1
            beyond += np.einsum("dr->r", np.divide(1, value, out=value))
            square *= -0.5 / math.log(2)
            density += np.einsum("dr->r", np.exp2(square, out=square) * inverse_sd[part])
        return beyond / len(mean), density / len(mean)
