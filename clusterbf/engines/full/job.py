"""The full enumeration as a Job.

Where the models are few, nearly all of a run's time would go to its search, draws and moments. So
the job computes the sums alone, and the rest comes from a second pass when it is first read.
"""

from typing import cast

import numpy as np

from clusterbf._util.blas import one_thread
from clusterbf._util.deferred import Deferred, deferred
from clusterbf._util.messages import Say
from clusterbf.engines.common.enumerator import Enumerator
from clusterbf.engines.common.job import Enumeration
from clusterbf.engines.common.partial import PartialSums
from clusterbf.engines.full.estimate import FullEstimate
from clusterbf.engines.full.plan import FullPlan
from clusterbf.posterior.records import EnumerationRecord, FullRecord, SizeSums, Subtrees
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.rounds import run_serially


class FullEnumeration(Enumeration[FullPlan]):
    engine, plan_type = "full", FullPlan

    def compile(self, say: Say) -> None:
        from clusterbf.engines.full.stages import load_stages

        load_stages(self.plan, False, say)

    def enumerator(self) -> Enumerator[FullPlan]:
        from clusterbf.engines.full.enumerator import FullEnumerator

        return FullEnumerator(self.plan)

    def result(
        self, problem: Problem, record: EnumerationRecord, total: PartialSums, shift: np.ndarray
    ) -> Result:
        """The record keeps each chunk's mass, so that a further draw needs only one chunk."""
        plan = self.plan
        if plan.sums_only:
            return Result(problem, FullEstimate(problem, completed(record.sums, plan.problem)))
        log_mass = total.chunk_mass[np.argsort(total.chunks)] + shift
        prunable = plan.allowance + np.log(plan.budget or 1) + shift[: len(plan.allowance)]
        subtrees = Subtrees(
            plan.order, plan.prefixes, plan.depths, plan.incumbents, log_mass, prunable, plan.work
        )
        return Result(problem, FullEstimate(problem, FullRecord(**vars(record), subtrees=subtrees)))

    @property
    def advice(self) -> str:
        looser = "a larger --tolerance" if self.problem.tolerance else "--tolerance 1e-6"
        return (
            f"{looser}, which skips models that provably hold almost no probability; --max-size or "
            "--heredity, which rule models out; fewer candidates, since each one dropped or given "
            "to --always halves the time"
        )


def completed(sums: SizeSums, problem: Problem) -> FullRecord:
    """A record of these sums, whose other fields wait for a second pass."""
    whole = Deferred(lambda: _second_pass(problem))
    return FullRecord(
        sums=sums,
        top=deferred(lambda: whole().top),
        averages=deferred(lambda: whole().averages),
        draws=deferred(lambda: whole().draws),
        subtrees=deferred(lambda: whole().subtrees),
    )


def _second_pass(problem: Problem) -> FullRecord:
    """The whole record."""
    from clusterbf.engines.full.planner import make_plan

    with one_thread():
        result = run_serially(FullEnumeration(make_plan(problem)), np.zeros(1, np.int64))
    return cast(FullRecord, result.estimate.record)
