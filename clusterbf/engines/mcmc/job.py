"""Sampling as a Job. A chunk is one chain's round, for one pair of priors."""

import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from typing import Any, cast, get_args, get_origin, get_type_hints

import numpy as np

from clusterbf._util.blas import one_thread
from clusterbf._util.hdf import Nested, as_list, numbered
from clusterbf._util.messages import Say, count_text, counted, say_nothing
from clusterbf.engines.mcmc import tuning
from clusterbf.engines.mcmc.estimate import McmcEstimate
from clusterbf.engines.mcmc.finishing import finished
from clusterbf.engines.mcmc.state import CHAINS, FIRST_KEPT, SEARCHES, Plan, Run, Standing
from clusterbf.families.registry import (
    marginal_likelihood_of,
)
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.job import Compute
from clusterbf.store.version3.problem import pack_problem, unpack_problem

Hint = tuple[int, list[tuple[int, Plan]]]
"""The round's number, and the pairs that are not done with their plans."""


@dataclass(frozen=True)
class Partial:
    """The runs of some `chunks`, or else each pair's standing after some `rounds`.

    Runs are only collected. They are added up in order once the round is whole, as the rounding
    of another order could change what comes next.
    """

    chunks: np.ndarray
    runs: tuple[Run, ...] = ()
    rounds: int = 0
    standings: tuple[Standing, ...] = ()


@dataclass(frozen=True, eq=False)
class Mcmc:
    problem: Problem
    advice, alternative = "a larger --precision, or a smaller --max-size", ""

    def compile(self, say: Say) -> None:
        from clusterbf.kernel.common import loading
        from clusterbf.kernel.mcmc import entries

        loading.load_kernel(entries, say)
        marginal_likelihood_of(self.problem).compile(say, for_chains=True)

    @classmethod
    def planned(cls, problem: Problem, chunk_bits: int | None, say: Say = say_nothing) -> "Mcmc":
        """The first round is the plan. It needs the sizes that a diluted prior favours."""
        with one_thread():
            return cls(problem.settled()[0])

    @property
    def analysis(self) -> str:
        return self.problem.fingerprint

    fingerprint = analysis

    @property
    def subject(self) -> str:
        return f"{count_text(self.problem.space.count)} models of {counted(self.problem.p, 'term')}"

    def aim(self, before: Partial) -> str:
        if before.rounds < FIRST_KEPT:
            return "Warming up" if before.rounds else f"{self.subject}, to be sampled. The search"
        worst = max(tuning.errors(each.pool.inclusion).max() for each in before.standings)
        return f"Sampling to take standard errors from {worst:.2g} to {self.problem.precision:g}"

    def work(self, before: Partial) -> np.ndarray:
        if not before.rounds:
            each = 0.02 + 5e-8 * self.problem.regression.factor.size
            return np.full(SEARCHES * len(self.problem.pairs), each)
        return np.repeat([plan.seconds for _, plan in self.hint(before, before)[1]], CHAINS)

    def hint(self, before: Partial, since: Partial) -> Hint:
        plans = enumerate(each.plan for each in before.standings)
        return before.rounds, [(pair, plan) for pair, plan in plans if plan.scans]

    def worker(self, say: Say) -> Compute:
        self.compile(say)
        return _Worker(self.problem).compute

    def merge(self, partials: Sequence[Partial]) -> Partial:
        chunks = np.concatenate([np.zeros(0, np.int64), *(each.chunks for each in partials)])
        return Partial(chunks, tuple(run for each in partials for run in each.runs))

    def conclude(self, before: Partial, whole: Partial) -> Partial:
        runs, problem = [whole.runs[i] for i in np.argsort(whole.chunks)], self.problem
        standings = list(before.standings)
        with one_thread():
            if not before.rounds:
                for pair, at in enumerate(range(0, len(runs), SEARCHES)):
                    standings.append(tuning.after_search(problem, pair, runs[at : at + SEARCHES]))
            for i, (pair, _) in enumerate(self.hint(before, whole)[1]):
                own = runs[i * CHAINS : (i + 1) * CHAINS]
                standings[pair] = tuning.after_round(
                    problem, pair, before.rounds, standings[pair], own
                )
        return replace(before, rounds=before.rounds + 1, standings=tuple(standings))

    def finish(self, total: Partial) -> Result:
        with one_thread():
            problem, record = finished(self.problem, total.standings)
        return Result(problem, McmcEstimate(problem, record))

    def pack(self) -> Nested:
        return {"engine": "mcmc", "problem": pack_problem(self.problem)}

    @classmethod
    def unpack(cls, packed: Nested) -> "Mcmc":
        return cls(unpack_problem(packed["problem"]))

    def pack_partial(self, partial: Partial) -> Nested:
        return _packed(asdict(partial))

    def unpack_partial(self, packed: Nested) -> Partial:
        return _unpacked(Partial, packed)


def _packed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _packed(each) for name, each in value.items()}
    return numbered(map(_packed, value)) if isinstance(value, tuple) else value


def _unpacked(kind: Any, packed: Any) -> Any:
    """Checkpoints are private to a release, so their layout may follow the classes."""
    if get_origin(kind) is tuple:
        return tuple(_unpacked(get_args(kind)[0], each) for each in as_list(packed))
    if not is_dataclass(kind):
        return packed
    kinds, make = get_type_hints(kind), cast(Any, kind)
    return make(**{f.name: _unpacked(kinds[f.name], packed[f.name]) for f in fields(kind)})


class _Worker:
    """Any number of threads may share one."""

    def __init__(self, problem: Problem) -> None:
        from clusterbf.engines.mcmc.rules import Rules

        self.problem, self.lock = problem, threading.Lock()
        self.rules = [Rules(problem, pair) for pair in range(len(problem.pairs))]
        self.prepared: dict[int, tuple[int, Any]] = {}

    def compute(self, chunks: Sequence[int], hint: Hint, stop: np.ndarray) -> Partial | None:
        from clusterbf.engines.mcmc.chain import StoppedError

        try:
            return Partial(np.array(chunks), tuple(self.run(chunk, hint, stop) for chunk in chunks))
        except StoppedError:
            return None

    def run(self, chunk: int, hint: Hint, stop: np.ndarray) -> Run:
        """A pair's random numbers don't depend on which other pairs the run has."""
        from clusterbf.engines.mcmc.rules import Prepared
        from clusterbf.engines.mcmc.running import run_chain
        from clusterbf.engines.mcmc.search import search

        round, plans = hint
        position, number = divmod(chunk, CHAINS if round else SEARCHES)
        rng = np.random.default_rng([self.problem.seed, round, number])
        if not round:
            return search(self.rules[position], position, number, rng, stop)
        pair, plan = plans[position]
        with self.lock:
            if self.prepared.get(pair, (0,))[0] != round:
                self.prepared[pair] = round, Prepared(self.problem, plan.scan, plan.known)
            prepared = self.prepared[pair][1]
        return run_chain(self.rules[pair], prepared, plan, number, rng, stop)
