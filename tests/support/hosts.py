"""Two hosts on one machine: network namespaces joined by a virtual cable, each with its own launcher."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import uuid

import pytest

from tests.support.pieces import PATIENCE
from tests.support.processes import ROOT

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # reserved for examples, and reachable only within the namespaces
DEVICE = "cable"


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, logs):
        self.names = [f"lilymix-{uuid.uuid4().hex[:8]}-{rank}" for rank in range(2)]
        self._logs = [logs / f"host-{rank}.log" for rank in range(2)]
        self._launchers = {}

    def connect(self):
        for name in self.names:
            ip("netns", "add", name)
        ip("-n", self.names[0], "link", "add", DEVICE, "type", "veth", "peer", DEVICE, "netns", self.names[1])
        for name, address in zip(self.names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", DEVICE)
            ip("-n", name, "link", "set", DEVICE, "up")
            ip("-n", name, "link", "set", "lo", "up")

    def launch(self, *args, folders=(ROOT, ROOT), env=None):
        """Start `accelerate launch ARGS` on each host, as docs/machines.md says."""
        launch = ["-m", "accelerate.commands.launch", "--config_file", ROOT / "examples/accelerate/multi_machine.yaml"]
        launch += ["--num_processes", 2, "--main_process_ip", ADDRESSES[0]]
        for rank, folder in enumerate(folders):
            self.start(rank, [sys.executable, *launch, "--machine_rank", rank, *args], folder, env or {})

    def start(self, rank, command, folder, env):
        paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
        variables = {"GLOO_SOCKET_IFNAME": DEVICE, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PYTHONPATH": paths}
        ip("-n", self.names[rank], "link", "set", DEVICE, "up")
        command = ["ip", "netns", "exec", self.names[rank], *map(str, command)]
        with self._logs[rank].open("w") as log:
            options = {"cwd": folder, "env": os.environ | variables | env, "stdout": log, "stderr": log}
            self._launchers[rank] = subprocess.Popen(command, **options)

    def wait(self, rank):
        """The exit status of a host's launcher, and all that it printed."""
        return self._launchers[rank].wait(PATIENCE), self.log(rank)

    def log(self, rank):
        return self._logs[rank].read_text()

    def are_running(self):
        return all(launcher.poll() is None for launcher in self._launchers.values())

    def kill(self, rank):
        """End all its processes. The kernel tells the other host that their connections are closed."""
        for process in ip("netns", "pids", self.names[rank]).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(process), signal.SIGKILL)
        if rank in self._launchers:
            self._launchers[rank].wait()

    def cut_power(self, rank):
        """The same, but nothing reaches the other host."""
        ip("-n", self.names[rank], "link", "set", DEVICE, "down")
        self.kill(rank)

    def remove(self):
        for rank, name in enumerate(self.names):
            with contextlib.suppress(subprocess.CalledProcessError):  # it was never made
                self.kill(rank)
                ip("netns", "delete", name)


@pytest.fixture
def hosts(tmp_path):
    if not shutil.which("ip"):
        pytest.skip("two hosts need Linux and the `ip` command, from iproute2")
    pair = Hosts(tmp_path)
    try:
        try:
            pair.connect()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made here, as a rule for lack of root: {error.stderr.strip()}")
        yield pair
    finally:
        pair.remove()
