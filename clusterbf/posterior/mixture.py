"""Finite mixtures of Student or normal distributions: the law of a coefficient or a prediction.

Each component stands for a model, or for a model and a value of g:

    p(x) = Σ w_i t_ν((x − μ_i)/s_i)/s_i,

with weights w, locations μ, scales s and ν degrees of freedom. With ν = ∞ they are normal.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, ndtr, ndtri, stdtr

MIN_SQUARED_SCALE = 1e-200
"""What stands for a scale of 0, so that a point mass has a density and quantiles."""
_TABLE_CELLS = 4096
_MAX_NEWTON_STEPS = 400


class Mixture(NamedTuple):
    """Many mixtures at once, with the same `weights` (k).

    `location` and `squared_scale` are (k, mixtures), or (k, 1) for one that is taken at many x.
    """

    weights: np.ndarray
    location: np.ndarray
    squared_scale: np.ndarray
    df: float = math.inf

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self.weights @ self.location)

    @property
    def variance(self) -> np.ndarray:
        """Of normal components, by the law of total variance."""
        return np.asarray(self.weights @ (self.squared_scale + (self.location - self.mean) ** 2))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """At one x for each mixture. The weights need not add up to 1, so parts can be summed."""
        squared_scale = np.maximum(self.squared_scale, MIN_SQUARED_SCALE)
        logs = (x - self.location) ** 2 / squared_scale
        if self.df == math.inf:
            logs, constant = logs / -2, math.log(2 * math.pi) / 2
        else:
            logs = np.log1p(logs / self.df) * (-(self.df + 1) / 2)
            constant = betaln(0.5, self.df / 2) + math.log(self.df) / 2
        with np.errstate(divide="ignore"):
            logs += np.log(self.weights)[:, None] - np.log(squared_scale) / 2
        peak = logs.max(axis=0)
        return np.asarray(peak + np.log(np.exp(logs - peak).sum(axis=0)) - constant)

    def positive(self) -> np.ndarray:
        """P(x > 0) of Student components, to about 1e-6. A point mass at 0 is not positive."""
        size = np.abs(self.location) + np.sqrt(self.squared_scale)
        squashed = np.divide(self.location, size, np.full(size.shape, -1.0), where=size > 0)
        place, table = (squashed + 1) * (_TABLE_CELLS / 2), _student_table(self.df)
        cell = place.astype(np.intp)
        return np.asarray(
            self.weights @ (table.take(cell) + np.diff(table).take(cell) * (place - cell))
        )

    def interval(self, tail: float, tolerance: float) -> np.ndarray:
        """(2, mixtures): the central interval that leaves the probability `tail` on each side."""
        mirrored = self._replace(location=-self.location)
        return np.array([self.quantile(tail, tolerance), -mirrored.quantile(tail, tolerance)])

    def quantile(self, probability: float, tolerance: float) -> np.ndarray:
        """Of normal components, by Newton's method with bisection where a step leaves the bracket.

        It takes one last step once the probability is right to this relative `tolerance`.
        """
        weights, mean, score = self.weights, self.location, ndtri(probability)
        sd = np.sqrt(np.maximum(self.squared_scale, MIN_SQUARED_SCALE))
        own = mean + score * sd
        low, high = own.min(axis=0), own.max(axis=0)
        x = np.clip(self.mean + score * np.sqrt(self.variance), low, high)
        active = np.flatnonzero(low < high)
        for _ in range(_MAX_NEWTON_STEPS):
            if not len(active):
                break
            here, scale = x[active], sd[:, active]
            z = (here - mean[:, active]) / scale
            excess = weights @ ndtr(z) - probability
            density = weights @ (np.exp(-(z**2) / 2) / scale) / np.sqrt(2 * np.pi)
            low[active] = below = np.where(excess < 0, here, low[active])
            high[active] = above = np.where(excess < 0, high[active], here)
            newton = here - excess / np.maximum(density, 1e-150)
            inside = (below <= newton) & (newton <= above)
            converged = np.abs(excess) <= tolerance * probability
            x[active] = np.where(inside, newton, np.where(converged, here, (below + above) / 2))
            active = active[~converged]
        return np.asarray(x)


class Density(NamedTuple):
    """A coefficient's posterior: P(exactly 0) as `spike`, and otherwise the `height` at `at`.

    Where there is no curve, `lacking` says why.
    """

    spike: float
    at: np.ndarray
    height: np.ndarray
    lacking: str = ""

    @classmethod
    def of(cls, spike: float, mixture: Mixture, at: np.ndarray) -> "Density":
        return cls(float(spike), at, np.exp(mixture.log_density(at)))

    @classmethod
    def without_curve(
        cls, spike: float, why: str = "No model that the result kept holds it."
    ) -> "Density":
        return cls(float(spike), np.zeros(0), np.zeros(0), why)


@lru_cache(maxsize=8)
def _student_table(df: float) -> np.ndarray:
    """Student's distribution function at even steps of z/(1 + |z|). A look-up is far quicker."""
    steps = np.linspace(-1, 1, _TABLE_CELLS + 1)[1:-1]
    return np.concatenate([[0], stdtr(df, steps / (1 - np.abs(steps))), [1, 1]])
