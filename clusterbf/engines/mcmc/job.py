"""The sampler as a Job. A chunk is some searches, or some chains' round, for one pair of priors."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from clusterbf._util.blas import one_thread
from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say, count_text, counted
from clusterbf.engines.common import packing
from clusterbf.engines.mcmc import adaptation, convergence, effort, groups, sums
from clusterbf.engines.mcmc.estimate import McmcEstimate
from clusterbf.engines.mcmc.record import make_record
from clusterbf.engines.mcmc.state import (
    CHAINS,
    FIRST_KEPT_ROUND,
    ChainOutput,
    RoundPlan,
    SamplerState,
    SearchOutput,
)
from clusterbf.engines.mcmc.sums import ChainSums
from clusterbf.families.registry import marginal_likelihood_of
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.job import Compute

if TYPE_CHECKING:
    from clusterbf.engines.mcmc.kernel_inputs import PackedSchedule

Hint = tuple[int, list[tuple[int, RoundPlan]]]
"""The round's number, and each pair of priors that is not done, with its plan."""


@dataclass(frozen=True)
class McmcPartial:
    """The output of some chunks of one round, or else each pair's state after some `rounds`.

    The output is `searches` in round 0, and `sums` and `chains` after that. All but the sums is
    only collected, and is added up in order once the round is whole, as the rounding of another
    order could change the next plan.
    """

    searches: tuple[SearchOutput, ...] = ()
    chains: tuple[ChainOutput, ...] = ()
    sums: tuple[ChainSums, ...] = ()
    rounds: int = 0
    states: tuple[SamplerState, ...] = ()


@dataclass(frozen=True, eq=False)
class McmcJob:
    """See `clusterbf.run.job.Job`. Only `compile` and `worker` import numba."""

    problem: Problem
    advice, alternative = "a larger --precision, or a smaller --max-size", ""
    holds_gil = False

    @classmethod
    def planned(cls, problem: Problem) -> "McmcJob":
        """Normalises any dilution prior first, since the search needs its masses by size."""
        with one_thread():
            return cls(problem.normalised()[0])

    @property
    def analysis(self) -> str:
        return self.problem.fingerprint

    fingerprint = analysis

    @property
    def subject(self) -> str:
        return f"{count_text(self.problem.space.count)} models of {counted(self.problem.p, 'term')}"

    def aim(self, before: McmcPartial) -> str:
        if not before.rounds:
            return f"{self.subject}, to be sampled. The search for modes"
        if before.rounds < FIRST_KEPT_ROUND:
            return "Warming up the chains"
        worst = max(convergence.inclusion_errors(state.means).max() for state in before.states)
        return f"Sampling to take standard errors from {worst:.2g} to {self.problem.precision:g}"

    def work(self, before: McmcPartial) -> np.ndarray:
        if not before.rounds:
            chunks, seconds = _search_work(self.problem)
            return np.full(chunks * len(self.problem.pairs), seconds / chunks)
        plans = [plan for _, plan in _unfinished(before)]
        return np.repeat(
            [plan.seconds / plan.chunks for plan in plans], [plan.chunks for plan in plans]
        )

    def hint(self, before: McmcPartial, since: McmcPartial) -> Hint:
        return before.rounds, _unfinished(before)

    def compile(self, say: Say) -> None:
        from clusterbf.kernel.common import loading
        from clusterbf.kernel.mcmc import entries

        loading.load_kernel(entries, say)
        marginal_likelihood_of(self.problem).compile(say, for_chains=True)

    def worker(self, say: Say) -> Compute:
        self.compile(say)
        return ChainWorker(self.problem).compute

    def receive(self, partial: McmcPartial) -> McmcPartial:
        return partial

    def merge(self, partials: Sequence[McmcPartial]) -> McmcPartial:
        return _merged(partials)

    def conclude(self, before: McmcPartial, whole: McmcPartial) -> McmcPartial:
        problem, states = self.problem, list(before.states)
        searches = sorted(whole.searches, key=lambda output: output.first)
        chains = sorted(whole.chains, key=lambda output: output.first)
        with one_thread():
            for pair in range(0 if before.rounds else len(problem.pairs)):
                own = [output for output in searches if output.pair == pair]
                states.append(adaptation.after_search(problem, pair, own))
            for each in whole.sums:
                outputs = [output for output in chains if output.pair == each.pair]
                states[each.pair] = adaptation.after_round(
                    problem, before.rounds, states[each.pair], each, outputs
                )
        return replace(before, rounds=before.rounds + 1, states=tuple(states))

    def finish(self, total: McmcPartial) -> Result:
        with one_thread():
            problem, record = make_record(self.problem, total.states)
        return Result(problem, McmcEstimate(problem, record))

    def other_rounds(self, before: McmcPartial) -> tuple[float, float]:
        if before.rounds:
            spent, later = zip(*((s.seconds, s.later_seconds) for s in before.states), strict=True)
            return sum(spent), sum(later)
        problem, each = self.problem, effort.typical_scan_seconds(self.problem)
        scans = effort.warm_up_scans(problem) + effort.typical_scans(problem, each)
        seconds = min(CHAINS * scans * each, adaptation.budget_seconds(problem))
        return 0.0, seconds * len(problem.pairs)

    def provisional(self, total: McmcPartial) -> Result | None:
        """The warm-up gives none, as its chains still show where they started."""
        if total.rounds <= FIRST_KEPT_ROUND:
            return None
        states = list(total.states)
        for pair, _ in _unfinished(total):
            warning = convergence.unfinished_warning(self.problem, states[pair])
            states[pair] = replace(states[pair], warning=warning)
        return self.finish(replace(total, states=tuple(states)))

    def continued(self, total: McmcPartial) -> McmcPartial:
        """The search and the warm-up that were made stand, whatever precision sized them."""
        states = (adaptation.planned(self.problem, state) for state in total.states)
        return replace(total, states=tuple(states))

    def pack(self) -> Nested:
        return {"engine": "mcmc", **packing.pack(self)}

    @classmethod
    def unpack(cls, packed: Nested) -> "McmcJob":
        return packing.unpack(packed, cls)

    def pack_partial(self, partial: McmcPartial) -> Nested:
        return packing.pack(partial)

    def unpack_partial(self, packed: Nested) -> McmcPartial:
        return packing.unpack(packed, McmcPartial)


def _merged(partials: Sequence[McmcPartial]) -> McmcPartial:
    return McmcPartial(
        searches=tuple(output for each in partials for output in each.searches),
        chains=tuple(output for each in partials for output in each.chains),
        sums=sums.merged([part for each in partials for part in each.sums]),
    )


def _search_work(problem: Problem) -> tuple[int, float]:
    """The chunks and the seconds of one pair's searches."""
    count, scans = effort.searches(problem), 40 + 10 * effort.thoroughness(problem)
    each = (
        2e-3 + 5e-9 * problem.regression.factor.size + scans * effort.typical_scan_seconds(problem)
    )
    seconds = count * each + groups.seconds(problem)
    return min(effort.chunks(seconds), count), seconds


def _unfinished(total: McmcPartial) -> list[tuple[int, RoundPlan]]:
    """The pairs that have another round, with its plan."""
    return [(pair, state.plan) for pair, state in enumerate(total.states) if state.plan.scans]


class ChainWorker:
    """Runs the searches and chains of one process. Any number of threads may share it."""

    def __init__(self, problem: Problem) -> None:
        from clusterbf.engines.mcmc.kernel_inputs import Columns, Target

        self._problem, self._lock, columns = problem, threading.Lock(), Columns(problem)
        self._targets = [Target(problem, pair, columns) for pair in range(len(problem.pairs))]
        self._schedules: dict[int, tuple[int, PackedSchedule]] = {}

    def compute(self, chunks: Sequence[int], hint: Hint, stop: np.ndarray) -> McmcPartial | None:
        from clusterbf.engines.mcmc.chain import ChainStoppedError

        try:
            return _merged([self.run(chunk, hint, stop) for chunk in chunks])
        except ChainStoppedError:
            return None

    def run(self, chunk: int, hint: Hint, stop: np.ndarray) -> McmcPartial:
        """One chunk. Its random numbers don't depend on which other pairs the analysis has."""
        from clusterbf.engines.mcmc.kernel_inputs import PackedSchedule
        from clusterbf.engines.mcmc.sampling import run_chains
        from clusterbf.engines.mcmc.search import search

        problem, (round, plans) = self._problem, hint
        if not round:
            chunks = _search_work(problem)[0]
            pair, chunk = divmod(chunk, chunks)
            numbers = effort.share_of(chunk, chunks, effort.searches(problem))
            output = search(self._targets[pair], numbers, [problem.seed, round, chunk], stop)
            return McmcPartial(searches=(output,))
        starts = np.cumsum([0, *(plan.chunks for _, plan in plans)])
        position = int(starts.searchsorted(chunk, "right")) - 1
        (pair, plan), chunk = plans[position], chunk - int(starts[position])
        target = self._targets[pair]
        with self._lock:
            if self._schedules.get(pair, (0,))[0] != round:
                self._schedules[pair] = round, PackedSchedule(target, plan.schedule, plan.reference)
            packed = self._schedules[pair][1]
        subchains = effort.share_of(chunk, plan.chunks, CHAINS * plan.subchains)
        totals, outputs = run_chains(
            target, packed, plan, subchains, [problem.seed, round, chunk], stop
        )
        return McmcPartial(chains=outputs, sums=(totals,))
