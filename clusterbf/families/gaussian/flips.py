"""Many models at once, each with and without each of some terms, from cross-products.

A model without a term and the same with it are a *pair* if both are allowed, and the larger has
full rank and is not saturated. Which of a pair was drawn is then known to be a matter of chance.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clusterbf.families.gaussian import interpolation
from clusterbf.models import Models
from clusterbf.posterior import sample
from clusterbf.posterior.view import View
from clusterbf.problem.least_squares import Fits, columns_of

_LEAST_PIVOT = 1e-7


class Flipped(NamedTuple):
    """By model and coefficient aᵀβ, of the model that has the coefficient's term in.

    share               its probability within the pair, and else 1 if it is the model itself
    rank, q, effective  its k, Q and nT
    estimate, inverse   aᵀβ̂ and aᵀ(VᵀV)⁻¹a
    """

    share: np.ndarray
    rank: np.ndarray
    q: np.ndarray
    effective: np.ndarray
    estimate: np.ndarray
    inverse: np.ndarray


class Flips:
    """For `terms` of one width w, and models among `every`.

    Row i of `slope` is the vector a of a coefficient aᵀβ, and is zero outside the columns of
    `terms[which[i]]`. A model takes w² numbers for each term, however many coefficients it has.
    """

    def __init__(
        self, view: View, terms: np.ndarray, every: Models, slope: csr_array, which: np.ndarray
    ) -> None:
        self.view, self.terms, self._every = view, terms, every
        problem, factor = view.problem, view.problem.regression.factor
        self.columns = columns_of(problem, Models(terms[:, None])).reshape(len(terms), -1)
        used = np.union1d(columns_of(problem, Models(every.terms[:, None])), self.columns)
        self._place = np.zeros(len(problem.columns), np.intp)
        self._place[used] = np.arange(len(used))
        own = factor[:, self.columns.ravel()]
        self._products = factor[:, used].T @ own
        self._response = (factor[:, -1] @ own).reshape(self.columns.shape)
        self._gram = np.einsum("rta,rtb->tab", *[factor[:, self.columns]] * 2)
        self._effective = problem.regression.effective_sizes[self.columns].sum(axis=1)
        # Each term's vectors a are the rows of one matrix, padded with zeros.
        width, order = self.columns.shape[1], np.argsort(which, kind="stable")
        self._which, self._row = which, np.argsort(order) - np.searchsorted(which[order], which)
        self._vectors = np.zeros((len(terms), self._row.max() + 1, width))
        entries = slope[np.arange(len(which)).repeat(width), self.columns[which].ravel()]
        self._vectors[which, self._row] = entries.reshape(-1, width)

    def __call__(self, models: Models, fits: Fits) -> Flipped:
        view, problem = self.view, self.view.problem
        (count, before), (terms, width) = fits.columns.shape, self.columns.shape
        held = sample.holds(models, self.terms, problem.p)
        # A term that is in takes rows of the identity, which pick its part of β̂ and F.
        taken = self._products[self._place[fits.columns]]
        taken *= ~np.repeat(held, width, axis=1)[:, None]
        at = np.full(len(problem.columns), -1)
        at[self.columns.ravel()] = np.arange(self.columns.size)
        model, own = (at[fits.columns] >= 0).nonzero()
        taken[model, own, at[fits.columns[model, own]]] = 1
        along = (fits.root.swapaxes(1, 2) @ taken).reshape(count, before, terms, width)
        fitted = (fits.estimate[:, None] @ taken).reshape(count, terms, width)
        square = along.transpose(0, 2, 3, 1) @ along.transpose(0, 2, 1, 3)
        square = np.where(held[..., None, None], square, self._gram - square)
        vector = np.where(held[..., None], fitted, self._response - fitted)
        inverted, least, most = _inverted(square)
        solved = np.einsum("mtab,mtb->mta", inverted, vector)
        sign = np.where(held, -1, 1)
        rank = fits.rank[:, None] + sign * width
        q = np.clip(fits.q[:, None] - sign * np.einsum("mta,mta->mt", vector, solved), 0, 1)
        effective = problem.effective_size(models)
        other = (before * effective[:, None] + sign * self._effective) / np.maximum(rank, 1)

        paired = np.where(held, most < 1 / _LEAST_PIVOT, least > _LEAST_PIVOT)
        paired &= (fits.rank == before)[:, None] & (np.maximum(rank, before) < problem.residual_df)
        odds = self._prior_odds(models, sign, paired)
        paired &= odds > -np.inf
        log_b = interpolation.log_bayes_factor(view.prior, fits.rank, fits.q, effective)
        odds -= log_b[:, None]
        given = rank[paired], q[paired], other[paired]
        odds[paired] += interpolation.log_bayes_factor(view.prior, *given)
        share = np.where(paired, 1 / (1 + np.exp(np.minimum(-sign * odds, 700))), held)
        estimate = np.where(held[..., None], vector, solved)
        inverse = np.where(held[..., None, None], square, inverted)
        vectors, which, row = self._vectors, self._which, self._row
        return Flipped(
            share[:, which],
            np.where(held, fits.rank[:, None], rank)[:, which],
            np.where(held, fits.q[:, None], q)[:, which],
            np.where(held, effective[:, None], other)[:, which],
            np.einsum("mta,tra->mtr", estimate, vectors)[:, which, row],
            np.einsum("mtra,tra->mtr", vectors @ inverse, vectors)[:, which, row],
        )

    def _prior_odds(self, models: Models, sign: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """log P(the other of the pair) − log P(the model)."""
        prior = self.view.model_prior
        if self._by_size_and_term:
            by_size, sizes = np.append(prior.by_size, -np.inf), models.sizes[:, None]
            return np.asarray(
                by_size[sizes + sign] - by_size[sizes] + sign * prior.tilt[self.terms]
            )
        odds, (model, term) = np.full(wanted.shape, -np.inf), wanted.nonzero()
        others = sample.changed(models[model], self.terms[term])
        if (allowed := self.view.problem.space.allows(others)).any():
            odds[model[allowed], term[allowed]] = prior.log_probability(others[allowed])
        return np.asarray(odds - prior.log_probability(models)[:, None])

    @cached_property
    def _by_size_and_term(self) -> bool:
        """Whether only the cap rules models out, and the prior adds up over their terms."""
        space, prior, models = self.view.problem.space, self.view.model_prior, self._every
        sizes = np.arange(space.max_size)
        free = np.append(0, np.log((space.p - sizes) / (sizes + 1)).cumsum())
        added = prior.by_size[models.sizes] + models.sum(prior.tilt)
        return bool(
            not space.mains
            and all(map(math.isclose, space.log_counts + 1, free + 1))
            and models.sizes.max() > 1
            and np.array_equal(prior.log_probability(models), added)
        )


def _inverted(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverses of symmetric matrices, and their least and greatest eigenvalues."""
    if squares.shape[-1] == 1:
        return 1 / np.maximum(squares, 1e-100), squares[..., 0, 0], squares[..., 0, 0]
    values, vectors = np.linalg.eigh(squares)
    inverse = (vectors / np.maximum(values, 1e-100)[..., None, :]) @ vectors.swapaxes(-1, -2)
    return inverse, values[..., 0], values[..., -1]
