"""Several hosts on one machine: network namespaces joined by veth pairs, with no route out.

Each has its own name, /dev/shm and /sys, and all share the disk. The namespaces have no names,
and last only as long as their processes.
"""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.builders import ROOT

NETWORK = "10.213.0"
_BOOT = """
hostname {name}
mount --bind {folder}/hosts /etc/hosts
[ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf
mount -t tmpfs shm /dev/shm
mount -t sysfs sysfs /sys
ip link set lo up
echo up
exec cat
"""
_SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec nsenter --target "$(cat {folder}/$host.pid)" --net --uts --mount --wd="$PWD" sh -c "$*"
"""


class Host:
    """A command that follows `inside` runs on it."""

    def __init__(self, number, folder, work, stack):
        self.name, self.address = f"host{number}", f"{NETWORK}.{number + 1}"
        boot = _BOOT.format(name=self.name, folder=folder)
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", boot]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        first = stack.enter_context(subprocess.Popen(command, **pipes))
        assert first.stdout.readline() == b"up\n"
        self.pid, self.network = first.pid, _network_of(first.pid)
        assert self.network != _network_of(os.getpid())
        # Held open, the namespace keeps its number, which a test beside this one could else get.
        stack.callback(os.close, os.open(f"/proc/{self.pid}/ns/net", os.O_RDONLY))
        stack.callback(self.signal_all, psutil.Process.kill)
        (folder / f"{self.name}.pid").write_text(str(self.pid))
        self.inside = [
            "nsenter",
            f"--target={self.pid}",
            "--net",
            "--uts",
            "--mount",
            f"--wd={work}",
        ]

    def ip(self, *commands):
        script = "\n".join(commands)
        subprocess.run([*self.inside, "ip", "-batch", "-"], input=script, text=True, check=True)

    def runs(self, pid):
        return _network_of(pid) == self.network

    def signal_all(self, send):
        """Only what the test started is in its namespace."""
        for pid in filter(self.runs, psutil.pids()):
            with suppress(psutil.NoSuchProcess):
                send(psutil.Process(pid))

    def hurry_tcp(self):
        """It then gives a connection up after a second or so, and not a quarter of an hour."""
        setting = "echo 2 > /proc/sys/net/ipv4/tcp_retries2"
        subprocess.run([*self.inside, "sh", "-c", setting], check=True)

    def lose(self):
        """As when its power fails: no connection is closed, and nothing more is heard of it."""
        self.ip("link set eth0 down")
        self.signal_all(psutil.Process.suspend)


def _network_of(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")


class Hosts(list):
    """The first is the head, and holds the switch. `ssh` takes a launcher to the others."""

    ssh: Path


def _require_namespaces():
    if absent := [name for name in ("ip", "unshare", "nsenter") if not shutil.which(name)]:
        pytest.skip(f"Several hosts need {', '.join(absent)}")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("Several hosts need root, and network namespaces")


@contextmanager
def private_hosts(work, count):
    _require_namespaces()
    (folder := work / "hosts").mkdir()
    names = "".join(f"{NETWORK}.{number + 1} host{number}\n" for number in range(count))
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
    with ExitStack() as stack:
        hosts = Hosts(Host(number, folder, work, stack) for number in range(count))
        hosts.ssh = folder / "enter"
        hosts.ssh.write_text(_SSH.format(folder=folder))
        hosts.ssh.chmod(0o755)
        hosts[0].ip("link add switch type bridge", "link set switch up")
        for host in hosts:
            pair = f"link add {host.name} type veth peer name eth0 netns {host.pid}"
            hosts[0].ip(pair, f"link set {host.name} master switch up")
            host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
        yield hosts


def open_mpi():
    """The folder in which .ci/openmpi installs it."""
    prefix = Path(os.environ.get("CLUSTERBF_TEST_OPENMPI", ROOT / ".openmpi"))
    if not (prefix / "bin" / "mpiexec").exists():
        pytest.skip("Open MPI is missing: run .ci/openmpi")
    return prefix
