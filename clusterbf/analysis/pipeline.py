"""The life of an analysis: from its options to a Problem, a Job and a Result."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any, cast

from clusterbf._util.files import same_file
from clusterbf.analysis.build import build_problem
from clusterbf.analysis.load import load
from clusterbf.analysis.resume import note_plan, recognised, with_input
from clusterbf.backends.choice import on_backend
from clusterbf.backends.slurm.queue import queued
from clusterbf.backends.slurm.records import busy, visible_tasks
from clusterbf.engines.base import AnalysisJob
from clusterbf.engines.choice import chosen, engine_for, unpack_job
from clusterbf.errors import InputError
from clusterbf.families.registry import (
    response_reader,
)
from clusterbf.io.memory import within_memory
from clusterbf.io.table import read_table
from clusterbf.options import Execution, ReadOptions, Settings, Variables
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.job import Job, Round
from clusterbf.run.rounds import OpenPool, check_finished, run_rounds, run_saving
from clusterbf.run.status import Status, unfinished
from clusterbf.store.file import check_destination, fingerprint_at
from clusterbf.version import __version__


def prepare(
    options: Mapping[str, Any],
    submitted: bool = False,
    on_notes: Callable[[Sequence[str]], None] = lambda notes: None,
) -> tuple[Callable[[], Problem], Execution]:
    """Checks the options, `data` among them, now. The data are read when the Problem is made."""
    from clusterbf.design.formula.build import build_design
    from clusterbf.design.formula.syntax import names_in

    data, execution = options["data"], Execution.among(options)
    variables, reading = Variables.among(options), ReadOptions.among(options)
    settings = Settings.among(options)
    reader = response_reader(settings.family)
    if execution.out and isinstance(data, str | PathLike) and same_file(execution.out, data):
        raise InputError(f"--out is the data file, {execution.out}. Choose another name.")

    @within_memory()
    def reduced() -> Problem:
        wanted = names_in(variables.formula, variables.always, variables.absorb, variables.weights)
        table = read_table(data, reading, wanted=wanted)
        design = build_design(
            variables.formula,
            table,
            always=variables.always,
            absorb=variables.absorb or (),
            weights=variables.weights,
            missing=reading.missing or (),
            reader=reader,
            heredity=settings.heredity,
        )
        given = vars(variables) | vars(settings) | {"missing": reading.missing, "data": table}
        return with_input(build_problem(design, settings), given)

    def make_problem() -> Problem:
        on_notes((problem := reduced()).notes)
        return with_method(problem, settings, execution, submitted)

    return make_problem, execution


def with_method(
    problem: Problem, settings: Settings, execution: Execution, submitted: bool = False
) -> Problem:
    """A run that was begun keeps its method, whatever backend it goes on with."""

    def begun() -> str:
        with suppress(InputError):
            if execution.out and (round := checkpoints(execution.out).current()):
                return round.job.analysis
        return fingerprint_at(execution.out) if execution.out and not execution.force else ""

    if execution.out and (same := recognised(problem, checkpoints(execution.out), execution.force)):
        return same
    return chosen(problem, settings, submitted or execution.on_cluster, begun, execution.say)


def make_job(problem: Problem, execution: Execution) -> Job:
    """Its kernel is compiled here, so that the workers find it in the cache."""
    job = engine_for(problem).job(problem, execution.chunk_bits, execution.say)
    job.compile(execution.say)
    if execution.out:
        note_plan(problem, checkpoints(execution.out), execution.say)
    return job


def checkpoints(out: Path) -> Checkpoints:
    return Checkpoints(out, unpack_job)


def solve(make_problem: Callable[[], Problem], execution: Execution, share: bool = True) -> Result:
    """Under MPI, rank 0 alone makes the problem. The others get the result if `share`, or None."""
    make = within_memory()(make_problem)
    return on_backend(
        lambda pool: _lead(make(), execution, pool), execution, share, "clusterbf.analysis.preload"
    )


def _lead(problem: Problem, execution: Execution, open_pool: OpenPool) -> Result:
    if execution.out is None:
        return run_rounds(Round.first(make_job(problem, execution)), open_pool, execution)
    store = checkpoints(execution.out)
    if result := already_done(store, problem, execution):
        return result
    if store.begun() and (live := visible_tasks(store.out, execution.say)):
        raise busy(store.out, live)
    job = partial(make_job, problem, execution)
    return run_saving(store, problem.fingerprint, job, open_pool, execution)


def already_done(store: Checkpoints, problem: Problem, execution: Execution) -> Result | None:
    """The result at `out`, if it is of this very analysis. Raises if `out` can't be used."""
    check_destination(store.out, problem.fingerprint, execution.force, problem.origin)
    if execution.force or not store.out.exists() or store.begun():
        return None
    try:
        result = load(store.out)
    except InputError:
        return None
    # Another release words its notes differently.
    notes = ["notes"] * (result.package_version == __version__)
    wording = attrgetter("formula", "coding", "reported.names", *notes)
    if wording(result.problem) != wording(problem):
        execution.say(
            f"{store.out} has this analysis under other names or notes. Running it again."
        )
        return None
    lacking = ", without coefficients" * (problem.average and not result.problem.average)
    execution.say(
        f"{store.out} already holds this analysis{lacking}. To run it again, add --force."
    )
    return Result(result.problem, result.estimate, package_version=result.package_version)


def progress_of(out: Path) -> tuple[Status, int]:
    """How far the run for `out` has come, and its number of models."""
    store = checkpoints(out)
    if round := store.current():
        problem = cast(AnalysisJob, round.job).problem
        return unfinished(store, round, queued(out)), problem.space.count
    check_finished(store)
    result = load(out)
    chunks = result.estimate.record.chunks
    return Status("finished", chunks, done=chunks), result.models
