"""clusterbf run."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clusterbf.cli.job import gather_options
from clusterbf.cli.options import RUN, SLURM, takes

if TYPE_CHECKING:
    from clusterbf.results.result import Result


@takes(*RUN)
def run(
    source: Annotated[Path, typer.Argument(metavar="DATA|JOB.toml", help="A table or job file.")],
    **given: Any,
) -> None:
    """Evaluate every model, on this machine or through Dask or MPI."""
    options = gather_options(source, given)
    as_json = options.pop("json", False)
    for option in SLURM:
        options.pop(option.name, None)

    from clusterbf.api import fit

    print_result(fit(**options), as_json)


def print_result(result: "Result", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
        for note in result.notes:
            typer.echo(f"Note: {note}", err=True)
    else:
        print(result.summary())
