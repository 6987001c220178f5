"""The choice of moves: which terms and blocks of terms a scan flips, and how often.

Flips of one term mix slowly between near copies, can't swap the members of an exclusive set, and
don't reach a pair that matters only together, or a distant mode. So a scan also flips some sets of
terms as blocks. A pilot schedule tries many, and adaptation keeps those that help. Among very many
near copies no list of pairs will do, and it prefers steps that replace a term by any other.

The scan is weighted by the acceptance rates. A term with the inclusion probability π has the
variance v = π(1 − π). If it flips f times a scan, its indicator has an autocorrelation time near
v/f, so its estimate has a squared error proportional to v²/f. Adaptation greedily lowers

    (Σ v²/f over the terms) × (the cost of a scan).

Costs are nominal nanoseconds.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from clusterbf.engines.mcmc.state import MoveSchedule
from clusterbf.engines.mcmc.terms import excluded_by, largest, term_columns, with_mains
from clusterbf.models import Models
from clusterbf.posterior.model_sets import first_occurrences
from clusterbf.problem.problem import Problem

ALL_ACTIVE_COLUMNS = 256
"""Up to so many columns, every term is active."""
_LEAST_SQUARES_FACTOR = 16
"""On that number, where a flip takes no iterative fit. Their cross-products then take 128 MiB."""
MOST_PAIRED_COLUMNS = 256
"""Above so many active columns, only the likeliest are tried in correlated pairs."""
FEWEST_ACTIVE_TERMS, MOST_ACTIVE_COLUMNS = 64, 2048
"""Above that: the bounds on the terms that are made active for their inclusion probabilities."""

_MOST_PILOT_PAIRS, _MOST_SETS = 2048, 256
_LEAST_PAIR_CORRELATION = 0.1
_MOST_EXCLUDED = 24
_MOST_MODES, _LARGEST_DIFFERENCE, _MOST_DIFFERENCE_TERMS = 48, 48, 384
"""Of `mode_differences`: the modes compared, the terms in one set, and the terms in all."""
_RAREST_TERM_LEVEL, _RAREST_SET_LEVEL, _PILOT_LEVEL = 3, 5, 2
_LEAST_ACCEPTANCE = 1e-7
_BINDING_SHARE = 0.1
"""A size cap binds if its size has more of the posterior."""
_FLIP_COST, _UPDATE_COST, _PAIR_COST = 10, 100, 50
"""To evaluate a flip, to make one, and to evaluate the flip of a pair."""


def all_active(problem: Problem) -> bool:
    factor = _LEAST_SQUARES_FACTOR if problem.weighed_by_least_squares else 1
    return len(problem.columns) <= ALL_ACTIVE_COLUMNS * factor


def moves_in_a_scan(schedule: MoveSchedule) -> float:
    return float((0.5**schedule.levels).sum()) + schedule.metropolis_steps + schedule.replacements


def choose_active(problem: Problem, inclusion: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """The terms that a scan flips: the `needed` ones, and those too likely to leave inactive.

    `inclusion` is a generous estimate for each term. The likely ones bring the other members of
    their exclusive sets, and all bring their main effects.
    """
    if all_active(problem):
        return np.arange(problem.p)
    likely, very_likely = (int((inclusion > times * problem.precision).sum()) for times in (1, 30))
    best = largest(
        inclusion, max(FEWEST_ACTIVE_TERMS, min(likely, ALL_ACTIVE_COLUMNS), very_likely)
    )
    best = np.append(best, excluded_by(problem, best[:likely], MOST_ACTIVE_COLUMNS)).astype(
        np.int64
    )
    best = best[problem.widths[best].cumsum() <= MOST_ACTIVE_COLUMNS]
    return with_mains(problem, np.union1d(best, needed).tolist())


def pilot_schedule(
    problem: Problem,
    active: np.ndarray,
    partners: int,
    sets: Models | None = None,
    paired: np.ndarray | None = None,
    often: int = 0,
) -> MoveSchedule:
    """A pilot schedule, which tries every plausible move.

    Its sets are the `sets` that are given, each column of the `paired` terms with its most
    correlated `partners`, interactions with their main effects, and swaps within exclusive sets.
    The first `often` are tried in every scan, and the others in one of four. So are any terms that
    are left out of `paired`.
    """
    rare = np.zeros(len(active), bool) if paired is None else ~np.isin(active, paired)
    if paired is None:
        paired = active[: None if problem.widths[active].sum() <= MOST_PAIRED_COLUMNS else 0]
    candidates = _correlated_pairs(problem, paired, partners)
    for term in active.tolist() if problem.space.mains else ():
        mains = problem.space.needs[term]
        candidates += [[term, main] for main in mains] + [[term, *mains]] * (len(mains) > 1)
    candidates += islice(_exclusive_swaps(problem, active), _MOST_PILOT_PAIRS)
    candidates += islice(_one_for_two_swaps(problem, active), _MOST_SETS)
    every = distinct(Models.joined([sets or Models.of([]), Models.of(candidates)]))
    proposal = np.full(problem.p, 1e-3 / problem.p)
    proposal[active] += 1 / len(active)
    levels = _PILOT_LEVEL * np.append(rare, np.arange(len(every)) >= often)
    return MoveSchedule(
        active, every, levels, proposal / proposal.sum(), metropolis_steps=4.0, replacements=4.0
    )


def _correlated_pairs(problem: Problem, active: np.ndarray, partners: int) -> list[list[int]]:
    """Pairs of terms, in descending order of the absolute correlation of their columns."""
    columns = term_columns(problem, active)
    unit, owners = problem.regression.factor[:, columns], problem.owners[columns]
    correlation = np.abs(unit.T @ unit).astype(np.float32) * (owners[:, None] != owners)
    closest = np.argsort(-correlation, axis=1, kind="stable")[:, :partners]
    first, second = np.repeat(np.arange(len(columns)), closest.shape[1]), closest.ravel()
    order = largest(correlation[first, second], _MOST_PILOT_PAIRS)
    order = order[correlation[first, second][order] > _LEAST_PAIR_CORRELATION]
    return list(np.column_stack([owners[first[order]], owners[second[order]]]).tolist())


def _exclusive_swaps(problem: Problem, active: np.ndarray) -> Iterator[list[int]]:
    """Pairs within an exclusive set. Neighbours come first, so that the first few link them all.

    A main effect also swaps together with an interaction, and with the other one's counterpart.
    """
    present, mains_of = set(active.tolist()), problem.space.needs
    sets = [[term for term in each if term in present] for each in problem.space.exclusive]
    interactions = {frozenset(mains_of[term]): term for term in sorted(present) if mains_of[term]}
    for gap in range(1, max(map(len, sets), default=0)):
        for one, other in (pair for each in sets for pair in zip(each, each[gap:], strict=False)):
            yield [one, other]
            for mains, interaction in interactions.items():
                if (one in mains) != (other in mains):
                    counterpart = interactions.get(mains ^ {one, other}, interaction)
                    yield [*{one, other, interaction}]
                    yield [*{one, other, interaction, counterpart}]


def _one_for_two_swaps(problem: Problem, active: np.ndarray) -> Iterator[list[int]]:
    """Where exclusive sets overlap, a term may have to replace two that can be in together."""
    present, excluded = set(active.tolist()), problem.space.rivals
    memberships = Counter(term for each in problem.space.exclusive for term in each)
    for term in sorted(term for term in present if memberships[term] > 1):
        others = [other for other in excluded[term] if other in present][:_MOST_EXCLUDED]
        yield from ([term, a, b] for a, b in combinations(others, 2) if b not in excluded[a])


def distinct(sets: Models) -> Models:
    """The first occurrence of each, in order."""
    return sets[first_occurrences(sets.unique_inverse())]


def mode_differences(modes: Models) -> Models:
    """Mode-jumping moves, from modes that are sorted best first.

    They are the symmetric differences of each mode from the best, and from the nearest better one.
    """
    each_mode, found = [set(mode) for mode in distinct(modes)[:_MOST_MODES]], []
    for i, mode in enumerate(each_mode[1:], 1):
        found += [mode ^ each_mode[0], min((mode ^ better for better in each_mode[:i]), key=len)]
    sets = Models.of([sorted(each) for each in found if 1 < len(each) <= _LARGEST_DIFFERENCE])
    sets = distinct(sets)
    return sets[sets.sizes.cumsum() <= _MOST_DIFFERENCE_TERMS]


def adapted_schedule(
    problem: Problem,
    last: MoveSchedule,
    *,
    acceptance: np.ndarray,
    replacements: np.ndarray,
    inclusion: np.ndarray,
    errors: np.ndarray,
    scans: int,
    fit_cost: float,
    active: np.ndarray,
    untried: Models,
    share_at_cap: float,
) -> tuple[MoveSchedule, float]:
    """The next round's schedule, and the ratio of its cost to that of the last.

    acceptance         by move of the `last` schedule: its acceptance rate
    replacements       (p) each term's chance of moving in a step that replaces a term
    inclusion, errors  (p) the estimates so far, and their standard errors
    scans              a chain's behind those, which is the longest autocorrelation they can show
    fit_cost           the mean cost of evaluating a move, if that takes an iterative fit
    active             the terms to make active, beside those of the sets
    untried            sets to add at the rarest level
    share_at_cap       the posterior probability of the largest allowed size
    """
    variance = np.maximum(inclusion * (1 - inclusion), 1e-9)
    term_levels, term_rates = _term_levels(errors), np.zeros(problem.p)
    term_rates[last.active], set_rates = np.split(acceptance, [len(last.active)])
    mean_columns, span = inclusion @ problem.widths, problem.widths[active].sum()
    update_cost = _UPDATE_COST + 0.08 * mean_columns * span
    term_costs = _FLIP_COST + fit_cost + update_cost * term_rates
    tried = last.sets
    set_costs = _evaluation_costs(problem, tried) + fit_cost + update_cost * tried.sizes * set_rates
    replacement_cost = 2 * _UPDATE_COST + span * (3 + 0.1 * mean_columns) + update_cost
    replacement_cost *= not fit_cost
    step_cost = _step_cost(problem, active, variance, mean_columns) + 0.7 * fit_cost

    flips = term_rates / 2.0**term_levels + 0.25 * variance / scans
    cost = float((term_costs / 2.0**term_levels)[active].sum()) + _UPDATE_COST
    rate = _replacement_rate(
        variance, flips, replacements, replacement_cost / cost, inclusion.sum()
    )
    levels, cost = _set_levels(
        tried,
        last.active,
        set_rates,
        costs=set_costs,
        variance=variance[last.active],
        flips=(flips + rate * replacements)[last.active],
        cost=cost + rate * replacement_cost,
    )
    # A set that those levels leave out stays, at the rarest, if it is accepted more often than one
    # of its terms is alone, or has over two terms.
    slowest = np.append(term_rates + 1e-4 * variance, np.inf)[tried.positions].min(axis=1)
    speed_up = set_rates / slowest
    useful = (set_rates > _LEAST_ACCEPTANCE) & ((speed_up > 1) | (tried.sizes > 2))
    merit = np.minimum(speed_up, 1e3) * np.append(variance, 0)[tried.positions].max(axis=1)
    merit = np.where(levels < _RAREST_SET_LEVEL, np.inf, merit * useful)
    kept = largest(merit, min(int(np.count_nonzero(merit)), _MOST_SETS))
    sets = distinct(Models.joined([tried[kept], untried]))
    levels = np.pad(levels[kept], (0, len(sets) - len(kept)), constant_values=_RAREST_SET_LEVEL)

    # The rarest sets come as often as they can while taking about a twentieth of the time.
    rarest_cost = (_evaluation_costs(problem, sets[levels == _RAREST_SET_LEVEL]) + fit_cost).sum()
    rarest = max(round(math.log2(1 + 20 * rarest_cost / cost)), 2)
    active = np.union1d(active, sets.terms)
    levels = np.append(term_levels[active], np.minimum(levels, rarest))
    proposal, share = _metropolis_steps(active, variance, share_at_cap)
    steps = max(share * cost / step_cost, 1 / 16)

    cost += rarest_cost / 2 ** min(rarest, _RAREST_SET_LEVEL) + steps * step_cost
    last_cost = np.append(term_costs[last.active], set_costs) @ 0.5**last.levels + _UPDATE_COST
    last_cost += last.replacements * replacement_cost + last.metropolis_steps * step_cost
    return MoveSchedule(active, sets, levels, proposal, steps, rate), float(cost / last_cost)


def _replacement_rate(
    variance: np.ndarray, flips: np.ndarray, replacements: np.ndarray, cost: float, size: float
) -> float:
    """The replacements after a scan that give the least squared error × cost.

    `cost` is that of one, over that of the scan. They get a twentieth of the time or more, and come
    at most twice for each of a model's terms.
    """
    most = 2 * max(size, 1)
    rates = np.geomspace(min(0.05 / max(cost, 0.05), most), most, 8)
    errors = (variance**2 / (flips + rates[:, None] * replacements)).sum(axis=1)
    return float(rates[(errors * (1 + rates * cost)).astype(np.float32).argmin()])


def _term_levels(errors: np.ndarray) -> np.ndarray:
    """A term with half the standard error of the worst is visited about half as often."""
    ratio = errors.max() / (errors + 1e-12)
    return np.log2(0.7 * ratio + 1e-9).clip(0, _RAREST_TERM_LEVEL).astype(np.int64)


def _evaluation_costs(problem: Problem, sets: Models) -> np.ndarray:
    columns = sets.sum(problem.widths)
    return np.asarray(_PAIR_COST + (columns > 2) * 12 * (columns + 1) ** 2)


def _set_levels(
    sets: Models,
    active: np.ndarray,
    rates: np.ndarray,
    costs: np.ndarray,
    variance: np.ndarray,
    flips: np.ndarray,
    cost: float,
) -> tuple[np.ndarray, float]:
    """The sets' levels, and the cost of a scan with them.

    Each step adds the set, at the level, that most lowers squared error × cost, until none saves
    2%. `rates` and `costs` go by set. `variance` and `flips` go by active term, and are v and f for
    a scan that has no sets and costs `cost`.
    """
    places = np.where(sets.positions < 0, -1, np.searchsorted(active, sets.positions))
    squares, flips = np.append(variance**2, 0), np.append(flips, 1)
    frequencies = 0.5 ** np.arange(_RAREST_SET_LEVEL)[:, None]
    levels = np.full(len(sets), _RAREST_SET_LEVEL)
    for _ in range(min(len(sets), _MOST_SETS)):
        error, more = squares / flips, (frequencies * rates)[..., None]
        saved = (error[places] * more / (flips[places] + more)).sum(axis=2)
        saved *= levels == _RAREST_SET_LEVEL
        ratio = (1 - saved / error.sum()) * (1 + frequencies * costs / cost)
        level, best = divmod(int(ratio.round(6).argmin()), len(sets))
        if ratio[level, best] > 0.98:
            break
        levels[best], cost = level, cost + costs[best] / 2**level
        flips[places[best]] += rates[best] / 2**level
    return levels, cost


def _step_cost(
    problem: Problem, active: np.ndarray, variance: np.ndarray, mean_columns: float
) -> float:
    """Of a Metropolis step. An inactive term's cross-products have to be computed."""
    if len(active) == problem.p:
        return 2.0 * _PAIR_COST
    entering = min(np.delete(variance, active).sum() / (mean_columns + 1), 1)
    products = mean_columns + 3 + entering * problem.widths[active].sum()
    return float(2 * _PAIR_COST + 0.05 * len(problem.regression.factor) * products)


def _metropolis_steps(
    active: np.ndarray, variance: np.ndarray, share_at_cap: float
) -> tuple[np.ndarray, float]:
    """The proposal over the terms, and the cost of the Metropolis steps over that of the scan.

    A term is proposed roughly in proportion to its variance, and inactive ones at least half of the
    time. The steps get from a twentieth of the scan's cost to four times it, as the inactive terms
    have more variance. At the size cap only a swap lets a term in, so there they get as much.
    """
    weights, inactive = variance + 0.1 * variance.mean(), np.ones(len(variance), bool)
    inactive[active] = False
    if inactive.any():
        weights[inactive] *= max(weights[active].sum() / weights[inactive].sum(), 1)
    share = np.clip(4 * variance[inactive].sum(), 1.0 if share_at_cap > _BINDING_SHARE else 0.05, 4)
    return weights / weights.sum(), float(share)
