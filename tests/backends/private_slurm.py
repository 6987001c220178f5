"""A real slurmctld and slurmd, in a network namespace that holds only the loopback interface."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.backends.harness import until

PROGRAMS = "ip", "unshare", "munged", "slurmctld", "slurmd", "sbatch"
LARGEST_ARRAY = 6

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.sock,cred_expire=5
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MaxArraySize={largest}
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES MaxTime=2:00:00 State=UP
"""


def lacking():
    """Why a private SLURM can't start here, or None."""
    if absent := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"there is no {', '.join(absent)}"
    if os.geteuid():
        return "starting one needs root"
    trial = subprocess.run(["unshare", "--net", "true"], capture_output=True)
    return "this machine allows no network namespace" if trial.returncode else None


class Slurm:
    """A command that follows `inside` runs in the namespace, and talks to this SLURM."""

    def __init__(self, folder, namespace):
        self.inside = ["ip", "netns", "exec", namespace, "env", f"SLURM_CONF={folder}/slurm.conf"]

    def call(self, *command, check=True):
        done = subprocess.run([*self.inside, *command], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def queue(self):
        return self.call("squeue", "--noheader", "--array", "--format=%i").split()

    def drain(self):
        if jobs := self.queue():
            self.call("scancel", *jobs, check=False)
        until(lambda: not self.queue())


@contextmanager
def private_slurm():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        namespace = f"clusterbf-{uuid.uuid4().hex[:8]}"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", namespace], check=True)
        slurm = Slurm(folder, namespace)
        slurm.call("ip", "link", "set", "lo", "up")
        # getaddrinfo wants some address other than 127.0.0.1.
        slurm.call("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        _configure(folder)

        def start(*command):
            daemon = subprocess.Popen(
                [*slurm.inside, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        start("munged", "--foreground", f"--socket={folder}/munge.sock", *files)
        until((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        # MPICH names its shared memory by the job's number, and every new SLURM counts from 1.
        # What a killed job of an earlier one left there would break MPI_Init.
        start("unshare", "--mount", "sh", "-c", "mount -t tmpfs shm /dev/shm && exec slurmd -D")
        until(
            lambda: "idle" in slurm.call("sinfo", "--noheader", "--format=%T", check=False).split()
        )
        stack.callback(slurm.drain)
        yield slurm


def _configure(folder):
    folder.chmod(0o755)
    for name in "state", "spool":
        (folder / name).mkdir()
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(
        CONFIG.format(host=host, folder=folder, largest=LARGEST_ARRAY)
    )
