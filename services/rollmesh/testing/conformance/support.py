"""A runtime service in a process of its own, and the fixtures that the tests share."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import grpc
import psutil
import pytest
import pytest_asyncio

from rollmesh import v1 as pb
from rollmesh.guest import folders
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.v1.runtime_pb2_grpc import RuntimeServiceStub

TOKEN = "dummy-token"
SECRETS = {"ROLLMESH_TOKEN": TOKEN, "OPENAI_API_KEY": "dummy-key"}
PATIENCE_SECONDS = 60
ROLLMESH = (sys.executable, "-m", "rollmesh")


class Service:
    def __init__(
        self, popen: subprocess.Popen[str], address: str, folder: Path, runtime: pb.Plugin
    ) -> None:
        self.popen, self.address, self.runtime = popen, address, runtime
        self.folder = folder
        """Its TMPDIR."""
        self.process = psutil.Process(popen.pid)
        self.channel = open_channel(Address(address))
        self.stub = make_stub(RuntimeServiceStub, self.channel, Address(address), TOKEN)

    async def create(self, lease_seconds: float = 600, **fields: Any) -> pb.Sandbox:
        fields.setdefault("runtime", self.runtime)
        request = pb.CreateSandboxRequest(lease_seconds=lease_seconds, **fields)
        handle: pb.Sandbox = (await self.stub.CreateSandbox(request)).sandbox
        handle.replica = self.address
        return handle

    async def sandbox(self, **spec: Any) -> Sandbox:
        return Sandbox(await self.create(spec=pb.SandboxSpec(**spec)))

    async def renew(self, *handles: pb.Sandbox, seconds: float = 0) -> Any:
        ids = [handle.id for handle in handles]
        request = pb.RenewLeasesRequest(sandbox_ids=ids, lease_seconds=seconds)
        return await self.stub.RenewLeases(request)

    async def destroy(self, handle: pb.Sandbox) -> None:
        await self.stub.DestroySandbox(pb.DestroySandboxRequest(sandbox_id=handle.id))

    def exec(self, handle: pb.Sandbox, script: str, **fields: Any) -> Any:
        """A raw call."""
        command = pb.Command(sandbox_id=handle.id, argv=["sh", "-c", script], **fields)
        return self.stub.Exec(iter([pb.ExecRequest(command=command)]))

    def sandbox_folders(self) -> list[Path]:
        return list(self.folder.glob("rollmesh-runtime-*/sandbox-*"))

    def janitors(self) -> list[psutil.Process]:
        children = (child for child in self.process.children() if child.status() != "zombie")
        return [child for child in children if "rollmesh.runtime.scratch" in child.cmdline()]

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    async def stop(self) -> int:
        self.popen.send_signal(signal.SIGINT)
        return await asyncio.to_thread(self.popen.wait, PATIENCE_SECONDS)


@asynccontextmanager
async def started(
    runtime: pb.Plugin,
    *,
    program: Sequence[str] = ROLLMESH,
    capacity: int = 256,
    address: str = "",
    env: Mapping[str, str] = {},
) -> AsyncIterator[Service]:
    """The service must log no traceback."""
    folder = Path(tempfile.mkdtemp(prefix="runtime-")).resolve()  # short enough for a socket
    folder.chmod(0o777)  # `program` may change the user
    flags = [f"--listen={address or f'unix:{folder}/socket'}", f"--capacity={capacity}"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*program, "serve", "runtime", *flags],
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env={**os.environ, **SECRETS, "TMPDIR": str(folder), **env},
        ) as popen,
    ):
        assert popen.stdout
        listening = await asyncio.to_thread(popen.stdout.readline)
        assert listening, os.pread(log.fileno(), 10_000, 0).decode()
        service = Service(popen, listening.split()[-1], folder, runtime)
        try:
            yield service
        finally:
            await service.channel.close()
            await service.stop()
            folders.remove(folder)
        assert "Traceback" not in (logged := os.pread(log.fileno(), 10_000, 0).decode()), logged


class Sleeper:
    """A command whose processes the host can find, whichever namespace they are in."""

    def __init__(self) -> None:
        self._seconds = str(10**6 + int.from_bytes(os.urandom(3)))

    def __str__(self) -> str:
        return f"sleep {self._seconds}"

    def count(self) -> int:
        processes = psutil.process_iter(["cmdline"])
        return sum(process.info["cmdline"] == ["sleep", self._seconds] for process in processes)

    async def reaches(self, count: int) -> None:
        await until(lambda: self.count() == count, f"{count} of `{self}`")


class BackendTests:
    """gRPC's asyncio layer takes one event loop for each process, so all use the session's."""

    pytestmark: ClassVar[Any] = [pytest.mark.asyncio(loop_scope="session")]

    runtime: ClassVar[str]
    """The backend's id."""
    settings: ClassVar[Mapping[str, Any]] = {}
    program: ClassVar[Sequence[str]] = ROLLMESH
    env: ClassVar[Mapping[str, str]] = {}
    """More variables for the service."""
    is_sealed: ClassVar[bool] = True
    """False where the operator has waived isolation, so that only the proxy keeps a policy."""
    large_bytes: ClassVar[int] = 128 << 20
    """How much the test of memory streams."""
    new_sleeper: ClassVar[Callable[[], Sleeper]] = Sleeper
    """For sandboxes on another machine, give a subclass that can count there."""

    @classmethod
    def started(cls, **options: Any) -> AbstractAsyncContextManager[Service]:
        runtime = pb.Plugin(id=cls.runtime, settings_json=json.dumps(dict(cls.settings)))
        env = {**cls.env, **options.pop("env", {})}
        return started(runtime, **{"program": cls.program, "env": env, **options})

    @pytest_asyncio.fixture(scope="class", loop_scope="session")
    @classmethod
    async def service(cls) -> AsyncIterator[Service]:
        async with cls.started() as service:
            yield service

    @pytest_asyncio.fixture(loop_scope="session")
    async def handle(self, service: Service) -> AsyncIterator[pb.Sandbox]:
        handle = await service.create()
        yield handle
        await service.destroy(handle)

    @pytest_asyncio.fixture(loop_scope="session")
    async def sandbox(self, handle: pb.Sandbox) -> Sandbox:
        return Sandbox(handle)

    @pytest.fixture
    def sleeper(self) -> Sleeper:
        return type(self).new_sleeper()


async def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        await asyncio.sleep(0.02)


@contextmanager
def refused(code: str, text: str = "") -> Iterator[None]:
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value
    assert text in str(caught.value.details()), caught.value
