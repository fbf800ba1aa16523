"""Using a sandbox by its handle, as hooks, rewards and harnesses do."""

import asyncio
import errno
import functools
import math
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

import grpc

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, SandboxDied, SandboxOverran
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES, chunks
from rollmesh.rpc.status import from_status
from rollmesh.v1.runtime_pb2_grpc import RuntimeServiceStub

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class ExecResult:
    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    truncated: bool

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


class Sandbox:
    """Any method raises SandboxDied if the sandbox was destroyed from within."""

    def __init__(self, handle: pb.Sandbox) -> None:
        self.workdir = handle.workdir
        self.deadline = math.inf
        self._id = handle.id
        self._runtime = _runtime_at(Address(handle.replica, handle.server_name))
        self._loop = asyncio.get_running_loop()
        self._lost: Failed | None = None

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = b"",
        cwd: str = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        max_output_bytes: int | None = None,
        merge_stderr: bool = False,
    ) -> ExecResult:
        """Run a shell command, or a program with its arguments. Its failing is no exception."""
        left = max(self.deadline - time.monotonic(), 0.001)
        cut_short = left < (math.inf if timeout is None else timeout)
        first = pb.ExecRequest(
            command=pb.Command(
                sandbox_id=self._id,
                argv=["sh", "-c", command] if isinstance(command, str) else command,
                cwd=cwd,
                env=env,
                timeout_seconds=left if cut_short else timeout,
                max_output_bytes=max_output_bytes,
                merge_stderr=merge_stderr,
                no_stdin=not stdin,
            )
        )
        if first.ByteSize() > MAX_PAYLOAD_BYTES:
            raise InputError("The command is too long. Pass long text in a file or on stdin.")
        requests = [first, *(pb.ExecRequest(stdin=chunk) for chunk in chunks(_bytes(stdin)))]
        responses: list[pb.ExecResponse] = await self._read_all(self._runtime.Exec(iter(requests)))
        end = responses[-1].exit
        if end.timed_out and cut_short:
            raise SandboxOverran(f"The command {command!r:.80} was still running at the deadline.")
        stdout = b"".join(response.stdout for response in responses)
        stderr = b"".join(response.stderr for response in responses)
        return ExecResult(end.code, stdout, stderr, end.timed_out, end.truncated)

    async def read(self, path: str) -> bytes:
        """Raises FileNotFoundError and its kin, as `open` does."""
        call = self._runtime.ReadFile(pb.ReadFileRequest(sandbox_id=self._id, path=path))
        return b"".join(response.data for response in await self._read_all(call))

    async def write(self, path: str, data: str | bytes, *, executable: bool = False) -> None:
        first = pb.WriteFileRequest(sandbox_id=self._id, path=path, executable=executable)
        rest = (pb.WriteFileRequest(data=chunk) for chunk in chunks(_bytes(data)))
        with self._translating():
            await self._runtime.WriteFile(iter([first, *rest]))

    def raise_if_lost(self) -> None:
        """Users' code may have swallowed the error, and our fault must not become a reward."""
        if self._lost:
            raise self._lost

    async def _read_all(self, call: Any) -> list[Any]:
        try:
            with self._translating():
                return [response async for response in call]
        finally:
            call.cancel()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as status:
            error = from_status(status)
            name, _, text = str(error).partition(": ")
            if status.code() == grpc.StatusCode.FAILED_PRECONDITION and hasattr(errno, name):
                raise OSError(getattr(errno, name), text) from None
            if isinstance(error, SandboxDied | InputError):
                raise error from None
            self._lost = Failed(pb.FAILURE_KIND_LOST, f"The sandbox was lost: {error}")
            raise self._lost from None


def _blocking(
    method: Callable[Concatenate[Sandbox, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingSandbox", P], T]:
    @functools.wraps(method)
    def wait(self: "BlockingSandbox", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = method(self._sandbox, *args, **kwargs)
        return asyncio.run_coroutine_threadsafe(call, self._sandbox._loop).result()

    return wait


class BlockingSandbox:
    """What a `def` hook gets: the methods of Sandbox, without `await`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.workdir = sandbox.workdir

    exec = _blocking(Sandbox.exec)
    read = _blocking(Sandbox.read)
    write = _blocking(Sandbox.write)


def _bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


@functools.lru_cache(maxsize=1024)
def _runtime_at(address: Address) -> RuntimeServiceStub:
    return make_stub(RuntimeServiceStub, open_channel(address), address)
