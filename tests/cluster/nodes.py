"""A Ray head, and nodes in network namespaces of their own, on the sandbox's bridge."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.cluster.conftest import BRIDGE
from tests.conftest import wait_for

ADDRESS = f"{BRIDGE}:6379"
_RAY = str(Path(sys.executable).with_name("ray"))
_START = [_RAY, "start", "--block", "--object-store-memory=100000000", "--disable-usage-stats"]


def ip(command):
    return subprocess.run(["ip", *command.split()], check=True, capture_output=True).stdout


class Machine:
    def __init__(self, command):
        """Machines start one by one: they share a folder, and would pick the same socket names."""
        with tempfile.NamedTemporaryFile() as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, start_new_session=True
            )
            wait_for(lambda: b"runtime started" in Path(log.name).read_bytes(), 60)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def head():
    """It offers no CPU, so every fetcher lands on a node."""
    options = ["--head", f"--node-ip-address={BRIDGE}", "--num-cpus=0", "--include-dashboard=false"]
    return Machine([*_START, *options, f"--temp-dir={tempfile.mkdtemp(prefix='ray', dir='/run')}"])


class Node(Machine):
    def __init__(self, number):
        self.name, self.address = f"node{number}", f"10.77.0.{10 + number}"
        ip(f"netns add {self.name}")
        ip(f"link add {self.name} type veth peer name eth0 netns {self.name}")
        ip(f"link set {self.name} master cluster up")
        for command in (
            f"address add {self.address}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
        ):
            ip(f"-n {self.name} {command}")
        options = [f"--address={ADDRESS}", f"--node-ip-address={self.address}", "--num-cpus=1"]
        super().__init__(["ip", "netns", "exec", self.name, *_START, *options])

    def kill(self):
        for pid in ip(f"netns pids {self.name}").split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        super().kill()

    def cut_off(self):
        ip(f"link set {self.name} nomaster")

    def reconnect(self):
        ip(f"link set {self.name} master cluster")

    def lose_route(self, address):
        ip(f"-n {self.name} route add unreachable {address}")
