"""An exact enumeration as a Job: a map-reduce of sums over the chunks of a plan.

There is one round, and a second only if the plan computes exact averages in a pass of their own. A
subclass names its engine, makes its enumerator, and says what its result keeps. Kernels are
imported only to plan or to compute, and `status` and `merge` do neither.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, Self

import numpy as np

from clusterbf._util.blas import one_thread
from clusterbf._util.deferred import deferred
from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say, counted
from clusterbf.engines.common import packing
from clusterbf.engines.common.channels import normalise_dilution
from clusterbf.engines.common.enumerator import Enumerator, FirstPass, Hint, PlanT, hint_from
from clusterbf.engines.common.estimate import posteriors
from clusterbf.engines.common.exponential_race import independent_draws, weighted_sample
from clusterbf.engines.common.partial import (
    PartialSums,
    ScoredModels,
    check_complete,
    merge,
    size_sums,
)
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.models import Models
from clusterbf.posterior.records import (
    Averages,
    DrawnAverages,
    EnumerationRecord,
    Ranking,
    SizeSums,
)
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.job import Compute

_BATCHES = 64
"""The draws are split into so many, whose spread gives the standard errors of averages."""


@dataclass(frozen=True, eq=False)
class Enumeration(ABC, Generic[PlanT]):
    """`run.job.Job` describes the methods that are not abstract."""

    plan: PlanT

    engine: ClassVar[str]
    plan_type: ClassVar[type]
    holds_gil: ClassVar[bool] = False
    alternative: ClassVar[str] = (
        "--method sample would estimate the same posterior, with standard errors of at most 0.005 "
        "and with coefficients, most often within a minute."
    )

    @abstractmethod
    def compile(self, say: Say) -> None:
        """Fills the cache with the compiled code that the enumerator needs."""

    @abstractmethod
    def enumerator(self) -> Enumerator[PlanT]:
        """A new one, for this process."""

    @abstractmethod
    def result(
        self, problem: Problem, record: EnumerationRecord, total: PartialSums, shift: np.ndarray
    ) -> Result:
        """The result, whose record gains what the engine needs for further draws.

        `shift` (pairs) is what normalising a dilution prior adds to the logs in `total`.
        """

    @property
    def problem(self) -> Problem:
        return self.plan.problem

    @property
    def analysis(self) -> str:
        return self.problem.fingerprint

    @property
    def fingerprint(self) -> str:
        return self.plan.fingerprint

    @property
    def subject(self) -> str:
        return f"{self.problem.space.count:,} models of {counted(self.problem.p, 'term')}"

    @property
    def advice(self) -> str:
        return "a smaller --max-size, or --heredity, which rule models out; fewer candidates"

    def aim(self, before: PartialSums | None) -> str:
        return f"Averaging over {self.subject}" if before and len(before.chunks) else self.subject

    def work(self, before: PartialSums) -> np.ndarray:
        if not len(before.chunks):
            return self.plan.work
        return np.zeros(0) if before.averages else self.plan.averaging_work

    def other_rounds(self, before: PartialSums) -> tuple[float, float]:
        if len(before.chunks):
            return float(self.plan.work.sum()), 0.0
        return 0.0, float(self.plan.averaging_work.sum())

    def provisional(self, total: PartialSums) -> None:
        """Part of a sum over the models estimates nothing."""

    def continued(self, total: PartialSums) -> PartialSums:
        return total

    def hint(self, before: PartialSums, since: PartialSums) -> Hint | FirstPass:
        if not len(before.chunks):
            return hint_from(self.plan, since)
        found = posteriors(self.problem, size_sums(self.problem, before))
        best = before.top[np.searchsorted(before.top.pair, range(len(found)))].models
        return FirstPass(np.array([each.log_normalizer for each in found]), best.positions)

    def worker(self, say: Say) -> Compute:
        self.compile(say)
        return self.enumerator().compute

    def receive(self, partial: PartialSums) -> PartialSums:
        return partial

    def merge(self, partials: Sequence[PartialSums]) -> PartialSums:
        parts = [part for part in partials if len(part.chunks)]
        return parts[0] if len(parts) == 1 else merge(self.plan, parts)

    def conclude(self, before: PartialSums, whole: PartialSums) -> PartialSums:
        check_complete(self.problem, whole)
        return replace(before, averages=whole.averages) if len(before.chunks) else whole

    def finish(self, total: PartialSums) -> Result:
        """Averages from a sample can take far longer than the sums, so they wait to be read.

        A large regression's don't, as they would keep in memory the columns that its result drops.
        """
        problem, sums, shift = normalise_dilution(self.problem, size_sums(self.problem, total))
        record = EnumerationRecord(
            sums=sums,
            top=deferred(lambda: _rankings(total.top, shift)),
            averages=deferred(lambda: self._averages(problem, sums, total, shift)),
            draws=deferred(lambda: self._draws(total)),
        )
        if problem.regression.large:
            record = replace(record)  # Evaluates the thunks, which need all the columns.
        return self.result(problem, record, total, shift)

    def _draws(self, total: PartialSums) -> tuple[Models, ...]:
        """Each pair's independent draws. A race without replacement has none."""
        pairs, count = range(len(self.problem.pairs)), self.plan.draws
        if not self.plan.with_replacement:
            return tuple(Models.of([]) for _ in pairs)
        return tuple(independent_draws(total.draws.of_pair(pair), count) for pair in pairs)

    def _averages(
        self, problem: Problem, sums: SizeSums, total: PartialSums, shift: np.ndarray
    ) -> tuple[Averages | DrawnAverages, ...]:
        """Each pair's model-averaged coefficients, or its weighted sample, if there are any."""
        if total.averages:
            return tuple(map(total.averages.of_pair, range(len(problem.pairs))))
        if self.plan.with_replacement and not problem.average:
            return ()
        marginal, count = marginal_likelihood_of(problem), self.plan.draws
        found, tops = [], _rankings(total.top, shift)
        for pair, posterior in enumerate(posteriors(problem, sums)):
            arrivals, top = total.draws.of_pair(pair), tops[pair]
            if self.plan.with_replacement:
                draws, batches = independent_draws(arrivals, count), np.arange(count) % _BATCHES
                found.append(marginal.average_draws(pair, draws, batches, posterior, top))
            else:
                model_prior = problem.pairs[pair][1]
                sample = weighted_sample(arrivals, count, model_prior, posterior.log_normalizer)
                with one_thread():
                    found.append(marginal.average_sample(pair, sample, posterior, top))
        return tuple(filter(None, found))

    def pack(self) -> Nested:
        return {"engine": self.engine, "plan": packing.pack(self.plan)}

    @classmethod
    def unpack(cls, packed: Nested) -> Self:
        return cls(packing.unpack(packed["plan"], cls.plan_type))

    def pack_partial(self, partial: PartialSums) -> Nested:
        return packing.pack(partial)

    def unpack_partial(self, packed: Nested) -> PartialSums:
        return packing.unpack(packed, PartialSums)


def _rankings(best: ScoredModels, shift: np.ndarray) -> tuple[Ranking, ...]:
    """Each pair's top models, with its `shift` added to their scores."""
    score = best.score + shift[best.pair]
    every = Ranking(best.models, best.log_bayes_factor, score, best.q, best.rank)
    return tuple(every[best.pair == pair] for pair in range(len(shift)))
