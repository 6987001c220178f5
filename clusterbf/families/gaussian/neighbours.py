"""The scores and moments of a linear model's neighbours, from add-one and drop-one updates.

The model prior is updated too. Its log is a sum over the size and the terms, and under dilution a
multiple of log det(VᵀV), which an added term changes by log det S. Where the dilution takes other
columns than the fits do, each neighbour's prior is computed afresh.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clusterbf._util.slices import slices
from clusterbf.families.gaussian import interpolation, student
from clusterbf.families.gaussian.updates import Drop, Projections, TermFits, Updates
from clusterbf.models import ABSENT, Models
from clusterbf.posterior.fitter import ModelFitter
from clusterbf.posterior.model_sets import distinct, edited, holds
from clusterbf.posterior.neighbours import Drops, FlippedMoments, Flips, Neighbours, cut_back
from clusterbf.problem.least_squares import LeastSquaresFits, fit_models
from clusterbf.problem.problem import Problem

_FLOPS_PER_UPDATE = 2500
_CELLS_AT_ONCE = 1 << 15
_SECONDS_PER_BATCH = 1.5e-3
"""Nominal: the overhead for the models of one width."""


def inclusion_seconds(problem: Problem, draws: Models) -> float:
    """The nominal cost of flipping every term in the distinct draws.

    Each column is multiplied by y and by the draws' columns, and then updates each draw.
    """
    if not len(draws):
        return 0.0
    widths, rows = distinct(draws)[0].sum(problem.widths), len(problem.regression.factor)
    products = rows * (1 + 0.05 * problem.widths[draws.terms].sum())
    nanoseconds = (len(problem.columns) + 1) * (products + (150 + 0.1 * widths**2.0).sum())
    return float(nanoseconds / 1e9 + _SECONDS_PER_BATCH * len(np.unique(widths)))


class FlippedFits(NamedTuple):
    """The bases with each term in, those models' nT (m, t), and the bases' own fits if known."""

    with_term: TermFits
    effective: np.ndarray
    bases: LeastSquaresFits | None


class GaussianNeighbours(Neighbours):
    """By default every term is flipped, and an inaccurate update is fitted again by QR.

    With some `terms`, only those are flipped, and `Flips` has places among them for terms. An
    inaccurate update then counts as impossible both ways, so Rao-Blackwellisation stays unbiased.
    """

    def __init__(self, fitter: ModelFitter, terms: np.ndarray | None = None) -> None:
        super().__init__(fitter)
        problem, self.prior, self.model_prior = self.problem, fitter.prior, fitter.model_prior
        self.terms = np.arange(problem.p) if terms is None else terms
        self.updates = Updates(problem, self.terms, exact=terms is None)
        self._widths = problem.widths[self.terms]
        self._effective = np.bincount(problem.owners, problem.regression.effective_sizes)
        needs = [problem.space.needs[j] for j in self.terms.tolist()] if problem.space.mains else []
        self._products = np.flatnonzero(list(map(len, needs)))
        self._needs = Models.of([needs[place] for place in self._products])

    def flops(self, draws: Models) -> float:
        widths = draws.sum(self.problem.widths)
        shared = min(widths.mean(), 2 * self.problem.widths[draws.terms].sum() / len(draws)) + 1
        per_cell = _FLOPS_PER_UPDATE * (self.base_counts(draws) + 1) + 2 * widths**2 + 100 * widths
        products = (
            2 * shared * len(self.problem.regression.factor) * (len(self.problem.columns) + 1)
        )
        return float(products + per_cell.mean() * self.updates.layout.cells)

    def flips(self, models: Models, drops: bool = True) -> Iterator[Flips]:
        for fits, projections, _ in self.updates.project(models):
            yield self._flips(fits.positions, models[fits.positions], projections, fits, drops)

    def swaps(self, draws: Models) -> Iterator[tuple[int, Flips]]:
        step = _CELLS_AT_ONCE // self.updates.layout.cells
        for fits, projections, along in self.updates.project(draws):
            for m, draw in enumerate(fits.positions.tolist()):
                model, whole = (
                    draws[draw : draw + 1],
                    Projections(*(a[m : m + 1] for a in projections)),
                )
                bases, terms = cut_back(model), model.terms
                drops = list(self.updates.drop(fits, np.full(len(terms), m), terms))
                if any(drop.inaccurate.any() for drop in drops):
                    yield from ((draw, flips) for flips in self.flips(bases, drops=False))
                    continue
                parts = [(np.zeros(1, int), whole)]
                for drop in drops:
                    for part in slices(len(drop.at), step):
                        some = Drop(*(field[part] for field in drop))
                        parts.append((1 + some.at, self.updates.without(whole, along[m], some)))
                        if sum(len(at) for at, _ in parts) >= step:
                            yield from ((draw, each) for each in self._of_parts(bases, parts, step))
                            parts = []
                yield from ((draw, each) for each in self._of_parts(bases, parts, step))

    def _of_parts(
        self, bases: Models, parts: list[tuple[np.ndarray, Projections]], step: int
    ) -> Iterator[Flips]:
        """The flips of some bases' projections, joined into one batch if they are small."""
        if len(parts) > 1 and step > 1:
            positions, projections = zip(*parts, strict=True)
            joined = Projections(*map(np.concatenate, zip(*projections, strict=True)))
            parts = [(np.concatenate(positions), joined)]
        return (self._flips(at, bases[at], projections, None, False) for at, projections in parts)

    def moments(self, vectors: csr_array, terms: np.ndarray) -> FlippedMoments:
        combine = self.combinations(vectors, terms)

        def moments(
            flips: Flips, base: np.ndarray, row: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            rank, q, effective, estimate, leverage = combine(flips, base, row)
            u = interpolation.shrinkage(self.prior, rank, q, effective)
            return student.shrinkage(self.problem, q, *u).moments(estimate, leverage)

        return moments

    def combinations(self, vectors: csr_array, places: np.ndarray) -> "Combinations":
        """For coefficients aᵀβ, of which the i-th belongs to the term at `places[i]` alone."""
        own, layout = vectors[:, self.updates.columns], self.updates.layout
        return Combinations(
            places, own, own[:, layout.first].multiply(own[:, layout.second]).tocsr()
        )

    def _flips(
        self,
        positions: np.ndarray,
        bases: Models,
        projections: Projections,
        fits: LeastSquaresFits | None,
        drops: bool,
    ) -> Flips:
        problem, updates, dilution = self.problem, self.updates, self.model_prior.dilution
        held, columns = holds(bases, self.terms, problem.p), bases.sum(problem.widths)
        total = bases.sum(self._effective)
        own_effective = total / np.maximum(columns, 1)
        log_weight = self.model_prior.log_weight(bases)
        score = interpolation.log_bayes_factor(
            self.prior, projections.rank, projections.q, own_effective
        )
        allowed = problem.space.allows(bases)
        score += np.where(allowed, self._by_size(bases.sizes) + log_weight, -np.inf)

        larger, new_columns = updates.add(projections), columns[:, None] + self._widths
        log_prior = self._by_size(bases.sizes + 1) + log_weight
        possible = ~held & self._may_add(bases, allowed) & (log_prior > -np.inf)[:, None]
        possible &= new_columns <= self.column_limit
        added = log_prior[:, None] + self.model_prior.log_odds[self.terms]
        if not problem.weighed_by_least_squares:
            base, place = possible.nonzero()
            models = edited(bases[base], add=self.terms[place])
            added[possible] = self.model_prior.log_probability(models)
        elif dilution:
            with np.errstate(all="ignore"):
                log_det = np.add.reduceat(np.log(larger.pivots), updates.layout.starts, axis=1)
            added += dilution.power * log_det + dilution.log_odds[self.terms]
        if not updates.exact:
            possible &= ~larger.inaccurate & (projections.rank == columns)[:, None]
        elif (refit := possible & larger.inaccurate).any():
            base, place = refit.nonzero()
            models = edited(bases[base], add=self.terms[place])
            added[refit] = self.model_prior.log_probability(models)
            for batch in fit_models(problem, models):
                at = batch.positions
                updates.overwrite(larger, base[at], place[at], batch, np.arange(len(at)))
        effective = (total[:, None] + self._effective[self.terms]) / new_columns
        if possible.any():
            # The impossible take a possible model's Q, so that they need no tables of their own.
            np.copyto(larger.q, larger.q.flat[possible.argmax()], where=~possible)
            added += interpolation.log_bayes_factor(self.prior, larger.rank, larger.q, effective)
        added[~possible] = -np.inf

        dropped = Drops(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
        if drops and fits is not None and held.any():
            base, place = held.nonzero()
            dropped = Drops(base, place, self._dropped(bases, fits, log_weight, base, place))
            updates.overwrite(larger, base, place, fits, base)
            effective[base, place] = own_effective[base]
        return Flips(positions, bases, score, added, dropped, FlippedFits(larger, effective, fits))

    def _dropped(
        self,
        bases: Models,
        fits: LeastSquaresFits,
        log_weight: np.ndarray,
        base: np.ndarray,
        place: np.ndarray,
    ) -> np.ndarray:
        """The score of `bases[base[i]]` without the term at `place[i]`, for each i."""
        problem, term, dilution = self.problem, self.terms[place], self.model_prior.dilution
        (gain, log_det), inaccurate = np.zeros((2, len(base))), np.zeros(len(base), bool)
        for drop in self.updates.drop(fits, base, place):
            gain[drop.at], log_det[drop.at] = (drop.response**2).sum(axis=1), drop.log_det
            inaccurate[drop.at] = drop.inaccurate
        rank = np.where(inaccurate, 0, fits.width - problem.widths[term])
        effective = (bases.sum(self._effective)[base] - self._effective[term]) / np.maximum(rank, 1)
        scores = interpolation.log_bayes_factor(
            self.prior, rank, fits.q[base] + np.where(inaccurate, 0, gain), effective
        )
        log_prior = (
            self._by_size(bases.sizes - 1)[base]
            + log_weight[base]
            - self.model_prior.log_odds[term]
        )
        if not problem.weighed_by_least_squares:
            log_prior = self.model_prior.log_probability(edited(bases[base], term))
        elif dilution:
            log_prior += dilution.power * np.where(inaccurate, 0, log_det) - dilution.log_odds[term]
        scores += log_prior
        if len(margins := np.flatnonzero(np.isin(term, problem.space.mains))):
            orphaning = ~problem.space.allows(edited(bases[base[margins]], term[margins]))
            scores[margins[orphaning]] = -np.inf
        scores[inaccurate] = -np.inf
        if self.updates.exact and inaccurate.any():
            scores[inaccurate] = self.fitter.scores(
                edited(bases[base[inaccurate]], term[inaccurate])
            )
        return scores

    def _by_size(self, sizes: np.ndarray) -> np.ndarray:
        return np.append(self.model_prior.by_size, -np.inf).take(sizes, mode="clip")

    def _may_add(self, bases: Models, allowed: np.ndarray) -> np.ndarray:
        """(m, t) flags for the terms with which a base keeps to heredity and the exclusive sets."""
        space, needs = self.problem.space, self._needs
        possible = np.ones((len(bases), len(self.terms)), bool)
        if space.exclusive:
            possible &= ~space.barred(bases.positions)[:, self.terms]
        if len(needs):
            met = (bases.flags(space.p)[:, needs.positions] & (needs.positions != ABSENT)).sum(
                axis=2
            )
            possible[:, self._products] &= met == needs.sizes if space.strong else met > 0
        if space.mains and not allowed.all():
            # A swap's base may lack a margin of one of its products. Only a margin can mend that.
            base, place = (~allowed[:, None] & np.isin(self.terms, space.mains)).nonzero()
            possible[~allowed] = False
            possible[base, place] = space.allows(edited(bases[base], *[self.terms[place]] * 2))
        return possible


class Combinations(NamedTuple):
    """Vectors a by column, and their products by cell, each within the term at one of `places`."""

    places: np.ndarray
    vectors: csr_array
    products: csr_array

    def __call__(self, flips: Flips, base: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, ...]:
        """k, Q, nT, aᵀβ̂ and aᵀ(VᵀV)⁻¹a for vector `row[i]`, in `base[i]` with its term in."""
        (fits, effective, _), at = flips.fits, (base, self.places[row])
        estimate, leverage = self.vectors @ fits.estimate.T, self.products @ fits.inverse.T
        return fits.rank[at], fits.q[at], effective[at], estimate[row, base], leverage[row, base]
