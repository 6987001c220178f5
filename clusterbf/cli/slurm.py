"""clusterbf submit, status and merge, and the command that an array task runs."""

import json
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clusterbf.cli.job import gather_options
from clusterbf.cli.options import RUN, SLURM, takes
from clusterbf.cli.run import print_result
from clusterbf.errors import InputError, RunError

if TYPE_CHECKING:
    from clusterbf.backends.execution import Execution
    from clusterbf.results.result import Result

Out = Annotated[Path, typer.Argument(metavar="RESULT.h5", help="The run's --out.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@takes(*RUN, *SLURM)
def submit(
    source: Annotated[Path, typer.Argument(metavar="DATA|JOB.toml", help="A table or job file.")],
    **given: Any,
) -> None:
    """Send a run to SLURM, as a job array and a merge job. Again, it sends what is missing."""
    from clusterbf import api
    from clusterbf.backends.slurm import commands, scripts
    from clusterbf.backends.slurm import submit as submission

    cpus = given["workers"] if given["cpus"] is None else given["cpus"]
    options = gather_options(source, given | {"cpus": cpus})
    as_json, dry_run, wait = (options.pop(name, False) for name in ("json", "dry_run", "wait"))
    if "workers" in options:
        options.setdefault("cpus", options.pop("workers"))
    asked = {option.name: options.pop(option.name) for option in SLURM if option.name in options}
    request = scripts.Request(**asked)
    make_problem, execution = api.prepare(**options)
    if execution.path is None:
        raise InputError("submit needs a place for the result. Add --out RESULT.h5.")
    if execution.kind != "threads":
        raise InputError(
            f"An array's tasks use threads, not {execution.kind}. Leave out --backend and "
            f"--scheduler, or adapt the script slurm/{execution.kind}.sh."
        )
    if not (dry_run or commands.available()):
        raise InputError("There is no sbatch on the PATH. Submit from a login node, or use run.")
    problem = make_problem()
    if result := api.already_done(problem, execution):
        return print_result(result, as_json)
    report = submission.submit(problem, execution, request, dry_run)
    waits = wait and not dry_run
    typer.echo(report, err=waits or as_json)
    if waits:
        print_result(_wait(execution.path, execution), as_json)


def _wait(out: Path, execution: "Execution") -> "Result":
    """Merges as soon as the shards are done, since the merge job may have long to queue."""
    from clusterbf.api import merge_checkpoints
    from clusterbf.backends.slurm.records import slurm_folder, submissions, until_idle
    from clusterbf.backends.status import unfinished
    from clusterbf.engine.checkpoint import Checkpoints
    from clusterbf.results.file import load

    store, last_report = Checkpoints(out), time.monotonic()
    execution.say("Waiting for the jobs. Ctrl-C stops the wait, and leaves them running.")
    latest = submissions(out)[-1]
    awaited = list(map(latest.done_mark, range(len(latest.assignment["shards"]))))
    for _ in until_idle(out):
        while awaited and awaited[-1].exists():
            awaited.pop()
            if not awaited:
                # An earlier submission's shards may still be at work.
                with suppress(InputError):
                    return merge_checkpoints(out, execution.force)
        if not store.folder.exists() and out.exists():
            break
        if time.monotonic() - last_report > 60 and (plan := store.stored_plan()):
            execution.say(f"{unfinished(store, plan).share_done:.1%} done")
            last_report = time.monotonic()
    if store.refusal.exists():
        raise InputError(store.refusal.read_text("utf-8"))
    if plan := store.stored_plan():
        raise RunError(f"The jobs ended with no result.\n{unfinished(store, plan).text()}")
    if store.begun():
        raise RunError(f"The jobs ended with no result. Their logs are in {slurm_folder(out)}.")
    return load(out)


def status(out: Out, as_json: Json = False) -> None:
    """Show what is done, running and missing, for a run on any backend."""
    from clusterbf.api import finished_result
    from clusterbf.backends.execution import result_path
    from clusterbf.backends.status import Status, unfinished
    from clusterbf.engine.checkpoint import Checkpoints

    store = Checkpoints(result_path(out))
    if plan := store.stored_plan():
        found = unfinished(store, plan)
    else:
        plan = finished_result(store).plan
        found = Status("finished", plan.problem.models, plan.chunks, done=plan.chunks)
    print(json.dumps(asdict(found)) if as_json else found.text())


def merge(
    out: Out,
    as_json: Json = False,
    force: Annotated[bool, typer.Option("--force", help="Replace another result.")] = False,
) -> None:
    """Write the result from the shards' checkpoints. Refuses if a chunk is missing."""
    from clusterbf.api import merge_checkpoints
    from clusterbf.backends.execution import result_path

    print_result(merge_checkpoints(result_path(out), force), as_json)


def shard(
    out: Out,
    submission: Annotated[int, typer.Option()],
    index: Annotated[int, typer.Option()],
    checkpoint_every: float = 60,
) -> None:
    """Walk one shard of a submission."""
    from clusterbf.backends.slurm.shard import walk_shard

    walk_shard(out, submission, index, checkpoint_every)
