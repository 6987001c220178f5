"""The thread backend. test_driver.py has quick forms of the tests that signal a real process."""

import os
import pty
import signal
import subprocess

import pytest

import clusterbf as cbf
from clusterbf.run import cores
from clusterbf.run.cores import usable_cores
from clusterbf.run.status import QueueState, round_status
from tests.backends.harness import until
from tests.builders import CHUNKS, OPTIONS, chunked_table
from tests.run.analyses import LIGHT, assert_light_right


@pytest.mark.parametrize("workers", [1, 2, 7])
def test_any_number_of_threads_gives_the_same_result(workers):
    assert_light_right(cbf.fit("y ~ .", chunked_table(), **LIGHT, workers=workers))


def test_the_cores_are_those_of_the_allocation(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    monkeypatch.setattr(cores, "cpu_quota", lambda: None)
    for given, usable in ("", 4), ("3", 3), ("16", 4):
        monkeypatch.setenv("SLURM_CPUS_PER_TASK", given)
        assert usable_cores() == usable


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_before_any_checkpoint_is_due(lab, number):
    lab.close_gate()
    run = lab.start(*lab.command(), "--checkpoint-every=1000", "--workers=1")
    lab.held()
    assert not lab.saved()
    run.handle.send_signal(number)
    assert run.wait() == 128 + number
    assert "The same command resumes" in run.stderr
    assert "Traceback" not in run.stderr
    assert run.stdout == ""
    lab.assert_resumes_here()


@pytest.mark.slow
def test_a_lost_terminal_saves(lab):
    lab.close_gate()
    ours, theirs = pty.openpty()
    command = [*lab.command(), "--checkpoint-every=1000", "--workers=1"]
    with subprocess.Popen(
        command, env=lab.env, preexec_fn=lambda: on_terminal(theirs, ours)
    ) as run:
        try:
            os.close(theirs)
            lab.held()
            os.close(ours)
            assert run.wait(60) == 128 + signal.SIGHUP
        finally:
            run.kill()
    lab.assert_resumes_here()


def on_terminal(theirs, ours):
    os.close(ours)
    os.login_tty(theirs)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.mark.slow
def test_a_killed_driver_resumes_and_a_second_run_is_kept_out_meanwhile(lab):
    lab.close_gate()
    run = lab.start(*lab.command(), "--workers=2")
    lab.held()
    until(lab.saved)
    status = round_status(lab.store, lab.store.current(), QueueState())
    assert (status.state, status.missing, status.done + status.running) == ("running", 0, CHUNKS)
    for other in {}, {"top": 5, "force": True}:
        with pytest.raises(cbf.InputError, match="Another run"):
            cbf.fit("y ~ .", lab.data, **OPTIONS | other, out=lab.out)
    run.kill()
    status = round_status(lab.store, lab.store.current(), QueueState())
    assert (status.state, status.running, status.done) == ("stopped", 0, len(lab.saved()))
    lab.assert_resumes(*lab.command(), "--workers=3")
