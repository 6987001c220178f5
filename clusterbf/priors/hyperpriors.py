"""The law of g for one model, and the integrals over it.

Everything is a function of the misfit x = 1/Q − 1, and is kept apart from the factor Q^(−m),
m = (n − k0)/2, which is where the millions come from at large n:

    log B = m log(1 + x) + G(x),    G(x) = log ∫ (1 + g)^(−k/2) (1 + x/(1 + g))^(−m) h(g) dg.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Integrals(NamedTuple):
    """G(x), and the posterior mean and variance of u = 1/(1 + g)."""

    remainder: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Law:
    """`k` is the model's rank and `freedom` is n − k0."""

    k: int
    residual_df: int

    @property
    def trivial(self) -> bool:
        """Whether B = 1 and g keeps its prior, as in the null model and saturated ones."""
        return self.k in (0, self.residual_df)

    @property
    def kinks(self) -> tuple[float, ...]:
        """The values of x at which the integrals are not smooth."""
        return ()

    def integrals(self, x: np.ndarray) -> Integrals:
        raise NotImplementedError

    def draw(self, x: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Posterior draws of u, one for each x, from as many uniform numbers."""
        return self.integrals(x).mean

    def _given(self, x: np.ndarray, g: np.ndarray) -> Integrals:
        remainder = -self.k / 2 * np.log1p(g) - self.residual_df / 2 * np.log1p(x / (1 + g))
        return Integrals(remainder, 1 / (1 + g), np.zeros_like(x))


@dataclass(frozen=True)
class Fixed(Law):
    g: float

    def integrals(self, x: np.ndarray) -> Integrals:
        return self._given(x, np.full_like(x, self.g))


@dataclass(frozen=True)
class LocalEmpirical(Law):
    """g = max(F − 1, 0), where F = x (n − k0 − k)/k."""

    @property
    def kinks(self) -> tuple[float, ...]:
        return () if self.trivial else (self.k / (self.residual_df - self.k),)

    def integrals(self, x: np.ndarray) -> Integrals:
        if self.trivial:
            return self._given(x, np.zeros_like(x))
        return self._given(x, np.maximum(x * (self.residual_df - self.k) / self.k - 1, 0))


@dataclass(frozen=True)
class Schwarz(Law):
    """log B = −(n/2) log Q − (k/2) log n, with no shrinkage."""

    n: int

    def integrals(self, x: np.ndarray) -> Integrals:
        remainder = (self.n - self.residual_df) / 2 * np.log1p(x) - self.k / 2 * math.log(self.n)
        return Integrals(remainder, np.zeros_like(x), np.zeros_like(x))


@dataclass(frozen=True)
class Continuous(Law):
    """A density for g > `lower`, given as log h in terms of s = log(g − lower).

    It changes shape below g = `scale`, and falls off as g^(−tail − 1) above it.
    """

    lower: float
    scale: float
    tail: float
    log_density: Callable[[np.ndarray], np.ndarray]

    def integrals(self, x: np.ndarray) -> Integrals:
        u, weight, log_peak = self._posterior(x, refine=1)
        total = weight.sum(axis=1)
        mean = (weight * u).sum(axis=1) / total
        variance = (weight * (u - mean[:, None]) ** 2).sum(axis=1) / total
        return Integrals(log_peak + np.log(total), mean, variance)

    def draw(self, x: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Inverts the distribution function, on a grid 16 times finer than the integrals need."""
        u, weight, _ = self._posterior(x, refine=16)
        below = (weight.cumsum(axis=1) - weight / 2) / weight.sum(axis=1, keepdims=True)
        return np.array([np.interp(at, row, u) for at, row in zip(uniform, below, strict=True)])

    def quadrature(
        self, decay: float, least_decay: float, largest: float, refine: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Trapezoid nodes s = log(g − lower), and the log of the prior mass that each stands for.

        They serve an integrand that has its features below g = `largest`, and beyond that falls off
        as a power of g from −`least_decay` to −`decay`. The nodes are evenly spaced where it has
        features, and spread out double-exponentially in its two tails.
        """
        left = math.log(min(1 + self.lower, self.scale) / (1 + decay)) - 3
        right = math.log(max(self.scale, 1 + self.lower, largest)) + 3
        step = 1 / math.sqrt(24 + 2.2 * decay) / refine
        end = right + math.log1p(45 / least_decay)
        t = step * np.arange(math.floor((left - 4.6) / step), math.ceil(end / step))
        early, late = np.exp(left - t), np.exp(t - right)
        s = t - early + late
        return s, self.log_density(s) + s + np.log(step * (1 + early + late))

    def _posterior(self, x: np.ndarray, refine: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Nodes u, a row of weights for each x, and the log of each row's unit."""
        k, m = (0, 0.0) if self.trivial else (self.k, self.residual_df / 2)
        decay = k / 2 + self.tail
        s, prior = self.quadrature(decay, decay, (1 + m) * x.max(), refine)
        log_u = -np.logaddexp(math.log1p(self.lower), s)
        u = np.exp(log_u)
        log_weight = prior + k / 2 * log_u - m * np.log1p(x[:, None] * u)
        log_peak = log_weight.max(axis=1)
        return u, np.exp(log_weight - log_peak[:, None]), log_peak


def robust(k: int, residual_df: int, a: float, b: float, r: float) -> Continuous:
    """h(g) = a r^a (g + b)^(−a−1) for g > r − b."""
    r = max(r, b)

    def log_density(s: np.ndarray) -> np.ndarray:
        return math.log(a / r) - (a + 1) * np.logaddexp(0, s - math.log(r))

    return Continuous(k, residual_df, r - b, r, a, log_density)


def zellner_siow(k: int, residual_df: int, scale: float) -> Continuous:
    """g is inverse gamma(1/2, scale/2)."""

    def log_density(s: np.ndarray) -> np.ndarray:
        return math.log(scale / (2 * math.pi)) / 2 - 1.5 * s - scale / 2 * np.exp(-s)

    return Continuous(k, residual_df, 0.0, scale, 0.5, log_density)


def intrinsic(k: int, residual_df: int, n: int) -> Continuous:
    """h(g) = √c / (π g √(g − c)) for g > c = n/(k + 2)."""
    log_c = math.log(n / (k + 2))

    def log_density(s: np.ndarray) -> np.ndarray:
        return (log_c - s) / 2 - math.log(math.pi) - np.logaddexp(log_c, s)

    return Continuous(k, residual_df, n / (k + 2), n, 0.5, log_density)
