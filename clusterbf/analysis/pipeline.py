"""The steps of an analysis, which the Python interface and the command line share.

    options ── prepare ──→ Design ──→ Problem ── make_job ──→ Job ── solve ──→ Result

`prepare` and `prepare_arrays` check the options at once, but return the reading of the data as a
function. Under MPI only rank 0 calls that function, so that one process reads the table.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

from clusterbf._util.checks import flag
from clusterbf._util.files import same_file
from clusterbf.analysis.build import build_problem
from clusterbf.analysis.load import load
from clusterbf.analysis.resume import (
    at_other_precision,
    checkpoints,
    predecessor,
    problem_of,
    record_input,
    stored_problem,
    with_input_fingerprint,
    with_precision_of,
)
from clusterbf.backends.choice import on_backend
from clusterbf.backends.slurm.queue import queue_state
from clusterbf.backends.slurm.submissions import busy_error, visible_tasks
from clusterbf.design.design import Design
from clusterbf.engines.choice import chosen, engine_for
from clusterbf.errors import InputError
from clusterbf.families.registry import family_named, implied_family, response_reader
from clusterbf.io.memory import within_memory
from clusterbf.io.table import read_table
from clusterbf.options import Execution, ReadOptions, Settings, Variables, cluster_column
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.job import Job, Round
from clusterbf.run.rounds import OpenPool, check_finished, run_rounds, run_with_checkpoints
from clusterbf.run.status import Status, round_status
from clusterbf.store.file import check_destination, fingerprint_at
from clusterbf.version import __version__

MakeProblem = Callable[[], Problem]
OnNotes = Callable[[Sequence[str]], None]
_ReadDesign = Callable[[], tuple[Design, Mapping[str, Any]]]
"""Returns the design, and the data and options as they were given, for the input fingerprint."""


def prepare(
    options: Mapping[str, Any], submitted: bool = False, on_notes: OnNotes | None = None
) -> tuple[MakeProblem, Execution]:
    """Checks the options of an analysis of a formula. The table is `options["data"]`.

    `submitted` says that the run goes to SLURM, which bears on the choice of method. `on_notes`
    gets the Problem's notes on the data before anything is planned or computed.
    """
    # Imported here, as the formula parser is slow to load and SLURM's tasks don't need it.
    from clusterbf.design.build import build_design
    from clusterbf.design.formula.syntax import names_in

    data, execution = options["data"], Execution.among(options)
    variables, reading = Variables.among(options), ReadOptions.among(options)
    settings = Settings.among(options)
    settings = replace(settings, family=settings.family or implied_family(variables.formula))
    reader = response_reader(settings.family)
    family_named(settings.family).check_vcov(settings)
    if execution.out and isinstance(data, str | PathLike) and same_file(execution.out, data):
        raise InputError(f"--out is the data file, {execution.out}. Choose another name.")

    def read_design() -> tuple[Design, Mapping[str, Any]]:
        wanted = names_in(variables.formula, variables.always, variables.absorb, variables.weights)
        if clusters := cluster_column(settings.vcov):
            wanted.add(clusters)
        table = read_table(data, reading, wanted=wanted)
        design = build_design(
            variables.formula,
            table,
            always=variables.always,
            absorb=variables.absorb or (),
            clusters=clusters,
            weights=variables.weights,
            missing=reading.missing or (),
            reader=reader,
            heredity=settings.heredity,
        )
        given = vars(variables) | vars(settings) | {"missing": reading.missing, "data": table}
        return design, given

    return partial(_make_problem, read_design, settings, execution, submitted, on_notes), execution


def prepare_arrays(
    options: Mapping[str, Any], on_notes: OnNotes | None = None
) -> tuple[MakeProblem, Execution]:
    """`prepare` for the arguments of `fit_arrays`, which must all be in `options`."""
    from clusterbf.design.arrays import design_from_arrays

    settings, execution = Settings.among(options), Execution.among(options)
    intercept, reading = flag("intercept", options["intercept"]), ReadOptions.among(options)
    reader = response_reader(settings.family)
    family_named(settings.family).check_vcov(settings)

    def read_design() -> tuple[Design, Mapping[str, Any]]:
        design = design_from_arrays(
            options["X"],
            options["y"],
            names=options["names"],
            always=options["always"],
            absorb=options["absorb"],
            clusters=cluster_column(settings.vcov),
            weights=options["weights"],
            intercept=intercept,
            missing=reading.missing or (),
            reader=reader,
        )
        return design, options

    return partial(_make_problem, read_design, settings, execution, False, on_notes), execution


@within_memory()
def _make_problem(
    read_design: _ReadDesign,
    settings: Settings,
    execution: Execution,
    submitted: bool,
    on_notes: OnNotes | None,
) -> Problem:
    design, given = read_design()
    family_named(settings.family).compile(execution.say)
    problem = with_input_fingerprint(build_problem(design, settings), given, settings.precision)
    del design, given  # The table may be large, and the choice of method may plan a whole run.
    if on_notes:
        on_notes(problem.notes)
    return with_method(problem, settings, execution, submitted)


def with_method(
    problem: Problem, settings: Settings, execution: Execution, submitted: bool = False
) -> Problem:
    """The problem with its method decided: enumeration, with or without pruning, or sampling.

    `--method auto` goes by the backend too. But an analysis that was begun at `--out` keeps its
    method, on whatever backend and to whatever precision it resumes.
    """
    store = checkpoints(execution.out) if execution.out else None
    if store and (stored := stored_problem(problem, store, execution.force)):
        if stored.method != "sample" or stored.precision == settings.precision:
            return stored
        sampling = replace(settings, method="sample", tolerance=0.0)
        asked = chosen(problem, sampling, submitted, lambda: "", execution.say)
        return with_precision_of(asked, stored, store) if store.begun() else asked

    def begun() -> str:
        with suppress(InputError):
            if store and (round := store.current()):
                return round.last_job.analysis
        return fingerprint_at(store.out) if store and not execution.force else ""

    return chosen(problem, settings, submitted or execution.on_cluster, begun, execution.say)


def make_job(problem: Problem, execution: Execution) -> Job:
    """Plans the job, and compiles its kernels so that the workers find them in the cache."""
    job = engine_for(problem).job(problem, execution.chunk_bits, execution.say)
    job.compile(execution.say)
    if execution.out:
        record_input(problem, checkpoints(execution.out), execution.say)
    return job


def solve(make_problem: MakeProblem, execution: Execution, share: bool = True) -> Result:
    """Runs or resumes the analysis on its backend, and saves the result if there is an `--out`.

    Under MPI, rank 0 alone makes the problem. The other ranks get the result if `share` is set,
    and otherwise None.
    """

    def drive(open_pool: OpenPool) -> Result:
        problem = make_problem()
        if execution.out is None:
            return run_rounds(Round.first(make_job(problem, execution)), open_pool, execution)
        store = checkpoints(execution.out)
        if result := finished_result(store, problem, execution):
            return result
        if store.begun() and (live := visible_tasks(store.out, execution.say)):
            raise busy_error(store.out, live)
        job, earlier = partial(make_job, problem, execution), predecessor(problem, store)
        return run_with_checkpoints(store, problem.fingerprint, job, open_pool, execution, earlier)

    return on_backend(drive, execution, share, preload="clusterbf.analysis.preload")


def finished_result(store: Checkpoints, problem: Problem, execution: Execution) -> Result | None:
    """The result at `--out`, if it is of this very analysis and need not be computed again.

    Raises an InputError if `--out` can't be written, or holds something else and there is no
    `--force`.
    """
    if not (execution.force or store.begun()) and at_other_precision(problem, store):
        return _if_precise_enough(store.out, problem.precision, execution)
    check_destination(store.out, problem.fingerprint, execution.force, problem.origin)
    if execution.force or not store.out.exists() or store.begun():
        return None
    try:
        result = load(store.out)
    except InputError:
        return None
    # Another release words its notes differently.
    notes = ["notes", "likelihood.warning"] * (result.package_version == __version__)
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


def _if_precise_enough(out: Path, precision: float, execution: Execution) -> Result:
    """The result of this analysis at another precision. A result keeps no chains to go on from."""
    result = load(out)
    reached = result.problem.precision
    doubt = ", which did not converge" * any(view.errors.warning for view in result.views)
    if reached > precision or doubt:
        raise InputError(
            f"{out} holds this analysis, finished with --precision {reached:g}{doubt}. Only a "
            "stopped run can go on to another. To run it again, add --force or change --out."
        )
    execution.say(
        f"{out} already holds this analysis, with the finer --precision {reached:g}. "
        "To run it again, add --force."
    )
    return result


def progress_of(out: Path) -> tuple[Status, int]:
    """How far the run for `out` has come, on any backend, and its number of models."""
    store = checkpoints(out)
    if round := store.current():
        return round_status(store, round, queue_state(out)), problem_of(round).space.count
    check_finished(store)
    result = load(out)
    chunks = result.estimate.record.chunks
    return Status("finished", chunks, done=chunks), result.models
