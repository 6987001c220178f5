"""`clusterbf run`, and the printing of a result, which other commands share."""

import json
import os
import shutil
import textwrap
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from clusterbf._util.messages import analyses_text
from clusterbf.cli.job import gather_options
from clusterbf.cli.parameters import RUN_OPTIONS, DataOrJob, takes
from clusterbf.errors import InputError, RunError
from clusterbf.options import BatchOptions, Execution

if TYPE_CHECKING:
    from clusterbf.analysis.batch_results import BatchResults
    from clusterbf.result import Result


@takes(*RUN_OPTIONS, BatchOptions)
def run(source: DataOrJob = None, **given: Any) -> None:
    """Compute the posterior over the models, on this machine or through Dask or MPI."""
    # On a terminal numba prints a colour code at exit, and Open MPI gives every rank a terminal.
    os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")
    options = given
    try:
        options = gather_options(source, given)
        if str(options.get("backend")).lower() == "dask" and not options.get("scheduler"):
            from clusterbf.backends.dask.fork_server import start_server

            start_server("clusterbf.analysis.preload")
        solver, execution = _prepared(options)
    except InputError as error:
        if str(options.get("backend")).lower() != "mpi":
            raise
        # Left to rank 0, the error is printed once, and no rank is left waiting for another.
        from clusterbf.analysis.pipeline import solve

        execution = Execution(backend="mpi")
        solver = partial(solve, partial(_fail, error), execution, share=False)
    if execution.backend == "mpi":
        from clusterbf.backends.mpi.channel import world
        from clusterbf.backends.mpi.watchdog import guard_finalize

        if world().rank:
            return _as_worker_rank(solver)
        guard_finalize()
    print_outcome(solver(), options.get("json", False))


def _prepared(options: dict[str, Any]) -> tuple[Callable[[], "Result | BatchResults"], Execution]:
    """The function that runs the analysis or the batch."""
    if BatchOptions.among(options).asked:
        from clusterbf.batch.pipeline import prepare_batch, solve_batch

        make_batch, execution = prepare_batch(options)
        return partial(solve_batch, make_batch, execution, share=False), execution
    from clusterbf.analysis.pipeline import prepare, solve

    make_problem, execution = prepare(options)
    return partial(solve, make_problem, execution, share=False), execution


def _fail(error: InputError) -> NoReturn:
    raise error


def _as_worker_rank(work: Callable[[], object]) -> None:
    """An MPI rank other than 0 exits as rank 0 does, but leaves the printing to it."""
    try:
        work()
    except (InputError, RunError) as error:
        raise typer.Exit(exit_status(error)) from None


def exit_status(error: Exception) -> int:
    """2 for bad input, and 1 for a run that failed."""
    return 2 if isinstance(error, InputError) else 1


def print_outcome(outcome: "Result | BatchResults", as_json: bool) -> None:
    """Prints what a run has given, and exits with status 1 if any analysis of a batch failed."""
    print_result(outcome, as_json)
    if isinstance(outcome, Mapping) and outcome.errors:
        failed = analyses_text(len(outcome.errors))
        raise RunError(
            f"{failed} failed. The others are whole, and a resume with --out does not repeat them."
        )


def print_result(result: "Result | BatchResults", as_json: bool, unfinished: str = "") -> None:
    """Prints the summary, or else the JSON, whose notes then also go to standard error.

    `unfinished` is the warning for an estimate so far, which comes first.
    """
    if as_json:
        document = result.to_dict()
        if unfinished:
            document |= {"unfinished": True, "notes": [unfinished, *document["notes"]]}
        print(json.dumps(document, allow_nan=False))
        for note in document.get("notes", ()):
            typer.echo(f"Note: {note}", err=True)
    else:
        if unfinished:
            print(textwrap.fill(unfinished, shutil.get_terminal_size().columns), end="\n\n")
        print(result.summary())
