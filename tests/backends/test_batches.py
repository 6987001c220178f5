"""A batch on Dask, MPI, SLURM and child processes."""

import signal
from pathlib import Path

import psutil
import pytest

import clusterbf as cbf
from clusterbf.batch import spool
from tests.backends.harness import CLUSTERBF, mpiexec, until
from tests.builders import fit, table
from tests.comparing import assert_same

pytestmark = pytest.mark.cluster


def command(lab, verb, count=4):
    """For so many analyses, and one whose file is absent."""
    table().to_csv(lab.data, index=False)
    rows = [f"size{size},data.csv,{size}\n" for size in range(1, count + 1)]
    (lab.folder / "batch.csv").write_text(
        "".join(["name,data,max_size\n", *rows, "late,late.csv,\n"])
    )
    return [*CLUSTERBF, verb, "--batch=batch.csv", "--formula=y ~ .", "--out", lab.out]


def assert_right(lab, failed=("late",)):
    results = cbf.load(lab.out)
    assert tuple(results.errors) == failed
    for size in 1, 4:
        assert_same(results[f"size{size}"], fit(lab.data, max_size=size), 1e-12)
    assert not lab.store.folder.exists()


@pytest.mark.parametrize("backend", ["dask", "mpi"])
def test_on_a_backend(backend, lab):
    launcher, workers = (mpiexec(2), 1) if backend == "mpi" else ([], 2)
    flags = f"--backend={backend}", f"--workers={workers}"
    run = lab.start(*launcher, *command(lab, "run"), *flags, gated=False)
    assert run.wait() == 1, run.stderr
    assert run.stdout.count("5 analyses: 4 finished, 1 failed.") == 1
    assert_right(lab)


def test_on_slurm_and_again_after_a_correction(lab, slurm):
    submit = *slurm.inside, *command(lab, "submit"), "--shards=2"
    held = lab.start(*submit, "--sbatch=--hold", gated=False).output()
    assert "2 shards" in held
    assert "Nothing to submit" in lab.start(*submit, gated=False).output()
    status = lab.start(*slurm.inside, *CLUSTERBF, "status", lab.out, gated=False).output()
    assert "0.0% of the work on 5 analyses" in status
    slurm.call("scontrol", "release", ",".join(set(slurm.call("squeue", "-h", "-o%F").split())))
    until(lambda: not slurm.queue())
    assert_right(lab)
    (lab.folder / "late.csv").write_text(lab.data.read_text())
    again = lab.start(*submit, "--wait", gated=False)
    assert "5 finished" in again.output()
    assert "Submitted 1 shard " in again.stderr
    assert_right(lab, failed=())


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_no_child_outlives_the_driver_and_no_work_is_lost(ending, lab):
    arguments = *command(lab, "run", 400), "--workers=2"
    run = lab.start(*arguments, gated=False)
    until(lambda: any(spool.logged(Path(lab.store.folder))))
    children = run.handle.children()
    run.handle.send_signal(ending)
    assert (len(children), run.wait()) in [(2, -signal.SIGKILL), (2, 130)]
    until(lambda: not any(_lives(child) for child in children))
    done = len(list(spool.logged(lab.store.folder)))
    again = lab.start(*arguments, gated=False)
    assert again.wait() == 1
    assert f"The other {401 - done:,} of 401 analyses" in again.stderr
    assert_right(lab)


def _lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
