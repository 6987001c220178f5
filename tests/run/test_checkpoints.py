import errno
import io
import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import locket
import numpy as np
import psutil
import pytest

import clusterbf as cbf
from clusterbf.analysis import pipeline
from clusterbf.engines.full.enumerator import Walker
from clusterbf.run import checkpoints
from clusterbf.run.job import Done, Round
from clusterbf.run.journal import Journal
from clusterbf.run.rounds import close_round
from tests.builders import CHUNKS, OPTIONS, chunked_job, chunked_table
from tests.comparing import assert_right


@cache
def pieces(seed):
    round = Round.first(chunked_job(seed))
    walker = Walker(round.job.plan)
    return round, [Done(np.array([chunk]), walker.walk(chunk)) for chunk in range(round.chunks)]


def cut_short(out, *groups, seed=0):
    """Leaves one checkpoint file for each group of chunks, and returns their paths."""
    (round, parts), store = pieces(seed), pipeline.checkpoints(out)
    store.folder.mkdir(exist_ok=True)
    store.begin(round.job.analysis, lambda: round.job, False, print)
    return [store.write_part("run", round, round.merge([parts[i] for i in g])) for g in groups]


def merge(out):
    assert close_round(pipeline.checkpoints(out), False)
    return cbf.load(out)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


@pytest.fixture
def walked(monkeypatch):
    pieces(0)
    chunks, walk = [], Walker.walk
    monkeypatch.setattr(Walker, "walk", lambda self, *a: chunks.append(a[0]) or walk(self, *a))
    return chunks


def resume(out, **options):
    return cbf.fit("y ~ .", chunked_table(), **OPTIONS | options, out=out)


def test_a_resume_takes_the_stored_plan_and_leaves_only_the_result(out, walked):
    cut_short(out, range(10), range(20, 30))
    result = resume(out, chunk_bits=14)
    assert sorted(walked) == [*range(10, 20), *range(30, CHUNKS)]
    assert_right(result)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_checkpoints_count_each_chunk_once(out, seed):
    rng = np.random.default_rng(seed)
    cut_short(out, *(rng.choice(CHUNKS, rng.integers(1, 12), replace=False) for _ in range(9)))
    assert_right(resume(out))


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGES = [lambda c: b"", lambda c: c[: len(c) // 2], lambda c: flip(c, 100), lambda c: flip(c, -9)]


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_is_noticed_and_redone(out, walked, damage, capsys):
    bad, _ = cut_short(out, range(10), range(10, CHUNKS))
    bad.write_bytes(damage(bad.read_bytes()))
    with pytest.raises(cbf.InputError, match=r"10 of the 64 chunks are missing.*is damaged"):
        merge(out)
    result = resume(out)
    assert sorted(walked) == list(range(10))
    assert f"{bad} is damaged" in capsys.readouterr().err
    assert_right(result)


@pytest.mark.parametrize(("chunk_bits", "redone"), [(10, CHUNKS - 10), (12, 16)])
def test_a_damaged_plan_is_remade_and_parts_count_only_if_they_fit(out, walked, chunk_bits, redone):
    cut_short(out, range(10))
    next(pipeline.checkpoints(out).folder.glob("plan-*")).write_bytes(b"")
    with pytest.raises(cbf.InputError, match="damaged"):
        merge(out)
    result = resume(out, chunk_bits=chunk_bits)
    assert len(walked) == redone
    assert_right(result)


@pytest.mark.parametrize(
    ("seed", "other"), [(1, {}), (0, {"top": 41}), (0, {"prior": "bic"}), (0, {"max_size": 9})]
)
def test_a_checkpoint_of_other_data_or_settings_is_refused_and_kept(out, seed, other):
    (part,) = cut_short(out, range(10), seed=seed)
    with pytest.raises(cbf.InputError, match=r"other data or settings.*--force"):
        resume(out, **other)
    assert part.exists()
    assert resume(out, **other, force=True).n == 50
    assert not part.exists()


def test_a_checkpoint_of_another_version_is_refused(out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "__version__", "0.0.1")
        cut_short(out, range(10))
    with pytest.raises(cbf.InputError, match=r"clusterbf 0\.0\.1"):
        resume(out)
    assert_right(resume(out, force=True))


def test_a_shard_of_another_problem_is_refused(out):
    cut_short(out, range(10))
    (foreign,) = cut_short(out.with_name("other.h5"), range(10, CHUNKS), seed=1)
    shutil.copy(foreign, pipeline.checkpoints(out).folder)
    for command in merge, resume:
        with pytest.raises(cbf.InputError, match="another problem"):
            command(out)
    assert not out.exists()
    assert_right(resume(out, force=True))


def test_merge_writes_the_result_and_can_be_repeated(out):
    cut_short(out, *([chunk, chunk + 32] for chunk in range(32)))
    assert_right(merge(out))
    assert list(out.parent.iterdir()) == [out]
    assert_right(merge(out))


def test_of_two_merges_at_once_the_later_finds_the_result(out, monkeypatch):
    def once_both_have_surveyed(store, patience):
        together.wait(60)
        return claimed(store, patience)

    together, claimed = threading.Barrier(2), checkpoints.Checkpoints.claimed
    cut_short(out, range(CHUNKS))
    monkeypatch.setattr(checkpoints.Checkpoints, "claimed", once_both_have_surveyed)
    with ThreadPoolExecutor(2) as threads:
        for result in threads.map(merge, [out, out]):
            assert_right(result)
    assert list(out.parent.iterdir()) == [out]


def test_a_wrong_count_of_models_writes_no_result(out):
    round, ((chunks, partial), *_) = pieces(0)
    cut_short(out, range(1, CHUNKS))
    pipeline.checkpoints(out).write_part(
        "run", round, Done(chunks, replace(partial, walked=2 * partial.walked))
    )
    for command in merge, resume:
        with pytest.raises(cbf.RunError, match="count of models"):
            command(out)
    assert not out.exists()


@pytest.mark.parametrize("done", [10, CHUNKS], ids=["for a checkpoint", "for the result"])
def test_a_full_disk_gives_a_clear_error_and_harms_no_file(out, monkeypatch, done):
    def files():
        return {path: path.read_bytes() for path in out.parent.rglob("*") if path.is_file()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    resume(out, top=3)
    cut_short(out, range(done))
    (pipeline.checkpoints(out).folder / "lock").touch()
    before = files()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(cbf.RunError, match="No space left"):
            resume(out, force=True)
    assert files() == before
    assert_right(resume(out, force=True))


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
        assert_right(cbf.load(out))


@pytest.fixture
def windows(monkeypatch):
    """No file that is open can be deleted, renamed or replaced, and no folder can be opened."""

    def refusing(call):
        def refuse(*arguments, **options):
            paths = set(map(os.path.realpath, arguments))
            if paths & {each.path for each in psutil.Process().open_files()}:
                raise PermissionError(errno.EACCES, "The file is being used by another process")
            return call(*arguments, **options)

        return refuse

    def open_file(path, *arguments, open=os.open, **options):
        if os.path.isdir(path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return open(path, *arguments, **options)

    pieces(0)
    # Windows has a way of its own to do this, and POSIX deletes the open file.
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: io.BytesIO())
    monkeypatch.setattr(shutil, "_use_fd_functions", False, raising=False)
    monkeypatch.setattr(shutil, "_rmtree_impl", shutil._rmtree_unsafe, raising=False)
    monkeypatch.setattr(os, "unlink", refusing(os.unlink))
    monkeypatch.setattr(os, "replace", refusing(os.replace))
    monkeypatch.setattr(os, "open", open_file)


@pytest.mark.parametrize("finish", [resume, merge])
def test_by_the_rules_of_windows_only_the_result_is_left(out, windows, finish):
    cut_short(out, range(CHUNKS))
    assert_right(finish(out))
    assert list(out.parent.iterdir()) == [out]


def test_by_the_rules_of_windows_a_reader_fails_no_run(out, windows):
    """A checkpoint that is open can't be absorbed, and the result can't be replaced at once."""
    resume(out, top=3)
    (part,) = cut_short(out, range(2))
    with part.open("rb"), out.open("rb") as result, pytest.MonkeyPatch.context() as patch:
        patch.setattr("clusterbf._util.files.time", SimpleNamespace(sleep=lambda _: result.close()))
        assert_right(resume(out, force=True, checkpoint_every=1e-3))
    assert_right(cbf.load(out))


def test_where_there_are_no_locks_two_runs_still_give_the_right_result(out, monkeypatch):
    def no_locks(path, timeout):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    pieces(0)
    monkeypatch.setattr(locket, "lock_file", no_locks)
    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(resume, out, checkpoint_every=1e-3) for _ in range(3)]
    finished = [run for run in runs if not isinstance(run.exception(), cbf.RunError)]
    assert finished
    for run in finished:
        assert_right(run.result())
    assert_right(cbf.load(out))


def test_saving_after_every_chunk_writes_n_log_n_and_keeps_few_files(out, monkeypatch):
    (round, parts), store, written = pieces(0), pipeline.checkpoints(out), []
    store.folder.mkdir()
    write = store.write_part
    monkeypatch.setattr(
        store, "write_part", lambda *a: written.append(len(a[2].chunks)) or write(*a)
    )
    journal = Journal(store, round, print)
    for part in parts:
        journal.add(part)
        journal.save()
        assert len(list(store.folder.iterdir())) <= np.log2(CHUNKS) + 1
    assert sum(written) <= CHUNKS * (np.log2(CHUNKS) + 1)
    assert not len(store.survey(round).missing)
