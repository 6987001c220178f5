"""The map step under SLURM: one task of the array runs the driver over its shard, on threads."""

import platform
from contextlib import closing

import numpy as np

from clusterbf._util.files import write_bytes
from clusterbf._util.messages import counted, say
from clusterbf.backends.processes import local_pool
from clusterbf.backends.slurm.submissions import Submission
from clusterbf.errors import InputError
from clusterbf.run.checkpoints import Checkpoints, CheckpointWriter
from clusterbf.run.cores import usable_cores
from clusterbf.run.driver import Driver


def run_shard(store: Checkpoints, number: int, index: int, every: float) -> None:
    """Computes the shard `index` of the submission `number`, saving `every` so many seconds.

    It reads the stored job and its own checkpoints, so a requeued task resumes. It never reads the
    data, or another shard's files.
    """
    submission = Submission(store.out, number)
    if submission.cancelled.exists():
        raise InputError("This submission was cancelled. Repeat the submit command.")
    assignment, round = submission.assignment, store.current()
    if round is None or round.fingerprint != assignment.get("round"):
        raise InputError(
            f"The plan of this submission is not in {store.folder}: the run is finished, "
            "or the plan is damaged or replaced. See clusterbf status."
        )
    writer = CheckpointWriter(store, round, say, shard=f"{number}.{index}")
    todo = np.setdiff1d(np.array(assignment["shards"][index], int), writer.restored.chunks)
    cores, node = usable_cores(), platform.node()
    say(f"Shard {index}: {counted(len(todo), 'chunk')} on {counted(cores, 'core')} of {node}.")
    with closing(local_pool(round.job, cores)) as pool:
        Driver(round, todo, writer, every, say).run(pool)
    say(f"Shard {index} is done.")
    write_bytes(submission.done_mark(index), b"")
