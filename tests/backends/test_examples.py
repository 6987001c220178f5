"""The Python examples of the pages on clusters."""

import ast
import sys

import pytest
from distributed import Client

import clusterbf as cbf
from clusterbf.backends.dask.cluster import local_cluster
from tests.backends.harness import mpiexec
from tests.builders import ROOT, table
from tests.examples import blocks, run


@pytest.mark.cluster
def test_the_mpi_script(lab):
    (script,) = blocks("docs/how-to/mpi.md")
    # To a file, since mpiexec.gforker cuts off a rank's output where it is not ASCII.
    to_file = "import sys; sys.stdout = open('printed.txt', 'a', encoding='utf-8')"
    lab.start(*mpiexec(2), sys.executable, "-c", to_file + script).output()
    printed = (lab.folder / "printed.txt").read_text(encoding="utf-8")
    assert printed.strip() == cbf.load(lab.folder / "run.h5").summary().strip()


@pytest.mark.cluster
def test_the_dask_call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        names = {"cbf": cbf, "data": table(), "client": client}
        run(blocks("docs/how-to/dask.md")[0], "docs/how-to/dask.md", names)
    assert list(cbf.load("run.h5").inclusion) == pytest.approx(
        list(cbf.fit("y ~ .", table()).inclusion)
    )


def cluster_options(code):
    (call,) = (
        node
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "SLURMCluster"
    )
    return {each.arg: ast.unparse(each.value) for each in call.keywords}


def test_the_slurm_cluster_is_that_of_the_script_which_test_slurm_runs():
    _, excerpt = blocks("docs/how-to/dask.md")
    shown = cluster_options(excerpt)
    tested = cluster_options((ROOT / "slurm" / "dask_driver.py").read_text())
    assert shown.items() <= tested.items()
