"""The full walk as a Job: one round, whose chunks are subtrees of models."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace

import numpy as np

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import Say, say_nothing
from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.common.dilution import settled
from clusterbf.engines.common.estimate import posteriors
from clusterbf.engines.common.exponential_race import drawn_averages, drawn_rows, floors
from clusterbf.engines.common.partial import (
    ChunkAverages,
    Partial,
    Top,
    check_complete,
    merge,
    relative,
)
from clusterbf.engines.full.estimate import FullEstimate
from clusterbf.engines.full.index import as_models
from clusterbf.engines.full.plan import Plan
from clusterbf.posterior.estimate import Averages, DrawnAverages, Ranking
from clusterbf.posterior.records import FullRecord, SizeSums, Subtrees
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.job import Compute
from clusterbf.store.version3.problem import pack_problem, unpack_problem

SAMPLING_OFFER = (
    "--method sample would estimate the same posterior, with standard errors of at most 0.001 and "
    "with coefficients, most often within a minute."
)


@dataclass(frozen=True, eq=False)
class FullEnumeration:
    """The kernel is imported only to plan or to compute: `status` and `merge` do neither."""

    plan: Plan
    alternative = SAMPLING_OFFER

    @classmethod
    def planned(
        cls, problem: Problem, chunk_bits: int | None, say: Say = say_nothing
    ) -> "FullEnumeration":
        from clusterbf.engines.full.planner import make_plan
        from clusterbf.kernel.common import loading
        from clusterbf.kernel.full import entries

        loading.load_kernel(entries, say)
        return cls(make_plan(problem, chunk_bits))

    def compile(self, say: Say) -> None:
        from clusterbf.engines.full.stages import load_stages

        load_stages(self.plan, False, say)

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
        return f"{self.plan.problem.space.count:,} models of {self.plan.problem.p} terms"

    @property
    def advice(self) -> str:
        looser = "a larger --tolerance" if self.plan.problem.tolerance else "--tolerance 1e-6"
        return (
            f"{looser}, which skips models that provably hold almost no probability; --max-size or "
            "--heredity, which rule models out; fewer candidates, since each one dropped or given "
            "to --always halves the time"
        )

    def aim(self, before: Partial) -> str:
        return self.subject

    def work(self, before: Partial) -> np.ndarray:
        return np.zeros(0) if len(before.chunks) else self.plan.work

    def hint(self, before: Partial, since: Partial) -> np.ndarray:
        return floors(self.plan, since)

    def worker(self, say: Say) -> Compute:
        from clusterbf.engines.full.enumerator import Walker

        walker = Walker(self.plan)
        walker.prepare(say)
        return walker.walk_chunks

    def merge(self, partials: Sequence[Partial]) -> Partial:
        return merge(self.plan, partials)

    def conclude(self, before: Partial, whole: Partial) -> Partial:
        return whole

    def finish(self, total: Partial) -> Result:
        check_complete(self.plan.problem, total)
        problem, sums, shift = settled(self.plan.problem, size_sums(self.plan.problem, total))
        record = _record(replace(self.plan, problem=problem), total, sums, shift)
        return Result(problem, FullEstimate(problem, record))

    def pack(self) -> Nested:
        cut = {field.name: getattr(self.plan, field.name) for field in fields(Plan)}
        return cut | {"problem": pack_problem(self.plan.problem), "engine": "full"}

    @classmethod
    def unpack(cls, packed: Nested) -> "FullEnumeration":
        cut = {field.name: packed[field.name] for field in fields(Plan)}
        cut["problem"] = unpack_problem(cut["problem"])
        return cls(Plan(**cut))

    def pack_partial(self, partial: Partial) -> Nested:
        return asdict(partial)

    def unpack_partial(self, packed: Nested) -> Partial:
        heaps = {name: Top(**packed[name]) for name in ("top", "draws")}
        return Partial(**{**packed, **heaps, "averages": ChunkAverages(**packed["averages"])})


def size_sums(problem: Problem, total: Partial) -> SizeSums:
    sizes = slice(problem.space.max_size + 1)
    return SizeSums(
        channel=channels_of(problem).of_pair,
        walked=total.walked[sizes],
        scale=total.scale[:, sizes],
        total=total.total[:, sizes],
        saturated=total.saturated[:, sizes],
        inclusion=total.inclusion[:, sizes, : problem.p],
        omitted=total.omitted[:, sizes],
        omitted_best=total.omitted_best[:, sizes],
    )


def _record(plan: Plan, total: Partial, sums: SizeSums, shift: np.ndarray) -> FullRecord:
    """The walk's scores lack the `shift` of their pair."""
    problem, top = plan.problem, total.top
    score = top.score + shift[top.pair]
    every = Ranking(as_models(top.model), top.log_bayes_factor, score, top.q, top.rank)
    pairs = range(len(problem.pairs))
    ranked = tuple(every[top.pair == pair] for pair in pairs)
    draws = tuple(as_models(drawn_rows(total.draws, pair, plan.draws)) for pair in pairs)
    averages: Iterable[Averages | DrawnAverages] = ()
    if problem.exact_averages:
        averages = (_exact_averages(problem, total, pair) for pair in pairs)
    elif problem.average:
        averages = drawn_averages(problem, posteriors(problem, sums), ranked, draws)
    return FullRecord(
        sums=sums,
        top=ranked,
        averages=tuple(averages),
        draws=draws,
        subtrees=Subtrees(
            order=plan.order,
            prefixes=plan.prefixes,
            depths=plan.depths,
            leaders=plan.leaders,
            log_mass=total.chunk_mass[np.argsort(total.chunks)] + shift,
            skippable=plan.allowance + np.log(plan.budget or 1) + shift[: len(plan.allowance)],
            seconds=plan.work,
        ),
    )


def _exact_averages(problem: Problem, total: Partial, pair: int) -> Averages:
    by_size, channel = problem.pairs[pair][1].by_size, channels_of(problem).of_pair[pair]
    logs = total.scale[channel, : len(by_size)] + by_size
    sums = relative(logs, logs.max()) @ total.inclusion[channel, : len(by_size), problem.p :]
    sets, moments = sums.reshape(-1, 2), total.averages
    by_pair = moments.mean, moments.covariance, moments.noise, moments.both, moments.only
    mean, covariance, noise, both, only = (each[pair] for each in by_pair)
    return Averages(mean, covariance, noise, both, only, sets / sets.sum(axis=1, keepdims=True))
