"""Each service as a process of its own, started the way an operator would."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from rollmesh_client import Client
from tests.support.postgres import shared_server

ROLLMESH = [sys.executable, "-m", "rollmesh"]
PEERS = ("taskset", "harness", "scoring", "runtime")


class Cluster:
    """A further replica is named like "coordinator-b"."""

    on_postgres = False

    def __init__(self, flags=None, env=None, store=None):
        self.env = os.environ | (env or {})
        self.folder = Path(tempfile.mkdtemp(prefix="rollmesh-test-"))
        self.store = store or (
            shared_server().new_database() if self.on_postgres else self.folder / "store"
        )
        self.flags = flags or {}
        self.processes = {}

    def __enter__(self):
        try:
            self.start(*PEERS, "coordinator")
        except BaseException:
            for name in self.processes:
                self.kill(name)
            raise
        self.client = Client(self.address("coordinator"), reconnect_seconds=60)
        return self

    def __exit__(self, *exception):
        self.client.close()
        for name in reversed(list(self.processes)):
            self.processes[name].send_signal(signal.SIGCONT)
            self.processes[name].send_signal(signal.SIGINT)
            self.processes[name].wait(30)
        shutil.rmtree(self.folder)

    def address(self, name):
        return f"unix:{self.folder}/{name}"

    def start(self, *names):
        for name in names:
            service = name.partition("-")[0]
            argv = [*ROLLMESH, "serve", service, "--listen", self.address(name)]
            if service == "coordinator":
                argv += ["--store", str(self.store)]
                argv += [f"--{peer}={self.address(peer)}" for peer in PEERS]
            argv += self.flags.get(service, [])
            self.processes[name] = subprocess.Popen(
                argv, stdout=subprocess.PIPE, text=True, env=self.env
            )
        for name in names:
            assert "listening" in self.processes[name].stdout.readline()

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def workers(self, name):
        return psutil.Process(self.processes[name].pid).children()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def in_background(*arguments, **options):
    argv = [*ROLLMESH, *map(str, arguments)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
            process.wait(30)
        finally:
            process.kill()


def rollmesh(*arguments, **options):
    argv = [*ROLLMESH, *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=240, **options)
