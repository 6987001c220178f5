"""Integrals over g for millions of models, by interpolation.

At a given rank k, all that depends on the posterior of g is a smooth function of x = 1/Q − 1. It is
tabulated on an even grid in log(1 + (n − k0) x), a page at a time as models come to need it, and
interpolated by local polynomials. Under TESS, x and u are divided by a factor r ≥ 1 that depends on
the model's effective sample size nT.

The arguments k, q and `effective` (nT) are arrays of one shape. An exact fit counts as the closest
other.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Any

import numpy as np

from clusterbf.priors.coefficients import Prior
from clusterbf.priors.hyperpriors import Continuous
from clusterbf.problem.regression import EXACT_FIT


@dataclass(frozen=True)
class _Grid:
    """Polynomials of an odd `degree` through the nearest points, for `page` intervals at a time.

    `tabulate` takes a prior's key, the rank, and x, and gives a row for each function of x.
    """

    tabulate: Callable[[tuple, int, np.ndarray], np.ndarray]
    step: float
    degree: int
    page: int

    def __call__(self, prior: Prior, k: int, x: np.ndarray, wanted: Sequence[int]) -> np.ndarray:
        """(wanted, *x.shape)."""
        place = np.log1p((prior.n - prior.k0) * x) / self.step
        interval = place.astype(np.intp)
        place -= interval
        first, last = interval.min() // self.page, interval.max() // self.page
        interval -= first * self.page
        used = np.arange(last - first + 1)
        if len(used) > 4:
            used = np.flatnonzero(np.bincount(interval.ravel() // self.page))
        key = _key(prior)
        pages = np.array([_page(self, key, k, page) for page in (first + used).tolist()])
        pages = pages.transpose(1, 2, 0, 3)
        table = np.zeros((*pages.shape[:2], last - first + 1, self.page))
        table[:, :, used] = pages
        values = np.empty((len(wanted), *x.shape))
        for value, function in zip(values, wanted, strict=True):
            table[function, 0].take(interval, out=value, mode="clip")
            for coefficient in table[function, 1:]:
                value *= place
                value += coefficient.take(interval)
        return values


def _key(prior: Prior) -> tuple:
    return prior.form, tuple(prior.numbers.items()), prior.n, prior.k0


def _prior_of(key: tuple) -> Prior:
    return Prior("", key[0], dict(key[1]), *key[2:])


@lru_cache(maxsize=16_384)
def _page(grid: _Grid, key: tuple, k: int, page: int) -> np.ndarray:
    """(functions, degree + 1, intervals): the polynomials' coefficients, highest power first."""
    prior, points = _prior_of(key), np.arange(grid.page + grid.degree) - grid.degree // 2
    x = np.expm1(grid.step * (page * grid.page + points)) / (prior.n - prior.k0)
    windows = np.lib.stride_tricks.sliding_window_view(grid.tabulate(key, k, x), grid.page, axis=1)
    return np.asarray(np.linalg.inv(np.vander(points[: grid.degree + 1])) @ windows)


def _by_rank(
    prior: Prior, k: np.ndarray, q: np.ndarray, effective: np.ndarray
) -> Iterator[tuple[int, Any, np.ndarray, np.ndarray, Any]]:
    """For each rank: that rank, an index for its models, and their Q, x and r."""
    ranks = np.flatnonzero(np.bincount(k.ravel())).tolist()
    for rank in ranks:
        rows = k == rank if len(ranks) > 1 else ...
        ratio, slope = np.clip(q[rows], EXACT_FIT, 1), prior.slope(rank)
        r = np.maximum(slope * (effective[rows] + 1), 1) if slope else 1.0
        yield (
            rank,
            rows,
            ratio,
            0 * ratio if prior.hyperprior(rank).trivial else (1 / ratio - 1) / r,
            r,
        )


def _integrals(key: tuple, k: int, x: np.ndarray) -> np.ndarray:
    """log B + (n − k0)/2 · log Q, and the logs of the posterior mean and variance of u."""
    remainder, *moments = _prior_of(key).hyperprior(k).integrals(x)
    return np.vstack([remainder, np.log(np.maximum(moments, np.finfo(float).tiny))])


def _cubic(k: int) -> _Grid:
    return _Grid(_integrals, step=0.06 / math.sqrt(1 + k / 4), degree=3, page=32)


def log_bayes_factor(
    prior: Prior, k: np.ndarray, q: np.ndarray, effective: np.ndarray
) -> np.ndarray:
    """log B, to about 1e-6."""
    logs = np.zeros(q.shape)
    for rank, rows, ratio, x, r in _by_rank(prior, k, q, effective):
        if not (hyperprior := prior.hyperprior(rank)).trivial:
            smooth = isinstance(hyperprior, Continuous)
            remainder = (_cubic(rank)(prior, rank, x, [0]) if smooth else hyperprior.integrals(x))[
                0
            ]
            logs[rows] = remainder - (prior.n - prior.k0) / 2 * np.log(ratio) - rank / 2 * np.log(r)
    return logs


def shrinkage(prior: Prior, k: np.ndarray, q: np.ndarray, effective: np.ndarray) -> np.ndarray:
    """(2, *q.shape): the posterior mean and variance of u = 1/(1 + g)."""
    moments = np.zeros((2, *q.shape))
    for rank, rows, _, x, r in _by_rank(prior, k, q, effective):
        if isinstance(hyperprior := prior.hyperprior(rank), Continuous):
            mean, variance = np.exp(_cubic(rank)(prior, rank, x, [1, 2]))
        else:
            _, mean, variance = hyperprior.integrals(x)
        moments[0][rows], moments[1][rows] = mean / r, variance / r**2
    return moments


@dataclass(frozen=True)
class _LogQuantiles:
    """Tabulates log u at some posterior probabilities. Pages share their ends, so it caches."""

    levels: tuple[float, ...]

    def __call__(self, key: tuple, k: int, x: np.ndarray) -> np.ndarray:
        return np.column_stack([_log_quantiles(self.levels, key, k, each) for each in x.tolist()])


@lru_cache(maxsize=16_384)
def _log_quantiles(levels: tuple[float, ...], key: tuple, k: int, x: float) -> np.ndarray:
    u = _prior_of(key).hyperprior(k).draw(np.full(len(levels), x), np.array(levels))
    return np.log(np.maximum(u, 1e-300))


@lru_cache(maxsize=8)
def _gauss_hermite(count: int) -> tuple[tuple[float, ...], np.ndarray]:
    """The standard normal probabilities of the nodes, and their weights."""
    normal, weights = np.polynomial.hermite_e.hermegauss(count)
    return tuple(NormalDist().cdf(z) for z in normal), weights / math.sqrt(2 * math.pi)


class Quadrature:
    """A rule of `count` nodes for the posterior of u, or of one where g is not random.

    The nodes are u's quantiles at the probabilities of the Gauss-Hermite nodes, and have those
    `weights`. Their logs are interpolated linearly, on a grid with this `step`.
    """

    def __init__(self, prior: Prior, count: int, step: float) -> None:
        self.prior, self._random = prior, isinstance(prior.hyperprior(1), Continuous)
        levels, self.weights = _gauss_hermite(count if self._random else 1)
        self._grid = _Grid(_LogQuantiles(levels), step, degree=1, page=1)

    def nodes(self, k: np.ndarray, q: np.ndarray, effective: np.ndarray) -> np.ndarray:
        """(nodes, models)."""
        u = np.zeros((len(self.weights), len(q)))
        for rank, rows, _, x, r in _by_rank(self.prior, k, q, effective):
            if self._random:
                u[:, rows] = np.exp(self._grid(self.prior, rank, x, range(len(u)))) / r
            else:
                u[:, rows] = self.prior.hyperprior(rank).integrals(x).mean / r
        return u
