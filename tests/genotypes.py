"""Simulated genotypes and traits, and their summary statistics by plain least squares."""

from typing import NamedTuple

import numpy as np
import pandas as pd


def founders(p, seed=0, count=200):
    """Haplotypes whose neighbouring variants are in strong LD, of either sign."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(count, p))
    for j, rho in enumerate(rng.choice([0.5, 0.98, 0.999], p - 1, p=[0.1, 0.5, 0.4]), 1):
        latent[:, j] = rho * latent[:, j - 1] + np.sqrt(1 - rho**2) * latent[:, j]
    return 1.0 * ((latent > np.repeat(rng.uniform(0, 1, p), 4)[:p]) ^ (rng.random(p) < 0.3))


def mosaics(donors, n, rng, switch=0.005):
    """Rows that copy a random donor, and switch to another now and then, after Li and Stephens."""
    rows, donor = np.empty((donors.shape[1], n)), rng.integers(len(donors), size=n)
    for j, row in enumerate(rows):
        moving = np.flatnonzero(rng.random(n) < switch)
        donor[moving] = rng.integers(len(donors), size=len(moving))
        row[:] = donors[donor, j]
    return rows.T


def genotypes(n, p, seed=0, sample=0):
    """Allele counts. Each `sample` is of other people from the population of `seed`."""
    rng, donors = np.random.default_rng([seed, sample]), founders(p, seed)
    return mosaics(donors, n, rng) + mosaics(donors, n, rng)


def trait(X, causal, z, rng):
    """Each causal variant alone would have about that `z`."""
    columns = X[:, causal]
    return columns / columns.std(axis=0) @ np.asarray(z) / np.sqrt(len(X)) + rng.normal(size=len(X))


def marginal(X, y):
    """β̂ and its standard error, from each column's own regression with an intercept."""
    X, y = X - X.mean(axis=0), y - y.mean()
    squares = np.einsum("ij,ij->j", X, X)
    beta = y @ X / squares
    return beta, np.sqrt((y @ y - beta**2 * squares) / (len(y) - 2) / squares)


def z_scores(X, y):
    return np.divide(*marginal(X, y))


class Region(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    causal: list[int]

    @classmethod
    def simulated(cls, n, p, z=(9, -7), seed=0):
        X, causal = genotypes(n, p, seed), [p // 4, 3 * p // 4][: len(z)]
        return cls(X, trait(X, causal, z, np.random.default_rng(seed)), causal)

    @property
    def statistics(self):
        """The arguments of `fit_summary`."""
        return z_scores(self.X, self.y), np.corrcoef(self.X.T), len(self.y)

    def finemap_table(self):
        (beta, se), p = marginal(self.X, self.y), self.X.shape[1]
        names = [f"rs{j + 1}" for j in range(p)]
        place = {"chromosome": "01", "position": 1_000_000 + 250 * np.arange(p)}
        alleles = {"allele1": "A", "allele2": "G", "maf": 0.25}
        return pd.DataFrame({"rsid": names, **place, **alleles, "beta": beta, "se": se})

    def write(self, stem):
        """As FINEMAP's two files, with the six digits that PLINK writes."""
        self.finemap_table().to_csv(f"{stem}.z", sep=" ", index=False, float_format="%.6g")
        np.savetxt(f"{stem}.ld", np.corrcoef(self.X.T), "%.6g")
