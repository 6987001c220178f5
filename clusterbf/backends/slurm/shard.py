"""One task of the array: the driver loop over some of the chunks, on threads."""

from contextlib import closing
from pathlib import Path

import numpy as np

from clusterbf.backends.slurm.records import Submission
from clusterbf.backends.threads import ThreadPool
from clusterbf.engine.checkpoint import Checkpoints, Journal
from clusterbf.engine.driver import Driver
from clusterbf.engine.progress import counted, say
from clusterbf.engine.storage import write_bytes
from clusterbf.errors import InputError


def walk_shard(out: Path, submission: int, index: int, every: float) -> None:
    """Reads the frozen plan and its own checkpoints: never the data, nor another shard's files."""
    store, record = Checkpoints(out), Submission(out, submission)
    assignment = record.assignment
    plan = store.stored_plan()
    if plan is None or plan.fingerprint != assignment["plan"]:
        raise InputError(
            f"The plan of this submission is not in {store.folder}: the run is finished, "
            "or the plan is damaged or replaced. See clusterbf status."
        )
    journal = Journal(store, plan, say, shard=f"{submission}.{index}")
    todo = np.setdiff1d(np.array(assignment["shards"][index], int), journal.restored.chunks)
    with closing(ThreadPool(plan, None)) as pool:
        say(f"Shard {index}: {counted(len(todo), 'chunk')} on {counted(pool.cores, 'core')}.")
        Driver(plan, todo, journal, every, say).run(pool)
    say(f"Shard {index} is done.")
    write_bytes(record.done_mark(index), b"")
