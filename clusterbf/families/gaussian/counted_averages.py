"""Coefficients from how often models were drawn, which needs no exact normaliser.

A term in few draws takes those moments from the neighbours of some draws as well. Each model that
holds the term counts for a part h among the neighbours and 1 − h among the draws, which is unbiased
for any h. Here h is 0 for a model that all the draws reach more often than those neighbours do.

Models that hold the term with others that are nearly collinear with it are a stratum of their own,
which the draws and the proposals of `collinear` estimate, without the neighbours. The intercept and
the other whole coefficients take the proposals of every set.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from clusterbf.families.gaussian import collinear, interpolation
from clusterbf.families.gaussian.additions import Base
from clusterbf.families.gaussian.drawn import ByCoefficient, Drawn, Fitted
from clusterbf.families.gaussian.insertions import Pool, with_terms, without
from clusterbf.families.gaussian.known_averages import UNLIKELY
from clusterbf.families.gaussian.mixture import shrunk
from clusterbf.families.gaussian.neighbours import Neighbours
from clusterbf.models import Models
from clusterbf.posterior.estimate import Posterior
from clusterbf.posterior.rescaling import flags, holding, rescaling
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.problem import Problem
from clusterbf.problem.reported import ALWAYS

_FEWEST_VISITED, _MOST_VISITED, _PILOT = 16, 256, 4
"""Distinct models whose neighbours are weighed."""
_MOST_WORK, _WORK_OF_A_FIT = 1.5e11, 2500
"""In floating-point operations of a matrix product."""
_MOST_SUMS = 1 << 21
"""By group and part."""
_NEGLIGIBLE = 1e-7
"""A neighbour's share, against its term's inclusion probability."""
_ENOUGH_DRAWS = 30
"""With fewer, a coefficient that several terms add to is put together from their parts."""
_UNSEEN = 0.01
"""Models that were not met may hold one draw's weight, or this share of a rare term's."""
_RARE = 1 / 64
"""The inclusion probability below which the neighbours meet a term more often than the draws."""
_LEAST = 1e-100


class Entries(NamedTuple):
    """Each is a part of a coefficient in a model: its weight, and its exact moments there."""

    model: np.ndarray
    part: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def at(self, rows: np.ndarray) -> "Entries":
        return Entries(*(field[rows] for field in self))


def moments(
    pool: Pool,
    count: int,
    sets: Models,
    model_prior: ModelPrior,
    posterior: Posterior,
    noise: float,
) -> ByCoefficient:
    """Draw i is in group i mod `count`, and the groups are independent. `noise` is E[σ²].

    `sets` are those of nearly collinear terms.
    """
    mixed, which = pool.mixed, pool.mixed.which[pool.sure :]
    parts = _Parts(mixed.problem, posterior)
    entries = parts.in_models(mixed)
    stratum = _Collinear(mixed, which, sets, model_prior, parts)
    near = _Near(mixed, which, model_prior, parts, count, stratum)
    entries.weight[:] = (1 - near.counted(entries)) / len(which)
    proposed = stratum.proposed(mixed.models, entries)
    entries.weight[proposed > 0] = 1 / (len(which) + proposed[proposed > 0])
    sums = _Sums(parts, entries, near.groups)
    for group in range(near.groups):
        repeats = np.bincount(which[group :: near.groups], minlength=len(mixed.models))
        own = entries.at(np.flatnonzero(repeats[entries.model]))
        sums.add(own._replace(weight=own.weight * repeats[own.model]), np.array([group]))
    for more, its_groups in near.entries():
        sums.add(more, its_groups)
    unseen = sums.without_weight()
    if len(unseen := unseen[unseen < len(parts.term)]):
        sums.fill(_put_in(pool, model_prior, parts, unseen))
    seen = np.bincount(which, minlength=len(mixed.models))[entries.model] / len(which)
    frequency = np.bincount(entries.part, seen, len(parts.source))
    for more, its_groups in stratum.entries(near.groups, frequency):
        sums.add(more.at(np.flatnonzero(~np.isin(more.part, unseen))), its_groups)
    return parts.combined(sums, frequency, len(which), noise)


def _put_in(pool: Pool, model_prior: ModelPrior, parts: "_Parts", unseen: np.ndarray) -> Entries:
    """For parts of terms that no neighbour holds. The weights of each add up to 1."""
    fitted, met = with_terms(pool, np.unique(parts.term[unseen]), model_prior, parts.posterior)
    of_term = csr_array(
        (unseen + 1, (parts.term[unseen], unseen)), (parts.problem.p, len(parts.term))
    )
    at, part = of_term[met.term].nonzero()
    logs, total = np.logaddexp(met.own, met.unmet)[at], np.full(len(parts.term), -np.inf)
    np.logaddexp.at(total, part, logs)
    found = fitted.moments(parts.by_term, met.model[at], part)
    return Entries(met.model[at], part, np.exp(logs - total[part]), *found)


class _Parts:
    """What is averaged: each term's part in each coefficient, and then the `whole` coefficients.

    Those are the ones that are in every model, or that several terms add to.
    """

    def __init__(self, problem: Problem, posterior: Posterior) -> None:
        self.problem, self.posterior, self.units = problem, posterior, rescaling(problem)
        source, slope = problem.reported.source, self.units.slope
        optional = np.flatnonzero(source != ALWAYS)
        cut = slope[optional].tocoo()
        keys = optional[cut.row] * problem.p + problem.owners[cut.col]
        keys, part = np.unique(keys, return_inverse=True)
        self.coefficient, self.term = np.divmod(keys, problem.p)
        self.by_term = csr_array((cut.data, (part, cut.col)), (len(keys), slope.shape[1]))
        self.whole = np.flatnonzero(np.bincount(self.coefficient, minlength=len(source)) != 1)
        self.source = np.append(self.term, source[self.whole])
        self.inclusion = np.append(posterior.inclusion[self.term], np.ones(len(self.whole)))
        self.rows = sparse.vstack([self.by_term, self.units.slope[self.whole]], "csr")

    def in_models(self, mixed: Fitted) -> Entries:
        model, part = holding(self.problem, mixed.models, self.source).nonzero()
        return Entries(model, part, np.ones(len(model)), *mixed.moments(self.rows, model, part))

    def undrawn(self, frequency: np.ndarray) -> csr_array:
        """Flags, by term and whole coefficient, the parts of it that are in no draw."""
        at = np.flatnonzero(
            np.isin(self.coefficient, self.whole) & (frequency[: len(self.term)] == 0)
        )
        places = self.term[at], np.searchsorted(self.whole, self.coefficient[at])
        return csr_array((np.ones(len(at)), places), (self.problem.p, len(self.whole)))

    def combined(
        self, sums: "_Sums", frequency: np.ndarray, draws: int, noise: float
    ) -> ByCoefficient:
        """`noise` is E[σ²]."""
        problem, errors, own = self.problem, self.posterior.errors, len(self.term)
        reported, size = problem.reported, len(problem.reported.names)
        members = flags(reported.sets, problem.p)
        by_term = (
            self.posterior.inclusion,
            np.zeros(problem.p) if errors is None else errors.inclusion,
        )
        inclusion = reported.inclusion(by_term[0], np.minimum(members @ by_term[0], 1))
        error = reported.inclusion(by_term[1], np.zeros(members.shape[0]), always=0)
        enough = np.flatnonzero(frequency[own:] * draws >= min(_ENOUGH_DRAWS, draws) - 0.5)
        whole, at = self.whole[enough], own + enough
        of_set = reported.source[whole] >= problem.p
        sets = reported.sets[reported.source[whole[of_set]] - problem.p]
        surest = np.append(by_term[0], 0)[sets.positions].max(axis=1, initial=0)
        inclusion[whole[of_set]] = np.clip(frequency[at[of_set]], surest, inclusion[whole[of_set]])
        error[whole[of_set]] = sums.weight_se()[at[of_set]]

        # A coefficient is a mixture of its parts, as if no two of them came together. A whole one
        # still lacks the parts that are in no draw, and the next draw could have had them.
        beside = np.isin(self.coefficient, whole)
        apart = np.flatnonzero(~beside | (frequency[:own] == 0))
        part_se = np.where(beside, np.sqrt(self.inclusion[:own] / draws), by_term[1][self.term])
        used, owner = np.append(apart, at), np.append(self.coefficient[apart], whole)
        mass = np.append(self.inclusion[apart], inclusion[whole])
        mass_se = np.append(part_se[apart], error[whole])
        centre, centre_se, spread = (each[used] for each in sums.moments())
        known = np.bincount(owner, ~np.isnan(centre), size) > 0
        centre, centre_se, spread = np.nan_to_num([centre, centre_se, spread])
        share = np.divide(mass, inclusion[owner], np.ones(len(mass)), where=inclusion[owner] > 0)
        centre_se = np.hypot(centre_se, np.sqrt(spread) / np.maximum(draws * mass, 1 / _UNSEEN))
        given = np.bincount(owner, share * centre, size)
        variance = np.bincount(owner, share * (spread + (centre - given[owner]) ** 2), size)
        variance += np.maximum(1 - np.bincount(owner, share, size), 0) * given**2
        variance += noise * (self.units.root**2).sum(axis=1)
        mean_se = np.bincount(owner, (mass * centre_se) ** 2 + (mass_se * centre) ** 2, size) ** 0.5
        overall = inclusion * (variance + (1 - inclusion) * given**2)
        given += self.units.offset
        mean_given, variance_given = np.where(known, [given, variance], np.nan)
        return inclusion * given, mean_se, overall, inclusion, mean_given, variance_given


class _Collinear:
    """The multiple importance sampling of `collinear`.

    A set is dropped if more draws hold it than it could be put into. The models that hold a set
    are in the stratum of each of its terms, with two exceptions. A set of one term doesn't inflate
    that term's variance. And where a term is rare and the other terms of the set are all likely,
    the neighbours of the draws hold the set, under a cap too.

    strata   flags, for each set, the terms' parts that take its proposals
    term     the term of each stratum, and `others` the other terms of its set
    """

    def __init__(
        self, mixed: Drawn, which: np.ndarray, sets: Models, model_prior: ModelPrior, parts: _Parts
    ) -> None:
        self.mixed, self.model_prior, self.parts = mixed, model_prior, parts
        self.drawn, p, inclusion = mixed.models[which], mixed.problem.p, parts.posterior.inclusion
        counts = collinear.allocation(mixed.problem, sets, inclusion, self.drawn)
        sets, counts = sets[counts > 0], counts[counts > 0]
        seen = np.bincount(collinear.contained(self.drawn, sets, p)[1], minlength=len(sets))
        self.sets, self.counts = sets[seen < counts], counts[seen < counts]
        own, term = flags(self.sets, p).nonzero()
        others = Models(without(self.sets.positions[own], term[:, None]))
        kept = (inclusion[term] >= _RARE) | (others.sum(inclusion < UNLIKELY) > 0)
        kept &= self.sets.sizes[own] > 1
        self.others, self.term = others[kept], term[kept]
        by_term = csr_array((np.ones(kept.sum()), (own[kept], self.term)), (len(self.sets), p))
        self.strata = by_term[:, parts.term]

    def covers(self, bases: Models, base: np.ndarray, term: np.ndarray) -> np.ndarray:
        """Whether each term, put into its own base, makes a model of its stratum."""
        if not len(self.term):
            return np.zeros(len(term), bool)
        p = np.int64(self.mixed.problem.p)
        model, at = collinear.contained(bases, self.others, int(p))
        return np.isin(base * p + term, model * p + self.term[at])

    def proposed(self, models: Models, entries: Entries) -> np.ndarray:
        """Σ N_S/P(S | R) for each entry: the denominator of the balance heuristic, less N.

        The sum is over the sets within the entry's model whose proposals its part takes.
        """
        problem = self.mixed.problem
        model, at = collinear.contained(models, self.sets, problem.p)
        if not len(model):
            return np.zeros(len(entries.part))
        given = problem, self.mixed.prior, self.model_prior, models[model], self.sets[at]
        each = self.counts[at] * np.exp(np.minimum(-collinear.log_conditional(*given), 600))
        by_set = csr_array((each, (model, at)), (len(models), len(self.sets)))
        total, own = by_set.sum(axis=1)[entries.model], entries.part < len(self.parts.term)
        if own.any():
            total[own] = (by_set @ self.strata)[entries.model[own], entries.part[own]]
        return np.asarray(total)

    def entries(self, groups: int, frequency: np.ndarray) -> Iterator[tuple[Entries, np.ndarray]]:
        """Those of the proposals, for each group of draws in turn.

        A whole coefficient leaves out the models with a part of it that has no `frequency` in the
        draws, since `_Parts.combined` adds those parts.
        """
        problem, parts = self.mixed.problem, self.parts
        made, own, base = collinear.proposals(
            problem, self.model_prior, self.sets, self.counts, self.drawn
        )
        if not len(made):
            return
        whole = holding(problem, made, parts.source[len(parts.term) :])
        whole = whole > flags(made, problem.p) @ parts.undrawn(frequency)
        at, part = sparse.hstack([self.strata[own], whole], "csr").nonzero()
        if not len(at):
            return
        _, first, same = np.unique(made.places()[at], return_index=True, return_inverse=True)
        fitted = Fitted(problem, self.mixed.prior, made[at[first]])
        model = fitted.place[same]
        entries = Entries(model, part, np.ones(len(at)), *fitted.moments(parts.rows, model, part))
        entries.weight[:] /= len(self.drawn) + self.proposed(fitted.models, entries)
        for group in range(groups):
            yield entries.at(np.flatnonzero(base[at] % groups == group)), np.array([group])


class _Near:
    """The neighbours of the first draws. Draw i is in group i mod `groups`."""

    def __init__(
        self,
        mixed: Drawn,
        which: np.ndarray,
        model_prior: ModelPrior,
        parts: _Parts,
        groups: int,
        stratum: _Collinear,
    ) -> None:
        problem, prior = mixed.problem, mixed.prior
        self.problem, self.prior, self.parts, self.stratum = problem, prior, parts, stratum
        self.neighbours = Neighbours(problem, prior, model_prior)
        _, owner = np.unique(parts.term, return_inverse=True)
        self._owner = np.append(owner, len(owner) + np.arange(len(parts.whole)))
        self._several = bool(np.bincount(owner).max(initial=0) > 1)
        affordable = self._affordable(mixed.models[which[:_MOST_VISITED]])
        most = min(groups, affordable, max(_MOST_SUMS // len(parts.source), _FEWEST_VISITED))
        self.groups = max(count for count in range(1, most + 1) if groups % count == 0)
        inclusion, visited = parts.inclusion[: len(parts.term)], affordable
        firsts = np.append(np.sort(np.unique(which, return_index=True)[1]), len(which))
        if (len(which) * inclusion < affordable).any():
            visited = firsts[min(affordable, len(firsts) - 1)]
        self.visited = which[: visited - visited % self.groups]
        self.ratio = len(which) / len(self.visited)
        self.rare = np.flatnonzero(self.ratio * inclusion < 1)
        self.rows, cells = parts.by_term[self.rare], self.neighbours.additions.cells
        self.squares = self.rows[:, cells.first].multiply(self.rows[:, cells.second]).tocsr()
        self._models = which[firsts[firsts < len(self.visited) * bool(len(self.rare))]]
        pilot = self._models[:_PILOT]
        self._bases = self.neighbours.additions.bases(mixed.models[np.append(pilot, self._models)])
        self.usual = self._usual(len(pilot))

    def _affordable(self, some: Models) -> int:
        """How many of these draws can have their neighbours weighed."""
        widths, regression = some.sum(self.problem.widths), self.problem.regression
        union = self.problem.widths[np.unique(flags(some, self.problem.p).indices)].sum()
        shared = min(widths.mean(), 2 * union / len(some)) + 1
        passes = self.neighbours.passes(some.sizes, widths)
        per_cell = _WORK_OF_A_FIT * (passes + 1) + 2 * widths**2 + 100 * widths
        cells = len(self.neighbours.additions.cells.owners)
        work = 2 * shared * regression.factor.size + per_cell.mean() * cells
        return min(max(int(_MOST_WORK / work), _FEWEST_VISITED), len(some))

    def _usual(self, draws: int) -> np.ndarray:
        """The evidence that a term typically has where it is added."""
        weight, total = np.zeros((2, len(self.parts.source)))
        for base in islice(self._bases, draws):
            for entries in self._around(base):
                weight += np.bincount(entries.part, entries.weight, len(weight))
                total += np.bincount(
                    entries.part, entries.weight * self._evidence(entries), len(weight)
                )
        return np.divide(total, weight, np.full(len(weight), np.inf), where=weight > 0)

    def _evidence(self, entries: Entries) -> np.ndarray:
        """Roughly the log likelihood ratio for each entry's term, from its parts' t statistics."""
        squares = entries.mean**2 / np.maximum(entries.variance, 1e-300)
        if self._several:
            keys = entries.model * np.int64(len(self._owner)) + self._owner[entries.part]
            _, same = np.unique(keys, return_inverse=True)
            squares = np.bincount(same, squares)[same]
        return np.asarray(
            self.problem.residual_df / 2 * np.log1p(squares / self.problem.residual_df)
        )

    def counted(self, entries: Entries) -> np.ndarray:
        """h. A model with unusual evidence for a term is likelier than the term is."""
        surprise = np.clip(self._evidence(entries) - self.usual[entries.part], 0, 700)
        likely = self.parts.inclusion[entries.part] * np.exp(surprise)
        return np.maximum(1 - self.ratio * np.minimum(likely, 1), 0)

    def entries(self) -> Iterator[tuple[Entries, np.ndarray]]:
        """With the group of each draw that they belong to."""
        for model, base in zip(self._models, self._bases, strict=True):
            for entries in self._around(base):
                entries.weight[:] *= self.counted(entries) / len(self.visited)
                yield entries, np.flatnonzero(self.visited == model) % self.groups

    def _around(self, base: Base) -> Iterator[Entries]:
        terms, least = self.parts.term[self.rare], _NEGLIGIBLE * self.parts.inclusion[self.rare]
        for bases, fits, effective, share in self.neighbours.around(base):
            model, rare = (share[:, terms] > least).nonzero()
            outside = ~self.stratum.covers(bases, model, terms[rare])
            model, rare = model[outside], rare[outside]
            if len(model):
                at = model * self.problem.p + terms[rare]
                q = fits.q.take(at)
                u = interpolation.shrinkage(self.prior, fits.rank.take(at), q, effective.take(at))
                t, variance_u, within, _ = shrunk(self.problem, q, *u)
                estimate = (self.rows @ fits.estimate.T)[rare, model]
                variance = within * (self.squares @ fits.inverse.T)[rare, model]
                variance += variance_u * estimate**2
                yield Entries(model, self.rare[rare], share.take(at), t * estimate, variance)


class _Sums:
    """Weighted means by part, with errors from the spread between groups."""

    def __init__(self, parts: _Parts, entries: Entries, groups: int) -> None:
        size = len(parts.source)
        seen = np.maximum(np.bincount(entries.part, minlength=size), 1)
        self.centre = np.bincount(entries.part, entries.mean, size) / seen
        self.unit, self.second = np.maximum(parts.inclusion, _LEAST), np.zeros(size)
        self.weight, self.first = np.zeros((2, groups, size))

    def add(self, entries: Entries, groups: np.ndarray) -> None:
        """To each of these groups, as often as it is listed."""
        weight, size = entries.weight / self.unit[entries.part], len(self.unit)
        apart = entries.mean - self.centre[entries.part]
        groups, repeats = np.unique(groups, return_counts=True)
        self.weight[groups] += np.outer(repeats, np.bincount(entries.part, weight, size))
        self.first[groups] += np.outer(repeats, np.bincount(entries.part, weight * apart, size))
        squares = repeats.sum() * weight * (entries.variance + apart**2)
        self.second += np.bincount(entries.part, squares, size)

    def without_weight(self) -> np.ndarray:
        return np.flatnonzero(self.weight.sum(axis=0) <= _LEAST)

    def fill(self, entries: Entries) -> None:
        """Gives their parts these entries as one group, and so an error as large as the sd."""
        (_, part, weight, mean, variance), size = entries, len(self.unit)
        self.centre[part] = np.bincount(part, weight * mean, size)[part]
        squares = weight * (variance + (mean - self.centre[part]) ** 2)
        self.second[part], self.weight[0, part] = np.bincount(part, squares, size)[part], 1

    def weight_se(self) -> np.ndarray:
        return self.unit * self._se(self.weight - self.weight.mean(axis=0))

    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, its error and the variance; NaN for a part without weight."""
        total = self.weight.sum(axis=0)
        total[total <= _LEAST] = np.nan
        shift = self.first.sum(axis=0) / total
        variance = np.maximum(self.second / total - shift**2, 0)
        se = self._se(self.first - shift * self.weight) / total
        # Where one or two groups have all the weight, their spread says little.
        least = np.sqrt(variance) * (np.linalg.norm(self.weight, axis=0) / total) ** 4
        return self.centre + shift, np.hypot(se, least), variance

    @staticmethod
    def _se(apart: np.ndarray) -> np.ndarray:
        """Of a sum over the groups."""
        return np.asarray(
            np.linalg.norm(apart, axis=0) * (len(apart) / max(len(apart) - 1, 1)) ** 0.5
        )
