"""A naive oracle: one fit and one integral for every model. Nothing here comes from clusterbf.

    oracle = Oracle(X0, blocks, y)                  # or Oracle.plain(X, y): intercept, columns
    posterior = oracle.posterior("robust", "scott-berger")
    posterior.log_normalizer, posterior.inclusion, posterior.dimension, posterior.joint
    posterior.ranked[0].terms, .index, .probability, .log_bayes_factor
    average = posterior.average()                   # or .average(model=(0, 2))
    average.mean, average.covariance, average.sd    # the columns of X0, then the candidates'
    average.predict(new_X0, new_X)                  # mean, sd

Fits are Gram-Schmidt, done twice, in long double, or in mpmath with `digits=50` for
ill-conditioned designs and close fits. Given Q, the integrals are well conditioned in float64.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import mpmath
import numpy as np

from tests.oracle_priors import PRIORS, evidence, model_probabilities

__all__ = ["PRIORS", "Oracle"]

DEPENDENT = 1e-10


def length(vector):
    return (vector @ vector) ** 0.5


def residual(basis, values):
    """What is left of `values` once the orthonormal columns of `basis` are projected out."""
    for _ in range(2 if basis.shape[1] else 0):
        values = values - basis @ (basis.T @ values)
    return values


def orthonormal(columns, floors):
    """A basis of the columns' span. A column with no more than its floor left is dependent."""
    basis = columns[:, :0]
    for column, floor in zip(columns.T, floors, strict=True):
        left = residual(basis, column)
        if length(left) > floor:
            basis = np.column_stack([basis, left / length(left)])
    return basis


def pseudo_inverse(wide):
    """The Moore-Penrose inverse Z T^-ᵀ of a matrix of full row rank whose transpose is Z T."""
    basis = orthonormal(wide.T, [0] * len(wide))
    triangle = basis.T @ wide.T
    inverse = basis.copy()
    for i in reversed(range(len(wide))):
        for j in range(i + 1, len(wide)):
            inverse[:, i] -= inverse[:, j] * triangle[i, j]
        inverse[:, i] /= triangle[i, i]
    return inverse


def is_allowed(model, heredity, parents, anchored):
    """`parents` maps a term to its main effects among the candidates; `anchored` lists the terms
    that also have one among the `always` terms."""
    for term in model:
        present = [parent in model for parent in parents.get(term, ())]
        if heredity == "strong" and not all(present):
            return False
        if heredity == "weak" and present and not any(present) and term not in anchored:
            return False
    return True


def most_columns(columns, n, k0, max_size):
    """Where the candidates have n − k0 columns or more, a model may have n − k0 − 3 of them."""
    lifted = max_size is not None and max_size > n - k0 - 3
    return columns if columns < n - k0 or lifted else n - k0 - 3


class Fit(NamedTuple):
    """Least squares for one model."""

    columns: np.ndarray  # positions among the candidates' columns
    rank: int
    q: float
    effective_n: float
    coordinates: np.ndarray  # of the unit-length columns, and last of y, in a basis of the model


class Model(NamedTuple):
    terms: tuple[int, ...]
    index: int  # bit j is term j
    probability: float
    log_bayes_factor: float


class Oracle:
    """Every allowed model, fitted. `fixed` is X0, (n, k0); a block is (n,) or (n, columns)."""

    def __init__(
        self, fixed, blocks, y, weights=None, *,
        heredity=None, parents=None, anchored=(), max_size=None, digits=None,
        exclusive=(), dilution=0,
    ):  # fmt: skip
        self.digits = digits
        blocks = [np.asarray(block, float).reshape(len(y), -1) for block in blocks]
        self.p, self.k0 = len(blocks), np.shape(fixed)[1]
        self.owner = np.repeat(np.arange(self.p), [block.shape[1] for block in blocks])
        weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
        table = np.column_stack([fixed, *blocks, y])[weights > 0]
        self.n = len(table)
        self._project(self.precise(table) * self.precise(weights[weights > 0, None]) ** 0.5)
        widths = np.bincount(self.owner, ~self.explained)
        most = most_columns(widths.sum(), self.n, self.k0, max_size)
        self.models = [
            model
            for size in range(self.p + 1 if max_size is None else max_size + 1)
            for model in combinations(range(self.p), size)
            if is_allowed(model, heredity, parents or {}, anchored)
            and widths[list(model)].sum() <= most
            and all(len(set(model) & set(rivals)) < 2 for rivals in exclusive)
        ]
        self.holds = np.array([[j in model for j in range(self.p)] for model in self.models])
        self.fits = [self._fit(model) for model in self.models]
        self._evidence, self._estimates = {}, {}
        self.factors = [self.determinant(m) ** dilution if dilution else 1 for m in self.models]

    @classmethod
    def plain(cls, X, y, **options):
        """An intercept, and one term for each column of X."""
        return cls(np.ones((len(y), 1)), list(np.asarray(X).T), y, **options)

    def precise(self, values):
        if self.digits is None:
            return np.asarray(values, np.longdouble)
        context = mpmath.mp.clone()
        context.dps = self.digits
        return np.frompyfunc(context.mpf, 1, 1)(np.asarray(values, float))

    def _project(self, table):
        fixed, rest = table[:, : self.k0], table[:, self.k0 :]
        basis = orthonormal(fixed, [0] * self.k0)
        left = residual(basis, rest)
        before = np.array([length(column) for column in rest.T])
        after = np.array([length(column) for column in left.T])
        self.explained = (after <= DEPENDENT * before)[:-1].astype(bool)
        self.scale = np.where(self.explained, 1, after[:-1])
        self.unit, self.y = left[:, :-1] / self.scale, left[:, -1]
        self.floors = DEPENDENT * before[:-1] / self.scale
        self.null_sse = self.y @ self.y
        # (X0ᵀX0)⁻¹, and (X0ᵀX0)⁻¹X0ᵀ times the candidates and y
        inverse = pseudo_inverse(basis.T @ fixed)
        self.fixed_inverse, self.on_fixed = inverse @ inverse.T, inverse @ (basis.T @ rest)

    def _fit(self, model):
        columns = np.flatnonzero(np.isin(self.owner, model) & ~self.explained)
        unit = self.unit[:, columns]
        basis = orthonormal(unit, self.floors[columns])
        rank = basis.shape[1]
        left = residual(basis, self.y)
        q = 0.0 if rank + self.k0 == self.n else float(left @ left / self.null_sse)
        effective = [1 / float(abs(column).max()) ** 2 for column in unit.T]
        coordinates = basis.T @ np.column_stack([unit, self.y])
        return Fit(columns, rank, q, np.mean(effective or [1.0]), coordinates)

    def determinant(self, model):
        """Of the correlation matrix, once each term's own columns are orthonormal."""
        own = [(self.owner == term) & ~self.explained for term in model]
        bases = [orthonormal(self.unit[:, each], self.floors[each]) for each in own]
        columns = np.column_stack([self.unit[:, :0], *bases])
        basis = orthonormal(columns, [DEPENDENT] * columns.shape[1])
        if basis.shape[1] < columns.shape[1]:
            return 0.0
        return float(np.prod((basis * columns).sum(axis=0) ** 2))

    def estimate(self, position):
        """β̂ and (VᵀV)⁻¹ of a model, Moore-Penrose on unit-length columns, padded with zeros."""
        if position not in self._estimates:
            fit = self.fits[position]
            inverse = self.precise(np.zeros((len(self.owner), fit.rank)))
            inverse[fit.columns] = pseudo_inverse(fit.coordinates[:, :-1])
            inverse = inverse / self.scale[:, None]
            self._estimates[position] = inverse @ fit.coordinates[:, -1], inverse @ inverse.T
        return self._estimates[position]

    def evidence(self, prior):
        if prior not in self._evidence:
            self._evidence[prior] = [
                evidence(prior, self.n, fit.rank, self.k0, fit.q, fit.effective_n, len(self.owner))
                for fit in self.fits
            ]
        return self._evidence[prior]

    def posterior(self, prior="robust", model_prior="scott-berger"):
        weight = model_probabilities(model_prior, self.holds) * self.factors
        return Posterior(self, self.evidence(prior), weight / weight.sum())


class Posterior:
    """The summaries under one pair of priors. Arrays over models follow `oracle.models`."""

    def __init__(self, oracle, evidence, prior):
        self.oracle, self.evidence = oracle, evidence
        self.log_bayes_factors = np.array([each.log_bayes_factor for each in evidence])
        peak = self.log_bayes_factors[prior > 0].max()
        weight = np.exp(np.minimum(self.log_bayes_factors - peak, 0)) * prior
        self.log_normalizer = peak + np.log(weight.sum())
        self.probabilities = weight / weight.sum()
        holds = oracle.holds
        self.prior, self.prior_inclusion = prior, prior @ holds
        self.prior_dimension = np.bincount(holds.sum(axis=1), prior, oracle.p + 1)
        self.inclusion = self.probabilities @ holds
        self.joint = holds.T @ (self.probabilities[:, None] * holds)
        self.dimension = np.bincount(holds.sum(axis=1), self.probabilities, oracle.p + 1)
        self.median_model = tuple(np.flatnonzero(self.inclusion > 0.5))
        self.saturated = self.probabilities @ [f.rank + oracle.k0 == oracle.n for f in oracle.fits]
        with np.errstate(divide="ignore"):
            score = self.log_bayes_factors + np.log(prior)
        indices = [sum(1 << term for term in model) for model in oracle.models]
        self.ranked = [
            Model(oracle.models[i], indices[i], self.probabilities[i], self.log_bayes_factors[i])
            for i in np.lexsort((indices, -score))
            if prior[i] > 0
        ]

    def average(self, model=None):
        """Moments of the coefficients over all models, or in one: a tuple of terms."""
        oracle = self.oracle
        share = self.probabilities
        if model is not None:
            share = np.eye(1, len(share), oracle.models.index(tuple(model)))[0]
        used = np.flatnonzero(share)
        means, covariances, noises = map(np.array, zip(*map(self._moments, used), strict=True))
        share = oracle.precise(share[used])
        mean, covariance = mixture(share, means, covariances)
        given = np.full((2, len(mean)), np.nan)
        for column in range(len(mean)):
            term = oracle.owner[column - oracle.k0] if column >= oracle.k0 else None
            held = np.ones(len(used), bool) if term is None else oracle.holds[used, term]
            if held.any():
                one = slice(column, column + 1)
                centre, spread = mixture(share[held], means[held, one], covariances[held, one, one])
                given[:, column] = float(centre[0]), float(spread[0, 0]) ** 0.5
        return Average(mean, covariance, share @ noises / share.sum(), *given)

    def _moments(self, position):
        """Mean and covariance of (the coefficients of X0, β), and E[σ²], given one model."""
        oracle = self.oracle
        _, mean_u, variance_u, noise, spread = self.evidence[position]
        estimate, inverse = oracle.estimate(position)
        residual_df = oracle.n - oracle.k0 - 2
        scale = oracle.null_sse / residual_df if residual_df > 0 else np.nan
        beta = estimate - estimate * mean_u
        covariance = np.outer(estimate, estimate) * variance_u + inverse * (scale * spread)
        slopes = oracle.on_fixed[:, :-1]
        cross = -slopes @ covariance
        corner = oracle.fixed_inverse * (scale * noise) - cross @ slopes.T
        return (
            np.concatenate([oracle.on_fixed[:, -1] - slopes @ beta, beta]),
            np.block([[corner, cross], [cross.T, covariance]]),
            scale * noise,
        )


def mixture(share, means, covariances):
    share = share / share.sum()
    mean = share @ means
    offsets = means - mean
    within = (share[:, None, None] * covariances).sum(axis=0)
    return mean, within + offsets.T @ (share[:, None] * offsets)


@dataclass
class Average:
    """Moments of the coefficients: the columns of X0, then the candidates' columns."""

    precise_mean: np.ndarray
    precise_covariance: np.ndarray
    noise_variance: float  # E[σ²]
    mean_given_inclusion: np.ndarray
    sd_given_inclusion: np.ndarray

    def __post_init__(self):
        self.mean = self.precise_mean.astype(float)
        self.covariance = self.precise_covariance.astype(float)
        self.sd = np.sqrt(np.diag(self.covariance))
        self.noise_variance = float(self.noise_variance)

    def predict(self, fixed, candidates, weights=1.0):
        """The predictive mean and standard deviation of y at new rows."""
        rows = np.column_stack([fixed, candidates])
        variance = ((rows @ self.precise_covariance) * rows).sum(axis=1).astype(float)
        mean = (rows @ self.precise_mean).astype(float)
        return mean, np.sqrt(variance + self.noise_variance / weights)
