"""The six services on loopback, each under a cap on memory, with a log that can be read."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
from google.protobuf import message_factory

from rollmesh import v1 as pb
from rollmesh.rpc.connect import Address, open_blocking_channel
from rollmesh_client import Client
from tests.bad_input.verdicts import Outcome
from tests.support.cluster import PEERS, ROLLMESH, Cluster, eventually
from tests.support.postgres import shared_server
from tests.support.runs import BASH, Played, assert_scored, task

HERE = Path(__file__).parent
TASKS = str(HERE / "tasks.py")
TOKEN = "a-token-for-tests"
DEADLINE_SECONDS = 120  # only to tell a hang
MEMORY_KIB = 1 << 20  # of each process's heap and thread stacks
_CAPPED = ["sh", "-c", f'ulimit -d {MEMORY_KIB}; exec "$@"', "sh"]


def _methods():
    for proto in sorted((HERE.parents[1] / "protos/rollmesh/v1").glob("*.proto")):
        file = pb.Run.DESCRIPTOR.file.pool.FindFileByName(f"rollmesh/v1/{proto.name}")
        for service in file.services_by_name.values():
            yield from service.methods


METHODS = {method.name: method for method in _methods()}


def service_of(rpc):
    return METHODS[rpc].containing_service.name.removesuffix("Service").lower()


def rpcs_of(service):
    return [rpc for rpc in METHODS if service_of(rpc) == service]


def refusal_of(error):
    return Outcome(error.code().name.lower(), error.details())


def _free_port():
    """Below those that the system hands out, and apart from another test process's."""
    for port in range(20_000 + os.getpid() % 10_000, 32_000):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("No port is free.")


class Lab:
    def __init__(self, folder, model, **env):
        self.folder, self.model = folder, model
        self.addresses, self.processes, self._channels = {}, {}, {}
        self._store = shared_server().new_database() if Cluster.on_postgres else folder / "store"
        self._log, self._log_read = folder / "log", 0
        self.metrics_port = _free_port()
        # Whatever a bad name is taken for, it leads to no engine, hub, index or proxy.
        self._env = {
            name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ
        }
        self._env |= {
            "HOME": str(folder),
            "ROLLMESH_TOKEN": TOKEN,
            "ROLLMESH_DEFAULT_RUNTIME": "subprocess",
            "DOCKER_HOST": f"unix://{folder}/no-docker",
            "HF_HUB_OFFLINE": "1",
            "UV_OFFLINE": "1",
            # Or the memory for their threads grows with the cores.
            "OPENBLAS_NUM_THREADS": "1",
            "RAYON_NUM_THREADS": "1",
            **env,
        }

    def start(self, *names):
        for name in names:
            with self._log.open("a") as log:
                self.processes[name] = subprocess.Popen(
                    [*_CAPPED, *self._command(name)],
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self.folder,
                    env=self._env,
                    text=True,
                )
        for name in names:
            said = self.processes[name].stdout.readline()
            assert "listening" in said, self._log.read_text()
            self.addresses[name] = said.split()[-1]
            self._channels[name] = open_blocking_channel(Address(self.addresses[name]))
        if "coordinator" in names:
            self.client = Client(self.addresses["coordinator"], token=TOKEN)

    def stop(self, *names, how=signal.SIGINT):
        for name in names:
            if name == "coordinator" and name in self._channels:
                self.client.close()
            if channel := self._channels.pop(name, None):
                channel.close()
            self.processes[name].send_signal(how)
        for name in names:
            self.processes.pop(name).communicate(timeout=DEADLINE_SECONDS)

    def assert_unharmed(self):
        news = self._log.read_bytes()[self._log_read :]
        self._log_read += len(news)
        for record in re.split(r"(?m)^(?=\d{4}-\d\d-\d\d )", news.decode(errors="replace")):
            # gRPC logs that one by itself, if a caller hangs up during a write.
            assert "Traceback" not in record or "ExecuteBatchError" in record, record[-6000:]
        assert all(process.poll() is None for process in self.processes.values())

    def open(self, rpc, requests, authorization=f"Bearer {TOKEN}"):
        """Every kind of call is the same on the wire. A request is a message, or any bytes."""
        method = METHODS[rpc]
        call = self._channels[service_of(rpc)].stream_stream(
            f"/{method.containing_service.full_name}/{rpc}",
            lambda request: request if isinstance(request, bytes) else request.SerializeToString(),
            message_factory.GetMessageClass(method.output_type).FromString,
        )
        metadata = [("authorization", authorization)] if authorization else []
        return call(iter(requests), timeout=DEADLINE_SECONDS, metadata=metadata)

    def call(self, rpc, *requests):
        return list(self.open(rpc, requests))

    def outcome(self, rpc, *requests, **options):
        try:
            list(self.open(rpc, requests, **options))
        except grpc.RpcError as error:
            return refusal_of(error)
        return Outcome("ok")

    def events(self, run_id, *kinds):
        """Once the run is idle."""
        request = pb.WatchRequest(run_id=run_id, kinds=kinds, until_idle=True)
        return [event for response in self.call("Watch", request) for event in response.events]

    def new_run(self, **settings):
        model = {"name": "fake", "endpoints": [self.model.url]} | settings.pop("model", {})
        return self.client.create_run(taskset=TASKS, model=model, **settings)

    def new_sandbox(self):
        request = pb.CreateSandboxRequest(runtime={"id": "subprocess"}, lease_seconds=3600)
        sandbox = self.call("CreateSandbox", request)[0].sandbox
        sandbox.replica = self.addresses["runtime"]
        self.call("WriteFile", pb.WriteFileRequest(sandbox_id=sandbox.id, path="given"))
        return sandbox

    @contextmanager
    def bystanders(self):
        """One episode waits on the model, and one in its reward. Neither may even be retried."""
        gate = Path(tempfile.mkdtemp(dir=self.folder))
        run = self.new_run(**BASH, limits={"model_seconds": 3600, "scoring_seconds": 3600})
        held = f"Wait at {gate}"
        ids = run.submit([task("Bystander", each, gate=str(gate)) for each in ("hello", held)])
        eventually((gate / "reached").exists)
        eventually(lambda: any(call.prompt == held for call in self.model.calls))
        try:
            yield
        finally:
            (gate / "open").touch()
        events = self.events(run.id)
        for id in ids:
            assert_scored(played := Played([each for each in events if each.group_id == id]), 1)
            assert not played.of("attempt_abandoned")

    def _command(self, name):
        if name == "policy":
            return [sys.executable, "-P", str(HERE / "policy.py")]
        command = [*ROLLMESH, "serve", name, "--listen=127.0.0.1:0"]
        if name == "coordinator":
            command += [f"--store={self._store}"]
            command += [f"--{peer}={self.addresses[peer]}" for peer in PEERS]
        return command + [f"--metrics=127.0.0.1:{self.metrics_port}"] * (name == "runtime")


async def patient(call):
    """The model's script."""
    while call.prompt.startswith("Wait at ") and not Path(call.prompt[8:], "open").exists():
        await asyncio.sleep(0.05)
    return "hello"
