"""The exact conditional moments of drawn models, as sparse matrices for any number of columns."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from clusterbf.families.gaussian import interpolation
from clusterbf.families.gaussian.mixture import Shrunk, shrunk
from clusterbf.models import Models
from clusterbf.posterior.estimate import Posterior
from clusterbf.posterior.quantiles import strips
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.cholesky_fits import fit_quickly
from clusterbf.problem.least_squares import Fits, ranks_and_ratios
from clusterbf.problem.problem import Problem

_MOST_WORK, _WORK_OF_A_PAIR = 1.5e10, 500
"""Of Σ (rows + that) · columns², over the models that are fitted."""
_MOST_MOMENTS = 1 << 21
"""Each distinct model keeps moments for each of its coefficients, the fixed ones included."""
_FEWEST = 64
_NUMBERS_AT_ONCE = 1 << 20
_DENSE_FROM = 0.05
_LOST = 1e-4
"""The relative rounding error of a variance, beyond which it is taken from the square roots."""
_NEARLY_SINGULAR = 1e5
"""An entry of F beyond which FFᵀ is not formed."""

ByCoefficient = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The fields of DrawnAverages that go by coefficient."""


class _Batch(NamedTuple):
    """Neighbouring models of one width, with Var[β] = within FFᵀ + variance_u β̂β̂ᵀ."""

    models: slice
    fits: Fits
    shrunk: Shrunk

    def roots(self, c: int, some: np.ndarray) -> csr_array:
        """For each model, w + 1 rows whose cross-products are Var[β]."""
        _, variance_u, within, _ = (np.sqrt(each[some])[:, None, None] for each in self.shrunk)
        root, estimate = self.fits.root[some].swapaxes(1, 2), self.fits.estimate[some, None]
        rows = np.hstack([within * root, variance_u * estimate])
        roots = scattered(rows, self.fits.columns[some, None], c)
        roots.eliminate_zeros()
        return roots.copy()


class Fitted:
    """Distinct `models`, in an order of their own: the i-th that was given is at `place[i]`.

    `noise` has each one's E[u + tQ]. β is for the unit-length columns and response.
    """

    def __init__(self, problem: Problem, prior: Prior, models: Models) -> None:
        self.problem, self.prior, every = problem, prior, list(fit_quickly(problem, models))
        order = np.concatenate([fits.positions for fits in every])
        self.models, self.place = models[order], np.argsort(order)
        rank, q = (each[order] for each in ranks_and_ratios(every))
        self._given = rank, q, problem.effective_size(self.models)
        moments = shrunk(problem, q, *interpolation.shrinkage(prior, *self._given))
        self.noise, self._batches, start = moments.noise, [], 0
        for fits in every:
            some = slice(start, start := start + len(fits.q))
            self._batches.append(_Batch(some, fits, Shrunk(*(each[some] for each in moments))))

    def log_probability(self, model_prior: ModelPrior, posterior: Posterior) -> np.ndarray:
        score = interpolation.log_bayes_factor(self.prior, *self._given)
        return score + model_prior.log_probability(self.models) - posterior.log_normalizer

    def by_column(self) -> tuple[np.ndarray, ...]:
        """For each column of each model: the model, the column, and β's mean and variance."""
        found = []
        for some, fits, moments in self._batches:
            t, variance_u, within, _ = (each[:, None] for each in moments)
            inverse = np.einsum("mij,mij->mi", fits.root, fits.root)
            model = np.repeat(np.arange(some.start, some.stop), fits.columns.shape[1])
            variance = within * inverse + variance_u * fits.estimate**2
            found.append((model, fits.columns, t * fits.estimate, variance))
        return tuple(np.concatenate(each, axis=None) for each in zip(*found, strict=True))

    def moments(
        self, rows: csr_array, model: np.ndarray, row: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of rows[row] @ β in each `model`."""
        mean, variance = np.zeros((2, len(model)))
        wanted, row = np.unique(row, return_inverse=True)
        order, by_column = np.argsort(model, kind="stable"), rows[wanted].T.tocsr()
        ends = np.searchsorted(model[order], [batch.models.stop for batch in self._batches])
        for (some, batch, moments), each in zip(self._batches, np.split(order, ends), strict=False):
            if not (width := batch.columns.shape[1]):
                continue
            for strip in strips(len(each), _NUMBERS_AT_ONCE // width):
                at = each[strip]
                own = model[at] - some.start
                fits = batch.take(slice(own[0], own[-1] + 1))
                taken = _on_own_columns(by_column, row[at], own - own[0], fits.columns)
                estimate = taken @ fits.estimate.ravel()
                roots = taken @ fits.root.reshape(fits.columns.size, -1)
                mean[at] = moments.t[own] * estimate
                within = moments.within[own] * np.einsum("ij,ij->i", roots, roots)
                variance[at] = within + moments.variance_u[own] * estimate**2
        return mean, variance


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


def affordable(problem: Problem, models: Models, part: float = 1) -> int:
    """How many of the first can be fitted with this part of the time and memory allowed."""
    first = np.unique(models.places(), return_index=True)[1]
    columns, (work, moments) = models[first].sum(problem.widths), np.zeros((2, len(models)))
    work[first] = columns**2.0 * (len(problem.regression.factor) + _WORK_OF_A_PAIR)
    moments[first] = columns + len(problem.fixed_names)
    used = np.maximum(work.cumsum() / _MOST_WORK, moments.cumsum() / _MOST_MOMENTS)
    count = int(np.searchsorted(used, part))
    return min(max(count, int(part * _FEWEST)), len(models))


class Drawn(Fitted):
    """The first of some draws: as many as are quick to fit. Draw i has the model `which[i]`.

    With a row for each of the distinct `models`:

    share   its part of the draws' weight
    means   E[β]
    """

    def __init__(
        self, problem: Problem, prior: Prior, drawn: Models, weights: np.ndarray | None = None
    ) -> None:
        drawn = drawn[: affordable(problem, drawn)]
        _, first, which = np.unique(drawn.places(), return_index=True, return_inverse=True)
        super().__init__(problem, prior, drawn[first])
        self.which, c = self.place[which], len(problem.columns)
        share = np.bincount(self.which, None if weights is None else weights[: len(drawn)])
        self.share = share / share.sum()
        means = [
            scattered(moments.t[:, None] * fits.estimate, fits.columns, c)
            for _, fits, moments in self._batches
        ]
        self.means = sparse.vstack(means, "csr")

    def covariance(self, rows: csr_array) -> np.ndarray:
        """Of rows @ β, over the draws."""
        total, across = self._within(rows), rows.T.tocsr()
        seen = np.unique(across[np.flatnonzero(np.bincount(self.means.indices))].indices)
        across, between = across[:, seen], np.zeros((len(seen), len(seen)))
        centre = self.share @ self.means @ across
        for some in strips(len(self.models), _NUMBERS_AT_ONCE // rows.shape[0]):
            apart = (self.means[some] @ across).toarray() - centre
            apart *= np.sqrt(self.share[some, None])
            between += apart.T @ apart
        total[np.ix_(seen, seen)] += between
        return total

    def _within(self, rows: csr_array) -> np.ndarray:
        """The mean of the models' own covariances, of rows @ β."""
        total, ordinary = np.zeros((rows.shape[0],) * 2), self.share.copy()
        for batch in self._batches:
            root, share = batch.fits.root, self.share[batch.models]
            sizes = np.einsum("mij,mij->mi", root, root).max(axis=1, initial=0)
            if (apart := sizes > _NEARLY_SINGULAR**2).any():
                roots = batch.roots(rows.shape[1], apart) @ rows.T
                by_row = np.repeat(share[apart], root.shape[1] + 1)
                total += (roots.T @ _scaled(roots, by_row)).toarray()
                ordinary[batch.models][apart] = 0
        return np.asarray(total + rows @ (rows @ self._summed_covariances(ordinary)).T)

    def _summed_covariances(self, weight: np.ndarray) -> np.ndarray | csr_array:
        """Σ weight · Var[β] over the models, a batch at a time. It is sparse in a large problem."""
        c, large = self.means.shape[1], self.problem.regression.large
        total = csr_array((c, c)) if large else np.zeros((c, c))
        for some, fits, moments in self._batches:
            each = fits.root @ fits.root.swapaxes(1, 2).copy()
            each *= (weight[some] * moments.within)[:, None, None]
            scaled = (weight[some] * moments.variance_u)[:, None] * fits.estimate
            each += scaled[:, :, None] * fits.estimate[:, None]
            cells = (c * fits.columns[:, :, None] + fits.columns[:, None]).ravel()
            if large:
                total += csr_array((each.ravel(), np.divmod(cells, c)), (c, c))
            else:
                total += np.bincount(cells, each.ravel(), c * c).reshape(c, c)
        return total

    def variance_along(self, rows: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Var[rows @ β] + rest, for many dense rows."""
        used, second = self._second_moments
        mean, size = (self.share @ self.means)[used], np.sqrt(second.diagonal())
        variance, rounding = np.zeros((2, len(rows)))
        for some in strips(len(rows), _NUMBERS_AT_ONCE // max(len(used), 1)):
            taken = rows[some][:, used]
            variance[some] = (taken @ second * taken).sum(axis=1) - (taken @ mean) ** 2
            rounding[some] = np.finfo(float).eps * (np.abs(taken) @ size) ** 2
        lost = np.flatnonzero(rounding > _LOST * (variance + rest))
        longest = max(batch.fits.columns.size for batch in self._batches) + len(self.models)
        for some in strips(len(lost), _NUMBERS_AT_ONCE // longest):
            taken = rows[lost[some]].T
            apart = self.means @ taken
            apart -= self.share @ apart
            each = apart**2
            for models, fits, moments in self._batches:
                own = taken[fits.columns]
                each[models] += moments.within[:, None] * (
                    (fits.root.swapaxes(1, 2) @ own) ** 2
                ).sum(axis=1)
                each[models] += (
                    moments.variance_u[:, None] * (fits.estimate[:, None] @ own)[:, 0] ** 2
                )
            variance[lost[some]] = self.share @ each
        return np.asarray(np.maximum(variance, 0) + rest)

    @cached_property
    def _second_moments(self) -> tuple[np.ndarray, np.ndarray | csr_array]:
        """The columns in any draw, and E[ββᵀ] on them."""
        used = np.unique(self.means.indices)
        means, within = self.means[:, used], csr_array(self._summed_covariances(self.share))
        second = means.T @ _scaled(means, self.share) + within[used][:, used]
        return used, second.toarray() if second.nnz >= _DENSE_FROM * len(used) ** 2 else second


def scattered(values: np.ndarray, columns: np.ndarray, c: int) -> csr_array:
    """Rows of c numbers, which have the values along the last axis at these columns."""
    count, width = int(np.prod(values.shape[:-1])), values.shape[-1]
    places = np.broadcast_to(columns.astype(np.int32), values.shape).flatten()
    return csr_array(
        (values.ravel(), places, np.arange(count + 1, dtype=np.int32) * width), (count, c)
    )


def _scaled(matrix: csr_array, by_row: np.ndarray) -> csr_array:
    values = matrix.data * np.repeat(by_row, np.diff(matrix.indptr))
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
