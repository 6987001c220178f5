"""Hyperpriors h(g) for the g-prior, and a model's integrals over g.

For a model of rank k, let m = (n − k0)/2 and x = 1/Q − 1, which is R²/(1 − R²). The factor
Q^(−m) = (1 + x)^m of the Bayes factor has a log in the millions at large n, so it is kept apart:

    log B = m log(1 + x) + G(x),    G(x) = log ∫ (1 + g)^(−k/2) (1 + x/(1 + g))^(−m) h(g) dg

A continuous h is integrated by the trapezoid rule in log(g − its lower bound), with a
double-exponential transformation of both tails. No Laplace approximation is made.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Integrals(NamedTuple):
    """For each x: G(x), and the posterior mean and variance of u = 1/(1 + g)."""

    remainder: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Hyperprior:
    """A hyperprior on g, for models of rank `k`. `residual_df` is the null model's, n − k0."""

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
        """The integrals over g, for a vector of values of x."""
        raise NotImplementedError

    def draw(self, x: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Posterior quantiles of u at the levels `uniform`, one for each x.

        The default is for a hyperprior that is a point mass.
        """
        return self.integrals(x).mean

    def _at_point(self, x: np.ndarray, g: np.ndarray) -> Integrals:
        """The integrals where h is a point mass at g."""
        remainder = -self.k / 2 * np.log1p(g) - self.residual_df / 2 * np.log1p(x / (1 + g))
        return Integrals(remainder, 1 / (1 + g), np.zeros_like(x))


@dataclass(frozen=True)
class FixedG(Hyperprior):
    """Zellner's g-prior, with a given g."""

    g: float

    def integrals(self, x: np.ndarray) -> Integrals:
        return self._at_point(x, np.full_like(x, self.g))


@dataclass(frozen=True)
class LocalEmpiricalBayes(Hyperprior):
    """The g that maximises the model's B: max(F − 1, 0), with F = x (n − k0 − k)/k."""

    @property
    def kinks(self) -> tuple[float, ...]:
        return () if self.trivial else (self.k / (self.residual_df - self.k),)

    def integrals(self, x: np.ndarray) -> Integrals:
        if self.trivial:
            return self._at_point(x, np.zeros_like(x))
        return self._at_point(x, np.maximum(x * (self.residual_df - self.k) / self.k - 1, 0))


@dataclass(frozen=True)
class Bic(Hyperprior):
    """Schwarz's approximation log B = −(n/2) log Q − (k/2) log n, with no shrinkage."""

    n: int

    def integrals(self, x: np.ndarray) -> Integrals:
        remainder = (self.n - self.residual_df) / 2 * np.log1p(x) - self.k / 2 * math.log(self.n)
        return Integrals(remainder, np.zeros_like(x), np.zeros_like(x))


@dataclass(frozen=True)
class Continuous(Hyperprior):
    """A density h for g > `lower`. `log_density` gives log h as a function of s = log(g − lower).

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
        """Inverts the posterior distribution function, on a grid 16 times the usual."""
        u, weight, _ = self._posterior(x, refine=16)
        below = (weight.cumsum(axis=1) - weight / 2) / weight.sum(axis=1, keepdims=True)
        return np.array([np.interp(at, row, u) for at, row in zip(uniform, below, strict=True)])

    def quadrature(
        self, decay: float, least_decay: float, largest: float, refine: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Trapezoid nodes s = log(g − lower), and the log of the prior mass that each stands for.

        They serve an integrand that has its features below g = `largest`, and beyond that falls off
        as a power of g from −`least_decay` to −`decay`. The nodes are evenly spaced where it has
        features, and spread out double-exponentially in its two tails. `refine` divides the step.
        """
        left = math.log(min(1 + self.lower, self.scale) / (1 + decay)) - 3
        right = math.log(max(self.scale, 1 + self.lower, largest)) + 3
        step = 1 / math.sqrt(24 + 2.2 * decay) / refine
        end = right + math.log1p(45 / least_decay)
        t = step * np.arange(math.floor((left - 4.6) / step), math.ceil(end / step))
        left_tail, right_tail = np.exp(left - t), np.exp(t - right)
        s = t - left_tail + right_tail
        return s, self.log_density(s) + s + np.log(step * (1 + left_tail + right_tail))

    def _posterior(self, x: np.ndarray, refine: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes u; (x, nodes) the integrand over its peak; and (x) the log of that peak."""
        k, m = (0, 0.0) if self.trivial else (self.k, self.residual_df / 2)
        decay = k / 2 + self.tail
        s, prior = self.quadrature(decay, decay, (1 + m) * x.max(), refine)
        log_u = -np.logaddexp(math.log1p(self.lower), s)
        u = np.exp(log_u)
        log_weight = prior + k / 2 * log_u - m * np.log1p(x[:, None] * u)
        log_peak = log_weight.max(axis=1)
        return u, np.exp(log_weight - log_peak[:, None]), log_peak


_shared = lru_cache(maxsize=1024)
"""Equal arguments then give one object, which can be the key to its tables."""


@_shared
def robust(k: int, residual_df: int, a: float, b: float, r: float) -> Continuous:
    """The robust family: h(g) = a r^a (g + b)^(−a−1) for g > r − b."""
    r = max(r, b)

    def log_density(s: np.ndarray) -> np.ndarray:
        return math.log(a / r) - (a + 1) * np.logaddexp(0, s - math.log(r))

    return Continuous(k, residual_df, r - b, r, a, log_density)


@_shared
def zellner_siow(k: int, residual_df: int, scale: float) -> Continuous:
    """The Zellner-Siow prior: g is inverse gamma(1/2, scale/2), so that β is Cauchy."""

    def log_density(s: np.ndarray) -> np.ndarray:
        return math.log(scale / (2 * math.pi)) / 2 - 1.5 * s - scale / 2 * np.exp(-s)

    return Continuous(k, residual_df, 0.0, scale, 0.5, log_density)


@_shared
def intrinsic(k: int, residual_df: int, n: int) -> Continuous:
    """The intrinsic prior: h(g) = √c / (π g √(g − c)) for g > c = n/(k + 2)."""
    log_c = math.log(n / (k + 2))

    def log_density(s: np.ndarray) -> np.ndarray:
        return (log_c - s) / 2 - math.log(math.pi) - np.logaddexp(log_c, s)

    return Continuous(k, residual_df, n / (k + 2), n, 0.5, log_density)
