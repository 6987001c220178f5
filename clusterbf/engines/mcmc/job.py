"""The sampler as a Job. A chunk is one search, or one chain's round, for one pair of priors."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from clusterbf._util.blas import one_thread
from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say, count_text, counted
from clusterbf.engines.common import packing
from clusterbf.engines.mcmc import adaptation
from clusterbf.engines.mcmc.convergence import standard_errors
from clusterbf.engines.mcmc.estimate import McmcEstimate
from clusterbf.engines.mcmc.record import make_record
from clusterbf.engines.mcmc.state import (
    CHAINS,
    FIRST_KEPT_ROUND,
    SEARCHES,
    ChainOutput,
    Output,
    RoundPlan,
    SamplerState,
    SearchOutput,
)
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
    """The output of some `chunks` of one round, or else each pair's state after some `rounds`.

    The output is `searches` in round 0, and `chains` after that. It is only collected, and is added
    up in order once the round is whole, as the rounding of another order could change the next
    plan.
    """

    chunks: np.ndarray
    searches: tuple[SearchOutput, ...] = ()
    chains: tuple[ChainOutput, ...] = ()
    rounds: int = 0
    states: tuple[SamplerState, ...] = ()


@dataclass(frozen=True, eq=False)
class McmcJob:
    """See `clusterbf.run.job.Job`. Only `compile` and `worker` import numba."""

    problem: Problem
    advice, alternative = "a larger --precision, or a smaller --max-size", ""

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
        worst = max(standard_errors(state.means.inclusion).max() for state in before.states)
        return f"Sampling to take standard errors from {worst:.2g} to {self.problem.precision:g}"

    def work(self, before: McmcPartial) -> np.ndarray:
        if not before.rounds:
            each = 0.02 + 5e-8 * self.problem.regression.factor.size
            return np.full(SEARCHES * len(self.problem.pairs), each)
        return np.repeat([plan.seconds for _, plan in _unfinished(before)], CHAINS)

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

    def merge(self, partials: Sequence[McmcPartial]) -> McmcPartial:
        return McmcPartial(
            np.concatenate([np.zeros(0, np.int64), *(each.chunks for each in partials)]),
            searches=tuple(output for each in partials for output in each.searches),
            chains=tuple(output for each in partials for output in each.chains),
        )

    def conclude(self, before: McmcPartial, whole: McmcPartial) -> McmcPartial:
        problem, order, states = self.problem, np.argsort(whole.chunks), list(before.states)
        with one_thread():
            if not before.rounds:
                for pair, own in enumerate(order.reshape(-1, SEARCHES)):
                    searches = [whole.searches[i] for i in own]
                    states.append(adaptation.after_search(problem, pair, searches))
            else:
                for (pair, _), own in zip(
                    _unfinished(before), order.reshape(-1, CHAINS), strict=True
                ):
                    chains = [whole.chains[i] for i in own]
                    states[pair] = adaptation.after_round(
                        problem, pair, before.rounds, states[pair], chains
                    )
        return replace(before, rounds=before.rounds + 1, states=tuple(states))

    def finish(self, total: McmcPartial) -> Result:
        with one_thread():
            problem, record = make_record(self.problem, total.states)
        return Result(problem, McmcEstimate(problem, record))

    def other_rounds(self, before: McmcPartial) -> tuple[float, float]:
        return sum(state.seconds for state in before.states), 0.0

    def provisional(self, total: McmcPartial) -> Result | None:
        if not (total.states and all(state.means.scans for state in total.states)):
            return None
        stopped = "The run has not finished, so its standard errors may be above --precision."
        states = (replace(s, warning=stopped) if s.plan.scans else s for s in total.states)
        return self.finish(replace(total, states=tuple(states)))

    def continued(self, total: McmcPartial) -> McmcPartial:
        return total

    def pack(self) -> Nested:
        return {"engine": "mcmc", **packing.pack(self)}

    @classmethod
    def unpack(cls, packed: Nested) -> "McmcJob":
        return packing.unpack(packed, cls)

    def pack_partial(self, partial: McmcPartial) -> Nested:
        return packing.pack(partial)

    def unpack_partial(self, packed: Nested) -> McmcPartial:
        return packing.unpack(packed, McmcPartial)


def _unfinished(total: McmcPartial) -> list[tuple[int, RoundPlan]]:
    """The pairs that have another round, with its plan."""
    return [(pair, state.plan) for pair, state in enumerate(total.states) if state.plan.scans]


class ChainWorker:
    """Runs the searches and chains of one process. Any number of threads may share it."""

    def __init__(self, problem: Problem) -> None:
        from clusterbf.engines.mcmc.kernel_inputs import Target

        self._problem, self._lock = problem, threading.Lock()
        self._targets = [Target(problem, pair) for pair in range(len(problem.pairs))]
        self._schedules: dict[int, tuple[int, PackedSchedule]] = {}

    def compute(self, chunks: Sequence[int], hint: Hint, stop: np.ndarray) -> McmcPartial | None:
        from clusterbf.engines.mcmc.chain import ChainStoppedError

        try:
            outputs = [self.run(chunk, hint, stop) for chunk in chunks]
        except ChainStoppedError:
            return None
        return McmcPartial(
            np.array(chunks),
            searches=tuple(each for each in outputs if isinstance(each, SearchOutput)),
            chains=tuple(each for each in outputs if isinstance(each, ChainOutput)),
        )

    def run(self, chunk: int, hint: Hint, stop: np.ndarray) -> Output:
        """One chunk. Its random numbers don't depend on which other pairs the analysis has."""
        from clusterbf.engines.mcmc.kernel_inputs import PackedSchedule
        from clusterbf.engines.mcmc.sampling import run_chain
        from clusterbf.engines.mcmc.search import search

        round, plans = hint
        position, number = divmod(chunk, CHAINS if round else SEARCHES)
        rng = np.random.default_rng([self._problem.seed, round, number])
        if not round:
            return search(self._targets[position], number, rng, stop)
        pair, plan = plans[position]
        with self._lock:
            if self._schedules.get(pair, (0,))[0] != round:
                packed = PackedSchedule(self._problem, plan.schedule, plan.reference)
                self._schedules[pair] = round, packed
            packed = self._schedules[pair][1]
        return run_chain(self._targets[pair], packed, plan, number, rng, stop)
