"""A stopped job goes on to another precision. tests/cli/test_unfinished.py has a real sampler."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.backends.worker import Worker
from clusterbf.options import Execution
from clusterbf.run.job import FinishedChunks
from clusterbf.run.rounds import reduce_saved_round
from clusterbf.run.status import QueueState, round_status
from tests.backends import toy
from tests.backends.toy import CHUNKS, SquareRoot

PRECISION = {1: 0.1, 2: 1e-3, 3: 1e-11}
"""By the rounds that it takes."""
SAVED = 6


def job_of(rounds):
    return SquareRoot(precision=PRECISION[rounds])


def save(store, round, chunks):
    hint = round.job.hint(round.before, None)
    done = FinishedChunks(np.array(chunks), round.job.worker(print)(chunks, hint, None))
    store.write_part("run", round, done)
    return done


def stopped(out, rounds):
    """A run of so many rounds, stopped in its second with some chunks saved."""
    store, job = toy.store_of(out), job_of(rounds)
    store.folder.mkdir()
    round = store.begin(job.analysis, lambda: job, False, print)
    store.advance(round := round.following(save(store, round, range(CHUNKS))))
    save(store, round, range(SAVED))
    return store


def switch(store, rounds):
    job = job_of(rounds)
    return store.begin(job.analysis, lambda: job, False, print, toy.predecessor(store, job))


def finish(store, rounds):
    guesses = toy.run(store, job_of(rounds), Execution(workers=1))
    expected = [7.0]
    for _ in range(rounds):
        expected.append((expected[-1] + toy.SQUARE / expected[-1]) / 2)
    assert guesses == pytest.approx(expected, rel=1e-14)
    assert not store.folder.exists()


@pytest.fixture
def computed(monkeypatch):
    """The chunks that workers compute, numbered through the rounds."""
    found, run = [], Worker.run

    def recorded(worker, chunks, hint):
        found.extend(hint[0] * CHUNKS + chunk for chunk in chunks)
        return run(worker, chunks, hint)

    monkeypatch.setattr(Worker, "run", recorded)
    return found


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2), (3, 1)])
def test_only_what_the_new_precision_lacks_is_computed(tmp_path, computed, before, after):
    finish(stopped(tmp_path / "out", before), after)
    assert computed == list(range(CHUNKS + SAVED, after * CHUNKS))


@pytest.mark.parametrize("between", [1, 2])
def test_the_precision_can_be_changed_back_and_forth(tmp_path, computed, between):
    store = stopped(tmp_path / "out", 3)
    for rounds in between, 3, between:
        assert switch(store, rounds).last_job == job_of(rounds)
    finish(store, 3)
    assert computed == list(range(CHUNKS + SAVED, 3 * CHUNKS))


class Crash(BaseException):
    pass


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1)])
def test_a_crash_at_any_step_of_the_change_loses_no_saved_chunk(tmp_path, computed, before, after):
    """From that step on, no file is renamed or deleted."""

    def until_crash(call, steps):
        def step(*arguments, **options):
            if next(steps) <= 0:
                raise Crash
            return call(*arguments, **options)

        return step

    for count in itertools.count():
        store, steps = stopped(tmp_path / f"out{count}", before), itertools.count(count, -1)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "replace", until_crash(os.replace, steps))
            patch.setattr(Path, "unlink", until_crash(Path.unlink, steps))
            try:
                finish(store, after)
                break
            except Crash:
                pass
        finish(store, after)
    assert count > 8
    assert min(computed, default=np.inf) >= CHUNKS + SAVED


def test_a_merge_hands_over_and_leaves_one_plan(tmp_path):
    store = stopped(tmp_path / "out", 2)
    submitted = store.current().fingerprint
    round = switch(store, 3)
    status = round_status(store, round, QueueState())
    assert status.share_done == pytest.approx((CHUNKS + SAVED) / (3 * CHUNKS))
    save(store, round, range(SAVED, CHUNKS))
    assert not reduce_saved_round(store, False)
    assert store.current().job == job_of(3)
    assert store.current().of_same_run(submitted)
    assert len(list(store.folder.glob("plan-*"))) == 1


def test_a_merge_writes_the_outcome_if_the_successor_needs_no_round(tmp_path):
    store = stopped(tmp_path / "out", 3)
    assert not store.hand_over(switch(store, 1), print).chunks
    assert reduce_saved_round(store, False)
    assert json.loads(store.out.read_text()) == pytest.approx([7, (7 + toy.SQUARE / 7) / 2])


def test_another_analysis_is_no_successor(tmp_path):
    store = stopped(tmp_path / "out", 2)
    with pytest.raises(cbf.InputError, match="other data or settings"):
        toy.run(store, SquareRoot(start=6.0), Execution())
