import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import grpc
import psutil
import pytest

from rollmesh import v1 as pb
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.runtime import folders
from rollmesh.v1.runtime_pb2_grpc import RuntimeServiceStub

SECRETS = {"ROLLMESH_TOKEN": "dummy-token", "OPENAI_API_KEY": "dummy-key"}
# Root would not notice a read-only folder.
WITHOUT_PRIVILEGE = (
    ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner,-sys_resource"]
    if os.getuid() == 0 and shutil.which("setpriv")
    else []
)


class Service:
    """A runtime service in a process of its own."""

    def __init__(self, popen, address, folder, backend):
        self.popen = popen
        self.process = psutil.Process(popen.pid)
        self.address = address
        self.folder = folder
        self.backend = backend
        self.channel = open_channel(Address(address))
        self.stub = make_stub(RuntimeServiceStub, self.channel, Address(address), "dummy-token")

    async def create(self, lease_seconds=600, **fields):
        fields.setdefault("runtime", pb.Plugin(id=self.backend))
        request = pb.CreateSandboxRequest(lease_seconds=lease_seconds, **fields)
        handle = (await self.stub.CreateSandbox(request)).sandbox
        handle.replica = self.address
        return handle

    async def sandbox(self):
        return Sandbox(await self.create())

    async def renew(self, *handles, seconds=0):
        ids = [handle.id for handle in handles]
        request = pb.RenewLeasesRequest(sandbox_ids=ids, lease_seconds=seconds)
        return await self.stub.RenewLeases(request)

    async def destroy(self, handle):
        await self.stub.DestroySandbox(pb.DestroySandboxRequest(sandbox_id=handle.id))

    def exec(self, handle, script, **fields):
        """A raw call."""
        command = pb.Command(sandbox_id=handle.id, argv=["sh", "-c", script], **fields)
        return self.stub.Exec(iter([pb.ExecRequest(command=command)]))

    def workdirs(self):
        return list(self.folder.glob("rollmesh-sandbox-*"))

    def peak_megabytes(self):
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    async def stop(self):
        self.popen.stdin.close()
        return await asyncio.to_thread(self.popen.wait, 20)


@asynccontextmanager
async def started(backend="subprocess", *, capacity=64, mode="", address=""):
    folder = Path(tempfile.mkdtemp(prefix="runtime-")).resolve()  # short enough for a socket
    program = [*WITHOUT_PRIVILEGE, sys.executable, str(Path(__file__).with_name("service.py"))]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*program, address or f"unix:{folder}/socket", str(capacity), mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | SECRETS | {"TMPDIR": str(folder)},
        ) as popen,
    ):
        bound = (await asyncio.to_thread(popen.stdout.readline)).decode().strip()
        assert bound, os.pread(log.fileno(), 10_000, 0).decode()
        service = Service(popen, bound, folder, backend)
        try:
            yield service
        finally:
            await service.channel.close()
            await service.stop()
            folders.remove(folder)
        assert "Traceback" not in (logged := os.pread(log.fileno(), 10_000, 0).decode()), logged


class Sleeper:
    """A command whose processes the host can find, whichever namespace they are in."""

    def __init__(self):
        self._seconds = f"120.{int.from_bytes(os.urandom(4))}"

    def __str__(self):
        return f"sleep {self._seconds}"

    def count(self):
        processes = psutil.process_iter(["cmdline"])
        return sum(process.info["cmdline"] == ["sleep", self._seconds] for process in processes)

    async def reaches(self, count):
        await until(lambda: self.count() == count, f"{count} of `{self}`")


async def until(condition, what):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        await asyncio.sleep(0.02)


@contextmanager
def refused(code, text=""):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value
    assert text in caught.value.details()
