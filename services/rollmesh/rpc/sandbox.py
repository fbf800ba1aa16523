"""Using a sandbox by its handle, as hooks, rewards and harnesses do."""

import asyncio
import errno
import functools
import itertools
import math
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

import grpc

from rollmesh import v1 as pb
from rollmesh.core.errors import (
    Failed,
    InputError,
    NotReady,
    SandboxDied,
    SandboxOverran,
    Unavailable,
)
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.sizes import CHUNK_BYTES, MAX_PAYLOAD_BYTES, chunks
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


def _counted(
    method: Callable[Concatenate["Sandbox", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Sandbox", P], Coroutine[Any, Any, T]]:
    """Notices a missing `await`, which would leave every episode without its files."""

    async def begin(self: "Sandbox", /, *args: P.args, **kwargs: P.kwargs) -> T:
        self.unawaited -= 1
        return await method(self, *args, **kwargs)

    @functools.wraps(method)
    def call(self: "Sandbox", /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        self.unawaited += 1
        return begin(self, *args, **kwargs)

    return call


class Sandbox:
    """Any method raises SandboxDied if the sandbox was destroyed from within."""

    def __init__(self, handle: pb.Sandbox) -> None:
        self.workdir = handle.workdir
        self.deadline = math.inf
        self.unawaited = 0
        self._id = handle.id
        self._runtime = _runtime_at(Address(handle.replica, handle.server_name))
        self._loop = asyncio.get_running_loop()
        self._lost: Failed | None = None

    @_counted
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
        spec = pb.Command(
            sandbox_id=self._id,
            argv=["sh", "-c", "--", command] if isinstance(command, str) else command,
            cwd=cwd,
            env=env,
            timeout_seconds=left if cut_short else timeout,
            max_output_bytes=max_output_bytes,
            merge_stderr=merge_stderr,
        )
        responses = await self._run(spec, _bytes(stdin))
        end = responses[-1].exit
        if end.timed_out and cut_short:
            raise SandboxOverran(f"The command {command!r:.80} was still running at the deadline.")
        stdout = b"".join(response.stdout for response in responses)
        stderr = b"".join(response.stderr for response in responses)
        return ExecResult(end.code, stdout, stderr, end.timed_out, end.truncated)

    @_counted
    async def read(self, path: str, *, max_bytes: int = 256 << 20) -> bytes:
        """Raises FileNotFoundError and its kin, as `open` does, and OSError past `max_bytes`."""
        call = self._runtime.ReadFile(pb.ReadFileRequest(sandbox_id=self._id, path=path))
        data = bytearray()
        with self._calling(call):
            async for response in call:
                data += response.data
                if len(data) > max_bytes:
                    raise OSError(errno.EFBIG, f"{path} is larger than max_bytes ({max_bytes})")
        return bytes(data)

    @_counted
    async def write(self, path: str, data: str | bytes, *, executable: bool = False) -> None:
        """Makes folders as needed, and raises OSError as `open` does."""
        parts = chunks(_bytes(data))
        first = pb.WriteFileRequest(
            sandbox_id=self._id, path=path, executable=executable, data=next(parts, b"")
        )
        rest = (pb.WriteFileRequest(data=part) for part in parts)
        call = self._runtime.WriteFile(itertools.chain([first], rest))
        with self._calling(call):
            await call

    def raise_if_lost(self) -> None:
        """Users' code may have swallowed the error, and our fault must not become a reward."""
        if self._lost:
            raise self._lost

    async def _run(self, command: pb.Command, stdin: bytes) -> list[pb.ExecResponse]:
        size = command.ByteSize()
        if size > MAX_PAYLOAD_BYTES:
            raise InputError("The command is too long. Pass long text in a file or on stdin.")
        if size + len(stdin) <= CHUNK_BYTES:
            command.no_stdin = True
            call = self._runtime.ExecWhole(pb.ExecRequest(command=command, stdin=stdin))
        else:
            rest = (pb.ExecRequest(stdin=part) for part in chunks(stdin))
            call = self._runtime.Exec(itertools.chain([pb.ExecRequest(command=command)], rest))
        responses = []
        with self._calling(call):
            while response := await call.read():
                responses.append(response)
                if response.HasField("exit"):
                    return responses
        raise self._lose("the runtime ended a command without an exit code")

    @contextmanager
    def _calling(self, call: Any) -> Iterator[None]:
        """Ends the call however the block ends, and turns its status into our errors."""
        try:
            yield
        except grpc.aio.AioRpcError as status:
            error = from_status(status)
            name, _, text = str(error).partition(": ")
            if isinstance(error, NotReady) and name in errno.errorcode.values():
                raise OSError(getattr(errno, name), text) from None
            if isinstance(error, SandboxDied | InputError):
                raise error from None
            if isinstance(error, Unavailable):
                # This channel now waits to reconnect, and would fail a restarted replica's calls.
                _runtime_at.cache_clear()
            raise self._lose(str(error)) from None
        finally:
            call.cancel()

    def _lose(self, cause: str) -> Failed:
        self._lost = Failed(pb.FAILURE_KIND_LOST, f"The sandbox was lost: {cause}")
        return self._lost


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


class _Stub(RuntimeServiceStub):
    def __init__(self, channel: grpc.aio.Channel) -> None:
        super().__init__(channel)  # type: ignore[no-untyped-call]
        # Exec with a single request. It is the same on the wire, and costs the caller less.
        self.ExecWhole: Any = channel.unary_stream(
            "/rollmesh.v1.RuntimeService/Exec",
            request_serializer=pb.ExecRequest.SerializeToString,
            response_deserializer=pb.ExecResponse.FromString,
        )


@functools.lru_cache(maxsize=1024)
def _runtime_at(address: Address) -> _Stub:
    return make_stub(_Stub, open_channel(address), address)
