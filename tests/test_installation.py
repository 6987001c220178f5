"""What breaks first with another version of a library, and no other short test meets."""

import subprocess
import sys

import pytest
import typer.main

from clusterbf import cli

COMMANDS = typer.main.get_command(cli.app).commands


@pytest.mark.parametrize(
    "command", ["", *(pytest.param(name, marks=pytest.mark.slow) for name in COMMANDS)]
)
def test_every_command_has_help(command):
    """In a new process, where no other test's imports can make up for a missing one."""
    asked = [sys.executable, "-m", "clusterbf", *command.split(), "--help"]
    assert b"Usage" in subprocess.check_output(asked)


@pytest.mark.slow
def test_a_slurm_cluster_of_dask_workers_can_be_imported_with_its_encryption():
    pytest.importorskip("dask_jobqueue")
    script = (
        "import dask_jobqueue, distributed; print(distributed.Security.temporary().tls_ca_file)"
    )
    assert "BEGIN CERTIFICATE" in subprocess.check_output([sys.executable, "-c", script], text=True)
