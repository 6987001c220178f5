"""Problems whose best models no flip of one term leads to. Nothing here comes from clusterbf."""

import numpy as np


def only_together(size, p, symmetric=False, n=60, seed=0):
    """X, y, and the group of columns whose sum is small, and is nearly y.

    Either one column is about minus the sum of the others, or they are `symmetric`, with a
    correlation of −1/(size − 1) between any two, which is harder to see.
    """
    rng = np.random.default_rng([seed, size, p])
    X, signal = rng.normal(size=(n, p)), rng.normal(size=n)
    members = np.sort(rng.choice(p, size, replace=False))
    balancing = members if symmetric else members[-1:]
    X[:, balancing] -= ((X[:, members].sum(axis=1) - 0.05 * signal) / len(balancing))[:, None]
    return X, signal + 0.2 * rng.normal(size=n), members


def in_linkage(p, n=300, seed=0):
    """Genotypes in blocks of 40, in which neighbours differ in few rows or none, and a trait."""
    rng = np.random.default_rng(seed)
    X = rng.binomial(2, 0.3, size=(n, p)).astype(float)
    for j in range(p):
        if j % 40:
            X[:, j] = np.where(rng.random(n) < 0.01, X[:, j], X[:, j - 1])
    return X, X[:, [20, 100, 190]] @ [0.6, 0.45, 0.35] + rng.normal(size=n)
