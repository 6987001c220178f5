"""Each coefficient's posterior given inclusion, summarised from draws: moments, signs, quantiles.

Standard errors are by batch means. Where the posterior may have no mean, the median and half of the
central 68% interval stand for the mean and the sd.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from clusterbf.families.glm.posterior.sample import (
    MEDIAN_AND_SD,
    NORMAL_SCORES,
    ModelDraws,
    interpolated,
)
from clusterbf.families.glm.posterior.theta import reporting
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem

BATCHES = 16


class Summaries(NamedTuple):
    """By coefficient, as in `PosteriorSample`. One that no draw holds has NaN."""

    mean: np.ndarray
    mean_se: np.ndarray
    variance: np.ndarray
    positive: np.ndarray
    positive_se: np.ndarray
    quantiles: np.ndarray
    heavy_tailed: np.ndarray


def summarise(
    problem: Problem,
    prior: Prior,
    draws: ModelDraws,
    batch: np.ndarray,
    rows: np.ndarray,
    counted: csr_array,
) -> Summaries:
    """Of the coefficients at `rows`. `counted` (draws, rows) flags the draws of each."""
    (offset, matrix), (draw, place) = reporting(problem), counted.nonzero()
    reported = (draws.theta(problem) @ matrix[rows].T).tocsr()
    reported.sort_indices()
    values = offset[rows][place] + (reported[draw, place] if len(draw) else 0)
    counts = np.bincount(place, minlength=len(rows))
    divisor = np.where(counts, counts, np.nan)

    def mean_and_error(of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.bincount(place, of, len(rows)) / divisor
        sums = np.bincount(place * BATCHES + batch[draw], of - mean[place], len(rows) * BATCHES)
        squares = (sums.reshape(-1, BATCHES) ** 2).sum(axis=1)
        return mean, np.sqrt(squares * BATCHES / (BATCHES - 1)) / divisor

    quantiles = _quantiles(values[np.lexsort((values, place))], counts)
    heavy = np.bincount(place, draws.heavy_tailed(prior)[draw], len(rows)) > 0
    mean, mean_se = mean_and_error(values)
    variance = mean_and_error((values - mean[place]) ** 2)[0]
    median, low, high = interpolated(quantiles, MEDIAN_AND_SD).T
    # A median's error is that of the share above it, over the density there: here a normal one.
    median_se = mean_and_error(values > median[place])[1] * np.sqrt(2 * np.pi) * (high - low) / 2
    mean, mean_se, variance = np.where(
        heavy, [median, median_se, ((high - low) / 2) ** 2], [mean, mean_se, variance]
    )
    positive, positive_se = mean_and_error(values > 0)
    return Summaries(mean, mean_se, variance, positive, positive_se, quantiles, heavy)


def _quantiles(ordered: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """At the NORMAL_SCORES, of runs of so many values that are each in ascending order."""
    quantiles, held = np.full((len(counts), len(NORMAL_SCORES)), np.nan), counts > 0
    count, first = counts[held, None], (counts.cumsum() - counts)[held, None]
    if held.any():
        at = first + np.clip(ndtr(NORMAL_SCORES) * count - 0.5, 0, count - 1)
        quantiles[held] = np.interp(at, np.arange(len(ordered)), ordered)
    return quantiles
