"""Takes a job through its rounds to its outcome, with checkpoints or without."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from clusterbf._util.progress import SHORT, read_or_not
from clusterbf.errors import InputError
from clusterbf.options import Execution
from clusterbf.run.checkpoints import Checkpoints, gather
from clusterbf.run.driver import Driver, Pool
from clusterbf.run.forecast import crowding, forecast
from clusterbf.run.job import Job, Round
from clusterbf.run.journal import Journal

OpenPool = Callable[[Job], AbstractContextManager[Pool]]


def run_rounds(
    round: Round, open_pool: OpenPool, execution: Execution, store: Checkpoints | None = None
) -> Any:
    """The job's outcome, from this round on."""
    job, say, first = round.job, read_or_not()(execution.say), round.number
    with open_pool(job) as pool:
        if pool.usable < pool.cores and round.chunks > 1:
            say(crowding(pool.cores, pool.usable))
        while round.chunks:
            if store and round.number > first:
                store.advance(round)
            journal = Journal(store, round, say) if store else None
            todo = np.setdiff1d(np.arange(round.chunks), journal.restored.chunks if journal else [])
            if len(todo) < round.chunks:
                share = 1 - round.work[todo].sum() / round.work.sum()
                say(f"Resuming from a checkpoint: {share:.1%} done.")
            worth_saying = round.number == first or round.work[todo].sum() > SHORT
            if worth_saying and round.chunks > 1 and len(todo):
                for line in forecast(
                    round, round.work[todo], max(pool.usable, 1), store is not None
                ):
                    say(line)
            driver = Driver(round, todo, journal, execution.checkpoint_every, execution.say)
            round = round.following(driver.run(pool))
    return job.finish(round.before)


def run_saving(
    store: Checkpoints,
    analysis: str,
    make_job: Callable[[], Job],
    open_pool: OpenPool,
    execution: Execution,
) -> Any:
    """Begins or resumes the analysis, and saves its outcome in place of its checkpoints.

    After bad input, a folder with no useful work is removed: it would block the fixed command.
    """
    with store.claimed():
        try:
            round = store.begin(analysis, make_job, execution.force, execution.say)
        except InputError:
            if not store.begun():
                store.remove()
            raise
        try:
            outcome = run_rounds(round, open_pool, execution, store)
        except InputError:
            if store.refusal.exists() or not store.holds_work():
                store.remove()
            raise
        outcome.save(store.out, execution.force)
        store.remove()
    return outcome


def close_round(store: Checkpoints, force: bool) -> bool:
    """Merges a round whose chunks are all saved, such as by the shards of an array.

    Returns True once the outcome is saved, and False if the job wants another round.
    """
    round = store.current()
    if round is None:
        check_finished(store)
        return True
    store.raise_refusal()
    survey = store.survey(round)
    if len(survey.missing):
        damaged = "".join(f" {path} is damaged." for path in survey.damaged)
        raise InputError(
            f"{len(survey.missing):,} of the {round.chunks:,} chunks are missing, so no result was "
            f"written.{damaged} Repeat the submit or run command: it does only what is missing."
        )
    # The merge job and `submit --wait` may both be here. The later one finds the round closed.
    with store.claimed(patience=600):
        if (latest := store.current()) is None:
            check_finished(store)
        elif latest.number > round.number:
            return False
        elif (following := round.following(gather(round, survey.parts))).chunks:
            store.advance(following)
            return False
        else:
            round.job.finish(following.before).save(store.out, force)
        store.remove()
    return True


def check_finished(store: Checkpoints) -> None:
    """Where no job is stored, raises unless that is because the run is over."""
    if store.begun():
        raise InputError(
            f"The plan in {store.folder} is damaged. Repeat the run or submit command to remake it."
        )
    if not store.out.exists():
        raise InputError(f"There is no result {store.out}, and no checkpoint of a run for it.")
