"""A real analysis resumes from its checkpoints, and refuses those of another."""

import errno
import io
import os
import shutil
import time
from functools import cache

import numpy as np
import psutil
import pytest

import clusterbf as cbf
from clusterbf.analysis.pipeline import checkpoints
from clusterbf.run.job import FinishedChunks, Round
from clusterbf.run.rounds import reduce_saved_round
from tests.builders import CHUNKS, chunked_table
from tests.comparing import assert_right
from tests.run.analyses import LIGHT, assert_light_right, light_job, recording_chunks


@cache
def partials(seed=0, average=False):
    """The job's only round, and the partial of each of its chunks."""
    round = Round.first(light_job(seed, average=average))
    compute, hint = round.job.worker(print), round.job.hint(round.before, round.before)
    stop = np.zeros(1, np.int64)
    return round, [
        FinishedChunks(np.array([i]), compute([i], hint, stop)) for i in range(round.chunks)
    ]


def cut_short(out, *groups, **which):
    """Leaves one checkpoint file for each group of chunks, and returns their paths."""
    (round, parts), store = partials(**which), checkpoints(out)
    store.folder.mkdir(exist_ok=True)
    store.begin(round.job.analysis, lambda: round.job, False, print)
    return [store.write_part("run", round, round.merge([parts[i] for i in g])) for g in groups]


def merge(out):
    assert reduce_saved_round(checkpoints(out), False)
    return cbf.load(out)


def resume(out, **options):
    return cbf.fit("y ~ .", chunked_table(), **LIGHT | options, out=out)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


def test_a_resume_takes_the_stored_plan_and_leaves_only_the_result(out):
    """With coefficients and drawn models, which go through the checkpoints too."""
    cut_short(out, range(10), range(20, 30), average=None)
    with recording_chunks() as computed:
        result = resume(out, chunk_bits=14, average=None)
    assert sorted(computed) == [*range(10, 20), *range(30, CHUNKS)]
    assert_right(result)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize(
    ("chunk_bits", "redone"), [pytest.param(10, CHUNKS - 10, marks=pytest.mark.slow), (12, 16)]
)
def test_a_damaged_plan_is_remade_and_parts_count_only_if_they_fit(out, chunk_bits, redone):
    cut_short(out, range(10))
    next(checkpoints(out).folder.glob("plan-*")).write_bytes(b"")
    with pytest.raises(cbf.InputError, match="damaged"):
        merge(out)
    with recording_chunks() as computed:
        result = resume(out, chunk_bits=chunk_bits)
    assert len(computed) == redone
    assert_light_right(result)


def test_a_checkpoint_of_other_data_or_settings_is_refused_and_kept(out):
    (part,) = cut_short(out, range(10))
    for other in {"data": chunked_table(seed=1)}, {"top": 41}, {"prior": "bic"}, {"max_size": 2}:
        options = {"data": chunked_table(), "out": out, **LIGHT, **other}
        with pytest.raises(cbf.InputError, match=r"other data or settings.*--force"):
            cbf.fit("y ~ .", **options)
        assert part.exists()
    assert cbf.fit("y ~ .", **options, force=True).models < 2**16
    assert not part.exists()


def test_a_wrong_count_of_models_writes_no_result(out):
    round, (first, second, *_) = partials()
    cut_short(out, range(1, CHUNKS))
    too_many = round.merge([first, second]).partial
    checkpoints(out).write_part("run", round, FinishedChunks(first.chunks, too_many))
    for command in merge, resume:
        with pytest.raises(cbf.RunError, match="count of models"):
            command(out)
    assert not out.exists()


@pytest.mark.parametrize(
    "done",
    [10, pytest.param(CHUNKS, marks=pytest.mark.slow)],
    ids=["for a checkpoint", "for the result"],
)
def test_a_full_disk_gives_a_clear_error_and_harms_no_file(out, monkeypatch, done):
    def files():
        return {path: path.read_bytes() for path in out.parent.rglob("*") if path.is_file()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    out.write_text("an earlier file")
    cut_short(out, range(done))
    checkpoints(out).lock.touch()
    before = files()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(cbf.RunError, match="No space left"):
            resume(out, force=True)
    assert files() == before
    assert_light_right(resume(out, force=True))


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

    partials()
    # Windows has a way of its own to do this, and POSIX deletes the open file.
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: io.BytesIO())
    monkeypatch.setattr(shutil, "_use_fd_functions", False, raising=False)
    monkeypatch.setattr(shutil, "_rmtree_impl", shutil._rmtree_unsafe, raising=False)
    monkeypatch.setattr(os, "unlink", refusing(os.unlink))
    monkeypatch.setattr(os, "replace", refusing(os.replace))
    monkeypatch.setattr(os, "open", open_file)


@pytest.mark.parametrize("finish", [resume, pytest.param(merge, marks=pytest.mark.slow)])
def test_by_the_rules_of_windows_only_the_result_is_left(out, windows, finish):
    cut_short(out, range(CHUNKS))
    assert_light_right(finish(out))
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.slow
def test_by_the_rules_of_windows_a_reader_fails_no_run(out, windows):
    """A checkpoint that is open can't be absorbed, and the result can't be replaced at once."""
    out.write_text("an earlier file")
    (part,) = cut_short(out, range(2))
    with part.open("rb"), out.open("rb") as result, pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "sleep", lambda _: result.close())
        assert_light_right(resume(out, force=True, checkpoint_every=1e-3))
    assert_light_right(cbf.load(out))
