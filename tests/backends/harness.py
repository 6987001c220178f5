"""One small analysis in many chunks, and real processes that can be held in the middle of it."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import clusterbf as cbf
from clusterbf.engine.checkpoint import Checkpoints

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
CLUSTERBF = [sys.executable, "-m", "clusterbf"]
PATIENCE = 180

OPTIONS = {"prior": ["robust", "bic"], "top": 40, "chunk_bits": 10}
FLAGS = ["--formula=y ~ .", "--prior=robust", "--prior=bic", "--top=40", "--chunk-bits=10"]
CHUNKS, HELD = 64, 24


def table(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(50, 16)) + rng.normal(size=(50, 1))
    y = X[:, 3] - X[:, 9] + 2 * rng.normal(size=50)
    return pd.DataFrame(X.round(4)).add_prefix("x").assign(y=y.round(4))


@cache
def expected():
    """From one chunk on one thread, which the acceptance tests compare with the oracle."""
    return cbf.fit("y ~ .", table(), **OPTIONS | {"chunk_bits": None}, workers=1).to_dict()


def assert_right(found, wanted=None):
    """The same numbers to 1e-12, and the same top models in the same order."""
    found = json.loads(found) if isinstance(found, str) else found.to_dict()
    assert found["models"] == 2**16
    for mine, right in zip(found["posteriors"], (wanted or expected())["posteriors"], strict=True):
        assert [each["terms"] for each in mine["top"]] == [each["terms"] for each in right["top"]]
        for key in "log_normalizer", "inclusion", "dimension", "omitted_mass_bound":
            assert mine[key] == pytest.approx(right[key], abs=1e-12, rel=0)
        for name, moments in (right.get("coefficients") or {}).items():
            for key in "mean", "sd":
                assert mine["coefficients"][name][key] == pytest.approx(moments[key], abs=1e-12)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def listening(process):
    """The addresses on which a process and its descendants accept TCP connections."""
    family = [process, *process.children(recursive=True)]
    sockets = [each for member in family for each in member.net_connections("tcp")]
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def mpiexec(ranks, launcher="mpiexec.gforker"):
    """The default launcher forks on this machine, and opens no port."""
    pytest.importorskip("mpi4py", reason="MPI is missing: there is no mpi4py")
    program = shutil.which(launcher, path=BIN)
    if program is None:
        pytest.skip(f"MPI is missing: the mpich wheel's {launcher} is not installed")
    return [program, "-n", str(ranks)]


class Process:
    def __init__(self, command, folder, env, number):
        self.paths = [folder / f"{number}.{name}" for name in ("stdout", "stderr")]
        with self.paths[0].open("w") as out, self.paths[1].open("w") as err:
            self.handle = psutil.Popen(
                list(map(str, command)),
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def stdout(self):
        return self.paths[0].read_text()

    @property
    def stderr(self):
        return self.paths[1].read_text()

    def wait(self):
        until(lambda: self.handle.poll() is not None)
        return self.handle.returncode

    def output(self):
        assert self.wait() == 0, self.stderr
        return self.stdout

    def kill(self):
        if self.handle.poll() is None:
            for member in [*self.handle.children(recursive=True), self.handle]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            self.wait()


class Lab:
    """A folder with the data, in which commands run behind the gate of gate/sitecustomize.py."""

    def __init__(self, folder):
        self.folder, self.gate = folder, folder / "gate"
        self.data, self.out = folder / "data.csv", folder / "result.h5"
        self.gate.mkdir()
        table().to_csv(self.data, index=False)
        self.processes = []
        self.env = os.environ | {
            "GATE": str(self.gate),
            "PYTHONPATH": str(Path(__file__).with_name("gate")),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "UCX_TLS": "self,sm",
        }

    def start(self, *command):
        self.processes.append(Process(command, self.folder, self.env, len(self.processes)))
        return self.processes[-1]

    def command(self, verb="run"):
        saving = ["--out", self.out, "--checkpoint-every=0.05"]
        return [*CLUSTERBF, verb, self.data, *FLAGS, *saving, "--json"]

    def close_gate(self, first=HELD):
        (self.gate / "closed").write_text(str(first))

    def open_gate(self):
        (self.gate / "closed").unlink()

    def held(self, count=1):
        """Waits for so many processes to stand at the gate, and returns their ids."""

        def standing():
            failed = [each.stderr for each in self.processes[-1:] if each.handle.poll()]
            assert not failed, failed[0]
            found = [int(path.name[5:]) for path in self.gate.glob("held-*")]
            return len(found) >= count and sorted(found)

        return until(standing)

    def saved(self):
        store = Checkpoints(self.out)
        plan = store.stored_plan()
        return set(range(plan.chunks)) - set(store.survey(plan).missing) if plan else set()

    def walked(self):
        """The chunks walked since the last call."""
        log = self.gate / "walked"
        chunks = sorted(map(int, log.read_text().split())) if log.exists() else []
        log.unlink(missing_ok=True)
        return chunks

    def assert_resumes(self, *command):
        """The command finishes the run, and walks just the chunks that were not saved."""
        saved = self.saved()
        assert 0 < len(saved) < CHUNKS
        assert not self.out.exists()
        self.open_gate()
        self.walked()
        assert_right(self.start(*command).output())
        assert self.walked() == sorted(set(range(CHUNKS)) - saved)
        assert_right(cbf.load(self.out))
        assert not Checkpoints(self.out).folder.exists()

    def assert_resumes_here(self):
        """The same, on threads in this process, which is quicker than starting another."""
        assert 0 < len(self.saved()) < CHUNKS
        assert not self.out.exists()
        assert_right(cbf.fit("y ~ .", self.data, **OPTIONS, out=self.out, workers=3))
