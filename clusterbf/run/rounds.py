"""The outer loop of a job: one round after another, until the job wants no more.

`run_rounds` and `run_with_checkpoints` drive every round from one process. Under SLURM the shards
only write checkpoints, and `reduce_saved_round` ends each round from those.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from clusterbf._util.messages import say_nothing
from clusterbf._util.progress import ignoring_stderr_errors
from clusterbf.errors import InputError
from clusterbf.options import Execution
from clusterbf.run.checkpoints import (
    MERGE_LOCK_SECONDS,
    Checkpoints,
    CheckpointWriter,
    merge_checkpoints,
)
from clusterbf.run.driver import ChunkQueue, Driver, Reducer, WorkerPool
from clusterbf.run.forecast import oversubscription_note
from clusterbf.run.job import FinishedChunks, Job, Round
from clusterbf.run.progress import RunProgress

OpenPool = Callable[[Job], AbstractContextManager[WorkerPool]]
"""Starts a backend's workers for a job. They stay up, and keep the job, for all its rounds."""


def run_rounds(
    round: Round, open_pool: OpenPool, execution: Execution, store: Checkpoints | None = None
) -> Any:
    """Runs this round and all later ones, and returns the job's outcome.

    With a `store`, it skips the chunks that are saved there and saves the new ones.
    """
    say, first = ignoring_stderr_errors()(execution.say), round.number
    progress = RunProgress(execution.say, saved=store is not None)
    while round.chunks:
        with open_pool(job := round.job) as pool:
            if pool.usable < pool.cores and round.chunks > 1:
                say(oversubscription_note(pool.cores, pool.usable))
            while round.chunks and round.job is job:
                writer, todo = None, np.arange(round.chunks)
                if store:
                    if round.number > first:
                        store.advance(round)
                    writer = CheckpointWriter(store, round, say)
                    todo = np.delete(todo, writer.restored.chunks)
                driver = Driver(round, todo, writer, execution.checkpoint_every, say, progress)
                round = round.following(driver.run(pool))
    return round.job.finish(round.before)


def run_serially(job: Job, stop: np.ndarray) -> Any:
    """The outcome of all the rounds, on this thread and in silence. None once `stop` is set."""
    round, compute = Round.first(job), job.worker(say_nothing)
    while round.chunks:
        pending, reducer = ChunkQueue(round.work, np.arange(round.chunks)), Reducer(round, None)
        while pending:
            chunks = pending.take(cores=1, message_seconds=0)
            if (partial := compute(chunks, reducer.hint, stop)) is None:
                return None
            reducer.add(FinishedChunks(np.array(chunks), job.receive(partial)))
        round = round.following(reducer.fold())
    return job.finish(round.before)


def run_with_checkpoints(
    store: Checkpoints,
    analysis: str,
    make_job: Callable[[], Job],
    open_pool: OpenPool,
    execution: Execution,
    predecessor: str = "",
) -> Any:
    """Begins or resumes an analysis with checkpoints, and replaces them by its saved outcome.

    `Checkpoints.begin` describes `analysis`, `make_job` and `predecessor`. After bad input, a
    folder with no useful work is removed, as it would block the corrected command.
    """
    with store.claimed():
        try:
            round = store.begin(analysis, make_job, execution.force, execution.say, predecessor)
        except InputError:
            if not store.begun():
                store.remove()
            raise
        try:
            outcome = run_rounds(store.hand_over(round, execution.say), open_pool, execution, store)
        except InputError:
            if store.input_error.exists() or not store.holds_work():
                store.remove()
            raise
        outcome.save(store.out, execution.force)
        store.remove()
    return outcome


def reduce_saved_round(store: Checkpoints, force: bool) -> bool:
    """The reduce step for a round whose chunks are all in checkpoints, as after a SLURM array.

    Returns True once the outcome is saved, and False if the job wants another round. Raises an
    InputError if a chunk is missing.
    """
    round = store.current()
    if round is None:
        check_finished(store)
        return True
    store.raise_input_error()
    inventory = store.inventory(round)
    if len(inventory.missing):
        damaged = "".join(f" {path} is damaged." for path in inventory.damaged)
        raise InputError(
            f"{len(inventory.missing):,} of the {round.chunks:,} chunks are missing, so no result "
            f"was written.{damaged} Repeat the submit or run command: it does only what is missing."
        )
    # The merge job and `submit --wait` may both be here. The later one finds the round closed.
    with store.claimed(MERGE_LOCK_SECONDS):
        if (latest := store.current()) is None:
            check_finished(store)
        elif latest.number > round.number:
            return False
        elif (following := latest.following(merge_checkpoints(round, inventory.parts))).chunks:
            store.advance(following)
            return False
        else:
            following.job.finish(following.before).save(store.out, force)
        store.remove()
    return True


def check_finished(store: Checkpoints) -> None:
    """For a store with no intact plan: raises an InputError unless the run has finished."""
    if store.begun():
        raise InputError(
            f"The plan in {store.folder} is damaged. Repeat the run or submit command to remake it."
        )
    if not store.out.exists():
        raise InputError(f"There is no result {store.out}, and no checkpoint of a run for it.")
