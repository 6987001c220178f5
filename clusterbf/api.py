"""From a table and a formula to a result, on any backend."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from clusterbf.backends.execution import Execution
from clusterbf.backends.threads import ThreadPool
from clusterbf.data.arrays import design_from_arrays
from clusterbf.data.formula import build_design
from clusterbf.data.table import ReadOptions, read_table
from clusterbf.engine.checkpoint import Checkpoints, Journal
from clusterbf.engine.driver import Driver, Pool
from clusterbf.engine.partial import Partial, check_complete
from clusterbf.engine.plan import Plan, make_plan
from clusterbf.engine.problem import Problem
from clusterbf.engine.progress import forecast
from clusterbf.engine.setup import Settings, build_problem
from clusterbf.engine.walker import compile_kernel
from clusterbf.errors import unknown
from clusterbf.results.file import check_destination
from clusterbf.results.result import Result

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
    parsed = Options.parse(options)
    return solve(lambda: table_problem(formula, data, always, weights, parsed), parsed.execution)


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


def table_problem(formula: str, data: Any, always: Any, weights: Any, options: Options) -> Problem:
    table = read_table(data, options.reading)
    design = build_design(formula, table, always=always, weights=weights)
    return build_problem(design, options.settings)


def solve(problem: Callable[[], Problem], execution: Execution) -> Result:
    return _lead(problem(), execution, lambda plan: ThreadPool(plan, execution.workers))


def _lead(problem: Problem, execution: Execution, open_pool: OpenPool) -> Result:
    out, say = execution.path, execution.say
    if out is None:
        plan = make_plan(problem, execution.chunk_bits)
        return Result(plan, _walk(plan, None, execution, open_pool))
    check_destination(out, problem.fingerprint, execution.force)
    store = Checkpoints(out)
    with store.claimed():
        plan = store.begin(problem, execution.force, execution.chunk_bits, say)
        journal = Journal(store, plan, say)
        result = Result(plan, _walk(plan, journal, execution, open_pool))
        result.save(out, force=execution.force)
        store.remove()
    return result


def _walk(
    plan: Plan, journal: Journal | None, execution: Execution, open_pool: OpenPool
) -> Partial:
    say = execution.say
    todo = np.setdiff1d(np.arange(plan.chunks), journal.restored.chunks if journal else [])
    compile_kernel(say)
    with open_pool(plan) as pool:
        if plan.chunks > 1 and len(todo):
            for line in forecast(plan, todo, max(pool.cores, 1), journal is not None):
                say(line)
        total = Driver(plan, todo, journal, execution.checkpoint_every, say).run(pool)
    check_complete(plan.problem, total, plan.chunks)
    return total
