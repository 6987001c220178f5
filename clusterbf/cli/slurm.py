"""`clusterbf submit`, `status`, `cancel` and `merge`, and `shard`, which an array task runs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from clusterbf._util.checks import file_name
from clusterbf.cli.job import gather_options
from clusterbf.cli.parameters import RUN_OPTIONS, DataOrJob, takes
from clusterbf.cli.run import print_outcome
from clusterbf.errors import InputError
from clusterbf.options import BatchOptions, Execution, Printing, SlurmRequest

Out = Annotated[Path, typer.Argument(metavar="RESULT.h5", help="The run's --out.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@takes(*RUN_OPTIONS, BatchOptions, SlurmRequest)
def submit(source: DataOrJob = None, **given: Any) -> None:
    """Run an analysis or a batch as a SLURM job array. Unfinished work is submitted again."""
    from clusterbf.analysis.load import load
    from clusterbf.backends.slurm import commands
    from clusterbf.backends.slurm.scripts import requested_flags
    from clusterbf.backends.slurm.submit import submit
    from clusterbf.backends.slurm.wait import wait
    from clusterbf.cli.submitted import prepare_submission

    # --workers is another name for --cpus here, and either outranks both keys of a job file.
    cpus = given["workers"] if given["cpus"] is None else given["cpus"]
    options = gather_options(source, given | {"cpus": cpus})
    if "workers" in options:
        options.setdefault("cpus", options.pop("workers"))
    request, as_json = SlurmRequest.among(options), Printing.among(options).json
    requested_flags(request)  # A bad flag is refused before the data are read.
    make_submission, execution = prepare_submission(options)
    if execution.out is None:
        raise InputError("submit needs a place for the result. Add --out RESULT.h5.")
    if execution.backend != "threads":
        raise InputError(
            f"An array's tasks use threads, not {execution.backend}. Leave out --backend and "
            f"--scheduler, or adapt the script slurm/{execution.backend}.sh."
        )
    if not (request.dry_run or commands.available()):
        raise InputError("There is no sbatch on the PATH. Submit from a login node, or use run.")
    if (work := make_submission(execution.out)) is None:
        return print_outcome(load(execution.out), as_json)
    store, analysis, job, resources, predecessor = work
    report = submit(
        store, analysis, job, execution, request, resources=resources, predecessor=predecessor
    )
    waits = request.wait and not request.dry_run
    typer.echo(report, err=waits or as_json)
    if waits:
        wait(store, execution)
        print_outcome(load(store.out), as_json)


def status(out: Out, as_json: Json = False) -> None:
    """Show what is done, running and missing, for a run on any backend."""
    from clusterbf.cli.progress import progress_of

    found, subject, size = progress_of(file_name("--out", out))
    print(json.dumps(asdict(found) | size) if as_json else found.text(subject))


def cancel(out: Out) -> None:
    """End a submitted run's jobs, and keep its work. The submit command resumes it."""
    from clusterbf.backends.slurm.cancel import cancel
    from clusterbf.cli.progress import progress_of

    out = file_name("--out", out)
    report = cancel(out)
    try:
        found = progress_of(out)[0]
    except InputError:
        if not report.startswith("Cancelled"):
            raise
        return print(report)
    if found.state == "finished":
        print(f"{report} The run is finished.")
    elif found.state == "running" and not found.jobs:
        raise InputError(f"{report} A run that was not submitted is working on it: use Ctrl-C.")
    else:
        print(f"{report} {found.share_done:.1%} of the work is saved. To resume, submit it again.")


def merge(
    out: Out,
    as_json: Json = False,
    force: Annotated[bool, typer.Option("--force", help="Replace another result.")] = False,
    submission: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Write the result from the array tasks' checkpoints. Refuses if any work is missing."""
    from clusterbf.analysis.load import load
    from clusterbf.backends.slurm.merge import merge
    from clusterbf.batch.pipeline import any_checkpoints

    store = any_checkpoints(file_name("--out", out))
    if merge(store, submission, force):
        print_outcome(load(store.out), as_json)


def shard(
    out: Out,
    submission: Annotated[int, typer.Option()],
    index: Annotated[int, typer.Option()],
    checkpoint_every: float = Execution.checkpoint_every,
) -> None:
    """Compute one task's share of a submission."""
    from clusterbf.backends.slurm.shard import run_shard
    from clusterbf.batch.pipeline import any_checkpoints

    run_shard(any_checkpoints(out), submission, index, checkpoint_every)
