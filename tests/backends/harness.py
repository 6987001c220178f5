"""Real processes, which can be held at a known chunk of the analysis in `tests.builders`.

Everything here is safe side by side under pytest-xdist: each `Lab` has a folder of its own, and
every port is either chosen by the system or inside a private network namespace.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import clusterbf as cbf
from clusterbf.analysis.pipeline import checkpoints
from tests.builders import CHUNKS, FLAGS, OPTIONS, chunked_table
from tests.comparing import assert_right
from tests.run.analyses import recording_chunks

BIN = Path(sys.executable).parent
CLUSTERBF = [sys.executable, "-m", "clusterbf"]
TIMEOUT_SECONDS = 180
"""For any one wait. It is long, so that only a hang fails a test, and not a loaded machine."""
HELD = 24
"""By default, the first chunk that waits at the gate."""


def until(condition):
    """Polls until the condition has a true value, and returns that.

    A costly condition is polled less often, to leave the cores to the processes that it waits for.
    """
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(min(max(5 * (time.monotonic() - began), 0.02), 0.25))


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


def free_shared_memory(rank):
    """A killed MPI job would leave it behind."""
    for mapped in rank.memory_maps() if psutil.LINUX else []:
        if mapped.path.startswith("/dev/shm/mpich_"):
            Path(mapped.path).unlink(missing_ok=True)


class Process:
    """A command in a session of its own, whose output goes to files."""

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
        chunked_table().to_csv(self.data, index=False)
        self.processes = []
        path = [str(Path(__file__).with_name("gate")), os.environ.get("PYTHONPATH")]
        self.env = os.environ | {
            "GATE": str(self.gate),
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "UCX_TLS": "self,sm",
        }
        # Without cached bytecode, each of the many processes would compile the whole package.
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)

    def start(self, *command, gated=True):
        """A process that computes no chunk starts sooner if it is not `gated`."""
        env = {name: value for name, value in self.env.items() if gated or name != "GATE"}
        self.processes.append(Process(command, self.folder, env, len(self.processes)))
        return self.processes[-1]

    def arguments(self, verb="run"):
        saving = ["--out", self.out, "--checkpoint-every=0.05"]
        return [verb, self.data, *FLAGS, *saving, "--json"]

    def command(self, verb="run"):
        return [*CLUSTERBF, *self.arguments(verb)]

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

    @property
    def store(self):
        return checkpoints(self.out)

    def saved(self):
        """The chunks of the current round that are in checkpoints."""
        round = self.store.current()
        return (
            set(range(round.chunks)) - set(self.store.inventory(round).missing) if round else set()
        )

    def computed(self):
        """The chunks that have passed the gate since the last call."""
        log = self.gate / "enumerated"
        chunks = sorted(map(int, log.read_text().split())) if log.exists() else []
        log.unlink(missing_ok=True)
        return chunks

    def assert_resumes(self, *command):
        """The command finishes the run, and computes just the chunks that were not saved."""
        saved = self.saved()
        assert 0 < len(saved) < CHUNKS
        assert not self.out.exists()
        self.open_gate()
        self.computed()
        assert_right(self.start(*command).output())
        assert self.computed() == sorted(set(range(CHUNKS)) - saved)
        assert_right(cbf.load(self.out))
        assert not self.store.folder.exists()

    def assert_resumes_here(self):
        """The same, on threads in this process, which is quicker than starting another."""
        saved = self.saved()
        assert 0 < len(saved) < CHUNKS
        assert not self.out.exists()
        with recording_chunks() as computed:
            result = cbf.fit("y ~ .", self.data, **OPTIONS, out=self.out, workers=3)
        assert sorted(computed) == sorted(set(range(CHUNKS)) - saved)
        assert_right(result)
        assert not self.store.folder.exists()
