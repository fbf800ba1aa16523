"""The real Compose stack, started from a fresh checkout by a user who has prepared nothing."""

import asyncio
import ipaddress
import os
import secrets
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import docker
import grpc
from aiohttp import web

from rollmesh import v1 as pb
from rollmesh.rpc.connect import Address, make_stub
from rollmesh.testing import FakeModel
from rollmesh.v1.runtime_pb2_grpc import RuntimeServiceStub
from tests.support.runs import bash
from tests.support.sandboxes import BUSYBOX, engine

ROOT = Path(__file__).parents[2]
BASE = os.environ.get("ROLLMESH_TEST_BASE", "python:3.12-slim")
KEY = "not-a-real-key"
CAPACITY = 1024
# Not root where we have the choice, since Docker itself makes files as root.
USER = os.getuid() or 1234
_FILES = ("Dockerfile", ".dockerignore", "pyproject.toml", "README.md", "LICENSE")
_FILES += ("compose.yaml", "compose.postgres.yaml")
_FOLDERS = ("services", "clients/python", "environments")


def gateway():
    """The address at which containers reach the host."""
    bridge = engine().networks.get("bridge").attrs["IPAM"]["Config"][0]
    return bridge.get("Gateway") or str(ipaddress.ip_network(bridge["Subnet"])[1])


def why_not():
    try:
        for image in (BASE, BUSYBOX):
            engine().images.get(image)
    except (docker.errors.DockerException, OSError):
        return f"no Docker engine that has the images {BASE} and {BUSYBOX}"
    version = ["docker", "compose", "version"]
    if not shutil.which("docker") or subprocess.run(version, capture_output=True).returncode:
        return "`docker compose` is not installed"
    try:
        socket.create_server((gateway(), 0)).close()
    except OSError:
        return "the Docker engine is in another network, so its containers cannot reach these tests"
    return ""


class Stack:
    def __init__(self, folder, **variables):
        self.name = f"rollmesh-test-{secrets.token_hex(4)}"
        self.checkout, self.config = folder / "checkout", folder / "config"
        for name in _FOLDERS:
            shutil.copytree(ROOT / name, self.checkout / name)
        for name in _FILES:
            shutil.copy(ROOT / name, self.checkout)
        os.chown(self.checkout / "compose.yaml", USER, -1)
        anywhere = ("127.0.0.1", 0)
        with socket.create_server(anywhere) as one, socket.create_server(anywhere) as other:
            self.port, self.viewer_port = one.getsockname()[1], other.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        ours = ("ROLLMESH_", "COMPOSE_", "HF_TOKEN")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        env |= {
            "COMPOSE_PROJECT_NAME": self.name,
            "PWD": str(self.checkout),
            "XDG_CONFIG_HOME": str(self.config),
            "ROLLMESH_BASE": BASE,
            "ROLLMESH_PORT": str(self.port),
            "ROLLMESH_VIEWER_PORT": str(self.viewer_port),
            "OPENAI_API_KEY": KEY,
            **variables,
        }
        self.shell = {"cwd": self.checkout, "env": env}

    @property
    def token(self):
        return (self.config / "rollmesh/token").read_text().strip()

    def compose(self, *arguments):
        argv = ["docker", "compose", *arguments]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=600, **self.shell)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def up(self, runtimes=3):
        self.compose("up", "--wait", f"--scale=runtime={runtimes}")

    @contextmanager
    def started(self):
        try:
            self.up()
            shutil.copy(Path(__file__).with_name("squares.py"), self.checkout / "tasksets")
            yield self
        finally:
            try:
                print(self.compose("logs"))  # pytest shows them after a failure
            finally:
                self.compose("down", "--timeout=0", "--volumes")
                engine().images.remove(f"{self.name}:services")
        assert self.containers(stopped=True) == []

    def containers(self, service=None, *, stopped=False):
        labels = [f"com.docker.compose.project={self.name}"]
        labels += [f"com.docker.compose.service={service}"] if service else []
        return engine().containers.list(stopped, filters={"label": labels}, ignore_removed=True)

    def sandboxes_on(self, runtime):
        """By its own account. One that is draining says that it is full."""
        address = Address(f"{ip_of(runtime)}:7401")
        with grpc.insecure_channel(address.target, [("grpc.enable_http_proxy", 0)]) as channel:
            stub = make_stub(RuntimeServiceStub, channel, address, self.token)
            response = stub.RenewLeases(pb.RenewLeasesRequest(lease_seconds=60), timeout=30)
        return CAPACITY - response.free_capacity


def service_of(container):
    return container.labels["com.docker.compose.service"]


def ip_of(container):
    (network,) = container.attrs["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


class HostModel(FakeModel):
    """Solves `squares`. While `holding`, each episode waits with its sandbox half used."""

    def __init__(self):
        super().__init__(self._solve)
        self.holding = False
        self.held = 0

    @property
    def url(self):
        return f"http://host.docker.internal:{self.port}/v1"

    async def _start(self):
        await super()._start()
        await web.TCPSite(self._runner, gateway(), self.port).start()

    async def _solve(self, call):
        if call.turn == 0:
            return bash("cp number seen")
        if call.turn > 1:
            return "Done."
        self.held += self.holding
        while self.holding:
            await asyncio.sleep(0.02)
        return bash("echo $(($(cat seen) * $(cat seen))) > square")
