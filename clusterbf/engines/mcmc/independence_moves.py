"""Leaps between the known models and far larger ones.

With more terms than rows, the largest models fit anything and have Bayes factors near 1. They are
so many that together they can outweigh the good small ones, while the sizes in between weigh
nothing, so that no chain crosses them. The search measures that from random models. Where it
matters, a chain in a known model proposes a random one of a far size, and the other way round.
"""

import math

import numpy as np

from clusterbf.engines.mcmc.terms import columns_of
from clusterbf.problem.minimum_norm import triangle_of
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q

_MOST_WORK = 4e9
_SIZES_WEIGHED = 12
_NEGLIGIBLE = 1e-6


def probes(problem: Problem) -> int:
    """How many of the searches weigh random models."""
    length = len(problem.regression.factor)
    return max(int(_MOST_WORK / length / min(length, problem.space.max_size) ** 2), 2)


def random_masses(problem: Problem, pair: int, rng: np.random.Generator) -> np.ndarray:
    """By size: log P(size) + log B of one random model, each holding the last.

    Only a least-squares fit can interpolate any response at no cost in evidence.
    """
    if not problem.likelihood.least_squares:
        return np.full(problem.space.max_size + 1, -np.inf)
    (prior, model_prior), space, factor = (
        problem.pairs[pair],
        problem.space,
        problem.regression.factor,
    )
    terms = rng.permutation(problem.p)[: space.max_size]
    most = min(space.max_columns or problem.residual_df, math.sqrt(_MOST_WORK / len(factor)))
    terms = terms[problem.widths[terms].cumsum() <= most]
    masses = np.full(space.max_size + 1, -np.inf)
    if len(terms):
        columns = columns_of(problem, terms)
        left = triangle_of(factor[:, np.append(columns, -1)])[::-1, -1] ** 2
        ends = np.geomspace(1, len(terms), _SIZES_WEIGHED).astype(int)
        sizes = np.union1d(ends, len(terms) + 1 - ends)
        ranks = problem.widths[terms].cumsum()[sizes - 1]
        q = np.append(left.cumsum()[::-1], 0)[ranks].clip(exact_q(problem.regression), 1)
        effective = problem.regression.effective_sizes[columns].cumsum()[ranks - 1] / ranks
        every = np.arange(1, len(terms) + 1)
        masses[every] = np.interp(every, sizes, prior.log_bayes_factor(ranks, q, effective))
    with np.errstate(divide="ignore"):
        return masses + np.log(model_prior.dimension)


def far_shares(masses: np.ndarray, usual_size: float, log_normalizer: float) -> np.ndarray:
    """By size: the rough odds of the far sizes against the rest. Empty if they are negligible."""
    far = np.arange(len(masses)) > 2 * usual_size + 5
    odds = np.exp(np.where(far, np.minimum(masses - log_normalizer, 100), -np.inf))
    return odds if odds.sum() > _NEGLIGIBLE else np.zeros(0)


def turns(odds: np.ndarray, precision: float) -> int:
    """Leaps in all. With few, a stay among the far models would be long, and add to the errors."""
    return math.ceil(20 * min(odds.sum(), 1) / precision**2)


def proposal(odds: np.ndarray) -> np.ndarray:
    """The chance of each size, flattened, as the odds come from few models."""
    chance = np.sqrt(odds) * (odds > 1e-4 * odds.max(initial=0))
    return np.asarray(chance / (chance.sum() or 1))
