"""The capped enumeration as a Job, and the posterior that it leaves."""

from dataclasses import dataclass, replace

import numpy as np

from clusterbf._util.messages import Say, say
from clusterbf.engines.capped.plan import CappedPlan
from clusterbf.engines.capped.planner import make_plan
from clusterbf.engines.common.enumerator import Enumerator, Hint, on_threads
from clusterbf.engines.common.estimate import EnumerationEstimate
from clusterbf.engines.common.exponential_race import (
    announce_redraw,
    deadline_score,
    independent_draws,
)
from clusterbf.engines.common.job import Enumeration
from clusterbf.engines.common.partial import PartialSums, ScoredModels, best
from clusterbf.models import Models
from clusterbf.posterior.records import ChunkedRecord, EnumerationRecord
from clusterbf.problem.problem import Problem
from clusterbf.result import Result


@dataclass(frozen=True, eq=False)
class CappedEstimate(EnumerationEstimate):
    record: ChunkedRecord

    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models:
        """Runs the exponential race again from a new seed, for the cost of one pass.

        A large result lacks the columns for that, so it shuffles and repeats its stored draws.
        """
        problem, stored = self.problem, self.record.draws[pair]
        if problem.regression.large:
            return stored[rng.permutation(np.resize(rng.permutation(len(stored)), count))]
        plan = replace(make_plan(problem), draws=count, seed=int(rng.integers(1, 2**63)))
        announce_redraw(plan.work.sum(), count)
        job = CappedEnumeration(plan)
        job.compile(say)
        enumerator, hint = job.enumerator(), Hint(*np.full((2, len(problem.pairs)), np.inf))
        log_normalizer = self.posterior(*problem.pairs[pair]).log_normalizer
        hint.draws[pair] = deadline_score(np.array(log_normalizer), count)

        def race(chunk: int, stop: np.ndarray) -> ScoredModels | None:
            part = enumerator.sum_chunk(chunk, hint, stop)
            return part.draws if part else None

        arrivals = [each for each in on_threads(race, range(plan.chunks), workers) if each]
        return independent_draws(best(arrivals, count), count)


class CappedEnumeration(Enumeration[CappedPlan]):
    engine, plan_type = "capped", CappedPlan

    def compile(self, say: Say) -> None:
        from clusterbf.kernel.capped import dilution, entries
        from clusterbf.kernel.common import loading

        loading.load_kernel(entries, say)
        if self.problem.dilution:
            loading.load_stage(dilution.dilute, say)

    def enumerator(self) -> Enumerator[CappedPlan]:
        from clusterbf.engines.capped.enumerator import CappedEnumerator

        return CappedEnumerator(self.plan)

    def result(
        self, problem: Problem, record: EnumerationRecord, total: PartialSums, shift: np.ndarray
    ) -> Result:
        chunked = ChunkedRecord(**vars(record), chunks=self.plan.chunks)
        problem = problem.restricted_to(_needed_columns(problem, record))
        return Result(problem, CappedEstimate(problem, chunked))


def _needed_columns(problem: Problem, record: EnumerationRecord) -> np.ndarray:
    """Those of the draws, the top models, and the median model under any prior on sizes."""
    sums = record.sums
    wanted = np.append((sums.inclusion > sums.total[..., None] / 2).any(axis=(0, 1)), False)
    for models in (*record.draws, *(top.models for top in record.top)):
        wanted[models.positions] = True
    return np.flatnonzero(wanted[problem.owners])
