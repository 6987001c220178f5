"""`submit --wait`: follows a run through its retries and rounds until the outcome is on disk."""

import time
from collections.abc import Sequence

from clusterbf.backends.slurm import queue
from clusterbf.backends.slurm.merge import continue_run
from clusterbf.backends.slurm.scripts import CLUSTERBF
from clusterbf.backends.slurm.submissions import Submission, last_sent, slurm_folder
from clusterbf.errors import RunError
from clusterbf.options import Execution
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.status import round_status

_REPORT_SECONDS = 60


def wait(store: Checkpoints, execution: Execution, program: Sequence[str] = CLUSTERBF) -> None:
    """Returns once the outcome is saved. Raises a RunError if the jobs end without one."""
    execution.say("Waiting for the jobs. Ctrl-C stops the wait, and leaves them running.")
    followed = None
    while store.begun() and (latest := last_sent(store.out)) and latest != followed:
        followed = latest
        if _follow(store, latest, execution, program):
            return
    store.raise_input_error()
    if round := store.current():
        status = round_status(store, round, queue.queue_state(store.out))
        raise RunError(f"The jobs ended with no result.\n{status.text(round.job.subject)}")
    if store.begun():
        folder = slurm_folder(store.out)
        raise RunError(f"The jobs ended with no result. Their logs are in {folder}.")


def _follow(
    store: Checkpoints, latest: Submission, execution: Execution, program: Sequence[str]
) -> bool:
    """Waits until the `latest` submission ends or has a successor. True if the outcome is saved.

    It ends the round itself as soon as the shards are done, as the merge job may have long to
    queue.
    """
    awaited = list(map(latest.done_mark, range(len(latest.assignment["shards"]))))
    last_report = time.monotonic()
    for _ in queue.until_idle(store.out):
        while awaited and awaited[-1].exists():
            awaited.pop()
            if not awaited and continue_run(
                store, latest, execution.force, program, execution.say, retry=False
            ):
                return True
        if not store.folder.exists() and store.out.exists():
            return True
        if last_sent(store.out) != latest:
            break
        if time.monotonic() - last_report > _REPORT_SECONDS and (round := store.current()):
            status = round_status(store, round, queue.queue_state(store.out))
            execution.say(" ".join([f"{status.share_done:.1%} done.", *status.queue_lines()]))
            last_report = time.monotonic()
    return False
