import os
from contextlib import ExitStack

import pytest

from tests.backends.harness import Lab, until
from tests.backends.private_slurm import lacking, private_slurm
from tests.comparing import chunked_answer


@pytest.fixture
def lab(tmp_path):
    chunked_answer()  # Compiles the kernel once, before any other process wants it.
    lab = Lab(tmp_path)
    yield lab
    for process in lab.processes:
        process.kill()


@pytest.fixture(scope="session")
def slurm_daemons(pytestconfig):
    """A module that imports this fixture gets its own copy of it, but the same cluster."""
    if reason := lacking():
        pytest.skip(f"SLURM is missing: {reason}")
    if not hasattr(pytestconfig, "slurm"):
        stack = ExitStack()
        pytestconfig.add_cleanup(stack.close)
        pytestconfig.slurm = stack.enter_context(private_slurm())
    return pytestconfig.slurm


@pytest.fixture
def slurm(slurm_daemons, monkeypatch):
    """An idle private SLURM. Each pytest-xdist worker has its own.

    This process is outside its namespaces, where SLURM's commands would ask DNS. So it finds
    wrappers first, which run them on the login node.
    """
    monkeypatch.setenv("PATH", str(slurm_daemons.wrappers), prepend=os.pathsep)
    until(slurm_daemons.idle)
    yield slurm_daemons
    slurm_daemons.drain()
