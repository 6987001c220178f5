"""The options of `run` and `submit`, declared once for the command line and for job files."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import typer

Command = TypeVar("Command", bound=Callable[..., None])


@dataclass(frozen=True)
class Option:
    """None is every option's default here, so that a job file can fill what was not given."""

    name: str
    kind: Any
    metavar: str | None
    help: str
    hidden: bool = False

    def parameter(self) -> inspect.Parameter:
        flag = "--" + self.name.replace("_", "-")
        if self.kind is bool:
            flag += f"/--no-{flag[2:]}"
        option = typer.Option(
            flag, metavar=self.metavar, help=self.help, hidden=self.hidden, show_default=False
        )
        return inspect.Parameter(
            self.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[self.kind | None, option],
        )


RUN = (
    Option("formula", str, "TEXT", 'The response and the candidates, as in "y ~ ." or "y ~ a*b".'),
    Option("prior", list[str], "NAME", "The coefficients' prior; robust by default. Repeats."),
    Option("model_prior", list[str], "NAME", "scott-berger by default. Repeats."),
    Option("always", str, "TERMS", 'Terms in every model, as in "a + b".'),
    Option("weights", str, "COLUMN", "The column of row weights."),
    Option("heredity", str, "strong|weak", "Products and powers need their main effects."),
    Option("max_size", int, "S", "The most terms that a model may have."),
    Option("top", str, "K|all", "The best models to keep for each pair of priors; 1000."),
    Option("average", bool, None, "Model-averaged coefficients; on up to 2^24 models."),
    Option("tolerance", float, "EPS", "Skip models of total probability proved below EPS."),
    Option("out", str, "RESULT.h5", "The result file. Checkpoints are kept beside it."),
    Option("force", bool, None, "Replace the result or checkpoints of another analysis."),
    Option("checkpoint_every", float, "SECONDS", "60 by default."),
    Option("json", bool, None, "Print the result as JSON."),
    Option("quiet", bool, None, "No estimate and no progress."),
    Option("backend", str, "threads|dask|mpi", "Where it runs; threads by default."),
    Option("workers", int, "N", "Threads, Dask processes, or threads in each MPI rank."),
    Option("scheduler", str, "ADDRESS", "Join a Dask cluster, by address or scheduler file."),
    Option("separator", str, "CHARACTER", "Between the cells of a text file."),
    Option("decimal", str, "CHARACTER", "The decimal mark of a text file."),
    Option("encoding", str, "NAME", "Of a text file, such as cp1252."),
    Option("sheet", str, "NAME", "The sheet of a workbook, or the table of an HDF5 file."),
    Option("skip_rows", int, "N", "Lines above the header."),
    Option("chunk_bits", int, "BITS", "Chunks of 2^BITS models, for tests.", hidden=True),
)

SLURM = (
    Option("shards", int, "N", "Tasks in the array; by default from the estimated work."),
    Option("partition", str, "NAME", "The SLURM partition."),
    Option("account", str, "NAME", "The SLURM account."),
    Option("time", str, "LIMIT", "Each task's time limit, as in 2:00:00."),
    Option("cpus", int, "N", "CPUs for each task; 1 by default."),
    Option("memory", str, "SIZE", "Memory for each task, as in 4G."),
    Option("sbatch", list[str], "FLAG", "Any other flag, as in --sbatch=--qos=long. Repeats."),
    Option("dry_run", bool, None, "Write the scripts, and submit nothing."),
    Option("wait", bool, None, "Wait for the jobs, and print the result."),
)


def takes(*options: Option) -> Callable[[Command], Command]:
    """Shows typer the options that a command receives in its ** parameter."""

    def declare(command: Command) -> Command:
        named = list(inspect.signature(command).parameters.values())[:-1]
        parameters = [*named, *(option.parameter() for option in options)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return declare
