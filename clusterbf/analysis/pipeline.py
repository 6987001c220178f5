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
from clusterbf.analysis.formula import FormulaAnalysis
from clusterbf.analysis.resume import (
    at_other_precision,
    checkpoints,
    predecessor,
    record_input,
    stored_problem,
    with_input_fingerprint,
    with_precision_of,
)
from clusterbf.backends.choice import on_backend
from clusterbf.backends.slurm.submissions import busy_error, visible_tasks
from clusterbf.design.design import Design
from clusterbf.engines.choice import chosen, engine_for, result_of
from clusterbf.errors import InputError
from clusterbf.families.registry import family_named, response_reader
from clusterbf.io.memory import within_memory
from clusterbf.options import Execution, ReadOptions, Settings, SummaryOptions, cluster_column
from clusterbf.problem.problem import Problem
from clusterbf.result import Result
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.job import Job, Round
from clusterbf.run.rounds import OpenPool, run_rounds, run_with_checkpoints
from clusterbf.store.file import check_destination, fingerprint_at, read
from clusterbf.version import __version__

MakeProblem = Callable[[], Problem]
OnNotes = Callable[[Sequence[str]], None]
_Read = Callable[[], tuple[Any, Mapping[str, Any]]]
"""Returns a Design or summary statistics, and the input as it was given, for its fingerprint."""


def prepare(
    options: Mapping[str, Any], submitted: bool = False, on_notes: OnNotes | None = None
) -> tuple[MakeProblem, Execution]:
    """Checks the options of an analysis of `options["data"]`: a table, or with `ld` z scores.

    `submitted` says that the run goes to SLURM, which bears on the choice of method. `on_notes`
    gets the Problem's notes on the data before anything is planned or computed.
    """
    execution, summary = Execution.among(options), SummaryOptions.among(options)
    if options.get("data") is None:
        raise InputError("There are no data. Give a table: a file, or in Python a DataFrame too.")
    for name, given in ("data", options["data"]), ("LD", summary.ld):
        if execution.out and isinstance(given, str | PathLike) and same_file(execution.out, given):
            raise InputError(f"--out is the {name} file, {execution.out}. Choose another name.")
    if summary.ld is not None:
        return _prepare_summary(options, execution, submitted, on_notes), execution
    if summary.n or summary.mismatch != "stop":
        raise InputError(
            "--n and --mismatch are for summary statistics. Give --ld too, or neither."
        )
    analysis = FormulaAnalysis.among(options)

    def read_input() -> tuple[Design, Mapping[str, Any]]:
        table = analysis.read(options["data"])
        given = vars(analysis.variables) | vars(analysis.settings)
        return analysis.design(table), given | {"missing": analysis.reading.missing, "data": table}

    steps = read_input, build_problem, analysis.settings, execution
    return partial(_make_problem, *steps, submitted, on_notes), execution


def _prepare_summary(
    options: Mapping[str, Any], execution: Execution, submitted: bool, on_notes: OnNotes | None
) -> MakeProblem:
    from clusterbf.analysis import summary_statistics

    summary_statistics.check_options(options, settings := Settings.among(options))

    def read_input() -> tuple[Any, Mapping[str, Any]]:
        statistics = summary_statistics.read_statistics(options)
        return statistics, vars(statistics) | vars(settings)

    steps = read_input, summary_statistics.build_summary_problem, settings, execution
    return partial(_make_problem, *steps, submitted, on_notes)


def prepare_arrays(
    options: Mapping[str, Any], on_notes: OnNotes | None = None
) -> tuple[MakeProblem, Execution]:
    """`prepare` for the arguments of `fit_arrays`."""
    from clusterbf.design.arrays import design_from_arrays

    settings, execution = Settings.among(options), Execution.among(options)
    intercept = flag("intercept", options.get("intercept", True))
    reading = ReadOptions.among(options)
    reader = response_reader(settings.family)
    family_named(settings.family).check_vcov(settings)

    def read_design() -> tuple[Design, Mapping[str, Any]]:
        design = design_from_arrays(
            options["X"],
            options["y"],
            names=options.get("names"),
            always=options.get("always"),
            absorb=options.get("absorb"),
            clusters=cluster_column(settings.vcov),
            weights=options.get("weights"),
            intercept=intercept,
            missing=reading.missing or (),
            reader=reader,
        )
        return design, options

    steps = read_design, build_problem, settings, execution
    return partial(_make_problem, *steps, False, on_notes), execution


@within_memory()
def _make_problem(
    read_input: _Read,
    build: Callable[[Any, Settings], Problem],
    settings: Settings,
    execution: Execution,
    submitted: bool,
    on_notes: OnNotes | None,
) -> Problem:
    data, given = read_input()
    family_named(settings.family).compile(execution.say)
    problem = with_input_fingerprint(build(data, settings), given, settings.precision)
    del data, given  # The table may be large, and the choice of method may plan a whole run.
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
        result = result_of(read(store.out))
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
    result = result_of(read(out))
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
