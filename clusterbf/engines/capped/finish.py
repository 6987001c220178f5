"""From the total of all chunks to a Result."""

from collections.abc import Iterator

import numpy as np

from clusterbf.engines.capped.draws import drawn_models
from clusterbf.engines.capped.estimate import CappedEstimate
from clusterbf.engines.capped.moments import averages_of
from clusterbf.engines.capped.partial import Centre, Partial
from clusterbf.engines.capped.plan import Plan
from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.common.dilution import settled
from clusterbf.engines.common.estimate import posteriors
from clusterbf.engines.common.exponential_race import DRAWS, drawn_averages
from clusterbf.models import Models
from clusterbf.posterior.estimate import Averages, DrawnAverages, Ranking
from clusterbf.posterior.records import ChunkedRecord, SizeSums
from clusterbf.problem.problem import Problem
from clusterbf.result import Result


def size_sums(problem: Problem, total: Partial) -> SizeSums:
    inclusion = np.zeros((*total.total.shape, problem.p))
    inclusion[..., total.terms] = total.inclusion
    nothing = np.full(total.total.shape, -np.inf)
    return SizeSums(
        channel=channels_of(problem).of_pair,
        walked=total.walked,
        scale=total.scale,
        total=total.total,
        saturated=total.saturated,
        inclusion=inclusion,
        omitted=nothing,
        omitted_best=nothing,
    )


def result_of(plan: Plan, total: Partial) -> Result:
    problem, sums, shift = settled(plan.problem, size_sums(plan.problem, total))
    top, pairs = total.top, range(len(problem.pairs))
    models = Models.joined([Models(top.model)])
    every = Ranking(models, top.log_bayes_factor, top.score + shift[top.pair], top.q, top.rank)
    draws = tuple(drawn_models(total.draws, pair, DRAWS) for pair in pairs)
    ranked = tuple(every[top.pair == pair] for pair in pairs)
    record = ChunkedRecord(
        sums=sums,
        top=ranked,
        averages=tuple(_averages(problem, total, sums, ranked, draws) if problem.average else ()),
        draws=draws,
        chunks=len(plan.chunks),
    )
    problem = problem.keeping(_needed(problem, record))
    return Result(problem, CappedEstimate(problem, record))


def _averages(
    problem: Problem,
    total: Partial,
    sums: SizeSums,
    top: tuple[Ranking, ...],
    draws: tuple[Models, ...],
) -> Iterator[Averages | DrawnAverages]:
    if not total.centre:
        return drawn_averages(problem, posteriors(problem, sums), top, draws)
    centre = Centre(**total.centre)
    return (averages_of(problem, total.moments, centre, pair) for pair in range(len(draws)))


def _needed(problem: Problem, record: ChunkedRecord) -> np.ndarray:
    """The columns of the draws, the top models, and the median model under any prior on sizes."""
    sums = record.sums
    wanted = np.append((sums.inclusion > sums.total[..., None] / 2).any(axis=(0, 1)), False)
    for models in (*record.draws, *(top.models for top in record.top)):
        wanted[models.positions] = True
    return np.flatnonzero(wanted[problem.owners])
