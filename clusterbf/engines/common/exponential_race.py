"""The draws that an exact walk keeps: the earliest arrivals of `kernel.draws`."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from clusterbf.engines.common.partial import Partial, Top, last_scores
from clusterbf.engines.full.plan import Plan
from clusterbf.errors import RunError
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.posterior.estimate import DrawnAverages, Posterior, Ranking
from clusterbf.problem.problem import Problem

DRAWS, FEW_DRAWS = 32_768, 4096
"""For each pair: the first where coefficients may come from them."""
_GROUPS = 64
"""Of draws, whose spread gives the errors of averages."""


def latest_score(log_weight: np.ndarray, count: int) -> np.ndarray:
    """By this score, models of such a total weight have all but surely sent `count` arrivals."""
    return np.asarray(log_weight - np.log(count + 10 * np.sqrt(count) + 50))


def floors(plan: Plan, partial: Partial) -> np.ndarray:
    """For each pair, a score below which nothing is wanted: a row for the top K, one for draws."""
    pairs = len(plan.problem.pairs)
    first = latest_score(plan.least, plan.draws)
    draws = np.maximum(last_scores(partial.draws, pairs, plan.draws), first)
    return np.array([last_scores(partial.top, pairs, plan.problem.top), draws])


def drawn_rows(arrivals: Top, pair: int, count: int) -> np.ndarray:
    rows = arrivals.model[arrivals.pair == pair]
    if len(rows) != count:
        raise RunError(
            "The models don't weigh what was found before, so draws would be wrong, and none were "
            "made. Run the analysis again."
        )
    return np.asarray(rows)


def drawn_averages(
    problem: Problem,
    posteriors: Sequence[Posterior],
    top: Sequence[Ranking],
    draws: Sequence[Models],
) -> Iterator[DrawnAverages]:
    """For each pair in turn."""
    marginal = marginal_likelihood_of(problem)
    for pair, own in enumerate(draws):
        batches = np.arange(len(own)) % _GROUPS
        yield cast(
            DrawnAverages, marginal.average_draws(pair, own, batches, posteriors[pair], top[pair])
        )
