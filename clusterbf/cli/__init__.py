"""The command line, made with typer.

Each command imports the numerical libraries in its own body, so that --help is instant.
"""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from clusterbf.cli import compiling, export, report, results, run, slurm
from clusterbf.errors import InputError, RunError
from clusterbf.version import __version__

app = typer.Typer(
    help="Bayesian variable selection and model averaging: by enumeration, or by MCMC.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(run.run)
app.command()(slurm.submit)
app.command()(slurm.status)
app.command()(slurm.cancel)
app.command()(slurm.merge)
app.command("compile")(compiling.compile_ahead)
app.command()(results.show)
app.command()(results.predict)
app.command()(report.report)
app.command()(export.export)
app.command(hidden=True)(slurm.shard)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"clusterbf {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    """The entry point. It exits with 2 on bad input, 1 if a run fails, and 128 + N on signal N."""
    # Garbage collection over the libraries' objects, at import and at exit, slows a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="clusterbf")
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(run.exit_status(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
