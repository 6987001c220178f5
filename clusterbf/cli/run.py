"""clusterbf run."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from clusterbf.cli.job import gather_options
from clusterbf.cli.parameters import RUN, takes
from clusterbf.errors import InputError, RunError
from clusterbf.options import Execution

if TYPE_CHECKING:
    from clusterbf.result import Result


@takes(*RUN)
def run(
    source: Annotated[Path, typer.Argument(metavar="DATA|JOB.toml", help="A table or job file.")],
    **given: Any,
) -> None:
    """Weigh the models, on this machine or through Dask or MPI."""
    # Or numba would end with a colour code on a terminal, and Open MPI makes one of every output.
    os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")
    options = given
    try:
        options = gather_options(source, given)
        if str(options.get("backend")).lower() == "dask" and not options.get("scheduler"):
            from clusterbf.backends.dask.forking import start_server

            start_server("clusterbf.analysis.preload")
        from clusterbf.analysis.pipeline import prepare

        problem, execution = prepare(options)
    except InputError as error:
        if str(options.get("backend")).lower() != "mpi":
            raise
        # Only rank 0 makes the problem: it tells its error once, and no rank waits for another.
        problem, execution = partial(_fail, error), Execution(backend="mpi")
    from clusterbf.analysis.pipeline import solve

    if execution.backend == "mpi":
        from clusterbf.backends.mpi.link import world
        from clusterbf.backends.mpi.watchdog import watch_the_exit

        if world().rank:
            return _assist(lambda: solve(problem, execution, share=False))
        watch_the_exit()
    print_result(solve(problem, execution, share=False), options.get("json", False))


def _fail(error: InputError) -> NoReturn:
    raise error


def _assist(work: Callable[[], object]) -> None:
    """An MPI rank other than 0 exits as rank 0 does, but leaves the printing to it."""
    try:
        work()
    except (InputError, RunError) as error:
        raise typer.Exit(exit_status(error)) from None


def exit_status(error: Exception) -> int:
    return 2 if isinstance(error, InputError) else 1


def print_result(result: "Result", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
        for note in result.notes:
            typer.echo(f"Note: {note}", err=True)
    else:
        print(result.summary())
