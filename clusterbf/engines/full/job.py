"""The full enumeration as a Job."""

import numpy as np

from clusterbf._util.messages import Say
from clusterbf.engines.common.enumerator import Enumerator
from clusterbf.engines.common.job import Enumeration
from clusterbf.engines.common.partial import PartialSums
from clusterbf.engines.full.estimate import FullEstimate
from clusterbf.engines.full.plan import FullPlan
from clusterbf.posterior.records import EnumerationRecord, FullRecord, Subtrees
from clusterbf.problem.problem import Problem
from clusterbf.result import Result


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
