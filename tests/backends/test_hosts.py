"""Dask, MPICH and Open MPI across hosts, one of which is lost."""

import json
import os
import signal
import sys

import psutil
import pytest

from tests.backends.harness import mpiexec, until
from tests.backends.hosts import open_mpi, private_hosts
from tests.backends.sampling import hold_after_warm_up, sampled_on_one_thread
from tests.comparing import assert_right

pytestmark = pytest.mark.cluster


@pytest.fixture
def hosts(lab):
    with private_hosts(lab.folder, 3) as hosts:
        yield hosts


def hold(lab, method):
    """Closes the gate in the middle of the run, and returns the run's flags."""
    if method == "exact":
        lab.close_gate()
        return []
    return hold_after_warm_up(lab)


def assert_as_on_threads(output, method):
    if method == "exact":
        assert_right(output)
    else:
        assert json.loads(output)["posteriors"] == sampled_on_one_thread()


def across(library, hosts, lab, used):
    """The launcher of one rank on each host that is `used`. They talk over TCP."""
    names = ",".join(host.name for host in used)
    lab.env["UCX_TLS"] = "self,tcp"
    if library == "mpich":
        ssh = ["-launcher", "ssh", "-launcher-exec", hosts.ssh]
        return [*hosts[0].inside, *mpiexec(len(used), "mpiexec"), *ssh, "-hosts", names]
    prefix = open_mpi()
    lab.env |= {
        "MPI4PY_MPIABI": "openmpi",
        "LD_LIBRARY_PATH": str(prefix / "lib"),
        "TMPDIR": str(lab.folder),
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,tcp",
    }
    launcher = [prefix / "bin" / "mpiexec", "--allow-run-as-root", "-n", len(used), "--host", names]
    return [*hosts[0].inside, *launcher, "--prtemca", "plm_ssh_agent", hosts.ssh]


@pytest.mark.parametrize(("library", "method"), [("mpich", "sample"), ("openmpi", "exact")])
def test_mpi_saves_when_a_host_is_lost_and_the_rest_resume(lab, hosts, library, method):
    """A backend knows nothing of the method, so each library is tried with one."""
    lab.env["CLUSTERBF_MPI_PATIENCE"] = "4"
    command = [*lab.command(), *hold(lab, method), "--backend=mpi", "--checkpoint-every=1000"]
    run = lab.start(*across(library, hosts, lab, hosts), *command)
    held = lab.held(3)
    assert [sum(map(host.runs, held)) for host in hosts] == [1, 1, 1]
    hosts[2].lose()
    until(lambda: "MPI rank 2 has been silent" in run.stderr)
    hosts[0].hurry_tcp()  # Open MPI's mpiexec waits for its lost daemon until TCP gives up.
    assert run.wait() != 0
    assert 0 < len(lab.saved()) < lab.store.current().chunks
    del lab.env["GATE"], lab.env["CLUSTERBF_MPI_PATIENCE"]
    resumed = lab.start(*across(library, hosts, lab, hosts[:2]), *command)
    assert_as_on_threads(resumed.output(), method)
    assert "Resuming from a checkpoint" in resumed.stderr


@pytest.mark.parametrize("method", ["exact", "sample"])
def test_dask_goes_on_when_a_host_is_lost(lab, hosts, method):
    lab.env["CLUSTERBF_DASK_PATIENCE"] = "20"
    flags, dask = hold(lab, method), [sys.executable, "-m"]
    file, quiet = "--scheduler-file=cluster.json", "--no-dashboard"
    scheduler = "distributed.cli.dask_scheduler", "--host=host0"
    lab.start(*hosts[0].inside, *dask, *scheduler, file, quiet, gated=False)
    for host in hosts[1:]:
        worker = "distributed.cli.dask_worker", "--no-nanny", "--nthreads=1", f"--host={host.name}"
        lab.start(*host.inside, *dask, *worker, file, quiet)
    until(lambda: all("Registered to" in each.stderr for each in lab.processes[1:]))
    run = lab.start(*hosts[0].inside, *lab.command(), *flags, "--scheduler=cluster.json")
    assert any(map(hosts[2].runs, lab.held(2)))
    hosts[2].lose()
    lab.open_gate()
    assert_as_on_threads(run.output(), method)
    assert f"{hosts[2].address}:" in run.stderr
    assert "is silent" in run.stderr


def test_under_open_mpi_threads_have_cores_of_their_own_and_a_signal_saves(lab, hosts):
    """Its mpiexec binds a lone rank to one core, and passes SIGUSR1 on."""
    lab.close_gate()
    flags = "--backend=mpi", "--workers=2", "--checkpoint-every=1000"
    run = lab.start(*across("openmpi", hosts, lab, hosts[:1]), *lab.command(), *flags)
    (rank,) = map(psutil.Process, lab.held())
    assert any("libmpi.so.40" in each.path for each in rank.memory_maps())
    cores = {core for thread in rank.threads() for core in os.sched_getaffinity(thread.id)}
    assert len(cores) >= min(len(os.sched_getaffinity(0)), 2)
    run.handle.send_signal(signal.SIGUSR1)
    assert run.wait() != 0
    lab.assert_resumes_here()


def test_a_binding_that_was_meant_stands_and_is_told(lab):
    bound = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    run = lab.start(*bound, *mpiexec(2), *lab.command(), "--backend=mpi", "--workers=2")
    assert_right(run.output())
    assert "4 workers share 1 core" in run.stderr
    assert "on 1 core." in run.stderr


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_a_rank_that_never_starts_ends_the_job(lab, hosts, library):
    lab.env["CLUSTERBF_MPI_PATIENCE"] = "0.5"
    del lab.env["GATE"]
    frozen = ["sh", "-c", '[ "$(hostname)" = host1 ] && kill -STOP $$; exec "$@"', "sh"]
    run = lab.start(
        *across(library, hosts, lab, hosts[:2]), *frozen, *lab.command(), "--backend=mpi"
    )
    assert run.wait() != 0
    assert "Waiting for the other MPI ranks" in run.stderr
    assert "has not started after 2.5 seconds" in run.stderr
