"""From a run's draws or its weighted sample of models to the averages that a result stores."""

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.averaging import batch_means, horvitz_thompson
from clusterbf.posterior.averaging.collinear import collinear_sets
from clusterbf.posterior.averaging.influential import influential
from clusterbf.posterior.fitter import ModelFitter
from clusterbf.posterior.insertion import insert_terms, is_covered, resampled
from clusterbf.posterior.model_sets import distinct, indicators
from clusterbf.posterior.moments import MixedMoments, affordable, noise_variance
from clusterbf.posterior.neighbours import Neighbours
from clusterbf.posterior.records import CoefficientMoments, DrawnAverages, Posterior, Ranking
from clusterbf.posterior.rescaling import rescaling
from clusterbf.posterior.sample import MAX_TOP_MODELS, UNLIKELY, ModelSample, TopAndDraws

_BUDGET_OF_THE_TOP = 1 / 4
"""The share of the budget for fits that the top models may take."""
_DRAWS_GIVEN_INCLUSION = 1024
"""A term gets models of its own unless the sample is worth so many draws that hold it."""
_NONE, _NO_MATRIX = np.zeros(0), np.zeros((0, 0))


def average_draws(
    neighbours: Neighbours,
    draws: Models,
    batch: np.ndarray,
    posterior: Posterior,
    rng: np.random.Generator,
    top: Ranking | None = None,
) -> DrawnAverages:
    """Averages from equally weighted draws. The Regression must hold every column.

    `batch` labels the draws. Batches must be independent and of one size, as chains are. They are
    merged evenly where the work is bounded, so their number is best a power of two.

    Give the `top` models only if the posterior is exact and all the draws are independent.
    """
    fitter, problem, batches = neighbours.fitter, neighbours.problem, len(np.unique(batch))
    by_batch = np.argsort(batch, kind="stable").reshape(batches, -1)
    draws = draws[rng.permuted(by_batch, axis=1).T.ravel()]
    sets = collinear_sets(problem, posterior.inclusion)
    # With so many columns, nothing can be done for each term in turn, or stored for each pair.
    wide, best = problem.regression.large, draws[:0]
    if top is not None and len(top):
        best = affordable(problem, top.models[:MAX_TOP_MODELS], _BUDGET_OF_THE_TOP)
        best = influential(fitter, posterior, best, sets, explore=not wide)
        best = affordable(problem, best, _BUDGET_OF_THE_TOP)
    models, which = distinct(affordable(problem, Models.joined([best, draws])))
    fitted = fitter.moments(models)
    pool = TopAndDraws(
        models, which, len(best), fitter.scores_of(fitted) - posterior.log_normalizer
    )
    sample = pool.frequencies() if top is None else pool.horvitz_thompson(problem.p)
    mixed = MixedMoments(fitted, sample.weights)
    noise = noise_variance(problem, mixed.noise)

    def from_batches() -> CoefficientMoments:
        return batch_means.moments(neighbours, posterior, fitted, pool.draws, batches, sets, noise)

    if top is None:
        moments, weights = from_batches(), np.full(len(draws), 1 / len(draws))
    else:
        draws, weights, unlikely = models, sample.weights, posterior.inclusion < UNLIKELY
        parts = [(pool.strata(np.flatnonzero(np.append(~unlikely, True)), problem.p), fitted)]
        if unlikely.any() and not wide:
            terms = np.flatnonzero(unlikely)
            parts.append(insert_terms(fitter, posterior, pool, terms, fitter.moments))
        moments = horvitz_thompson.moments(problem, parts, posterior.inclusion, noise)
        if wide:
            likely = problem.reported.inclusion(~unlikely, problem.reported.sets.sum(unlikely) == 0)
            moments = CoefficientMoments(*np.where(likely, moments, from_batches()))
    covariance = _NO_MATRIX if wide else mixed.covariance(rescaling(problem).slope)
    return DrawnAverages(*moments, mixed.mean, mixed.noise, draws, weights, covariance, _NONE)


def average_sample(
    fitter: ModelFitter, sample: ModelSample, posterior: Posterior, rng: np.random.Generator
) -> DrawnAverages:
    """Averages from a Horvitz-Thompson sample of an exact posterior."""
    problem, fitted = fitter.problem, fitter.moments(sample.models)
    held, mixed = indicators(sample.models, problem.p), MixedMoments(fitted, sample.weights)
    covered = is_covered(sample, held, posterior.inclusion, _DRAWS_GIVEN_INCLUSION)
    covered |= posterior.inclusion >= UNLIKELY
    parts = [(sample.strata(np.flatnonzero(np.append(covered, True)), problem.p), fitted)]
    if len(terms := np.flatnonzero(~covered)):
        pool = resampled(fitter, posterior, sample, _DRAWS_GIVEN_INCLUSION, rng)
        parts.append(insert_terms(fitter, posterior, pool, terms, fitter.moments))
    noise = noise_variance(problem, mixed.noise)
    moments = horvitz_thompson.moments(problem, parts, posterior.inclusion, noise)
    kept = sample.models, sample.weights, _NO_MATRIX, sample.variance
    return DrawnAverages(*moments, mixed.mean, mixed.noise, *kept)


def sample_alone(sample: ModelSample) -> DrawnAverages:
    """What is stored without coefficients: the sample, for questions about the models."""
    kept = sample.models, sample.weights, _NO_MATRIX, sample.variance
    return DrawnAverages(*CoefficientMoments(*np.zeros((6, 0))), _NONE, 0.0, *kept)
