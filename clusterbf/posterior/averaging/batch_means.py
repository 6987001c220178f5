"""Model-averaged moments from draws that may be correlated, with errors by batch means.

This needs no exact normaliser, so it serves after MCMC. The draws come in independent batches,
such as chains, and a standard error is the spread of the batches' ratio estimates.

A coefficient's moments given inclusion combine three sources of models:

1. **The draws** that hold its term.
2. **The neighbours** of some draws (Rao-Blackwellisation: see `neighbours`), for a term that few
   draws hold. A model counts for a share h among the neighbours and 1 − h among the draws, which
   is unbiased for any h. Here h is 0 for a model that all the draws reach more often than those
   neighbours do.
3. **The proposals** of `collinear`. The models that hold the term together with others that are
   nearly collinear with it are a stratum of their own, which the draws and those proposals
   estimate by multiple importance sampling, without the neighbours.

A term that none of these reach takes the models of `insertion`, and an error as large as its sd.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from clusterbf.models import Models
from clusterbf.posterior.averaging import collinear
from clusterbf.posterior.fitter import ModelFitter
from clusterbf.posterior.insertion import insert_terms
from clusterbf.posterior.model_sets import (
    distinct,
    edited,
    first_occurrences,
    indicators,
    subsets_within,
)
from clusterbf.posterior.moments import ModelMoments
from clusterbf.posterior.neighbours import Neighbours
from clusterbf.posterior.records import CoefficientMoments, Posterior
from clusterbf.posterior.rescaling import holding, rescaling
from clusterbf.posterior.sample import UNLIKELY, TopAndDraws
from clusterbf.problem.problem import Problem
from clusterbf.problem.reported import ALWAYS

_MIN_VISITED, _MAX_VISITED, _PILOT = 16, 256, 4
"""Numbers of distinct draws whose neighbours are evaluated.

They don't fall with the precision: from a quarter as many, rare terms' errors come out too small.
"""
_NEIGHBOUR_FLOPS = 1.5e11
"""The budget for that, in flops of a matrix product."""
_MAX_SUMS = 1 << 21
"""The most batches times components."""
_NEGLIGIBLE_SHARE = 1e-7
"""A neighbour's share, relative to its term's inclusion probability."""
_ENOUGH_DRAWS = 30
"""With fewer, a coefficient that several terms add to is put together from their components."""
_UNSEEN_SHARE = 0.01
"""Models that were never met may hold one draw's weight, or this share of a rare term's."""
_RARE = 1 / 64
"""The inclusion probability below which the neighbours meet a term more often than the draws."""
_MIN_CONCENTRATION = 1 / 64
"""Of a component's weight in few batches: see `_BatchSums.moments`."""
_MIN_WEIGHT = 1e-100


class _Entries(NamedTuple):
    """By entry: a model, a component, the entry's weight, and the exact moments there."""

    model: np.ndarray
    component: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def at(self, rows: np.ndarray) -> "_Entries":
        return _Entries(*(field[rows] for field in self))


def moments(
    neighbours: Neighbours,
    posterior: Posterior,
    fitted: ModelMoments,
    draws: np.ndarray,
    batches: int,
    sets: Models,
    noise: float,
) -> CoefficientMoments:
    """Draw i is the `fitted` model at `draws[i]`, and is in batch i mod `batches`.

    `sets` are those of nearly collinear terms, and `noise` is E[σ²].
    """
    fitter, models = neighbours.fitter, fitted.models
    components = _Components(fitter.problem, posterior)
    stratum = _CollinearStratum(fitter, components, models[draws], sets)
    near = _NeighbourTerms(neighbours, components, models, draws, batches, stratum)
    batches = near.batches

    entries = components.entries(
        fitted, *holding(fitter.problem, models, components.source).nonzero()
    )
    entries.weight[:] = (1 - near.share(entries)) / len(draws)
    proposed = stratum.proposal_counts(models, entries)
    entries.weight[proposed > 0] = 1 / (len(draws) + proposed[proposed > 0])
    sums = _BatchSums(components, entries, batches)
    for batch, only in enumerate(np.eye(batches)):
        repeats = np.bincount(draws[batch::batches], minlength=len(models))
        own = entries.at(np.flatnonzero(repeats[entries.model]))
        sums.add(own._replace(weight=own.weight * repeats[own.model]), 0, only[None])
    for more, repeats in near.entries():
        sums.add(more, more.model, repeats)

    unseen = np.flatnonzero(sums.is_empty[: components.partial])
    if len(unseen):
        log_probability = fitter.scores_of(fitted) - posterior.log_normalizer
        pool = TopAndDraws(models, draws, 0, log_probability)
        sums.replace(_inserted(fitter, pool, components, unseen))
    seen = np.bincount(draws, minlength=len(models))[entries.model] / len(draws)
    frequency = np.bincount(entries.component, seen, len(components.source))
    for more, base in stratum.entries(frequency):
        kept = np.flatnonzero(~np.isin(more.component, unseen))
        sums.add(more.at(kept), base[kept] % batches, np.eye(batches))
    return components.combined(sums, frequency, len(draws), noise)


def _inserted(
    fitter: ModelFitter, pool: TopAndDraws, components: "_Components", unseen: np.ndarray
) -> _Entries:
    """Entries for components that no draw or neighbour holds. The weights of each add up to 1."""
    terms, count = components.term[unseen], components.partial
    strata, fitted = insert_terms(
        fitter, components.posterior, pool, np.unique(terms), fitter.moments
    )
    of_term = csr_array((np.ones(len(unseen)), (terms, unseen)), (fitter.problem.p, count))
    at, component = of_term[strata.term].nonzero()
    entries = components.entries(fitted, strata.model[at], component)
    return entries._replace(weight=strata.hajek_weights()[at])


class _Components:
    """The linear combinations aᵀβ that are averaged, with their vectors a as the rows of `vectors`.

    The first `partial` ones are each one `term`'s part in one `coefficient`. The others are the
    `whole` coefficients that are in every model, or that several terms add to.
    """

    def __init__(self, problem: Problem, posterior: Posterior) -> None:
        self.problem, self.posterior, self.units = problem, posterior, rescaling(problem)
        source, slope = problem.reported.source, self.units.slope
        optional = np.flatnonzero(source != ALWAYS)
        cells = slope[optional].tocoo()
        keys = optional[cells.row] * problem.p + problem.owners[cells.col]
        keys, component = np.unique(keys, return_inverse=True)
        self.partial, (self.coefficient, self.term) = len(keys), np.divmod(keys, problem.p)
        by_term = csr_array((cells.data, (component, cells.col)), (len(keys), slope.shape[1]))
        self.whole = np.flatnonzero(np.bincount(self.coefficient, minlength=len(source)) != 1)
        self.source = np.append(self.term, source[self.whole])
        self.inclusion = np.append(posterior.inclusion[self.term], np.ones(len(self.whole)))
        self.vectors = sparse.vstack([by_term, slope[self.whole]], "csr")

    def entries(self, fitted: ModelMoments, model: np.ndarray, component: np.ndarray) -> _Entries:
        """With weights of 1."""
        moments = fitted.along(self.vectors, model, component)
        return _Entries(model, component, np.ones(len(model)), *moments)

    def undrawn(self, frequency: np.ndarray) -> csr_array:
        """(p, whole) flags for the terms that add to a whole coefficient, and are in no draw."""
        lacking = np.isin(self.coefficient, self.whole) & (frequency[: self.partial] == 0)
        places = self.term[lacking], np.searchsorted(self.whole, self.coefficient[lacking])
        return csr_array((np.ones(lacking.sum()), places), (self.problem.p, len(self.whole)))

    def combined(
        self, sums: "_BatchSums", frequency: np.ndarray, draws: int, noise: float
    ) -> CoefficientMoments:
        """The coefficients' moments. `frequency` is each component's share of the `draws`."""
        problem, posterior, partial = self.problem, self.posterior, self.partial
        reported, size = problem.reported, len(problem.reported.names)
        at_most = np.minimum(reported.sets.sum(posterior.inclusion), 1)
        inclusion = reported.inclusion(posterior.inclusion, at_most)
        inclusion_se = reported.inclusion(posterior.inclusion_se, 0 * at_most, always=0)
        enough = np.flatnonzero(frequency[partial:] * draws >= min(_ENOUGH_DRAWS, draws) - 0.5)
        whole, at = self.whole[enough], partial + enough
        of_set = reported.source[whole] >= problem.p
        sets = reported.sets[reported.source[whole[of_set]] - problem.p]
        at_least = np.append(posterior.inclusion, 0)[sets.positions].max(axis=1, initial=0)
        inclusion[whole[of_set]] = frequency[at[of_set]].clip(at_least, inclusion[whole[of_set]])
        inclusion_se[whole[of_set]] = sums.weight_se()[at[of_set]]

        # A coefficient is a mixture of its components, as if no two of them came together. A whole
        # one still lacks those that are in no draw, and the next draw could have had them.
        within_whole = np.isin(self.coefficient, whole)
        separate = np.flatnonzero(~within_whole | (frequency[:partial] == 0))
        unseen_se = np.sqrt(self.inclusion[:partial] / draws)
        partial_se = np.where(within_whole, unseen_se, posterior.inclusion_se[self.term])
        used, row = np.append(separate, at), np.append(self.coefficient[separate], whole)
        mass = np.append(self.inclusion[separate], inclusion[whole])
        mass_se = np.append(partial_se[separate], inclusion_se[whole])

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(row, values, size)

        centre, centre_se, spread = (each[used] for each in sums.moments())
        known = total(~np.isnan(centre)) > 0
        centre, centre_se, spread = np.nan_to_num([centre, centre_se, spread])
        share = np.divide(mass, inclusion[row], np.ones(len(mass)), where=inclusion[row] > 0)
        centre_se = np.hypot(centre_se, spread**0.5 / np.maximum(draws * mass, 1 / _UNSEEN_SHARE))
        mean = total(share * centre)
        variance = total(share * (spread + (centre - mean[row]) ** 2))
        variance += np.maximum(1 - total(share), 0) * mean**2 + noise * self.units.fixed_leverage
        mean_se = total((mass * centre_se) ** 2 + (mass_se * centre) ** 2) ** 0.5
        mean += self.units.offset
        return CoefficientMoments.from_conditional(inclusion, mean, variance, mean_se, known)


class _CollinearStratum:
    """The multiple importance sampling of `collinear`, for the `draws`.

    A set is dropped if more draws hold it than it could be added to. The models that hold a set
    are in the stratum of each of its terms, with two exceptions. A set of one term doesn't inflate
    that term's variance. And where a term is rare and the other terms of the set are all likely,
    the neighbours of the draws hold the set, under a cap too.

    strata   (sets, partial) flags for the components that take each set's proposals
    term     the term of each stratum, and `others` the other terms of its set
    """

    def __init__(
        self, fitter: ModelFitter, components: _Components, draws: Models, sets: Models
    ) -> None:
        self.fitter, self.components, self.draws = fitter, components, draws
        p, inclusion = fitter.problem.p, components.posterior.inclusion
        counts = collinear.allocation(fitter, sets, inclusion, draws)
        sets, counts = sets[counts > 0], counts[counts > 0]
        seen = np.bincount(subsets_within(draws, sets, p)[1], minlength=len(sets))
        self.sets, self.counts = sets[seen < counts], counts[seen < counts]
        own, term = indicators(self.sets, p).nonzero()
        others = edited(self.sets[own], term)
        kept = (inclusion[term] >= _RARE) | (others.sum(inclusion < UNLIKELY) > 0)
        kept &= self.sets.sizes[own] > 1
        self.others, self.term = others[kept], term[kept]
        by_term = csr_array((np.ones(kept.sum()), (own[kept], self.term)), (len(self.sets), p))
        self.strata = by_term[:, components.term]

    def covered(self, bases: Models) -> tuple[np.ndarray, np.ndarray]:
        """Each base and term that together make a model of that term's stratum."""
        base, at = subsets_within(bases, self.others, self.fitter.problem.p)
        return base, self.term[at]

    def proposal_counts(self, models: Models, entries: _Entries) -> np.ndarray:
        """Σ N_S/P(S | R) for each entry: the denominator of the balance heuristic, less N.

        The sum is over the sets within the entry's model whose proposals its component takes.
        """
        model, at = subsets_within(models, self.sets, self.fitter.problem.p)
        if not len(model):
            return np.zeros(len(entries.model))
        logs = collinear.log_conditional(self.fitter, models[model], self.sets[at])
        each = self.counts[at] * np.exp(np.minimum(-logs, 600))
        by_set = csr_array((each, (model, at)), (len(models), len(self.sets)))
        total = by_set.sum(axis=1)[entries.model]
        if (partial := entries.component < self.components.partial).any():
            total[partial] = (by_set @ self.strata)[
                entries.model[partial], entries.component[partial]
            ]
        return np.asarray(total)

    def entries(self, frequency: np.ndarray) -> Iterator[tuple[_Entries, np.ndarray]]:
        """The proposals' entries, if there are any, with the draw that each was made from.

        A whole coefficient leaves out the models with a component of it that has no `frequency`
        in the draws, since `_Components.combined` adds those components.
        """
        problem, components = self.fitter.problem, self.components
        made, own, base = collinear.proposals(self.fitter, self.sets, self.counts, self.draws)
        if not len(made):
            return
        whole = holding(problem, made, components.source[components.partial :])
        whole = whole > indicators(made, problem.p) @ components.undrawn(frequency)
        at, component = sparse.hstack([self.strata[own], whole], "csr").nonzero()
        if len(at):
            used, at_used = np.unique(at, return_inverse=True)
            models, which = distinct(made[used])
            entries = components.entries(self.fitter.moments(models), which[at_used], component)
            entries.weight[:] /= len(self.draws) + self.proposal_counts(models, entries)
            yield entries, base[at]


class _NeighbourTerms:
    """The neighbours of the first draws, for the components of rare terms.

    batches  as many as the visited draws and the memory allow: a divisor of those given
    visited  the first draws, as positions among the models
    ratio    all the draws over the visited ones
    rare     the components whose terms the neighbours meet more often than the draws do
    """

    def __init__(
        self,
        neighbours: Neighbours,
        components: _Components,
        models: Models,
        draws: np.ndarray,
        batches: int,
        stratum: _CollinearStratum,
    ) -> None:
        self.neighbours, self.components, self.stratum = neighbours, components, stratum
        _, owner = np.unique(components.term, return_inverse=True)
        self._owner = np.append(owner, len(owner) + np.arange(len(components.whole)))
        self._has_wide_terms = bool(np.bincount(owner).max(initial=0) > 1)
        first = models[draws[:_MAX_VISITED]]
        affordable = int(_NEIGHBOUR_FLOPS / neighbours.flops(first))
        affordable = min(max(affordable, _MIN_VISITED), len(first))
        most = min(batches, affordable, max(_MAX_SUMS // len(components.source), _MIN_VISITED))
        self.batches = max(count for count in range(1, most + 1) if batches % count == 0)
        inclusion, count = components.inclusion[: components.partial], affordable
        firsts = np.append(first_occurrences(draws), len(draws))
        if (len(draws) * inclusion < affordable).any():
            count = firsts[min(affordable, len(firsts) - 1)]
        self.visited = draws[: count - count % self.batches]
        self.ratio = len(draws) / len(self.visited)
        self.rare = np.flatnonzero(self.ratio * inclusion < 1)
        self._moments = neighbours.moments(
            components.vectors[self.rare], components.term[self.rare]
        )
        self._distinct = draws[firsts[firsts < len(self.visited) * bool(len(self.rare))]]
        self._models = models[self._distinct]
        self._usual_evidence = self._mean_evidence(self._models[:_PILOT])

    def share(self, entries: _Entries) -> np.ndarray:
        """The neighbours' share h. A model with unusual evidence for a term is likelier than it."""
        surprise = np.clip(
            self._evidence(entries) - self._usual_evidence[entries.component], 0, 700
        )
        probability = self.components.inclusion[entries.component] * np.exp(surprise)
        return np.maximum(1 - self.ratio * np.minimum(probability, 1), 0)

    def entries(self) -> Iterator[tuple[_Entries, np.ndarray]]:
        """Entries whose `model` is a base, with (bases, batches) counts of the bases' draws."""
        order = np.argsort(self._distinct)
        repeats = np.zeros((len(order), self.batches))
        if len(order):
            row = order[np.searchsorted(self._distinct, self.visited, sorter=order)]
            np.add.at(repeats, (row, np.arange(len(row)) % self.batches), 1)
        for entries, draw in self._around(self._models):
            entries.weight[:] *= self.share(entries) / len(self.visited)
            yield entries, repeats[draw]

    def _around(self, draws: Models) -> Iterator[tuple[_Entries, np.ndarray]]:
        terms = self.components.term[self.rare]
        least = _NEGLIGIBLE_SHARE * self.components.inclusion[self.rare]
        for draw, flips, share in self.neighbours.around(draws):
            if len(self.stratum.term):
                share[self.stratum.covered(flips.bases)] = 0
            base, rare = np.divmod(np.flatnonzero(share[:, terms] > least), len(terms))
            if len(base):
                moments = self._moments(flips, base, rare)
                yield _Entries(base, self.rare[rare], share[base, terms[rare]], *moments), draw

    def _mean_evidence(self, pilot: Models) -> np.ndarray:
        """By component, the evidence that its term typically has where it is added."""
        weight, total = np.zeros((2, len(self.components.source)))
        for entries, _ in self._around(pilot):
            evidence = entries.weight * self._evidence(entries)
            weight += np.bincount(entries.component, entries.weight, len(weight))
            total += np.bincount(entries.component, evidence, len(weight))
        return np.divide(total, weight, np.full(len(weight), np.inf), where=weight > 0)

    def _evidence(self, entries: _Entries) -> np.ndarray:
        """Roughly the log likelihood ratio for each entry's term, from its t statistics."""
        df = self.neighbours.problem.residual_df
        squares = entries.mean**2 / np.maximum(entries.variance, 1e-300)
        if self._has_wide_terms:
            keys = entries.model * np.int64(len(self._owner)) + self._owner[entries.component]
            _, same = np.unique(keys, return_inverse=True)
            squares = np.bincount(same, squares)[same]
        return np.asarray(df / 2 * np.log1p(squares / df))


class _BatchSums:
    """By batch and component, sums of weights and of weighted deviations from a rough `centre`.

    Weights are in units of the component's inclusion probability, which can be minute.
    """

    def __init__(self, components: _Components, entries: _Entries, batches: int) -> None:
        size = len(components.source)
        seen = np.maximum(np.bincount(entries.component, minlength=size), 1)
        self.centre = np.bincount(entries.component, entries.mean, size) / seen
        self.unit, self.second = np.maximum(components.inclusion, _MIN_WEIGHT), np.zeros(size)
        self.weight, self.first = np.zeros((2, batches, size))

    @property
    def is_empty(self) -> np.ndarray:
        return np.asarray(self.weight.sum(axis=0) <= _MIN_WEIGHT)

    def add(self, entries: _Entries, row: np.ndarray | int, repeats: np.ndarray) -> None:
        """Entry i goes `repeats[row[i], b]` times into batch b."""
        size, used = len(self.unit), np.flatnonzero(repeats.any(axis=0))
        weight, cell = entries.weight / self.unit[entries.component], row * size + entries.component
        deviation = entries.mean - self.centre[entries.component]

        def by_row(values: np.ndarray) -> np.ndarray:
            return np.bincount(cell, values, len(repeats) * size).reshape(-1, size)

        self.weight[used] += repeats.T[used] @ by_row(weight)
        self.first[used] += repeats.T[used] @ by_row(weight * deviation)
        self.second += repeats.sum(axis=1) @ by_row(weight * (entries.variance + deviation**2))

    def replace(self, entries: _Entries) -> None:
        """Gives their components these entries as one batch, and so an error as large as the sd."""
        (_, at, weight, mean, variance), size = entries, len(self.unit)
        self.centre[at] = np.bincount(at, weight * mean, size)[at]
        squares = weight * (variance + (mean - self.centre[at]) ** 2)
        self.second[at], self.weight[0, at] = np.bincount(at, squares, size)[at], 1

    def weight_se(self) -> np.ndarray:
        """The standard error of each component's total weight, as a probability."""
        return self.unit * _se_of_sum(self.weight - self.weight.mean(axis=0))

    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each component's mean, its standard error and its variance; NaN without weight."""
        total = np.where(self.is_empty, np.nan, self.weight.sum(axis=0))
        shift = self.first.sum(axis=0) / total
        variance = np.maximum(self.second / total - shift**2, 0)
        se = _se_of_sum(self.first - shift * self.weight) / total
        # Where one or two batches have all the weight, their spread says little. The concentration
        # is Herfindahl's index, normalised to go from 0 for equal weights to 1 for a single batch.
        count, index = len(self.weight), ((self.weight / total) ** 2).sum(axis=0)
        concentration = 1 - (1 - index) * count / max(count - 1, 1)
        least = np.sqrt(variance) * np.maximum(concentration, _MIN_CONCENTRATION) ** 2
        return self.centre + shift, np.hypot(se, least), variance


def _se_of_sum(deviations: np.ndarray) -> np.ndarray:
    """The standard error of a sum over batches, from their deviations (batches, components).

    It is the sd of Student's distribution, so that two errors cover about 95% with few batches too.
    """
    count = len(deviations)
    return np.asarray(np.linalg.norm(deviations, axis=0) * (count / max(count - 3, 1)) ** 0.5)
