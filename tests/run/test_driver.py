import signal
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from clusterbf._util import blas, progress
from clusterbf._util.messages import duration, say_nothing
from clusterbf._util.progress import Progress
from clusterbf.analysis.pipeline import checkpoints
from clusterbf.backends.worker import Worker
from clusterbf.errors import RunError
from clusterbf.run import signals
from clusterbf.run.checkpoints import CheckpointWriter
from clusterbf.run.driver import ChunkQueue, Driver
from clusterbf.run.forecast import forecast
from clusterbf.run.job import FinishedChunks, Round
from tests.builders import CHUNKS
from tests.run.analyses import assert_light_right, light_job


@pytest.fixture(scope="module")
def round():
    return Round.first(light_job())


class Shuffling:
    """A pool that finishes its tasks in a random order, whenever the driver looks at it."""

    message_seconds, usable = 0, 4

    def __init__(self, round, seed, before_task=lambda count: None):
        self.worker, self.rng = Worker(round.job), np.random.default_rng(seed)
        blas.release(self.worker)
        self.before_task, self.waiting, self.hints = before_task, [], []

    @property
    def cores(self):
        self.finish(1)
        return int(self.rng.integers(0, 5))

    def submit(self, chunks, hint):
        self.before_task(len(self.hints))
        self.hints.append(hint)
        self.waiting.append((task := Future(), chunks, hint))
        return task

    def finish(self, count):
        for _ in range(min(count, len(self.waiting))):
            task, chunks, hint = self.waiting.pop(self.rng.integers(len(self.waiting)))
            task.set_result(self.worker.run(chunks, hint))


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_results_and_a_changing_number_of_workers_change_nothing(round, seed):
    pool = Shuffling(round, seed)
    total = Driver(round, np.arange(CHUNKS), None, 60, say_nothing).run(pool)
    assert sorted(total.chunks) == list(range(CHUNKS))
    assert_light_right(round.job.finish(total.partial))
    hints = np.array(pool.hints)
    assert (hints[1:] >= hints[:-1]).all()
    assert np.isfinite(hints[-1]).all()


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
        (lambda: signal.raise_signal(signal.SIGTERM), SystemExit),
        (lambda: 1 / 0, ZeroDivisionError),
    ],
)
def test_whatever_ends_a_run_its_work_is_saved_and_the_handlers_are_put_back(
    round, tmp_path, fault, raised
):
    store = checkpoints(tmp_path / "out.h5")
    store.folder.mkdir()
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    pool = Shuffling(round, 0, lambda count: count == 15 and fault())
    driver = Driver(
        round, np.arange(CHUNKS), CheckpointWriter(store, round, print), 1000, say_nothing
    )
    with pytest.raises(raised):
        driver.run(pool)
    saved = set(CheckpointWriter(store, round, print).restored.chunks)
    round_status = {chunk for _, chunks, _ in pool.waiting for chunk in chunks}
    assert len(saved) > 5
    assert saved | round_status >= set(range(max(saved)))
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


@pytest.mark.parametrize("cores", [1, 16, 1000])
def test_tasks_cover_the_chunks_once_and_follow_the_work(cores):
    rng = np.random.default_rng(cores)
    work = rng.choice([1e-5, 1e-2, 10], 20_000, p=[0.7, 0.29, 0.01])
    todo = np.flatnonzero(rng.random(len(work)) < 0.8)
    pending, tasks = ChunkQueue(work, todo), []
    while pending:
        tasks.append(pending.take(cores, 2e-3))
    assert np.concatenate(tasks).tolist() == todo.tolist()
    assert max(work[task].sum() for task in tasks if len(task) > 1) <= 5
    assert len(tasks) < len(todo) / 5
    assert len(tasks[-1]) == 1 or work[tasks[-1]].sum() < 3e-3 * cores


@pytest.mark.slow
def test_tasks_end_no_faster_than_the_driver_can_replace_them():
    work, cores, cost = np.ones(2**22), 10_000, 4e-3
    pending, lengths = ChunkQueue(work, np.arange(len(work))), []
    while pending:
        lengths.append(len(pending.take(cores, cost)))
    assert min(lengths[:-1]) > cores * cost
    assert max(lengths[-cores:]) < 1.2 * cores * cost
    assert ChunkQueue(np.ones(64), np.arange(64)).take(cores, cost) == [0]


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_a_warning_is_taken_only_where_it_would_kill(name):
    number, taken, theirs = getattr(signal, name), [], []
    before = signal.getsignal(number)
    try:
        for handler in signal.SIG_IGN, lambda got, _: theirs.append(got), signal.SIG_DFL:
            signal.signal(number, handler)
            with signals.handled_by(taken.append):
                signal.raise_signal(number)
            assert signal.getsignal(number) == handler
    finally:
        signal.signal(number, before)
    assert taken == theirs == [number]


def test_runs_that_overlap_put_back_the_threads_of_blas(round):
    def threads():
        return {library["num_threads"] for library in threadpool_info()}

    with threadpool_limits(3):
        first, second = Worker(round.job), Worker(round.job)
        first.close()
        first.close()
        assert threads() == {1}
        second.close()
        assert threads() == {3}


def test_a_long_forecast_comes_with_advice(round):
    assert forecast(round, 20, 3, 2, saved=False) == [
        "65,536 models of 16 terms: about 20 seconds on 2 cores."
    ]
    first, offer, second = forecast(round, 1000, 4, 4, saved=False)
    assert "17 minutes" in first
    assert "--method sample" in offer
    assert "--out" in second


def test_idle_cores_are_told(round):
    lines = forecast(round, 20, 64, 10_000, saved=True)
    assert lines[1:] == ["There is work for only 64 of the cores."]


def test_a_hopeless_run_names_what_would_help(round):
    estimate, advice, _ = forecast(round, 1.5e9, 3000, 2, saved=True)
    assert "48 years" in estimate
    for help in "too long", "--tolerance 1e-6", "--max-size", "--heredity", "submit":
        assert help in advice
    pruning = Round.first(light_job(tolerance=1e-9))
    assert "larger --tolerance" in forecast(pruning, 1e9, 1, 2, True)[1]


@pytest.mark.parametrize("chunks", [range(1, CHUNKS), [0, *range(CHUNKS)], [1, *range(1, CHUNKS)]])
def test_a_round_does_not_end_with_a_chunk_missing_or_twice(round, chunks):
    with pytest.raises(RunError, match="not each counted once"):
        round.following(FinishedChunks(np.array(chunks), round.before))


def test_durations():
    found = [duration(seconds) for seconds in (0.01, 90, 7000, 86400, 10 * 86400)]
    assert found == ["1 second", "90 seconds", "117 minutes", "24 hours", "10 days"]


def run_clock(monkeypatch, say, seconds):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    shown = Progress(total=seconds, say=say)
    for clock.now in range(1, seconds + 1):
        shown.advance(1)
    shown.close()


def test_a_log_file_gets_a_few_plain_lines(monkeypatch):
    lines = []
    run_clock(monkeypatch, lines.append, 3600)
    assert lines[0] == "0.1% done, about 60 minutes left"
    assert 10 < len(lines) < 30


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress.sys.stderr, "isatty", lambda: True)
    run_clock(monkeypatch, pytest.fail, 4)
    out, err = capsys.readouterr()
    assert "75.0%" in err
    assert "━" in err
    assert not out
