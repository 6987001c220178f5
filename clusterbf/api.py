"""From a table and a formula to a result, on any backend."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from clusterbf.backends.execution import Execution, same_file
from clusterbf.backends.slurm.records import busy, visible_tasks
from clusterbf.backends.threads import ThreadPool
from clusterbf.data.arrays import design_from_arrays
from clusterbf.data.formula import build_design
from clusterbf.data.table import ReadOptions, read_table
from clusterbf.engine.checkpoint import Checkpoints, Journal, gather
from clusterbf.engine.driver import Driver, Pool
from clusterbf.engine.partial import check_complete
from clusterbf.engine.plan import Plan
from clusterbf.engine.planner import make_plan
from clusterbf.engine.problem import Problem
from clusterbf.engine.progress import forecast
from clusterbf.engine.setup import Settings, build_problem
from clusterbf.engine.walker import compile_kernel
from clusterbf.errors import InputError, unknown
from clusterbf.results.file import check_destination, load
from clusterbf.results.result import Result
from clusterbf.version import __version__

OpenPool = Callable[[Plan], AbstractContextManager[Pool]]


def fit(
    formula: str, data: Any, *, always: Any = None, weights: Any = None, **options: Any
) -> Result:
    """The exact posterior over every subset of the formula's terms.

        P(model | y) = B(model)·P(model) / Σ B·P

    `data` is a pandas or polars DataFrame, or the path of a table. The options are those of
    `clusterbf run`:

    always            terms that are in every model, such as "a + b"
    weights           the column of row weights
    prior             "robust" by default; a list gives every prior from one pass
    model_prior       "scott-berger" by default; one, or a list
    top               how many of the best models to keep: 1,000 by default, or "all"
    heredity          "strong" or "weak"
    max_size          the most terms that a model may have
    average           model-averaged coefficients; on by default up to 2^24 models
    tolerance         skip models whose total probability is proved to be below this
    out               the result file; the run saves checkpoints beside it, and resumes from them
    force             replace what another analysis left at `out`
    checkpoint_every  seconds; 60 by default
    backend           "threads" (the default), "dask" or "mpi"
    workers           threads, local Dask processes, or threads in each MPI rank
    client, scheduler a Dask client, or the address or scheduler file of a cluster
    quiet             say nothing on standard error
    separator, decimal, encoding, sheet, skip_rows    how to read a file
    """
    return solve(*prepare(formula, data, always=always, weights=weights, **options))


def fit_arrays(
    X: Any,
    y: Any,
    *,
    names: Sequence[str] | None = None,
    always: Any = None,
    weights: Any = None,
    intercept: bool = True,
    **options: Any,
) -> Result:
    """`fit` for a matrix X, whose columns are the candidates, and a response y."""
    parsed = Options.parse(options)

    def problem() -> Problem:
        design = design_from_arrays(
            X, y, names=names, always=always, weights=weights, intercept=intercept
        )
        return build_problem(design, parsed.settings)

    return solve(problem, parsed.execution)


@dataclass(frozen=True)
class Options:
    reading: ReadOptions
    settings: Settings
    execution: Execution

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        kinds: tuple[Any, ...] = ReadOptions, Settings, Execution
        names = [[field.name for field in fields(kind)] for kind in kinds]
        known = [name for group in names for name in group]
        for name in given:
            if name not in known:
                raise unknown("option", name, [*known, "always", "weights"])
        chosen = [{name: given[name] for name in group if name in given} for group in names]
        return cls(*(kind(**values) for kind, values in zip(kinds, chosen, strict=True)))


def prepare(
    formula: str, data: Any, *, always: Any = None, weights: Any = None, **options: Any
) -> tuple[Callable[[], Problem], Execution]:
    """Checks the options now, and leaves the reading of the data for later."""
    parsed = Options.parse(options)
    out = parsed.execution.path
    if out and isinstance(data, str | PathLike) and same_file(out, data):
        raise InputError(f"--out is the data file, {out}. Choose another name.")

    def problem() -> Problem:
        table = read_table(data, parsed.reading)
        design = build_design(formula, table, always=always, weights=weights)
        return build_problem(design, parsed.settings)

    return problem, parsed.execution


def solve(problem: Callable[[], Problem], execution: Execution, share: bool = True) -> Result:
    """Under MPI, rank 0 alone makes the problem. The others get the result if `share`, or None."""

    def lead(open_pool: OpenPool) -> Result:
        return _lead(problem(), execution, open_pool)

    if execution.kind == "mpi":
        from clusterbf.backends.mpi.ranks import on_ranks

        # The copy has none of the caches that saving filled, and so is light to send.
        return on_ranks(lambda open_pool: replace(lead(open_pool)), execution.workers, share)
    if execution.kind == "dask":
        from clusterbf.backends.dask import dask_pool

        return lead(lambda plan: dask_pool(plan, execution))
    return lead(lambda plan: closing(ThreadPool(plan, execution.workers)))


def _lead(problem: Problem, execution: Execution, open_pool: OpenPool) -> Result:
    out, say = execution.path, execution.say
    if out is None:
        compile_kernel(say)
        plan = make_plan(problem, execution.chunk_bits)
        return _walk(plan, None, execution, open_pool)
    if result := already_done(problem, execution):
        return result
    store = Checkpoints(out)
    if store.begun() and (live := visible_tasks(out, say)):
        raise busy(out, live)
    with store.claimed():
        compile_kernel(say)
        try:
            plan = store.begin(problem, execution.force, execution.chunk_bits, say)
        except InputError:
            store.remove_unless("*.h5")
            raise
        try:
            result = _walk(plan, Journal(store, plan, say), execution, open_pool)
        except InputError:
            store.remove_unless("part-*.h5")
            raise
        result.save(out, force=execution.force)
        store.remove()
    return result


def _walk(plan: Plan, journal: Journal | None, execution: Execution, open_pool: OpenPool) -> Result:
    say = execution.say
    todo = np.setdiff1d(np.arange(plan.chunks), journal.restored.chunks if journal else [])
    if len(todo) < plan.chunks:
        say(f"Resuming from a checkpoint: {1 - plan.work[todo].sum() / plan.work.sum():.1%} done.")
    with open_pool(plan) as pool:
        if plan.chunks > 1 and len(todo):
            for line in forecast(plan, todo, max(pool.cores, 1), journal is not None):
                say(line)
        total = Driver(plan, todo, journal, execution.checkpoint_every, say).run(pool)
    check_complete(plan.problem, total, plan.chunks)
    return Result(plan, total)


def already_done(problem: Problem, execution: Execution) -> Result | None:
    """The result at `out`, if it is of this very analysis. Raises if `out` can't be used."""
    out = execution.path
    assert out is not None
    check_destination(out, problem.fingerprint, execution.force)
    if execution.force or not out.exists() or Checkpoints(out).begun():
        return None
    try:
        result = load(out)
    except InputError:
        return None
    saved = result.plan.problem
    wording = attrgetter("fingerprint", "formula", "coding", "notes", "priors", "model_priors")
    if result.package_version != __version__ or wording(saved) != wording(problem):
        return None
    execution.say(f"{out} already holds this analysis. To run it again, add --force.")
    return Result(result.plan, result.total)


def merge_checkpoints(out: Path, force: bool = False) -> Result:
    """Writes the result of a run whose chunks are all done, such as by the shards of an array."""
    store = Checkpoints(out)
    plan = store.stored_plan()
    if plan is None:
        return finished_result(store)
    if store.refusal.exists():
        raise InputError(store.refusal.read_text("utf-8"))
    survey = store.survey(plan)
    if len(survey.missing):
        damaged = "".join(f" {path} is damaged." for path in survey.damaged)
        raise InputError(
            f"{len(survey.missing):,} of the {plan.chunks:,} chunks are missing, so no result was "
            f"written.{damaged} Repeat the submit or run command: it does only what is missing."
        )
    check_destination(out, plan.problem.fingerprint, force)
    # The merge job and `submit --wait` may both be here. The later one finds the result.
    with store.claimed(patience=600):
        if store.begun():
            total = gather(plan.problem, survey.parts)
            check_complete(plan.problem, total, plan.chunks)
            result = Result(plan, total)
            result.save(out, force=force)
        else:
            result = finished_result(store)
        store.remove()
    return result


def finished_result(store: Checkpoints) -> Result:
    """The result of a run that has no plan among its checkpoints, or the reason why it has none."""
    if store.begun():
        raise InputError(
            f"The plan in {store.folder} is damaged. Repeat the run or submit command to remake it."
        )
    if not store.out.exists():
        raise InputError(f"There is no result {store.out}, and no checkpoint of a run for it.")
    return load(store.out)
