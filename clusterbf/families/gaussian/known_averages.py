"""Coefficients from models whose probabilities are known, as they are after an exact run.

Every model that was met counts with its own probability. What those leave of a term's inclusion
probability is known too, so only the moments within that rest are estimated.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clusterbf.families.gaussian.drawn import ByCoefficient, Fitted
from clusterbf.families.gaussian.insertions import Met, Pool, stands_for
from clusterbf.models import Models
from clusterbf.posterior.estimate import Posterior
from clusterbf.posterior.rescaling import flags, rescaling
from clusterbf.problem.problem import Problem

UNLIKELY = 1 / 16
"""The inclusion probability below which the draws alone say too little of a term."""
_FEW_DIGITS, _MOSTLY = 1e-9, 0.85
"""A walk may leave out most of an inclusion probability below the first. Estimates err less
than the second, as a share."""
_ROUNDING = 1e-5
"""Of interpolated probabilities, and so of a mean that is not sampled, against its sd."""


class Weights(NamedTuple):
    """Each model's share of its term's probability, and the part of that which is not its own.

    `doubt` goes by term: the share that has too few models to tell its error by.
    """

    share: np.ndarray
    lent: np.ndarray
    doubt: np.ndarray


def weights(met: Met, inclusion: np.ndarray) -> Weights:
    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(met.term, values, len(inclusion))

    def scaled(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        peak = np.full(len(inclusion), -np.inf)
        np.maximum.at(peak, met.term, logs)
        values = np.exp(logs - peak[met.term])
        sums = np.maximum(total(values), 1)
        return values / sums[met.term], peak + np.log(sums)

    (own, found), (lent, unmet) = scaled(met.own), scaled(met.unmet)
    whole = np.log(np.maximum(inclusion, 1e-300))
    rest = -np.expm1(np.minimum(found - whole, 0))
    rest[rest < _ROUNDING] = 0
    # What an unlikely term's models fail to stand for may be in models unlike any of them.
    missed = np.minimum(np.abs(rest - np.exp(np.minimum(unmet - whole, 0))), rest)
    doubt = rest * total(lent**2) + missed * (inclusion < UNLIKELY)
    lent *= rest[met.term]
    return Weights(own * (1 - rest[met.term]) + lent, lent, doubt)


def everything(pool: Pool) -> Met:
    """All the pool's models, as those of a term 0 that is in every one."""
    model = np.arange(len(pool.own))
    return Met(0 * model, model, pool.own, stands_for(pool.own, pool.log_rate))


def moments(
    pool: Pool, sources: list[tuple[Fitted, Met]], posterior: Posterior, noise: float
) -> ByCoefficient:
    """Each term's models are in one of the `sources`. `noise` is E[σ²]."""
    problem = pool.mixed.problem
    units, size = rescaling(problem), len(problem.reported.names)
    everywhere = everything(pool)
    sources = [*sources, (pool.mixed, everywhere._replace(term=everywhere.term + problem.p))]
    inclusion = np.append(posterior.inclusion, 1)
    for _, met in sources:
        estimate = np.bincount(met.term, np.exp(met.own) + np.exp(met.unmet), len(inclusion))
        lost = (inclusion < _FEW_DIGITS) & (inclusion < _MOSTLY * estimate)
        inclusion = np.where(lost, estimate, inclusion)
    parts = zip(*(_entries(problem, *source, inclusion) for source in sources), strict=True)
    row, term, share, lent, doubt, mean, variance = map(np.concatenate, parts)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(row, values, size)

    mass = np.maximum(inclusion, 1e-300)[term]
    held = total(mass * share)
    mass /= np.maximum(held, 1e-300)[row]
    share, lent = share * mass, lent * mass
    given = total(share * mean)
    apart = mean - given[row]
    variance = total(share * (variance + apart**2)) + noise * (units.root**2).sum(axis=1)
    spread = np.where(np.isnan(variance), total(share * apart**2) + given**2, variance)

    # The rest of each term has a known weight, so only the spread within it makes an error.
    within = (total(lent * apart) / np.maximum(total(lent), 1e-300))[row]
    source = problem.reported.source
    of_set = source >= problem.p
    error = total(share * lent * np.where(of_set[row], mean, apart - within) ** 2)
    error += spread * (total(share * doubt) ** 2 + _ROUNDING**2)
    held = np.where(of_set, np.minimum(held, 1), inclusion[np.minimum(source, problem.p)])
    overall = held * (variance + (1 - held) * given**2)
    given += units.offset
    mean_given, variance_given = np.where(total(share) > 0, [given, variance], np.nan)
    return held * given, held * np.sqrt(error), overall, held, mean_given, variance_given


def _entries(
    problem: Problem, fitted: Fitted, met: Met, inclusion: np.ndarray
) -> Iterator[np.ndarray]:
    """By coefficient and model: its row, term, three weights, mean and variance. Term p is certain.

    A model with several of the terms that add to a coefficient is shared among them.
    """
    reported, p = problem.reported, problem.p
    by_term = weights(met, inclusion)
    each = Models.joined([Models(np.arange(p)[:, None]), reported.sets, Models(np.array([[p]]))])
    members = flags(each[reported.source], p + 1)
    at, row = members.T.tocsr()[met.term].nonzero()
    model, term, count = met.model[at], met.term[at], np.ones(len(at))
    if (several := reported.source[row] >= p).any():
        held = flags(fitted.models, p + 1)[model[several]].multiply(members[row[several]])
        count[several] = held.sum(axis=1)
    yield from (row, term, by_term.share[at] / count, by_term.lent[at] / count, by_term.doubt[term])
    yield from fitted.moments(rescaling(problem).slope, model, row)
