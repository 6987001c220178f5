"""The merge job, which follows an array: the reduce step, and automatic resubmission.

If every chunk is saved, it ends the round, and writes the result or submits the next round.
Otherwise it submits the missing chunks again, unless tasks have failed in the same permanent way
twice, two attempts in a row have saved nothing, or --retries is used up.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

import locket

from clusterbf._util.files import write_bytes
from clusterbf._util.messages import Say, counted, say
from clusterbf.backends.slurm import logs
from clusterbf.backends.slurm.scripts import CLUSTERBF
from clusterbf.backends.slurm.submissions import Attempt, Submission, last_sent, slurm_folder
from clusterbf.backends.slurm.submit import submit_more
from clusterbf.errors import InputError, RunError
from clusterbf.options import SlurmRequest
from clusterbf.run import signals
from clusterbf.run.checkpoints import MERGE_LOCK_SECONDS, Checkpoints
from clusterbf.run.job import Round
from clusterbf.run.rounds import check_finished, reduce_saved_round


def merge(
    store: Checkpoints, number: int | None, force: bool, program: Sequence[str] = CLUSTERBF
) -> bool:
    """Acts as the merge job of the submission `number`, or as `clusterbf merge` typed by hand.

    Returns True once the outcome is saved. `program` is the command that further scripts call.
    """
    submission = Submission(store.out, number or 0)
    if not submission.sent:
        return _by_hand(store, force, program)
    say("Merging.")
    try:
        with signals.handled_by(_interrupt, ["SIGTERM"]):
            return continue_run(store, submission, force, program, say, retry=True)
    except SystemExit:
        # No job follows this one, so it must send its own successor.
        own = logs.exit_cause(submission.log(None))
        if own.cause in (logs.TIME_LIMIT, logs.PREEMPTED) and store.begun():
            with store.claimed(), signals.handled_by(lambda _: None):
                if (round := store.current()) and not _reason_to_skip(round, submission):
                    _send(store, round, submission, program, say)
        raise


def _interrupt(number: int) -> NoReturn:
    raise signals.exception_for(number)


def _by_hand(store: Checkpoints, force: bool, program: Sequence[str]) -> bool:
    """Ends the round if no chunk is missing, and submits the next one if the job wants it."""
    if reduce_saved_round(store, force):
        return True
    with store.claimed(MERGE_LOCK_SECONDS):
        last, round = last_sent(store.out), store.current()
        if last is None or round is None:
            raise InputError("The run needs another round. Repeat the submit or run command.")
        say(submit_more(store, round, last, program, Attempt()))
    return False


def continue_run(
    store: Checkpoints,
    submission: Submission,
    force: bool,
    program: Sequence[str],
    say: Say,
    retry: bool,
) -> bool:
    """Takes the next step after a submission's array. Returns True once the outcome is saved.

    Missing chunks are submitted again only with `retry`. The merge job and `submit --wait` both
    call this, and the later of the two finds nothing to do.
    """
    with _submission_lock(submission):
        if (round := store.current()) is None:
            check_finished(store)
            return True
        store.raise_input_error()
        if round.fingerprint == submission.assignment["round"]:
            if len(store.inventory(round).missing):
                if not retry:
                    return False
            elif reason := _reason_to_skip(round, submission):
                say(reason)
                return False
            elif reduce_saved_round(store, force):
                return True
        with store.claimed(MERGE_LOCK_SECONDS):
            if (round := store.current()) is None:
                return True
            if reason := _reason_to_skip(round, submission):
                say(reason)
            else:
                _send(store, round, submission, program, say)
    return False


@contextmanager
def _submission_lock(submission: Submission) -> Iterator[None]:
    """Keeps the merge job and `submit --wait` apart. Without locks, some work may be done twice."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locket.lock_file(slurm_folder(submission.out) / "lock"))
        yield


def _reason_to_skip(round: Round, submission: Submission) -> str:
    """Why this submission must not continue the run, as a message. Empty if it may."""
    if submission.cancelled.exists():
        return "Nothing to do: the run was cancelled."
    last = last_sent(submission.out)
    if last and last.number > submission.number and last.has_merge_job():
        return f"Nothing to do: submission {last.number} carries the run on."
    if not round.of_same_run(submission.assignment["round"]):
        return "Nothing to do: another analysis has taken the place of this one."
    return ""


def _send(
    store: Checkpoints, round: Round, submission: Submission, program: Sequence[str], say: Say
) -> None:
    """Submits the round's missing chunks. If it can't, it records why for `status`, and raises."""
    try:
        attempt = Attempt()
        if round.fingerprint == submission.assignment["round"]:
            attempt = _next_attempt(submission, len(store.inventory(round).missing), say)
            if submission.attempt.missing:
                round.job.compile(say)
        # Stopped half-way, it would leave an array that no record names, or one with no merge job.
        with signals.handled_by(lambda _: None, ["SIGTERM"]):
            say(submit_more(store, round, submission, program, attempt))
    except (InputError, RunError) as error:
        verdict = f"The rest was not submitted: {str(error).rstrip('.')}."
        write_bytes(submission.given_up, verdict.encode(errors="replace"))
        raise RunError(f"{verdict} See clusterbf status.") from None


def _next_attempt(submission: Submission, missing: int, say: Say) -> Attempt:
    """The record of the next retry. Raises a RunError if the rules allow none."""
    last, ended = submission.attempt, logs.unfinished_shards(submission)
    for each in list({each.kind: each for each in ended}.values())[:10]:
        say(f"A task did not finish. {each.cause}. See {each.log}")
    faults = sorted({each.kind for each in ended if each.permanent})
    stalled = missing >= last.missing
    retries = SlurmRequest.among(submission.options()).retries
    if set(faults) & set(last.faults):
        raise RunError("tasks failed in the same way twice")
    if stalled and last.stalled:
        raise RunError("two tries in a row saved nothing")
    if last.retry >= retries:
        raise RunError(f"it has been submitted again {counted(retries, 'time')} (--retries)")
    say(f"Retry {last.retry + 1} of at most {retries}, for {counted(missing, 'chunk')}.")
    return Attempt(missing, last.retry + 1, stalled, faults)
