"""Averages from drawn models: the inclusion probability times the moments given inclusion."""

from typing import cast

import numpy as np

from clusterbf.families.gaussian import collinear, counted_averages, known_averages
from clusterbf.families.gaussian.drawn import ByCoefficient, Drawn, Fitted, affordable
from clusterbf.families.gaussian.influential import influential
from clusterbf.families.gaussian.insertions import Met, Pool, with_terms
from clusterbf.families.gaussian.mixture import inverse_df
from clusterbf.models import Models
from clusterbf.posterior.estimate import DrawnAverages, Posterior, Ranking
from clusterbf.posterior.rescaling import rescaling
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.problem import Problem

_MOST_TOP, _WORK_OF_THE_TOP = 2048, 1 / 4


def average_draws(
    problem: Problem,
    prior: Prior,
    model_prior: ModelPrior,
    drawn: Models,
    groups: np.ndarray,
    posterior: Posterior,
    rng: np.random.Generator,
    top: Ranking | None = None,
) -> DrawnAverages:
    """Draws of different `groups`, which are of one size, must be independent.

    With a `top`, all the draws must be, and the posterior must be exact. Groups are merged evenly
    where the work is bounded, so their number is best a power of two. The Regression must hold
    every column.
    """
    count = len(np.unique(groups))
    by_group = np.argsort(groups, kind="stable").reshape(count, -1)
    drawn = drawn[rng.permuted(by_group, axis=1).T.ravel()]
    best = drawn[:0] if top is None else top.models[:_MOST_TOP]
    best = best[: affordable(problem, best, _WORK_OF_THE_TOP)]
    sets = collinear.collinear_sets(problem, posterior.inclusion)
    if len(best):
        best = influential(problem, prior, model_prior, posterior, best, sets)
        best = best[: affordable(problem, best, _WORK_OF_THE_TOP)]
    mixed = Drawn(problem, prior, Models.joined([best, drawn]))
    pool = Pool(mixed, len(best), mixed.log_probability(model_prior, posterior))
    weights = np.full(len(drawn), 1 / len(drawn))
    if top is not None:
        mixed.share = known_averages.weights(known_averages.everything(pool), np.ones(1)).share
        drawn, weights = mixed.models, mixed.share
    noise = float(mixed.share @ mixed.noise)
    given = model_prior, posterior, noise * inverse_df(problem)
    moments = (counted_averages.moments if top is None else _known)(pool, count, sets, *given)
    covariance = np.zeros((0, 0))
    if not problem.regression.large:
        covariance = mixed.covariance(rescaling(problem).slope)
    return DrawnAverages(*moments, mixed.share @ mixed.means, noise, drawn, weights, covariance)


def _known(
    pool: Pool,
    groups: int,
    sets: Models,
    model_prior: ModelPrior,
    posterior: Posterior,
    noise: float,
) -> ByCoefficient:
    """In a large problem the unlikely terms are too many to put in one by one."""
    problem, unlikely = pool.mixed.problem, posterior.inclusion < known_averages.UNLIKELY
    sources: list[tuple[Fitted, Met]] = [(pool.mixed, pool.met(np.flatnonzero(~unlikely)))]
    if not problem.regression.large:
        if unlikely.any():
            sources.append(with_terms(pool, np.flatnonzero(unlikely), model_prior, posterior))
        return known_averages.moments(pool, sources, posterior, noise)
    known = known_averages.moments(pool, sources, posterior, noise)
    counted = counted_averages.moments(pool, groups, sets, model_prior, posterior, noise)
    likely = problem.reported.inclusion(~unlikely, problem.reported.sets.sum(unlikely) == 0)
    return cast(ByCoefficient, tuple(np.where(likely, known, counted)))
