"""Full enumeration of up to 62 terms, by updates of a QR factorisation along a binary tree."""

import math

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say
from clusterbf.engines.base import Engine
from clusterbf.engines.full.estimate import FullEstimate
from clusterbf.engines.full.job import FullEnumeration
from clusterbf.posterior.records import FullRecord, Record
from clusterbf.problem.problem import Problem, is_narrow

# Nominal seconds on one core: for a model and its dilution; for a block, and for averaging it.
_MODEL, _DILUTION = 1.5e-9, 1e-8
_BLOCK, _AVERAGE_PER_CUBED_COLUMN = 1.5e-7, 1e-10

_REPEATED_MODELS, _REPEATED_SECONDS = 2**20, 0.005


class FullEngine(Engine):
    name = FullEnumeration.engine

    def supports(self, problem: Problem) -> bool:
        narrow = is_narrow(problem.p, problem.regression)
        return problem.method == "exact" and problem.weighed_by_least_squares and narrow

    def seconds(self, problem: Problem) -> float:
        """A size cap makes the blocks small, and heredity leaves fewer terms to choose from."""
        space, cap = problem.space, problem.space.max_size
        choices = next(
            p for p in range(cap, problem.p + 1) if math.comb(p, cap) >= space.counts[-1]
        )
        block = 2 ** (12 * min(1.5 * cap / choices, 1) ** 2)
        averages = problem.exact_averages * len(problem.pairs)
        per_block = _BLOCK + averages * _AVERAGE_PER_CUBED_COLUMN * len(problem.columns) ** 3
        return float(
            space.count * (_MODEL + _DILUTION * bool(problem.dilution) + per_block / block)
        )

    def job(self, problem: Problem, chunk_bits: int | None, say: Say) -> FullEnumeration:
        from clusterbf.engines.full.planner import make_plan
        from clusterbf.kernel.common.loading import load_kernel
        from clusterbf.kernel.full import entries

        load_kernel(entries, say)
        sums_only = chunk_bits is None and self._cheap_to_repeat(problem)
        return FullEnumeration(make_plan(problem, chunk_bits, sums_only))

    def _cheap_to_repeat(self, problem: Problem) -> bool:
        """Whether a second pass costs so little that top models, averages and draws can wait.

        With dependent columns a pass can take far longer than `seconds` says.
        """
        if problem.tolerance or problem.regression.unidentified.any():
            return False
        few = problem.space.count * len(problem.pairs) <= _REPEATED_MODELS
        return few and self.seconds(problem) < _REPEATED_SECONDS

    def unpack_job(self, packed: Nested) -> FullEnumeration:
        return FullEnumeration.unpack(packed)

    def estimate(self, problem: Problem, record: Record) -> FullEstimate | None:
        if isinstance(record, FullRecord) and self.supports(problem):
            return FullEstimate(problem, record)
        return None
