import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import locket
import numpy as np
import pytest

import clusterbf as cbf
from clusterbf import api
from clusterbf.engine import checkpoint
from clusterbf.engine.checkpoint import Checkpoints, Journal
from clusterbf.engine.walker import Walker
from tests.backends.harness import CHUNKS, OPTIONS, assert_right, table


@cache
def pieces(seed):
    plan = cbf.fit("y ~ .", table(seed), **OPTIONS).plan
    walker = Walker(plan)
    return plan, [walker.walk(chunk) for chunk in range(plan.chunks)]


def cut_short(out, *groups, seed=0):
    """Leaves one checkpoint file for each group of chunks, and returns their paths."""
    (plan, partials), store = pieces(seed), Checkpoints(out)
    store.folder.mkdir(exist_ok=True)
    store.write("plan", plan, plan)
    merged = (checkpoint.merge(plan.problem, [partials[i] for i in group]) for group in groups)
    return [store.write("part-run", partial, plan) for partial in merged]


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
    return cbf.fit("y ~ .", table(), **OPTIONS | options, out=out)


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
        api.merge_checkpoints(out)
    result = resume(out)
    assert sorted(walked) == list(range(10))
    assert f"{bad} is damaged" in capsys.readouterr().err
    assert_right(result)


@pytest.mark.parametrize(("chunk_bits", "redone"), [(10, CHUNKS - 10), (12, 16)])
def test_a_damaged_plan_is_remade_and_parts_count_only_if_they_fit(out, walked, chunk_bits, redone):
    cut_short(out, range(10))
    next(Checkpoints(out).folder.glob("plan-*")).write_bytes(b"")
    with pytest.raises(cbf.InputError, match="damaged"):
        api.merge_checkpoints(out)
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
        patch.setattr(checkpoint, "__version__", "0.0.1")
        cut_short(out, range(10))
    with pytest.raises(cbf.InputError, match=r"clusterbf 0\.0\.1"):
        resume(out)
    assert_right(resume(out, force=True))


def test_a_shard_of_another_problem_is_refused(out):
    cut_short(out, range(10))
    (foreign,) = cut_short(out.with_name("other.h5"), range(10, CHUNKS), seed=1)
    shutil.copy(foreign, Checkpoints(out).folder)
    for command in api.merge_checkpoints, resume:
        with pytest.raises(cbf.InputError, match="another problem"):
            command(out)
    assert not out.exists()
    assert_right(resume(out, force=True))


def test_merge_writes_the_result_and_can_be_repeated(out):
    cut_short(out, *([chunk, chunk + 32] for chunk in range(32)))
    assert_right(api.merge_checkpoints(out))
    assert list(out.parent.iterdir()) == [out]
    assert_right(api.merge_checkpoints(out))


def test_of_two_merges_at_once_the_later_finds_the_result(out, monkeypatch):
    def once_both_have_surveyed(*arguments):
        together.wait(60)

    together = threading.Barrier(2)
    cut_short(out, range(CHUNKS))
    monkeypatch.setattr(api, "check_destination", once_both_have_surveyed)
    with ThreadPoolExecutor(2) as threads:
        for result in threads.map(api.merge_checkpoints, [out, out]):
            assert_right(result)
    assert list(out.parent.iterdir()) == [out]


def test_a_wrong_count_of_models_writes_no_result(out):
    plan, partials = pieces(0)
    cut_short(out, range(1, CHUNKS))
    Checkpoints(out).write("part-run", replace(partials[0], walked=2 * partials[0].walked), plan)
    for command in api.merge_checkpoints, resume:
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
    (Checkpoints(out).folder / "lock").touch()
    before = files()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(cbf.RunError, match="No space left"):
            resume(out, force=True)
    assert files() == before
    assert_right(resume(out, force=True))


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
    (plan, partials), store, written = pieces(0), Checkpoints(out), []
    store.folder.mkdir()
    write = store.write
    monkeypatch.setattr(store, "write", lambda *a: written.append(len(a[1].chunks)) or write(*a))
    journal = Journal(store, plan, print)
    for partial in partials:
        journal.add(partial)
        journal.save()
        assert len(list(store.folder.iterdir())) <= np.log2(CHUNKS) + 1
    assert sum(written) <= CHUNKS * (np.log2(CHUNKS) + 1)
    assert not len(store.survey(plan).missing)
