"""One task of the array: the driver loop over some of the chunks, on threads."""

import platform
from contextlib import closing

import numpy as np

from clusterbf._util.files import write_bytes
from clusterbf._util.messages import counted, say
from clusterbf.backends.slurm.records import Submission
from clusterbf.backends.threads import ThreadPool
from clusterbf.errors import InputError
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.cores import usable_cores
from clusterbf.run.driver import Driver
from clusterbf.run.journal import Journal


def run_shard(store: Checkpoints, submission: int, index: int, every: float) -> None:
    """Reads the frozen job and its own checkpoints: never the data, nor another shard's files."""
    record = Submission(store.out, submission)
    if record.cancelled.exists():
        raise InputError("This submission was cancelled. Repeat the submit command.")
    assignment, round = record.assignment, store.current()
    if round is None or round.fingerprint != assignment.get("round"):
        raise InputError(
            f"The plan of this submission is not in {store.folder}: the run is finished, "
            "or the plan is damaged or replaced. See clusterbf status."
        )
    journal = Journal(store, round, say, shard=f"{submission}.{index}")
    todo = np.setdiff1d(np.array(assignment["shards"][index], int), journal.restored.chunks)
    cores, node = usable_cores(), platform.node()
    say(f"Shard {index}: {counted(len(todo), 'chunk')} on {counted(cores, 'core')} of {node}.")
    with closing(ThreadPool(round.job, cores)) as pool:
        Driver(round, todo, journal, every, say).run(pool)
    say(f"Shard {index} is done.")
    write_bytes(record.done_mark(index), b"")
