"""Which moves the chains try, and how often.

Single flips can't cross a valley: between near copies or rivals, into a pair that matters only
together, or to a far mode. So sets of terms flip together too. Many are tried in the warm-up, and
those that succeed where their terms' own flips don't are kept.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from clusterbf.engines.mcmc.state import Scan
from clusterbf.engines.mcmc.terms import columns_of, leading, rivals_of, with_mains
from clusterbf.models import Models
from clusterbf.problem.problem import Problem

ALL_ACTIVE = 256
"""Up to so many columns, a scan has every term."""
_FEWEST_ACTIVE, _MOST_ACTIVE = 64, 2048
_MOST_PAIRS, _MOST_SETS, _MOST_MODES = 1024, 256, 48
_RAREST_FLIP, _RAREST_SET = 3, 5
_WIDEST_SET, _MOST_CROSSING = 48, 384
_MOST_RIVALS = 24
_LEAST_FLOW = 1e-7
_FLIP, _MADE, _SET = 10, 100, 50
"""Nominal nanoseconds: to weigh a flip, to make one, and to weigh a pair."""


def trial_scan(
    problem: Problem, active: np.ndarray, partners: int, sets: Models | None = None
) -> Scan:
    """With each term and its most correlated `partners` in pairs, and products with their mains."""
    columns = columns_of(problem, active)
    unit, owners = problem.regression.factor[:, columns], problem.owners[columns]
    alike = np.abs(unit.T @ unit).astype(np.float32) * (owners[:, None] != owners)
    closest = np.argsort(-alike, axis=1, kind="stable")[:, :partners]
    first, second = np.repeat(np.arange(len(columns)), closest.shape[1]), closest.ravel()
    order = leading(alike[first, second], 2 * _MOST_PAIRS)
    order = order[alike[first, second][order] > 0.1]
    listed = np.column_stack([owners[first[order]], owners[second[order]]]).tolist()
    for term in active.tolist():
        need = problem.space.needs[term]
        listed += [[term, main] for main in need] + [[term, *need]] * (len(need) > 1)
    listed += islice(_swaps(problem, active), 2 * _MOST_PAIRS)
    listed += islice(_double_swaps(problem, active), _MOST_SETS)
    every = distinct(Models.joined([Models.of(listed), sets or Models.of([])]))
    chance = np.full(problem.p, 1e-3 / problem.p)
    chance[active] += 1 / len(active)
    return Scan(
        active, every, np.zeros(len(active) + len(every), np.int64), chance / chance.sum(), 4.0
    )


def _swaps(problem: Problem, active: np.ndarray) -> Iterator[list[int]]:
    """Pairs of rivals, those that are neighbours in a set first, so that all are linked.

    A main effect also swaps together with a product, and with its rival's like product.
    """
    present, needs = set(active.tolist()), problem.space.needs
    sets = [[term for term in each if term in present] for each in problem.space.exclusive]
    products = {frozenset(needs[term]): term for term in sorted(present) if needs[term]}
    for step in range(1, max(map(len, sets), default=0)):
        for one, other in (pair for each in sets for pair in zip(each, each[step:], strict=False)):
            yield [one, other]
            for need, product in products.items():
                if (one in need) != (other in need):
                    like = products.get(need ^ {one, other}, product)
                    yield from ([*{one, other, product}], [*{one, other, product, like}])


def _double_swaps(problem: Problem, active: np.ndarray) -> Iterator[list[int]]:
    """Where sets overlap, a term may have to take the place of two that can be in together."""
    present, rivals = set(active.tolist()), problem.space.rivals
    sets = Counter(term for each in problem.space.exclusive for term in each)
    for term in sorted(term for term in present if sets[term] > 1):
        own = [rival for rival in rivals[term] if rival in present][:_MOST_RIVALS]
        yield from ([term, a, b] for a, b in combinations(own, 2) if b not in rivals[a])


def distinct(sets: Models) -> Models:
    return sets[np.sort(np.unique(sets.places(), return_index=True)[1])]


def between(modes: Models) -> Models:
    """How each mode, best first, differs from the best one and from the nearest better one."""
    listed, found = [set(mode) for mode in distinct(modes)[:_MOST_MODES]], []
    for i, mode in enumerate(listed[1:], 1):
        found += [mode ^ listed[0], min((mode ^ better for better in listed[:i]), key=len)]
    sets = distinct(Models.of([sorted(each) for each in found if 1 < len(each) <= _WIDEST_SET]))
    return sets[sets.sizes.cumsum() <= _MOST_CROSSING]


def choose_active(problem: Problem, merit: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """The `needed` terms, and those whose probability a survey can't settle, with their rivals."""
    if len(problem.columns) <= ALL_ACTIVE:
        return np.arange(problem.p)
    some, all_of = (int((merit > least * problem.precision).sum()) for least in (1, 30))
    best = leading(merit, max(_FEWEST_ACTIVE, min(some, ALL_ACTIVE), all_of))
    best = np.append(best, rivals_of(problem, best[:some], _MOST_ACTIVE)).astype(np.int64)
    best = best[problem.widths[best].cumsum() <= _MOST_ACTIVE]
    return with_mains(problem, np.union1d(best, needed).tolist())


def tuned(
    problem: Problem,
    last: Scan,
    flow: np.ndarray,
    inclusion: np.ndarray,
    errors: np.ndarray,
    active: np.ndarray,
    crossings: Models,
    at_cap: float,
) -> Scan:
    """From the last scan's `flow`, with the untried `crossings` between modes as well."""
    variance = np.maximum(inclusion * (1 - inclusion), 1e-9)
    by_term, own = _levels(errors), np.zeros(problem.p)
    own[last.active] = flow[: len(last.active)]
    size = inclusion @ problem.widths
    making = _MADE + 0.08 * size * problem.widths[active].sum()
    cost = float(((_FLIP + making * own[active]) / 2.0 ** by_term[active]).sum()) + _MADE
    flow, tried = flow[len(last.active) :], last.sets
    speeds = flow / np.append(own + 1e-4 * variance, np.inf)[tried.positions].min(axis=1)
    costs = _set_costs(problem, tried) + making * tried.sizes * flow
    levels, cost = _set_levels(
        tried, flow, costs, variance[last.active], own / 2.0**by_term, last.active, cost
    )
    # A set is kept if it succeeds more often than one of its terms does alone, or if it is large.
    useful = (flow > _LEAST_FLOW) & ((speeds > 1) | (tried.sizes > 2))
    merit = np.minimum(speeds, 1e3) * np.append(variance, 0)[tried.positions].max(axis=1)
    merit = np.where(levels < _RAREST_SET, np.inf, merit * useful)
    kept = leading(merit, min(int(np.count_nonzero(merit)), _MOST_SETS))
    every = distinct(Models.joined([tried[kept], crossings]))
    levels = np.pad(levels[kept], (0, len(every) - len(kept)), constant_values=_RAREST_SET)
    # Together, the rarest take about a tenth of the time.
    rarest = math.log2(1 + 10 * _set_costs(problem, every[levels == _RAREST_SET]).sum() / cost)
    active_too = np.union1d(active, every.terms)
    levels = np.append(by_term[active_too], np.minimum(levels, max(round(rarest), 2)))
    chance, tries = _proposals(problem, active_too, variance, size, cost, at_cap)
    return Scan(active_too, every, levels, chance, tries)


def _levels(errors: np.ndarray) -> np.ndarray:
    """A term with half the error of the worst is visited half as often."""
    ratio = errors.max() / (errors + 1e-12)
    return np.log2(0.7 * ratio + 1e-9).clip(0, _RAREST_FLIP).astype(np.int64)


def _set_costs(problem: Problem, sets: Models) -> np.ndarray:
    columns = sets.sum(problem.widths)
    return np.asarray(_SET + (columns > 2) * 12 * (columns + 1) ** 2)


def _set_levels(
    sets: Models,
    flow: np.ndarray,
    costs: np.ndarray,
    variance: np.ndarray,
    own: np.ndarray,
    active: np.ndarray,
    cost: float,
) -> tuple[np.ndarray, float]:
    """The sets' levels, and a scan's cost with them.

    A term's squared error goes as its variance² over its flips in a scan. Sets are taken in turn,
    at the level that most lowers the sum of those times the cost.
    """
    places = np.where(sets.positions < 0, -1, np.searchsorted(active, sets.positions))
    squares, flips = np.append(variance**2, 0), np.append(own[active] + 1e-4 * variance, 1)
    shares, levels = 0.5 ** np.arange(_RAREST_SET)[:, None], np.full(len(sets), _RAREST_SET)
    for _ in range(min(len(sets), _MOST_SETS)):
        error, more = squares / flips, (shares * flow)[..., None]
        saved = (error[places] * more / (flips[places] + more)).sum(axis=2) * (
            levels == _RAREST_SET
        )
        product = (1 - saved / error.sum()) * (1 + shares * costs / cost)
        level, best = divmod(int(product.round(6).argmin()), len(sets))
        if product[level, best] > 0.98:
            break
        levels[best], cost = level, cost + costs[best] / 2**level
        flips[places[best]] += flow[best] / 2**level
    return levels, cost


def _proposals(
    problem: Problem,
    active: np.ndarray,
    variance: np.ndarray,
    size: float,
    cost: float,
    at_cap: float,
) -> tuple[np.ndarray, float]:
    """They get from a tenth of the scan's time to four times it, as more depends on them."""
    chance, others = variance + 0.1 * variance.mean(), np.ones(problem.p, bool)
    others[active], each = False, 2.0 * _SET
    if others.any():
        chance[others] *= max(chance[active].sum() / chance[others].sum(), 1)
        entering = min(variance[others].sum() / (size + 1), 1) * problem.widths[active].sum()
        each += 0.05 * len(problem.regression.factor) * (size + 3 + entering)
    share = float(np.clip(4 * variance[others].sum(), 1.0 if at_cap > 0.1 else 0.1, 4))
    return chance / chance.sum(), max(share * cost / each, 1 / 16)
