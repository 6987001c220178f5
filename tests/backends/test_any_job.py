"""A job of several rounds that is no regression runs on every backend, is killed, and resumes."""

import json
import sys

import psutil
import pytest

from tests.backends import toy
from tests.backends.harness import free_shared_memory, mpiexec, until
from tests.builders import ROOT

HELD = toy.CHUNKS + 6  # in the second round
TWO_ROUNDS = "--precision=1e-3"
CLUSTERS = [pytest.param(name, marks=pytest.mark.cluster) for name in ("dask", "mpi")]


@pytest.fixture
def lab(lab):
    lab.env["PYTHONPATH"] = str(ROOT)
    return lab


def assert_root_found(lab):
    guesses = [7.0]
    for _ in range(toy.ROUNDS):
        guesses.append((guesses[-1] + toy.SQUARE / guesses[-1]) / 2)
    assert json.loads(lab.out.read_text()) == pytest.approx(guesses, rel=1e-14)
    assert guesses[-1] == pytest.approx(toy.SQUARE**0.5)
    assert not toy.store_of(lab.out).folder.exists()


def saved(lab):
    """The chunks of all rounds, numbered as the gate does."""
    store = toy.store_of(lab.out)
    round = store.current()
    first = round.number * toy.CHUNKS
    return set(range(first + round.chunks)) - set(first + store.inventory(round).missing)


def hold_in_the_second_round(lab, command):
    lab.close_gate(HELD)
    run = lab.start(*command)
    lab.held()
    until(lambda: len(saved(lab)) > toy.CHUNKS)
    return run


def assert_resumes(lab, command):
    before = saved(lab)
    assert toy.CHUNKS < len(before) <= HELD
    lab.open_gate()
    lab.computed()
    lab.start(*command).output()
    assert lab.computed() == sorted(set(range(toy.ROUNDS * toy.CHUNKS)) - before)
    assert_root_found(lab)


@pytest.mark.parametrize("backend", ["threads", *CLUSTERS])
def test_it_is_killed_and_resumes_to_a_finer_precision(lab, backend):
    launcher = mpiexec(2) if backend == "mpi" else []
    command = [*launcher, *toy.PROGRAM, "run", lab.out, f"--backend={backend}", "--workers=2"]
    run = hold_in_the_second_round(lab, [*command, TWO_ROUNDS])
    free_shared_memory(psutil.Process(lab.held()[0]))
    run.kill()
    assert_resumes(lab, command)


@pytest.mark.slow
def test_a_damaged_total_of_earlier_rounds_is_named_and_made_again(lab):
    command = [*toy.PROGRAM, "run", lab.out, "--backend=threads", "--workers=2"]
    hold_in_the_second_round(lab, command).kill()
    (total,) = toy.store_of(lab.out).folder.glob("round-*.h5")
    total.write_bytes(total.read_bytes()[:-1])
    lab.open_gate()
    run = lab.start(*command)
    run.output()
    assert f"{total.name} is damaged" in run.stderr
    assert_root_found(lab)


@pytest.mark.cluster
def test_under_slurm_each_merge_job_submits_the_next_round(lab, slurm):
    submit = [*slurm.inside, *toy.PROGRAM, "submit", lab.out]
    hold_in_the_second_round(lab, [*submit, TWO_ROUNDS])
    for shard in lab.held(2):
        psutil.Process(shard).kill()
    until(lambda: not slurm.queue())
    assert_resumes(lab, [*submit, "--wait"])


def test_it_needs_none_of_the_statistics(lab):
    loaded = "import sys, tests.backends.toy; print(*sys.modules)"
    modules = lab.start(sys.executable, "-c", loaded).output().split()
    assert "clusterbf.run.driver" in modules
    assert not {"clusterbf.problem", "clusterbf.priors", "pandas", "numba"} & set(modules)
