"""On real MPI ranks."""

import signal
import sys

import psutil
import pytest

from tests.backends.harness import free_shared_memory, mpiexec, until
from tests.builders import CHUNKS, OPTIONS
from tests.comparing import assert_right

pytestmark = pytest.mark.cluster

SCRIPT = f"""
import json, pathlib
import clusterbf as cbf
from mpi4py import MPI

try:
    cbf.fit("y ~ absent", "data.csv", backend="mpi")
except cbf.InputError:
    result = cbf.fit("y ~ .", "data.csv", backend="mpi", workers=2, **{OPTIONS})
pathlib.Path(f"rank{{MPI.COMM_WORLD.rank}}.json").write_text(json.dumps(result.to_dict()))
"""


def start_held(lab, *launcher, flags=()):
    """A run on two ranks that both stand at the gate, and the process of each rank."""
    lab.close_gate()
    run = lab.start(*launcher, *lab.command(), "--backend=mpi", *flags)
    ranks = {int(each.environ()["PMI_RANK"]): each for each in map(psutil.Process, lab.held(2))}
    free_shared_memory(ranks[0])
    return run, ranks


def test_a_driver_script_gets_errors_and_results_on_every_rank(lab):
    lab.start(*mpiexec(2), sys.executable, "-c", SCRIPT).output()
    for rank in 0, 1:
        assert_right((lab.folder / f"rank{rank}.json").read_text())
    assert lab.computed() == list(range(CHUNKS))


def test_a_killed_rank_ends_the_job_and_more_ranks_resume_it(lab):
    run, ranks = start_held(lab, *mpiexec(2))
    until(lab.saved)
    ranks[1].kill()
    assert run.wait() != 0
    assert "an MPI rank has died" in run.stderr
    lab.assert_resumes(*mpiexec(3), *lab.command(), "--backend=mpi")


def test_an_error_in_one_rank_is_told_once(lab):
    run, ranks = start_held(lab, *mpiexec(2), flags=["--checkpoint-every=1000"])
    (lab.gate / f"fail-{ranks[1].pid}").touch()
    assert run.wait() == 1
    assert run.stderr.count("MPI rank 1 failed: ZeroDivisionError: a planted fault") == 1
    assert "Traceback" not in run.stderr
    lab.assert_resumes_here()


def test_a_signal_to_any_rank_saves_the_run(lab):
    run, ranks = start_held(lab, *mpiexec(2), flags=["--checkpoint-every=1000"])
    ranks[1].terminate()
    assert run.wait() == 128 + signal.SIGTERM
    lab.assert_resumes_here()


@pytest.mark.parametrize(
    ("flag", "said"), [("--formula=y ~ absent", "absent"), ("--workers=0", "--workers")]
)
def test_bad_input_is_told_once(lab, flag, said):
    run = lab.start(*mpiexec(2), *lab.command(), "--backend=mpi", flag, gated=False)
    assert run.wait() == 2
    assert run.stderr.count("Error:") == 1
    assert said in run.stderr


def test_sigterm_to_mpiexec_saves_the_run(lab, slurm):
    """The usual launcher listens on every interface, so it runs in SLURM's namespace."""
    launcher = [*slurm.inside, *mpiexec(2, "mpiexec")]
    run, _ = start_held(lab, *launcher, flags=["--checkpoint-every=1000"])
    run.handle.terminate()
    assert run.wait() != 0
    lab.assert_resumes_here()


def test_srun_with_the_wrong_launcher_is_refused(lab, slurm):
    mpiexec(2)
    run = lab.start(*slurm.inside, "srun", "-n2", *lab.command(), "--backend=mpi")
    assert run.wait() == 2
    assert "each believes that it is alone" in run.stderr
    assert not lab.computed()


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_killed_under_plain_srun_does_not_hang_the_job(lab, slurm, victim):
    """Without --kill-on-bad-exit srun leaves the other ranks alive, and they must notice."""
    mpiexec(2)
    lab.env["CLUSTERBF_MPI_PATIENCE"] = "4"
    run, ranks = start_held(lab, *slurm.inside, "srun", "--mpi=pmi2", "-n2")
    until(lab.saved)
    ranks[victim].kill()
    assert run.wait() != 0
    assert f"MPI rank {victim} has been silent" in run.stderr
    lab.assert_resumes_here()
