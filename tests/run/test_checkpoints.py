"""Checkpoints under damage, overlap and unreliable file systems, with a job that counts chunks.

test_resuming.py has what depends on a real analysis.
"""

import errno
import json
import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import locket
import numpy as np
import pytest

import clusterbf as cbf
from clusterbf.backends.choice import on_backend
from clusterbf.options import Execution
from clusterbf.run import checkpoints
from clusterbf.run.checkpoints import Checkpoints, CheckpointWriter
from clusterbf.run.job import FinishedChunks, Round
from clusterbf.run.rounds import reduce_saved_round, run_with_checkpoints
from tests.builders import CHUNKS
from tests.run.analyses import Tally, recording_chunks

EACH_ONCE = [1] * CHUNKS


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.json"


def store_of(out):
    return Checkpoints(out, lambda packed: Tally(**packed))


def done(chunks):
    return FinishedChunks(np.array(chunks), np.bincount(chunks, minlength=CHUNKS))


def cut_short(out, *groups, analysis="tally"):
    """Leaves one checkpoint file for each group of chunks, and returns their paths."""
    store = store_of(out)
    store.folder.mkdir(exist_ok=True)
    round = store.begin(analysis, lambda: Tally(analysis), False, print)
    return [store.write_part("run", round, done(group)) for group in groups]


def resume(out, **options):
    execution = Execution(workers=2, **options)
    return on_backend(
        lambda pool: run_with_checkpoints(store_of(out), "tally", Tally, pool, execution), execution
    )


def merge(out):
    assert reduce_saved_round(store_of(out), False)
    return json.loads(out.read_text())


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_checkpoints_count_each_chunk_once(out, seed):
    rng = np.random.default_rng(seed)
    cut_short(out, *(rng.choice(CHUNKS, rng.integers(1, 12), replace=False) for _ in range(9)))
    assert resume(out) == EACH_ONCE


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGES = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "a bit of the header": lambda content: flip(content, 100),
    "a bit near the end": lambda content: flip(content, -9),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_is_noticed_and_redone(out, damage, capsys):
    bad, _ = cut_short(out, range(10), range(10, CHUNKS))
    bad.write_bytes(DAMAGES[damage](bad.read_bytes()))
    with pytest.raises(cbf.InputError, match=r"10 of the 64 chunks are missing.*is damaged"):
        merge(out)
    with recording_chunks() as computed:
        assert resume(out) == EACH_ONCE
    assert sorted(computed) == list(range(10))
    assert f"{bad} is damaged" in capsys.readouterr().err


def test_a_checkpoint_of_another_version_is_refused(out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "__version__", "0.0.1")
        cut_short(out, range(10))
    with pytest.raises(cbf.InputError, match=r"clusterbf 0\.0\.1"):
        resume(out)
    assert resume(out, force=True) == EACH_ONCE


def test_a_shard_of_another_problem_is_refused(out):
    cut_short(out, range(10))
    (foreign,) = cut_short(out.with_name("other.json"), range(10, CHUNKS), analysis="other")
    shutil.copy(foreign, store_of(out).folder)
    for command in merge, resume:
        with pytest.raises(cbf.InputError, match="another problem"):
            command(out)
    assert not out.exists()
    assert resume(out, force=True) == EACH_ONCE


def test_merge_writes_the_result_and_can_be_repeated(out):
    cut_short(out, *([chunk, chunk + 32] for chunk in range(32)))
    assert merge(out) == EACH_ONCE
    assert list(out.parent.iterdir()) == [out]
    assert merge(out) == EACH_ONCE


def test_of_two_merges_at_once_the_later_finds_the_result(out, monkeypatch):
    def once_both_have_listed_the_files(store, timeout):
        together.wait(60)
        return claimed(store, timeout)

    together, claimed = threading.Barrier(2), Checkpoints.claimed
    cut_short(out, range(CHUNKS))
    monkeypatch.setattr(Checkpoints, "claimed", once_both_have_listed_the_files)
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(merge, [out, out])) == [EACH_ONCE] * 2
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EIO])
@pytest.mark.parametrize("kind", [stat.S_ISDIR, stat.S_ISREG])
def test_a_file_system_may_lack_fsync_but_it_may_not_fail(out, monkeypatch, kind, code):
    def fsync(descriptor):
        if kind(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    if code == errno.EIO:
        with pytest.raises(cbf.RunError, match="Input/output error"):
            resume(out)
    else:
        resume(out)
        assert json.loads(out.read_text()) == EACH_ONCE


def test_where_there_are_no_locks_several_runs_still_give_the_right_result(out, monkeypatch):
    def no_locks(path, timeout):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(locket, "lock_file", no_locks)
    # Each run would otherwise be over before the next had begun.
    together, worker = threading.Barrier(3), Tally.worker
    monkeypatch.setattr(Tally, "worker", lambda *given: (together.wait(60), worker(*given))[1])
    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(resume, out, checkpoint_every=1e-3) for _ in range(3)]
    finished = [run.result() for run in runs if not isinstance(run.exception(), cbf.RunError)]
    assert finished
    assert finished == [EACH_ONCE] * len(finished)
    assert json.loads(out.read_text()) == EACH_ONCE


def test_saving_after_every_chunk_writes_n_log_n_and_keeps_few_files(out, monkeypatch):
    round, store, written = Round.first(Tally()), store_of(out), []
    store.folder.mkdir()
    write = store.write_part
    monkeypatch.setattr(
        store, "write_part", lambda *a: written.append(len(a[2].chunks)) or write(*a)
    )
    writer = CheckpointWriter(store, round, print)
    for chunk in range(CHUNKS):
        writer.add(done([chunk]))
        writer.save()
        assert len(list(store.folder.iterdir())) <= np.log2(CHUNKS) + 1
    assert sum(written) <= CHUNKS * (np.log2(CHUNKS) + 1)
    assert CheckpointWriter(store, round, print).restored.partial.tolist() == EACH_ONCE
