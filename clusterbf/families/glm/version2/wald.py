"""The integral over g in a generalised linear model: log E[u^(k/2) exp(−uT/2)], for the Wald T.

It is the linear model's G(x) in the limit of many degrees of freedom, at x = T over their number.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from clusterbf.priors.coefficients import Prior
from clusterbf.priors.hyperpriors import Integrals, Law

FREEDOM = 2**100
_AT_ONCE = 1024


@dataclass(frozen=True)
class _Penalty(Law):
    """Schwarz's, with no shrinkage."""

    n: int

    def integrals(self, x: np.ndarray) -> Integrals:
        return Integrals(0 * x - self.k / 2 * math.log(self.n), 0 * x, 0 * x)


def wald_law(prior: Prior, k: int) -> Law:
    """Its functions take T/FREEDOM."""
    if prior.form == "bic":
        return _Penalty(k, FREEDOM, prior.n)
    return replace(prior.law(k), residual_df=FREEDOM)


def log_integral(prior: Prior, rank: np.ndarray, wald: np.ndarray) -> np.ndarray:
    found = np.zeros(len(rank))
    for law, rows in _by_rank(prior, rank):
        found[rows] = law.integrals(wald[rows] / float(FREEDOM)).remainder
    return found


def quantiles(prior: Prior, rank: np.ndarray, wald: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The u at which each model's posterior has this share of its mass at smaller g."""
    u = np.zeros(len(rank))
    for law, rows in _by_rank(prior, rank):
        u[rows] = law.draw(wald[rows] / float(FREEDOM), share[rows])
    return u


def _by_rank(prior: Prior, rank: np.ndarray) -> list[tuple[Law, np.ndarray]]:
    alike = {k: np.flatnonzero(rank == k) for k in np.unique(rank).tolist()}
    return [
        (wald_law(prior, k), some)
        for k, rows in alike.items()
        for some in np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE))
    ]
