"""A seed gives one result on every backend, with any workers, and after a kill."""

from functools import cache

import psutil
import pytest

import clusterbf as cbf
from clusterbf.engines.mcmc.state import FIRST_KEPT_ROUND
from tests.backends.conftest import lab
from tests.backends.harness import free_shared_memory, mpiexec, until
from tests.builders import OPTIONS, chunked_table, fit, table

__all__ = ["lab"]

SAMPLING = {"method": "sample", "precision": 0.01, "seed": 7}
FLAGS = [f"--{name}={value}" for name, value in SAMPLING.items()]
CLUSTERS = [pytest.param(name, marks=pytest.mark.cluster) for name in ("dask", "mpi")]


@cache
def expected():
    return fit(chunked_table(), **OPTIONS, **SAMPLING, workers=1).to_dict()["posteriors"]


@pytest.mark.parametrize("backend", [pytest.param("threads", marks=pytest.mark.slow), *CLUSTERS])
def test_it_is_killed_in_a_late_round_and_resumes_on_other_workers(lab, backend):
    lab.env["GATED"] = "chains"
    lab.close_gate(1000 * FIRST_KEPT_ROUND + 3)
    launcher = mpiexec(2) if backend == "mpi" else []
    run = lab.start(*launcher, *lab.command(), *FLAGS, f"--backend={backend}", "--workers=2")
    free_shared_memory(psutil.Process(lab.held()[0]))
    until(lab.saved)
    run.kill()
    assert lab.store.current().number == FIRST_KEPT_ROUND
    found = fit(lab.data, **OPTIONS, **SAMPLING, out=lab.out, workers=3)
    assert found.to_dict()["posteriors"] == expected()
    assert cbf.load(lab.out).to_dict()["posteriors"] == expected()


SMALL = {"formula": "y ~ .", "data": table(), "average": False, **SAMPLING}


@cache
def first_posterior(**options):
    return fit(**SMALL | options).to_dict()["posteriors"][0]


def test_another_seed_gives_another_result_and_another_pair_does_not():
    assert first_posterior(prior=("robust", "bic")) == first_posterior()
    assert first_posterior(seed=8)["inclusion"] != first_posterior()["inclusion"]
