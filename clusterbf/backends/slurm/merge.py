"""What follows an array: the result, the next round, or another try at what is left."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

import locket

from clusterbf._util.files import write_bytes
from clusterbf._util.messages import Say, counted, say
from clusterbf.backends.slurm import endings
from clusterbf.backends.slurm.records import Attempt, Submission, last_sent, slurm_folder
from clusterbf.backends.slurm.scripts import CLUSTERBF
from clusterbf.backends.slurm.submit import submit_more
from clusterbf.errors import InputError, RunError
from clusterbf.options import Request
from clusterbf.run import signals
from clusterbf.run.checkpoints import Checkpoints
from clusterbf.run.job import Round
from clusterbf.run.rounds import check_finished, close_round

_PATIENCE = 600


def merge(
    store: Checkpoints, submission: int | None, force: bool, program: Sequence[str] = CLUSTERBF
) -> bool:
    """As the merge job of a submission, or else by hand. True once the outcome is saved."""
    record = Submission(store.out, submission or 0)
    if not record.sent:
        return _by_hand(store, force, program)
    say("Merging.")
    try:
        with signals.caught(_interrupt, ["SIGTERM"]):
            return carry_on(store, record, force, program, say, retry=True)
    except SystemExit:
        # No job follows this one, so it must send its own successor.
        own = endings.ending(record.log(None))
        if own.cause in (endings.TIME_LIMIT, endings.PREEMPTED) and store.begun():
            with store.claimed(), signals.caught(lambda _: None):
                if (round := store.current()) and not _why_not(round, record):
                    _send(store, round, record, program, say)
        raise


def _interrupt(number: int) -> NoReturn:
    raise signals.interruption(number)


def _by_hand(store: Checkpoints, force: bool, program: Sequence[str]) -> bool:
    if close_round(store, force):
        return True
    with store.claimed(_PATIENCE):
        last, round = last_sent(store.out), store.current()
        if last is None or round is None:
            raise InputError("The run needs another round. Repeat the submit or run command.")
        say(submit_more(store, round, last, program, Attempt()))
    return False


def carry_on(
    store: Checkpoints,
    record: Submission,
    force: bool,
    program: Sequence[str],
    say: Say,
    retry: bool,
) -> bool:
    """True once the outcome is saved. Only with `retry` is a round with chunks missing sent again.

    The merge job and `submit --wait` both come here, and the later one finds nothing to do.
    """
    with _in_turn(record):
        if (round := store.current()) is None:
            check_finished(store)
            return True
        store.raise_refusal()
        if round.fingerprint == record.assignment["round"]:
            if len(store.survey(round).missing):
                if not retry:
                    return False
            elif reason := _why_not(round, record):
                say(reason)
                return False
            elif close_round(store, force):
                return True
        with store.claimed(_PATIENCE):
            if (round := store.current()) is None:
                return True
            if reason := _why_not(round, record):
                say(reason)
            else:
                _send(store, round, record, program, say)
    return False


@contextmanager
def _in_turn(record: Submission) -> Iterator[None]:
    """Where the file system has no locks, the worst is that some work is done twice."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locket.lock_file(slurm_folder(record.out) / "lock"))
        yield


def _why_not(round: Round, record: Submission) -> str:
    """Why it is not for this submission to go on with the run, or nothing."""
    if record.cancelled.exists():
        return "Nothing to do: the run was cancelled."
    if (last := last_sent(record.out)) and last.number > record.number and last.has_merge_job():
        return f"Nothing to do: submission {last.number} carries the run on."
    if record.assignment["round"].rpartition("/")[0] != round.job.fingerprint:
        return "Nothing to do: another analysis has taken the place of this one."
    return ""


def _send(
    store: Checkpoints, round: Round, record: Submission, program: Sequence[str], say: Say
) -> None:
    try:
        attempt = Attempt()
        if round.fingerprint == record.assignment["round"]:
            attempt = _next_attempt(record, len(store.survey(round).missing), say)
            if record.attempt.missing:
                round.job.compile(say)
        # Stopped half-way, it would leave an array that no record names, or one with no merge job.
        with signals.caught(lambda _: None, ["SIGTERM"]):
            say(submit_more(store, round, record, program, attempt))
    except (InputError, RunError) as error:
        verdict = f"The rest was not submitted: {str(error).rstrip('.')}."
        write_bytes(record.given_up, verdict.encode(errors="replace"))
        raise RunError(f"{verdict} See clusterbf status.") from None


def _next_attempt(record: Submission, missing: int, say: Say) -> Attempt:
    """Raises if it would be in vain. One try may save nothing by ill luck, but not two."""
    last, ended = record.attempt, endings.unfinished_shards(record)
    for each in list({each.kind: each for each in ended}.values())[:10]:
        say(f"A task did not finish. {each.cause}. See {each.log}")
    faults, stalled = sorted({each.kind for each in ended if each.fault}), missing >= last.missing
    retries = Request.among(record.options()).retries
    if set(faults) & set(last.faults):
        raise RunError("tasks failed in the same way twice")
    if stalled and last.stalled:
        raise RunError("two tries in a row saved nothing")
    if last.retry >= retries:
        raise RunError(f"it has been submitted again {counted(retries, 'time')} (--retries)")
    say(f"Retry {last.retry + 1} of at most {retries}, for {counted(missing, 'chunk')}.")
    return Attempt(missing, last.retry + 1, stalled, faults)
