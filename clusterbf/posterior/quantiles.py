"""A quantile of many mixtures of normals at once, to well within the error of their draws."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_NUMBERS_AT_ONCE, _IN_CACHE = 1 << 21, 1 << 16
_FEWEST_ROWS, _MOST_ROWS = 16, 256
_MOST_STEPS = 120
_ROUGH_DENSITY = 4
"""A step from a good guess takes its density from one strip in so many."""
_FURTHEST = 1e4
"""From the mean, in sds of the narrowest normal, that single precision can place an end."""
_NEGLIGIBLE = 1e-4
"""A share of the tail's probability."""


def strips(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, start + step) for start in range(0, length, step))


class _Mixtures(NamedTuple):
    mean: np.ndarray
    sharpness: np.ndarray
    sd: np.ndarray
    narrowest: np.ndarray


class Tail:
    """The tail that holds `probability`, in mixtures of `count` normals.

    Mixtures come `rows` at a time, and are worked through a `strip` of normals at a time.

    numpy has no quick Φ. So −logit Φ is an odd polynomial, fitted where it matters to this tail,
    and the target is its value at Φ⁻¹(`probability`): its error cancels where the normals agree.
    """

    def __init__(self, probability: float, count: int) -> None:
        from scipy.special import log_ndtr, ndtr, ndtri

        rows = min(max(_NUMBERS_AT_ONCE // count, _FEWEST_ROWS), _MOST_ROWS)
        self.rows = rows - rows % _FEWEST_ROWS
        self.strip = _IN_CACHE // self.rows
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

    def ends(
        self, mean: np.ndarray, sharpness: np.ndarray, sd: np.ndarray, guess: np.ndarray | None
    ) -> np.ndarray:
        """Both ends of each column's mixture, which has mean 0 and this `sd`.

        `mean` and `sharpness` = 1/sd are the normals' own. One column of the latter can serve all.
        A `guess` is of the ends over `sd`. An end that single precision can't place is NaN.
        """
        narrowest = np.broadcast_to(1 / sharpness.max(axis=0), sd.shape)
        mixtures = _Mixtures(mean, np.broadcast_to(sharpness, mean.shape), sd, narrowest)
        lower, upper = np.outer([self.z, -self.z], sd) if guess is None else guess * sd
        every = 1 if guess is None else _ROUGH_DENSITY
        ends = self._end(mixtures, 1, lower, every), -self._end(mixtures, -1, -upper, every)
        return np.where(np.abs(ends) < _FURTHEST * narrowest, ends, np.nan)

    def _end(self, mixtures: _Mixtures, sign: int, at: np.ndarray, every: int) -> np.ndarray:
        """The lower end of `sign` times each mixture, found from `at`.

        Newton's method on the scale of Φ⁻¹, within Cantelli's bounds. It ends with a step that is
        `short` beside the narrowest normal, or where the probability is `close` without one.
        """
        mean, sharpness, sd, narrowest = mixtures
        odds = np.sqrt(self.probability / (1 - self.probability))
        low, high, rows, unsettled = -sd / odds, sd * odds, np.arange(len(at)), ~np.isnan(at)
        for step in range(_MOST_STEPS):
            here = at[rows].astype(np.float32)
            below, density = self._evaluate(
                mean, sharpness, sign * here, sign, 1 if step else every
            )
            low[rows] = left = np.where(below < self.target, here, low[rows])
            high[rows] = right = np.where(below < self.target, high[rows], here)
            newton = here + self._step(below, density)
            short = np.abs(newton - here) <= self.short * narrowest[rows]
            close = np.abs(below / self.target - 1) <= self.close
            trusted = (left <= newton) & (newton <= right) & (step < 4 or step % 2 == 1)
            new = np.select([short, close, trusted], [newton, here, newton], (left + right) / 2)
            at[rows] = np.where(unsettled, new, at[rows])
            unsettled &= ~short & ~close & (np.maximum(left, -right) < _FURTHEST * narrowest[rows])
            if not unsettled.any():
                break
            if 2 * unsettled.sum() <= len(rows) > _FEWEST_ROWS:
                kept = np.argsort(~unsettled)[: -(-unsettled.sum() // _FEWEST_ROWS) * _FEWEST_ROWS]
                rows, unsettled = rows[kept], unsettled[kept]
                mean, sharpness = mean.take(kept, 1), sharpness[:, kept].copy()
        return at

    def _step(self, below: np.ndarray, density: np.ndarray) -> np.ndarray:
        from scipy.special import ndtri

        z = ndtri(np.clip(below, 1e-300, 1 - 1e-9))
        return np.asarray((ndtri(self.target) - z) * np.exp(-(z**2) / 2) / density)

    def _evaluate(
        self, mean: np.ndarray, sharpness: np.ndarray, at: np.ndarray, sign: int, every: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The probability beyond `at`, and from every few strips √(2π) times the density there."""
        beyond, density = np.zeros((2, len(at)))
        places, sampled = np.tile(at, (self.strip, 1)), 0
        for turn, some in enumerate(strips(len(mean), self.strip)):
            means = mean[some]
            z = places[: len(means)] - means if sign > 0 else means - places[: len(means)]
            z *= sharpness[some]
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
            if turn % every == 0:
                square *= -0.5 / math.log(2)
                density += np.einsum("dr->r", np.exp2(square, out=square) * sharpness[some])
                sampled += len(means)
        return beyond / len(mean), density / sampled
