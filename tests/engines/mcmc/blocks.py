"""Block-orthogonal problems of any size, with exact answers. Nothing here comes from clusterbf.

Blocks of eight columns are orthogonal to each other, so a model has Q = 1 − Σ R² over its blocks.
Under g = n and Scott and Berger's prior, with m = (n − 1)/2,

    (1 + gQ)^−m = ∫ t^(m − 1) exp(−t (1 + gQ)) dt / Γ(m),    P(model) = ∫ θ^k (1 − θ)^(p − k) dθ.

Given t and θ the blocks are independent (after Papaspiliopoulos and Rossell, 2017).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

HELD = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool)


class Exact(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    inclusion: np.ndarray
    log_normalizer: float


def _shapes(rng):
    """Each kind of block, in an orthonormal basis of its own: its columns, and its z scores."""

    def correlated():
        return np.eye(8) + rng.uniform(0, 0.5) * rng.normal(size=8)

    copies = correlated()
    copies[:, 1:3] = copies[:, :1] + 0.02 * np.eye(8)[:, 1:3]
    yield copies, 9 * copies[:, 0] / np.linalg.norm(copies[:, 0]) + 0.3 * rng.normal(size=8)
    together = np.eye(8)
    together[:, 1] = together[:, 0] + 0.03 * together[:, 1]
    yield together, np.r_[0.2, 5.6, rng.normal(size=6)]
    # The first four columns add up to nearly what the last four do, and no fewer come close.
    halves = np.zeros((8, 8))
    halves[0], halves[7, 4:] = 1, 0.02
    halves[1:4, :4] = halves[4:7, 4:] = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
    yield halves, np.r_[25, 0.3 * rng.normal(size=7)]
    for z in 6, 4.5, 4, 3.5:
        yield (block := correlated()), z * block[:, 0] / np.linalg.norm(block[:, 0])
    while True:
        yield correlated(), rng.normal(size=8)


def hard_problem(p, seed=0):
    """With near copies, a pair that matters only together, and two modes eight flips apart."""
    rng, n = np.random.default_rng(seed), p + p // 4 + 60
    basis = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, p + 1))])[0][:, 1:]
    shapes = [shape for shape, _ in zip(_shapes(rng), range(p // 8), strict=False)]
    X = np.hstack([basis[:, 8 * b : 8 * b + 8] @ each for b, (each, _) in enumerate(shapes)])
    y = basis @ np.concatenate([*(z for _, z in shapes), [np.sqrt(n - p - 1)]])
    inclusion, log_normalizer = _integrate(X, y)
    order = rng.permutation(p)
    return Exact(X[:, order], y, inclusion[order], log_normalizer)


def _integrate(X, y):
    (n, p), y = X.shape, y / np.linalg.norm(y)
    g, m, sizes = n, (n - 1) / 2, HELD.sum(axis=1)
    explained = np.array(
        [
            [((np.linalg.qr(block[:, held])[0].T @ y) ** 2).sum() for held in HELD]
            for block in np.split(X, p // 8, axis=1)
        ]
    )
    ends = m / (1 + g * np.array([1, 1 - explained[:, -1].sum()]))
    log_t = np.arange(np.log(ends[0]) - 9 / m**0.5, np.log(ends[1]) + 9 / m**0.5, 0.5 / m**0.5)
    logit = np.arange(-30, 14, 0.1)
    by_size = np.exp(np.outer(logit - np.log1p(g) / 2, sizes))
    log_prior = logit - (p + 2) * np.logaddexp(0, logit)
    logs, means = [], []
    for t in np.exp(log_t):
        weights = np.exp(t * g * (explained - explained[:, -1:]))
        totals = np.maximum(by_size @ weights.T, 1e-300)
        log_mass = np.log(totals).sum(axis=1) + log_prior
        share = np.exp(log_mass - logsumexp(log_mass))
        means.append(((share[:, None] / totals).T @ by_size * weights @ HELD).ravel())
        logs.append(logsumexp(log_mass) + m * np.log(t) - t * (1 + g - g * explained[:, -1].sum()))
    whole = logsumexp(logs)
    steps = np.log(0.1 * 0.5 / m**0.5)
    return np.exp(logs - whole) @ means, whole + steps + m * np.log1p(g) - gammaln(m)
