"""Control groups as Docker, Kubernetes and SLURM lay them out, in a folder of our own."""

import os

import psutil
import pytest

import clusterbf as cbf
from clusterbf._util import machine
from clusterbf.backends.timeouts import timeout_from_environment
from clusterbf.io.memory import check_room
from clusterbf.run.cores import usable_cores
from tests.builders import chunked_table
from tests.run.analyses import LIGHT

GB = 10**9
LAYOUTS = {
    "version 2, in a container": ("0::/", {"cpu.max": "150000 100000", "memory.max": GB}),
    "version 2, on a group above": (
        "0::/slurm/job_7/step_0",
        {
            "slurm/cpu.max": "800000 100000",
            "slurm/job_7/cpu.max": "200000 100000",
            "slurm/job_7/memory.max": GB,
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_7/step_0/memory.max": "max",
        },
    ),
    "version 1, with the host's path": (
        "4:memory:/docker/a:b\n3:cpuset:/\n2:cpu,cpuacct:/docker/a:b\n1:name=systemd:/",
        {
            "cpu/cpu.cfs_quota_us": 200000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": GB,
        },
    ),
}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    for name in "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE":
        monkeypatch.delenv(name, raising=False)

    def write(membership, files):
        for name, content in (files | {"cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        machine.cpu_quota.cache_clear()

    machine.cpu_quota.cache_clear()
    yield write
    machine.cpu_quota.cache_clear()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_counts(confine, layout):
    confine(*LAYOUTS[layout])
    assert (usable_cores(), machine.total_memory()) == (2, GB)
    assert machine.free_memory() < GB


def test_with_no_groups_or_no_limits_the_machine_counts(confine):
    whole = 64, psutil.virtual_memory().total
    assert (usable_cores(), machine.total_memory()) == whole
    files = {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}
    confine("2:cpu:/\n1:memory:/", files | {"memory/memory.limit_in_bytes": 2**63 - 4096})
    assert (usable_cores(), machine.total_memory()) == whole


def test_a_run_keeps_within_them(confine, capsys):
    confine("0::/", {"cpu.max": "50000 100000", "memory.max": GB})
    cbf.fit("y ~ .", chunked_table(), **LIGHT, workers=3)
    said = capsys.readouterr().err
    assert "3 workers share 1 core" in said
    assert "on 1 core." in said
    with pytest.raises(cbf.InputError, match="room for 1 GB"):
        check_room(GB // 10)


@pytest.mark.parametrize("given", ["soon", "0", "-1", "nan", "inf"])
def test_a_timeout_must_be_seconds(monkeypatch, given):
    monkeypatch.setenv("CLUSTERBF_MPI_PATIENCE", given)
    with pytest.raises(cbf.InputError, match="CLUSTERBF_MPI_PATIENCE must be"):
        timeout_from_environment("CLUSTERBF_MPI_PATIENCE", 60)
