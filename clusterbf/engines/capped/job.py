"""The capped walk as a Job: a round that sums, and one that averages if that is done exactly."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property

import numpy as np

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say, count_text, say_nothing
from clusterbf.engines.capped.cost import pass_seconds
from clusterbf.engines.capped.finish import result_of, size_sums
from clusterbf.engines.capped.moments import centre_of
from clusterbf.engines.capped.partial import Centre, Partial, empty, merge
from clusterbf.engines.capped.plan import Plan
from clusterbf.engines.capped.planner import make_plan
from clusterbf.engines.capped.search import Leaders
from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.common.estimate import posteriors
from clusterbf.engines.common.exponential_race import DRAWS, latest_score
from clusterbf.engines.common.incumbents import least_log_normalizers
from clusterbf.engines.common.partial import Top, check_counts, last_scores
from clusterbf.engines.full.job import SAMPLING_OFFER
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.job import Compute
from clusterbf.store.version3.problem import pack_problem, unpack_problem


@dataclass(frozen=True, eq=False)
class CappedEnumeration:
    """The kernel is imported only to compute."""

    plan: Plan
    alternative = SAMPLING_OFFER

    @classmethod
    def planned(
        cls, problem: Problem, chunk_bits: int | None, say: Say = say_nothing
    ) -> "CappedEnumeration":
        return cls(make_plan(problem, chunk_bits))

    def compile(self, say: Say) -> None:
        from clusterbf.kernel.capped import dilution, entries
        from clusterbf.kernel.common import loading

        loading.load_kernel(entries, say)
        if self.plan.problem.dilution:
            loading.load_stage(dilution.dilute, say)

    @property
    def problem(self) -> Problem:
        return self.plan.problem

    @property
    def analysis(self) -> str:
        return self.plan.problem.fingerprint

    @property
    def fingerprint(self) -> str:
        return self.plan.fingerprint

    @property
    def subject(self) -> str:
        problem = self.plan.problem
        return f"{count_text(problem.space.count)} models of {problem.p:,} terms"

    @property
    def advice(self) -> str:
        return "a smaller --max-size, or --heredity, which rule models out; fewer candidates"

    def aim(self, before: Partial) -> str:
        return f"Averaging over {self.subject}" if before.passes else self.subject

    def work(self, before: Partial) -> np.ndarray:
        if before.passes == len(self._seconds):
            return np.zeros(0)
        return self.plan.shares * min(self._seconds[before.passes], 1e100)

    def hint(self, before: Partial, since: Partial) -> np.ndarray | Centre:
        if before.centre:
            return Centre(**before.centre)
        pairs, keep = len(self.plan.problem.pairs), self.plan.problem.top
        draws = np.maximum(last_scores(since.draws, pairs, DRAWS), self._first_floor)
        return np.array([last_scores(since.top, pairs, keep), draws])

    def worker(self, say: Say) -> Compute:
        from clusterbf.engines.capped.enumerator import Walker

        self.compile(say)
        return Walker(self.plan).walk

    def merge(self, partials: Sequence[Partial]) -> Partial:
        return merge(self.plan.problem, [self._empty, *partials])

    def conclude(self, before: Partial, whole: Partial) -> Partial:
        problem = self.plan.problem
        check_counts(whole.walked != problem.space.counts)
        if before.passes:
            return replace(before, moments=whole.moments, passes=2)
        if len(self._seconds) == 1:
            return replace(whole, passes=1)
        found = posteriors(problem, size_sums(problem, whole))
        log_normalizers = np.array([each.log_normalizer for each in found])
        centre = centre_of(problem, whole.top, log_normalizers)
        return replace(whole, passes=1, centre=centre._asdict())

    def finish(self, total: Partial) -> Result:
        return result_of(self.plan, total)

    def pack(self) -> Nested:
        cut = {field.name: getattr(self.plan, field.name) for field in fields(Plan)}
        parts = {"problem": pack_problem(self.plan.problem), "leaders": self.plan.leaders._asdict()}
        return cut | parts | {"engine": "capped"}

    @classmethod
    def unpack(cls, packed: Nested) -> "CappedEnumeration":
        cut = {field.name: packed[field.name] for field in fields(Plan)}
        cut |= {"problem": unpack_problem(cut["problem"]), "leaders": Leaders(**cut["leaders"])}
        return cls(Plan(**cut))

    def pack_partial(self, partial: Partial) -> Nested:
        return asdict(partial)

    def unpack_partial(self, packed: Nested) -> Partial:
        return Partial(**{**packed, "top": Top(**packed["top"]), "draws": Top(**packed["draws"])})

    @cached_property
    def _seconds(self) -> list[float]:
        return pass_seconds(self.plan.problem)

    @cached_property
    def _empty(self) -> Partial:
        return empty(self.plan.problem, len(channels_of(self.plan.problem).priors))

    @cached_property
    def _first_floor(self) -> np.ndarray:
        return latest_score(
            least_log_normalizers(self.plan.problem, self.plan.leaders.fitted), DRAWS
        )
