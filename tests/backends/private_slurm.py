"""A real slurmctld and three nodes, each in a network namespace with no route out.

veth pairs join the nodes to a bridge in the controller's namespace, which is also the login node.
The namespaces' names and the folder are unique, so several such clusters can run side by side.
"""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.backends.harness import until

PROGRAMS = "ip", "unshare", "munged", "slurmctld", "slurmd", "sbatch"
LARGEST_ARRAY = 6
LOGIN, NODES = "192.168.215.254", {f"n{i}": f"192.168.215.{i}" for i in (1, 2, 3)}

# Jobs are scheduled at once, and every second. A requeued one waits for cred_expire, whose least
# value is 5 seconds. No setting shortens the 30 seconds between checks of the time limits.
CONFIG = """\
ClusterName=test
SlurmctldHost={host}({login})
AuthInfo=socket={folder}/munge.sock,cred_expire=5
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
EpilogMsgTime=1
ReturnToService=2
MaxArraySize={largest}
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n[1-3] NodeAddr={addresses} CPUs=8 RealMemory=16000
PartitionName=DEFAULT Nodes=ALL MaxTime=2:00:00 State=UP
PartitionName=main Default=YES LLN=YES PriorityTier=2 PreemptMode=OFF
PartitionName=graceful Nodes=n1 GraceTime=120 PreemptMode=REQUEUE
PartitionName=spare Nodes=n1 PreemptMode=CANCEL
"""

# MPICH names its shared memory by the job's number, and every new SLURM counts from 1.
# What a killed job of an earlier one left there would break MPI_Init.
BOOT = """\
hostname "$1" && mount --bind "$2/hosts" /etc/hosts && mount -t tmpfs shm /dev/shm &&
exec slurmd -D -c -N "$1"
"""

# It takes its own folder off the PATH, which sbatch passes on to the job.
WRAPPER = """\
#!/bin/sh
PATH=${{PATH#{folder}:}}
exec {command} "$@"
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
    """A command that follows `inside` runs on the login node, and talks to this SLURM."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.name = f"clusterbf-slurm-{uuid.uuid4().hex[:8]}"
        self.inside = self.on("login")
        self.wrappers = folder / "bin"

    def write_wrappers(self):
        """Stand-ins for the commands that clusterbf calls, which run them on the login node."""
        self.wrappers.mkdir()
        for name in "sbatch", "squeue", "scancel", "scontrol":
            command = shlex.join([shutil.which("ip"), *self.inside[1:], shutil.which(name)])
            text = WRAPPER.format(folder=shlex.quote(str(self.wrappers)), command=command)
            (self.wrappers / name).write_text(text)
            (self.wrappers / name).chmod(0o755)

    def on(self, host):
        conf = f"SLURM_CONF={self.folder}/slurm.conf"
        return ["ip", "netns", "exec", f"{self.name}-{host}", "env", conf]

    def ip(self, host, command):
        subprocess.run(["ip", "-n", f"{self.name}-{host}", *command.split()], check=True)

    def wire(self):
        for host in "login", *NODES:
            namespace = f"{self.name}-{host}"
            subprocess.run(["ip", "netns", "add", namespace], check=True)
            self.stack.callback(subprocess.run, ["ip", "netns", "delete", namespace], check=True)
            self.ip(host, "link set lo up")
        self.ip("login", "link add eth0 type bridge")
        for node in NODES:
            self.ip("login", f"link add {node} type veth peer name eth0 netns {self.name}-{node}")
            self.ip("login", f"link set {node} master eth0 up")
        for host, address in {"login": LOGIN, **NODES}.items():
            self.ip(host, f"address add {address}/24 dev eth0")
            self.ip(host, "link set eth0 up")

    def start(self, host, *command):
        daemon = subprocess.Popen(
            [*self.on(host), *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.stack.callback(daemon.wait)
        self.stack.callback(daemon.terminate)

    def boot(self, node):
        self.start(node, "unshare", "--mount", "--uts", "sh", "-c", BOOT, "sh", node, self.folder)

    def idle(self):
        states = self.call("sinfo", "-h", "--Node", "-p", "main", "--format=%T", check=False)
        return states.split() == ["idle"] * len(NODES)

    def processes(self, node):
        """Its slurmd, and all that this has started."""
        listed = subprocess.check_output(["ip", "netns", "pids", f"{self.name}-{node}"])
        return list(map(int, listed.split()))

    def node_of(self, pid):
        return next(node for node in NODES if pid in self.processes(node))

    @contextmanager
    def without(self, node):
        """The node loses its power. The controller is told, to spare its SlurmdTimeout."""
        self.ip("login", f"link set {node} down")
        while pids := self.processes(node):
            for number in signal.SIGSTOP, signal.SIGKILL:
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, number)
        self.call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=lost")
        try:
            yield
        finally:
            self.ip("login", f"link set {node} up")
            self.boot(node)
            self.call("scontrol", "update", f"NodeName={node}", "State=RESUME")

    def preempt(self):
        """Takes n1 from the partitions graceful and spare, for a moment."""
        self.call("sbatch", "-w", "n1", "--cpus-per-task=8", "--output=/dev/null", "--wrap=true")

    def call(self, *command, check=True):
        done = subprocess.run([*self.inside, *command], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def queue(self):
        return self.call("squeue", "--noheader", "--array", "--format=%i").split()

    def drain(self):
        def empty():
            if jobs := self.queue():
                self.call("scancel", *jobs[::-1], check=False)
            return not jobs

        until(empty)


@contextmanager
def private_slurm():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        slurm = Slurm(folder, stack)
        slurm.wire()
        slurm.write_wrappers()
        _configure(folder)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        slurm.start("login", "munged", "--foreground", f"--socket={folder}/munge.sock", *files)
        until((folder / "munge.sock").exists)
        slurm.start("login", "slurmctld", "-D")
        for node in NODES:
            slurm.boot(node)
        until(slurm.idle)
        try:
            yield slurm
        finally:
            slurm.drain()


def _configure(folder):
    folder.chmod(0o755)
    for name in "state", *(f"spool-{node}" for node in NODES):
        (folder / name).mkdir()
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    host = socket.gethostname().split(".")[0]
    hosts = {"localhost": "127.0.0.1", host: LOGIN, **NODES}
    (folder / "hosts").write_text("".join(f"{at} {name}\n" for name, at in hosts.items()))
    network = {"host": host, "login": LOGIN, "addresses": ",".join(NODES.values())}
    (folder / "slurm.conf").write_text(
        CONFIG.format(**network, folder=folder, largest=LARGEST_ARRAY)
    )
