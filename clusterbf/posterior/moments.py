"""The posterior moments of the coefficients within given models, and in mixtures of them.

A family states them as a shrunk estimate. With β̂ and F from a model's fit,

    E[β] = E[t] β̂,    Var[β] = s FFᵀ + Var[t] β̂β̂ᵀ.

Under a g-prior the shrinkage factor is t = g/(1 + g). A family whose posterior is approximately
N(β̂, FFᵀ) takes t = s = 1. The fixed coefficients follow from β as in `Rescaling`.

A mixture's covariance follows by the law of total variance. Nearly collinear columns have huge
variances that cancel along a row a. Then aᵀ(FFᵀ)a loses the square of the condition number, and
‖Fᵀa‖² only the number itself, so the square roots are used wherever rounding would show.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clusterbf._util.slices import slices
from clusterbf.models import Models
from clusterbf.posterior.rescaling import in_order, scattered
from clusterbf.problem.least_squares import MAX_GRAM_COLUMNS, LeastSquaresFits
from clusterbf.problem.minimum_norm import triangle_of
from clusterbf.problem.problem import Problem

MAX_FIT_WORK = 1.5e10
"""The budget for fitting a sample: Σ (rows + 500) · columns² over its distinct models."""
MAX_MOMENTS = 1 << 21
"""The most means and variances that a sample may have, over its models and their coefficients."""
MIN_FITTED_DRAWS = 64

_NUMBERS_AT_ONCE = 1 << 20
_MIN_DENSE_SHARE = 0.05
_MAX_ROUNDING = 1e-4
"""The relative rounding error of a variance, beyond which it is taken from the square roots."""
_NEARLY_SINGULAR = 1e5
"""The length of a row of F beyond which FFᵀ is not formed."""


class Shrinkage(NamedTuple):
    """By model: E[t], Var[t] and the `scale` s, and `noise` as in `DrawnAverages`."""

    mean: np.ndarray
    variance: np.ndarray
    scale: np.ndarray
    noise: np.ndarray

    def at(self, rows: np.ndarray) -> "Shrinkage":
        return Shrinkage(*(field[rows] for field in self))

    def moments(self, estimate: np.ndarray, leverage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of aᵀβ, from aᵀβ̂ and aᵀFFᵀa."""
        return self.mean * estimate, self.scale * leverage + self.variance * estimate**2


def noise_variance(problem: Problem, noise: float) -> float:
    """E[σ²] for the unit-length response, from the stored `noise`. NaN where it is infinite."""
    if not problem.likelihood.least_squares:
        return noise
    return noise / (problem.residual_df - 2) if problem.residual_df > 2 else np.nan


def affordable(problem: Problem, models: Models, share: float = 1) -> Models:
    """As many of the first models as can be fitted with this share of the budgets above."""
    first = np.unique(models.unique_inverse(), return_index=True)[1]
    columns, (work, moments) = models[first].sum(problem.widths), np.zeros((2, len(models)))
    work[first] = columns**2.0 * (len(problem.regression.factor) + 500)
    moments[first] = columns + len(problem.fixed_names)
    used = np.maximum(work.cumsum() / MAX_FIT_WORK, moments.cumsum() / MAX_MOMENTS)
    return models[: max(int(np.searchsorted(used, share)), int(share * MIN_FITTED_DRAWS))]


class ModelMoments:
    """The posterior of β given each of some `models`, for the unit-length columns and response.

    `batches` hold each model once, in any order. `shrinkage` and `log_bayes_factor` go by model.
    """

    def __init__(
        self,
        problem: Problem,
        models: Models,
        batches: Sequence[LeastSquaresFits],
        shrinkage: Shrinkage,
        log_bayes_factor: np.ndarray,
    ) -> None:
        self.problem, self.models, self.batches = problem, models, batches
        self.shrinkage, self.log_bayes_factor = shrinkage, log_bayes_factor

    def by_batch(self) -> Iterator[tuple[LeastSquaresFits, Shrinkage]]:
        """Each batch with its shrinkage, as columns (m, 1)."""
        return ((fits, self.shrinkage.at(fits.positions[:, None])) for fits in self.batches)

    @cached_property
    def means(self) -> csr_array:
        """(models, c) E[β]."""
        c = len(self.problem.columns)
        parts = [scattered(t.mean * fits.estimate, fits.columns, c) for fits, t in self.by_batch()]
        return in_order(parts, [fits.positions for fits in self.batches])

    def by_column(self) -> tuple[np.ndarray, ...]:
        """For each column of each model: the model, the column, and β's mean and variance."""
        parts = []
        for fits, shrinkage in self.by_batch():
            moments = shrinkage.moments(fits.estimate, np.einsum("mij,mij->mi", *[fits.root] * 2))
            parts.append((np.repeat(fits.positions, fits.width), fits.columns, *moments))
        return tuple(np.concatenate(field, axis=None) for field in zip(*parts, strict=True))

    def along(
        self, vectors: csr_array, model: np.ndarray, row: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of vectors[row[i]] @ β in the model at `model[i]`, for each i."""
        estimate, leverage = np.zeros((2, len(model)))
        wanted, row = np.unique(row, return_inverse=True)
        by_column = vectors[wanted].T.tocsr()
        place = np.argsort(np.concatenate([fits.positions for fits in self.batches]))[model]
        order, ends = np.argsort(place, kind="stable"), np.cumsum(list(map(len, self.batches)))
        by_batch = np.split(order, np.searchsorted(place[order], ends[:-1]))
        for batch, end, entries in zip(self.batches, ends, by_batch, strict=True):
            if not batch.width:
                continue
            for part in slices(len(entries), _NUMBERS_AT_ONCE // batch.width):
                at = entries[part]
                own = place[at] - (end - len(batch))
                fits = batch[own[0] : own[-1] + 1]
                restricted = _on_own_columns(by_column, row[at], own - own[0], fits.columns)
                estimate[at] = restricted @ fits.estimate.ravel()
                rotated = restricted @ fits.root.reshape(fits.columns.size, -1)
                leverage[at] = np.einsum("ij,ij->i", rotated, rotated)
        return self.shrinkage.at(model).moments(estimate, leverage)


class MixedMoments:
    """The moments of β in the mixture of some fitted models, whose `weights` add up to 1."""

    def __init__(self, fitted: ModelMoments, weights: np.ndarray) -> None:
        self.fitted, self.weights = fitted, weights

    @cached_property
    def mean(self) -> np.ndarray:
        """(c) E[β]."""
        return np.asarray(self.weights @ self.fitted.means)

    @property
    def noise(self) -> float:
        return float(self.weights @ self.fitted.shrinkage.noise)

    @cached_property
    def root(self) -> np.ndarray:
        """R with RRᵀ = Var[β], by QR factorisations. It is dense: for few columns or one model."""
        c, triangle = len(self.mean), np.zeros((0, len(self.mean)))
        for fits, shrinkage in self.fitted.by_batch():
            weights = self.weights[fits.positions]
            between = self.fitted.means[fits.positions].toarray() - self.mean
            within = _within_roots(fits, shrinkage, weights, c).toarray()
            triangle = triangle_of(
                np.vstack([triangle, within, np.sqrt(weights)[:, None] * between])
            )
        return triangle.T

    def covariance(self, vectors: csr_array) -> np.ndarray:
        """The covariance matrix of vectors @ β."""
        means, across = self.fitted.means, vectors.T.tocsr()
        seen = np.unique(across[self._used].indices)
        across, between = across[:, seen], np.zeros((len(seen), len(seen)))
        centre = self.mean @ across
        for part in slices(len(self.weights), _NUMBERS_AT_ONCE // vectors.shape[0]):
            deviations = (means[part] @ across).toarray() - centre
            deviations *= np.sqrt(self.weights[part, None])
            between += deviations.T @ deviations
        total = self._mean_covariance(vectors)
        total[np.ix_(seen, seen)] += between
        return total

    def variance_along(self, rows: np.ndarray, added: np.ndarray) -> np.ndarray:
        """Var[rows @ β] + added, for many dense rows."""
        second, mean = self._second_moments, self.mean[self._used]
        size, (variance, rounding) = np.sqrt(second.diagonal()), np.zeros((2, len(rows)))
        for part in slices(len(rows), _NUMBERS_AT_ONCE // max(len(mean), 1)):
            own = rows[part][:, self._used]
            variance[part] = (own @ second * own).sum(axis=1) - (own @ mean) ** 2
            rounding[part] = np.finfo(float).eps * (np.abs(own) @ size) ** 2
        inaccurate = np.flatnonzero(rounding > _MAX_ROUNDING * (variance + added))
        largest = max(fits.columns.size for fits in self.fitted.batches) + len(self.weights)
        for part in slices(len(inaccurate), _NUMBERS_AT_ONCE // largest):
            vectors = rows[inaccurate[part]].T
            means, within = np.zeros((2, len(self.weights), vectors.shape[1]))
            for fits, shrinkage in self.fitted.by_batch():
                at = fits.positions
                means[at], within[at] = shrinkage.moments(*fits.along(vectors))
            variance[inaccurate[part]] = self.weights @ (
                within + (means - self.weights @ means) ** 2
            )
        return np.asarray(np.maximum(variance, 0) + added)

    @cached_property
    def _used(self) -> np.ndarray:
        """The columns that are in any of the models."""
        return np.flatnonzero(np.bincount(self.fitted.means.indices))

    @cached_property
    def _second_moments(self) -> np.ndarray | csr_array:
        """E[ββᵀ] on the used columns."""
        means = self.fitted.means[:, self._used]
        second = means.T @ means.multiply(self.weights[:, None]).tocsr()
        second += csr_array(self._summed_covariances(self.weights))
        return second.toarray() if second.nnz >= _MIN_DENSE_SHARE * len(self._used) ** 2 else second

    def _mean_covariance(self, vectors: csr_array) -> np.ndarray:
        """The weighted mean of the models' own covariance matrices of vectors @ β."""
        total, ordinary = np.zeros((vectors.shape[0],) * 2), self.weights.copy()
        for fits in self.fitted.batches:
            lengths = np.einsum("mij,mij->mi", *[fits.root] * 2).max(axis=1, initial=0)
            if (singular := lengths > _NEARLY_SINGULAR**2).any():
                at = fits.positions[singular]
                shrinkage = self.fitted.shrinkage.at(at[:, None])
                roots = _within_roots(fits[singular], shrinkage, ordinary[at], vectors.shape[1])
                rotated = roots @ vectors.T
                total += (rotated.T @ rotated).toarray()
                ordinary[at] = 0
        own = vectors[:, self._used]
        return np.asarray(total + own @ (own @ self._summed_covariances(ordinary)).T)

    def _summed_covariances(self, weights: np.ndarray) -> np.ndarray | csr_array:
        """Σ weight · Var[β | model] on the used columns; a sparse matrix if those are many."""
        c = len(self._used)
        dense, place = c <= MAX_GRAM_COLUMNS, np.zeros(len(self.fitted.problem.columns), np.intp)
        place[self._used] = np.arange(c)
        total = np.zeros((c, c)) if dense else csr_array((c, c))
        for fits, shrinkage in self.fitted.by_batch():
            weight, columns = weights[fits.positions, None], place[fits.columns]
            each = fits.root @ fits.root.swapaxes(1, 2).copy()
            each *= (weight * shrinkage.scale)[:, None]
            each += (weight * shrinkage.variance * fits.estimate)[..., None] * fits.estimate[
                :, None
            ]
            cells = (c * columns[:, :, None] + columns[:, None]).ravel()
            if dense:
                total += np.bincount(cells, each.ravel(), c * c).reshape(c, c)
            else:
                total += csr_array((each.ravel(), np.divmod(cells, c)), (c, c))
        return total


def _within_roots(
    fits: LeastSquaresFits, shrinkage: Shrinkage, weights: np.ndarray, c: int
) -> csr_array:
    """For each model, w + 1 rows of c numbers whose cross-products are its weight times Var[β]."""
    of_root, of_estimate = np.sqrt(weights[:, None] * [shrinkage.scale, shrinkage.variance])
    rows = of_root[:, None] * fits.root.swapaxes(1, 2), (of_estimate * fits.estimate)[:, None]
    return scattered(np.hstack(rows), fits.columns[:, None], c)


def _on_own_columns(
    by_column: csr_array, row: np.ndarray, model: np.ndarray, columns: np.ndarray
) -> csr_array:
    """Row `row[i]` of a matrix A, restricted to the columns of `model[i]`, for each i.

    `by_column` is Aᵀ, and `columns` is (models, w). The result's columns are those of
    `columns.ravel()`. Only the models' own columns of A are read, so a dense row, such as the
    intercept's, costs w for each model however many candidates there are.
    """
    count, width = by_column.shape[1], columns.shape[1]
    pairs, pair_of = np.unique(model.astype(np.int64) * count + row, return_inverse=True)
    entries = by_column[columns.ravel()].tocoo()
    keys = entries.row.astype(np.int64) // width * count + entries.col
    pair = np.minimum(np.searchsorted(pairs, keys), len(pairs) - 1)
    wanted = pairs[pair] == keys
    places = pair[wanted], entries.row[wanted]
    return csr_array((entries.data[wanted], places), (len(pairs), columns.size))[pair_of]
