"""The integral over g in Li and Clyde's Bayes factor, for a model of rank k with Wald statistic T.

With u = 1/(1 + g) and the hyperprior h, it is log ∫ u^(k/2) exp(−uT/2) h(g) dg. The posterior of g
is proportional to that integrand.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from clusterbf._util.slices import slices
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.hyperpriors import Continuous

_AT_ONCE = 1024
_REFINEMENT_FOR_QUANTILES = 16


def log_integral(prior: Prior, rank: np.ndarray, wald: np.ndarray) -> np.ndarray:
    """Under `bic` it is Schwarz's penalty, −(k/2) log n."""
    if prior.form == "bic":
        return -rank / 2 * math.log(prior.n)
    if not isinstance(prior.hyperprior(1), Continuous):
        u = _point_mass(prior, rank, wald)
        return np.asarray(rank / 2 * np.log(u) - u * wald / 2)
    logs = np.zeros(len(rank))
    for rows, _, log_weights in _quadratures(prior, rank, wald, 1):
        logs[rows] = logsumexp(log_weights, axis=1)
    return logs


def quantiles(prior: Prior, rank: np.ndarray, wald: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The u at which each model's posterior has this share of its mass at smaller g."""
    if not isinstance(prior.hyperprior(1), Continuous):
        return _point_mass(prior, rank, wald)
    u = np.zeros(len(rank))
    for rows, nodes, log_weights in _quadratures(prior, rank, wald, _REFINEMENT_FOR_QUANTILES):
        weights = np.exp(log_weights - logsumexp(log_weights, axis=1, keepdims=True))
        below = weights.cumsum(axis=1) - weights / 2
        u[rows] = [np.interp(at, row, nodes) for at, row in zip(share[rows], below, strict=True)]
    return u


def _point_mass(prior: Prior, rank: np.ndarray, wald: np.ndarray) -> np.ndarray:
    """u where g is not random. Local empirical Bayes takes g = max(T/k − 1, 0)."""
    if prior.form == "eb-local":
        return np.divide(rank, wald, np.ones(len(rank)), where=(rank > 0) & (wald > rank))
    return np.full(len(rank), 0.0 if prior.form == "bic" else 1 / (1 + prior.numbers["g"]))


def _quadratures(
    prior: Prior, rank: np.ndarray, wald: np.ndarray, refinement: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For batches of one rank: their rows, the nodes u, and (rows, nodes) logs of the integrand."""
    for k in np.unique(rank).tolist():
        hyperprior, alike = prior.hyperprior(k), np.flatnonzero(rank == k)
        assert isinstance(hyperprior, Continuous)
        for part in slices(len(alike), _AT_ONCE):
            half, decay = wald[alike[part]] / 2 * (k > 0), k / 2 + hyperprior.tail
            s, log_mass = hyperprior.quadrature(decay, decay, half.max(), refinement)
            log_u = -np.logaddexp(math.log1p(hyperprior.lower), s)
            u = np.exp(log_u)
            yield alike[part], u, log_mass + k / 2 * log_u - half[:, None] * u
