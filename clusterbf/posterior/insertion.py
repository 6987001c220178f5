"""A sample of the models that hold an unlikely term, made by adding it to posterior draws.

The term enters a *base*, which is a top model or a draw, with the main effects that heredity asks
for. Its rivals in an exclusive set leave. If the model is then too large, one of its least
probable terms leaves as well, which makes the insertion a *swap*.

A model γ is sampled with the probability q = 1 − exp(−λ), where λ is the expected number of draws
that are γ or lead to it. Without a swap, λ follows exactly from the probabilities of the smaller
models that lead to γ; with one, it is approximate. As π(γ) is exact, that gives the
Horvitz-Thompson weights of `sample.Strata`.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Protocol, TypeVar

import numpy as np

from clusterbf.models import ABSENT, Models
from clusterbf.posterior.fitter import ModelFitter
from clusterbf.posterior.model_sets import blanked, distinct, edited, first_occurrences
from clusterbf.posterior.records import Posterior
from clusterbf.posterior.sample import ModelSample, Strata, TopAndDraws, log_remainder
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.least_squares import MAX_GRAM_COLUMNS

_WORK_BUDGET, _WORK_PER_MODEL = 7e6, 100
"""The default budget of Σ (columns² + work per model), over the models that are made."""
_MIN_BASES, _MAX_BASES = 2, 8192
_SWAP_CANDIDATES = 4
"""So many of a model's least probable terms take turns to leave."""
_COVERAGE_ERROR = 0.2
"""A sample covers a term if it has that term's inclusion probability to within this share."""


class _Fitted(Protocol):
    @property
    def log_bayes_factor(self) -> np.ndarray: ...


Fitted = TypeVar("Fitted", bound=_Fitted)


def is_covered(
    sample: ModelSample, held: np.ndarray, probability: np.ndarray, draws: int
) -> np.ndarray:
    """Flags the events for which the sample is as good as so many draws given the event.

    `held` (models, events) flags the models of each event, and `probability` has the true ones.
    """
    mass, variance = sample.weights @ held, sample.variance @ held
    close = np.abs(mass - probability) < _COVERAGE_ERROR * probability
    return np.asarray(close & (mass**2 >= draws * variance))


def resampled(
    fitter: ModelFitter,
    posterior: Posterior,
    sample: ModelSample,
    count: int,
    rng: np.random.Generator,
) -> TopAndDraws:
    """So many draws from a weighted sample, to serve as bases."""
    draws = sample.models[rng.choice(len(sample), count, p=sample.weights)]
    return TopAndDraws.of(draws[:0], draws, lambda m: fitter.scores(m) - posterior.log_normalizer)


def insert_terms(
    fitter: ModelFitter,
    posterior: Posterior,
    pool: TopAndDraws,
    terms: np.ndarray,
    fit: Callable[[Models], Fitted],
    per_term: int | None = None,
    double_swaps: bool = False,
) -> tuple[Strata, Fitted]:
    """For each of these ascending terms, the pool's models that hold it and those made for it.

    `fit` is called once, on the strata's models, and what it gives is returned with them. About
    `per_term` models are made for a term, or by default as many as a fixed budget allows.

    With `double_swaps`, a second term leaves in turn too. Models that a full one outweighs can
    matter once the new term rules that one out. Without them, their mass shows as `unexplained`.
    """
    entries = _EntrySets(fitter, terms, double_swaps)
    bases, top_count, log_draws = _choose_bases(pool, entries, per_term)
    rows = pool.models.positions[bases].astype(np.int32)
    term, base = np.repeat(terms, len(bases)), np.tile(np.arange(len(bases)), len(terms))
    lacking = ~(rows[base] == term[:, None]).any(axis=1)
    term, base = term[lacking], base[lacking]
    origin, made, swap_share = _add(entries, term, rows[base], posterior.inclusion)
    kept = fitter.possible(made)
    term, base, swap_share = term[origin][kept], base[origin][kept], swap_share[kept]

    drawn = pool.strata(terms, fitter.problem.p)
    models, term = (
        Models.joined([made[kept], pool.models[drawn.model]]),
        np.append(term, drawn.term),
    )
    first, entry = _distinct_by_label(term, models)
    term, models, (of_made, of_drawn) = term[first], models[first], np.split(entry, [len(base)])
    larger, smaller = _remove(entries, term, models)
    kept = fitter.possible(smaller)
    every, which = distinct(Models.joined([models, smaller[kept], pool.models[:1]]))
    fitted = fit(every)
    logs = fitted.log_bayes_factor + fitter.model_prior.log_probability(every)
    log_probability, of_smaller = np.split(logs[which[:-1]] - posterior.log_normalizer, [len(term)])

    # The bases that a swap was made from stand for all that it could have been made from.
    log_rate, swap = np.full(len(term), -np.inf), swap_share < np.inf
    np.logaddexp.at(log_rate, of_made[swap], pool.log_probability[bases[base[swap]]])
    log_rate -= np.log(np.bincount(of_made[swap], swap_share[swap], len(term)).clip(1e-6, 1))
    np.logaddexp.at(log_rate, larger[kept], of_smaller)
    log_rate = np.logaddexp(log_rate + log_draws, log_probability + np.log(len(pool.draws)))
    log_rate[of_made[base < top_count]] = np.inf
    log_rate[of_drawn[pool.log_rate[drawn.model] == np.inf]] = np.inf
    remainder = log_remainder(log_probability, log_rate)
    return Strata(every, term, which[: len(term)], log_probability, remainder), fitted


def adjacent(
    fitter: ModelFitter, posterior: Posterior, models: Models, work: float
) -> tuple[Models, int]:
    """All that the first models become with one term added or dropped, and how many those were.

    Their number is as large as fits the `work`, in the units of the default budget.
    """
    p = fitter.problem.p
    entries = _EntrySets(fitter, np.arange(p))
    models = models[: 1 + int(work / entries.work_per_base(models[:256]))]
    held = models.flags(p)
    base, term = (~held).nonzero()
    _, larger, _ = _add(entries, term, models.positions[base].astype(np.int32), posterior.inclusion)
    base, term = held.nonzero()
    every = Models.joined([larger, _remove(entries, term, models[base])[1]])
    return every[fitter.possible(every)], len(models)


class _EntrySets:
    """For each of some terms, the sets that it may enter with: itself, and any of its margins."""

    def __init__(self, fitter: ModelFitter, terms: np.ndarray, double_swaps: bool = False) -> None:
        self.double_swaps = double_swaps
        self.problem, self.terms, self.cap = fitter.problem, terms, fitter.size_cap
        space = self.problem.space
        needs = [() if space.heredity == "none" else space.needs[j] for j in terms.tolist()]
        sets = [
            (term, *some)
            for term, need in zip(terms.tolist(), needs, strict=True)
            for size in range(len(need) + 1)
            for some in combinations(need, size)
        ]
        self.sets = Models.of(sets).positions.astype(np.int32)
        self.counts = np.zeros(space.p, int)
        self.counts[terms] = [2 ** len(need) for need in needs]

    def of(self, term: np.ndarray, largest_only: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """A row for each set of each of these terms: the term's position here, and the set."""
        counts = np.ones(len(term), int) if largest_only else self.counts[term]
        origin = np.repeat(np.arange(len(term)), counts)
        shift = self.counts.cumsum()[term] - counts.cumsum()
        return origin, self.sets[shift[origin] + np.arange(len(origin))]

    def models_per_base(self, bases: Models) -> float:
        """Roughly how many models all the terms make of one base like these."""
        full = float(np.mean(bases.sizes + self.sets.shape[1] > self.cap))
        return len(self.sets) * (1 + full * (_SWAP_CANDIDATES if self.double_swaps else 1))

    def work_per_base(self, bases: Models) -> float:
        """The work of fitting those models."""
        problem = self.problem
        widths = bases.sum(problem.widths) + problem.widths[self.terms].mean()
        rows = len(problem.regression.factor) * (len(problem.columns) > MAX_GRAM_COLUMNS)
        each = np.mean(widths * (widths + rows / 8) + _WORK_PER_MODEL)
        return self.models_per_base(bases) * float(each)


def _choose_bases(
    pool: TopAndDraws, entries: _EntrySets, per_term: int | None
) -> tuple[np.ndarray, int, float]:
    """Top models and then the first draws, by position in the pool; how many tops; log(draws)."""
    typical = pool.models[pool.draws[:256]]
    if per_term is None:
        wanted = _WORK_BUDGET / entries.work_per_base(typical)
    else:
        wanted = per_term * len(entries.terms) / entries.models_per_base(typical)
    count = int(np.clip(wanted, _MIN_BASES, _MAX_BASES))
    top = min(pool.top, count // 2)
    listed = np.append(pool.which[:top], pool.draws)
    firsts = np.append(first_occurrences(listed), len(listed))
    count = min(count, len(firsts) - 1)
    return listed[firsts[:count]], top, float(np.log(firsts[count] - top))


def _add(
    entries: _EntrySets, term: np.ndarray, bases: np.ndarray, inclusion: np.ndarray
) -> tuple[np.ndarray, Models, np.ndarray]:
    """Adds `term[i]` to the row of terms `bases[i]`, in every way.

    For each new model it gives that i, the model, and its *swap share*: roughly the base's share
    among all from which a swap makes the same model, or ∞ if no term had to leave.
    """
    problem, space = entries.problem, entries.problem.space
    origin, sets = entries.of(term, largest_only=space.strong)
    rows = edited(Models(bases[origin]), sets, sets).positions
    rows, share = _without_rivals(space, rows, sets, inclusion)
    done, removed = [(origin[:0], rows[:0], share[:0])], 0
    while len(rows):
        models = Models(rows)
        fits = models.sizes <= entries.cap
        fits &= models.sum(problem.widths) <= (space.binding_columns or np.inf)
        done.append((origin[fits], rows[fits], share[fits]))
        going_on = ~fits | (entries.double_swaps and removed == 1)
        origin, rows, sets, share = (each[going_on] for each in (origin, rows, sets, share))
        others, removed = blanked(rows, sets), removed + 1
        probability = np.where(others == ABSENT, np.inf, inclusion[others])
        least_first = np.argsort(probability, axis=1, kind="stable")[:, :_SWAP_CANDIDATES]
        row, turn = (np.take_along_axis(others, least_first, axis=1) != ABSENT).nonzero()
        origin, rows, sets, place = origin[row], rows[row], sets[row], least_first[row, turn]
        rows[np.arange(len(row)), place] = ABSENT
        outside = np.maximum(inclusion.sum() - Models(rows).sum(inclusion), 1e-12)
        share = np.minimum(share[row], 1) * np.minimum(
            removed * probability[row, place] / outside, 1
        )
        rows.sort(axis=1)
        first, _ = _distinct_by_label(origin, Models(rows))
        origin, rows, sets, share = (each[first] for each in (origin, rows, sets, share))
    origin, rows, share = (np.concatenate(each) for each in zip(*done, strict=True))
    first, _ = _distinct_by_label(origin, Models(rows))
    return origin[first], Models(rows[first]), share[first]


def _without_rivals(
    space: ModelSpace, rows: np.ndarray, sets: np.ndarray, inclusion: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Models less the rivals of their new `sets` and the products of those; and the swap shares."""
    if not (space.exclusive and len(rows)):
        return rows, np.full(len(rows), np.inf)
    entering, which = distinct(Models(sets))
    rivals = space.barred(entering.positions) & ~entering.flags(space.p)
    leaving = rivals[which[:, None], rows] & (rows != ABSENT)
    among_rivals = inclusion[rows] / np.maximum(rivals @ inclusion, 1e-300)[which, None]
    share, rows = np.where(leaving, among_rivals, 1).prod(axis=1), np.where(leaving, ABSENT, rows)
    swapped = np.flatnonzero(leaving.any(axis=1))
    if space.mains:
        others, needs = blanked(rows[swapped], sets[swapped]), Models.of([*space.needs, ()])
        wanted, held = needs.positions[others], Models(rows[swapped]).flags(space.p)
        met = (held[np.arange(len(held))[:, None, None], wanted] & (wanted != ABSENT)).sum(axis=2)
        orphans = met < (needs.sizes if space.strong else np.minimum(needs.sizes, 1))[others]
        share[swapped] *= np.where(orphans, inclusion[others], 1).prod(axis=1)
        rows[swapped] = np.where(orphans, ABSENT, rows[swapped])
    return np.sort(rows, axis=1), np.where(leaving.any(axis=1), share, np.inf)


def _remove(entries: _EntrySets, term: np.ndarray, models: Models) -> tuple[np.ndarray, Models]:
    """Every base to which adding `term[i]` gives model i without a swap: that i, and the base."""
    origin, sets = entries.of(term)
    smaller = edited(models[origin], sets)
    whole = models.sizes[origin] - smaller.sizes == Models(sets).sizes
    return origin[whole], smaller[whole]


def _distinct_by_label(label: np.ndarray, models: Models) -> tuple[np.ndarray, np.ndarray]:
    """The first position of each distinct (label, model), and which of those each position has."""
    keys = label.astype(np.int64) * len(models) + models.unique_inverse()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
