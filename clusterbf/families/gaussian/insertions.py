"""Models that hold an unlikely term, made by putting it into models that are at hand.

The term comes with the main effects that it needs, and their rivals leave. If there is then no
room, unlikely terms leave too.

A model is met with probability 1 − exp(−λ), where λ is the number of draws that are expected to be
it or to lead to it. Its own probability π is exact, and it stands for π/(exp(λ) − 1) more.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from clusterbf.families.gaussian.drawn import Drawn, Fitted
from clusterbf.models import ABSENT, Models
from clusterbf.posterior.estimate import Posterior
from clusterbf.posterior.rescaling import flags
from clusterbf.priors.models import ModelPrior
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.problem import Problem

_MOST_WORK, _WORK_OF_A_MODEL = 7e6, 100
"""Of Σ (columns² + that), over the models that are made."""
_FEWEST_BASES, _MOST_BASES = 2, 8192
_WAYS_OUT = 4
"""So many of a model's least probable terms take turns to make room."""


class Met(NamedTuple):
    """Each is a term and a model that holds it, with the logs of π and of what it stands for."""

    term: np.ndarray
    model: np.ndarray
    own: np.ndarray
    unmet: np.ndarray


class Pool(NamedTuple):
    """The `sure` top models and then the draws, with log π of each distinct model."""

    mixed: Drawn
    sure: int
    own: np.ndarray

    @property
    def draws(self) -> int:
        return len(self.mixed.which) - self.sure

    @property
    def log_rate(self) -> np.ndarray:
        """log λ of each distinct model."""
        rate = self.own + np.log(self.draws)
        rate[self.mixed.which[: self.sure]] = np.inf
        return np.asarray(rate)

    def met(self, terms: np.ndarray) -> Met:
        """The models that hold these terms."""
        model, at = flags(self.mixed.models, self.mixed.problem.p)[:, terms].nonzero()
        return Met(terms[at], model, self.own[model], stands_for(self.own, self.log_rate)[model])


def stands_for(own: np.ndarray, log_rate: np.ndarray) -> np.ndarray:
    """log π/(exp(λ) − 1)."""
    rate = np.exp(np.clip(log_rate, -30, 6))
    return np.asarray(own - np.where(log_rate < -30, log_rate, np.log(np.expm1(rate))))


def with_terms(
    pool: Pool, terms: np.ndarray, model_prior: ModelPrior, posterior: Posterior
) -> tuple[Fitted, Met]:
    """The pool's models that hold each of these terms, and those that are made for it."""
    mixed, problem = pool.mixed, pool.mixed.problem
    ways, rows = _Ways(problem, model_prior, terms), mixed.models.positions.astype(np.int32)
    bases, top, log_draws = _bases(pool, ways)
    term, base = np.repeat(terms, len(bases)), np.tile(np.arange(len(bases)), len(terms))
    lacking = ~(rows[bases][base] == term[:, None]).any(axis=1)
    term, base = term[lacking], base[lacking]
    origin, made, chance = _put_in(ways, term, rows[bases][base], posterior.inclusion)
    kept = allowed(problem, model_prior, made)
    term, base, chance = term[origin][kept], base[origin][kept], chance[kept]

    held = pool.met(terms)
    models = Models.joined([Models(made[kept]), mixed.models[held.model]])
    term = np.append(term, held.term)
    first, same = _distinct(term, models.positions)
    term, models, swapped, drawn = term[first], models[first], *np.split(same, [len(base)])
    larger, smaller = _taken_out(ways, term, models.positions)
    kept = allowed(problem, model_prior, smaller)
    larger, every = larger[kept], Models.joined([models, Models(smaller[kept])])
    if not len(every):
        return mixed, held

    _, first, which = np.unique(every.places(), return_index=True, return_inverse=True)
    fitted = Fitted(problem, mixed.prior, every[first])
    which = fitted.place[which]
    own = fitted.log_probability(model_prior, posterior)[which]
    own, before = np.split(own, [len(term)])

    # The bases that a swap was made from stand for all that it could have been made from.
    rate, swap = np.full(len(term), -np.inf), chance < np.inf
    np.logaddexp.at(rate, swapped[swap], pool.own[bases[base[swap]]])
    rate -= np.log(np.bincount(swapped[swap], chance[swap], len(term)).clip(1e-6, 1))
    np.logaddexp.at(rate, larger, before)
    rate = np.logaddexp(rate + log_draws, own + np.log(pool.draws))
    rate[swapped[base < top]] = rate[drawn[pool.log_rate[held.model] == np.inf]] = np.inf
    return fitted, Met(term, which[: len(term)], own, stands_for(own, rate))


def adjacent(
    problem: Problem, model_prior: ModelPrior, posterior: Posterior, models: Models, work: float
) -> tuple[Models, int]:
    """What the first models become with any term put in or taken out, and how many they are."""
    ways = _Ways(problem, model_prior, np.arange(problem.p))
    models = models[: 1 + int(work / ways.work(models[:256]))]
    rows = models.positions.astype(np.int32)
    held = models.flags(problem.p)
    base, term = (~held).nonzero()
    _, larger, _ = _put_in(ways, term, rows[base], posterior.inclusion)
    base, term = held.nonzero()
    _, smaller = _taken_out(ways, term, rows[base])
    every = Models.joined([Models(larger), Models(smaller)])
    return every[allowed(problem, model_prior, every.positions)], len(models)


class _Ways:
    """For each of some terms, the sets that it may enter with: itself and any that it needs."""

    def __init__(self, problem: Problem, model_prior: ModelPrior, terms: np.ndarray) -> None:
        self.problem, space = problem, problem.space
        self.cap = int(np.flatnonzero(np.isfinite(model_prior.by_size))[-1])
        needs = [() if space.heredity == "none" else space.needs[j] for j in terms.tolist()]
        sets = [
            (term, *some)
            for term, need in zip(terms.tolist(), needs, strict=True)
            for size in range(len(need) + 1)
            for some in combinations(need, size)
        ]
        self.sets = Models.of(sets).positions.astype(np.int32)
        self.counts = np.zeros(problem.p, int)
        self.counts[terms] = [2 ** len(need) for need in needs]

    def work(self, some: Models) -> float:
        """Of putting all the terms into one model like these."""
        problem = self.problem
        widths = some.sum(problem.widths) + problem.widths[self.counts > 0].mean()
        swaps = 1 + np.mean(some.sizes + self.sets.shape[1] > self.cap)
        rows = len(problem.regression.factor) * problem.regression.large
        each = np.mean(widths * (widths + rows / 8) + _WORK_OF_A_MODEL)
        return float(len(self.sets) * swaps * each)

    def each(self, term: np.ndarray, fullest: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """A row for each set of each of these: its place among them, and the set."""
        counts = np.ones(len(term), int) if fullest else self.counts[term]
        origin = np.repeat(np.arange(len(term)), counts)
        shift = self.counts.cumsum()[term] - counts.cumsum()
        return origin, self.sets[shift[origin] + np.arange(len(origin))]


def _bases(pool: Pool, ways: _Ways) -> tuple[np.ndarray, int, float]:
    """Some top models and then the first draws' models; how many tops, and log how many draws."""
    mixed = pool.mixed
    work = ways.work(mixed.models[mixed.which[pool.sure :][:256]])
    count = int(np.clip(_MOST_WORK / work, _FEWEST_BASES, _MOST_BASES))
    top = min(pool.sure, count // 2)
    listed = np.append(mixed.which[:top], mixed.which[pool.sure :])
    firsts = np.append(np.sort(np.unique(listed, return_index=True)[1]), len(listed))
    count = min(count, len(firsts) - 1)
    return listed[firsts[:count]], top, float(np.log(firsts[count] - top))


def _put_in(
    ways: _Ways, term: np.ndarray, bases: np.ndarray, inclusion: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each new model's place among the bases, its terms, and a chance: ∞ if no term left.

    That is roughly the share of the base among all from which a swap makes the same model.
    """
    problem, space = ways.problem, ways.problem.space
    origin, sets = ways.each(term, space.strong)
    rows = np.sort(np.hstack([without(bases[origin], sets), sets]), axis=1)
    rows, chance = _without_rivals(space, rows, sets, inclusion)
    left = 0
    done = [(origin[:0], rows[:0], chance[:0])]
    while len(rows):
        models = Models(rows)
        fits = models.sizes <= ways.cap
        fits &= models.sum(problem.widths) <= (space.binding_columns or np.inf)
        done.append((origin[fits], rows[fits], chance[fits]))
        origin, rows, sets, chance = (each[~fits] for each in (origin, rows, sets, chance))
        others, left = without(rows, sets), left + 1
        likely = np.where(others == ABSENT, np.inf, inclusion[others])
        order = np.argsort(likely, axis=1, kind="stable")[:, :_WAYS_OUT]
        row, way = (np.take_along_axis(others, order, axis=1) != ABSENT).nonzero()
        origin, rows, sets, place = origin[row], rows[row], sets[row], order[row, way]
        rows[np.arange(len(row)), place] = ABSENT
        outside = inclusion.sum() - Models(rows).sum(inclusion)
        share = likely[row, place] / np.maximum(outside, 1e-12)
        rows.sort(axis=1)
        first, _ = _distinct(origin, rows)
        chance = np.minimum(chance[row], 1) * np.minimum(left * share, 1)
        origin, rows, sets, chance = (each[first] for each in (origin, rows, sets, chance))
    origin, rows, chance = (np.concatenate(each) for each in zip(*done, strict=True))
    first, _ = _distinct(origin, rows)
    return origin[first], rows[first], chance[first]


def _without_rivals(
    space: ModelSpace, rows: np.ndarray, sets: np.ndarray, inclusion: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Models less the rivals of their new `sets`, and less what needs those; and their chances."""
    if not (space.exclusive and len(rows)):
        return rows, np.full(len(rows), np.inf)
    _, first, which = np.unique(Models(sets).places(), return_index=True, return_inverse=True)
    rivals = space.barred(sets[first]) & ~Models(sets[first]).flags(space.p)
    leaving = rivals[which[:, None], rows] & (rows != ABSENT)
    share = inclusion[rows] / np.maximum(rivals @ inclusion, 1e-300)[which, None]
    chance, rows = np.where(leaving, share, 1).prod(axis=1), np.where(leaving, ABSENT, rows)
    swapped = np.flatnonzero(leaving.any(axis=1))
    if space.mains:
        others, needs = without(rows[swapped], sets[swapped]), Models.of([*space.needs, ()])
        wanted, held = needs.positions[others], Models(rows[swapped]).flags(space.p)
        met = (held[np.arange(len(held))[:, None, None], wanted] & (wanted != ABSENT)).sum(axis=2)
        orphans = met < (needs.sizes if space.strong else np.minimum(needs.sizes, 1))[others]
        chance[swapped] *= np.where(orphans, inclusion[others], 1).prod(axis=1)
        rows[swapped] = np.where(orphans, ABSENT, rows[swapped])
    return np.sort(rows, axis=1), np.where(leaving.any(axis=1), chance, np.inf)


def _taken_out(ways: _Ways, term: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What leads to each model with no swap: the model's place, and the terms."""
    origin, sets = ways.each(term)
    smaller = np.sort(without(rows[origin], sets), axis=1)
    whole = Models(rows).sizes[origin] - Models(smaller).sizes == Models(sets).sizes
    return origin[whole], smaller[whole]


def without(rows: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Rows of terms, each with ABSENT in place of those in its own row of `sets`."""
    for column in sets.T:
        rows = np.where(rows == column[:, None], ABSENT, rows)
    return rows


def allowed(problem: Problem, model_prior: ModelPrior, rows: np.ndarray) -> np.ndarray:
    """Flags the rows of terms whose models have any prior probability."""
    models = Models(rows)
    return problem.space.allows(models) & (model_prior.log_probability(models) > -np.inf)


def _distinct(label: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each model with each label, and for all of them which of those it is."""
    keys = label.astype(np.int64) * len(rows) + Models(rows).places()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
