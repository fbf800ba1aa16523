"""The calls behind a Sandbox's methods: their deadline, their streams and their errors."""

import errno
import functools
import io
import itertools
import math
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
)
from contextlib import contextmanager
from typing import Any, BinaryIO, Self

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

Data = str | bytes | BinaryIO
"""An open file is streamed."""

UNLIMITED = 1 << 62


class SandboxCalls:
    _main: Self
    """What a sidecar's calls count against."""

    def __init__(self: Self, replica: Address) -> None:
        self.deadline = math.inf
        self.time_left: Callable[[], float] = lambda: self.deadline - time.monotonic()
        """A `play` replaces it, since its deadline moves each time that it waits for an agent."""
        self.has_overrun = self.has_died = False
        """Whether a call has run out of time, and whether one has raised SandboxDied."""
        self._main = self
        self._runtime = _runtime_at(replica)
        self._lost: Failed | SandboxOverran | None = None

    def raise_if_lost(self) -> None:
        """Users' code may have swallowed the error, and our fault must not become a reward."""
        if self._main._lost:
            raise self._main._lost

    async def _run(
        self, command: pb.Command, stdin: Data, stdout: BinaryIO, stderr: BinaryIO
    ) -> pb.Exit:
        size = command.ByteSize()
        if size > MAX_PAYLOAD_BYTES:
            raise InputError("The command is too long. Pass long text in a file or on stdin.")
        stdin = stdin.encode() if isinstance(stdin, str) else stdin
        requests = Requests(
            pb.ExecRequest(command=command),
            (pb.ExecRequest(stdin=part) for part in parts_of(stdin)),
        )
        if isinstance(stdin, bytes) and size + len(stdin) <= CHUNK_BYTES:
            command.no_stdin = True
            call = self._runtime.ExecWhole(pb.ExecRequest(command=command, stdin=stdin))
        else:
            call = self._runtime.Exec(iter(requests))
        with requests, self._calling(call):
            while response := await call.read():
                stdout.write(response.stdout)
                stderr.write(response.stderr)
                if response.HasField("exit"):
                    end: pb.Exit = response.exit
                    return end
        raise self._lose("the runtime ended a command without an exit code")

    @property
    def _seconds_left(self) -> float | None:
        left = self._main.time_left()
        return None if left == math.inf else max(left, 0.001)

    async def _send(self, method: Any, requests: "Requests") -> None:
        with requests, self._calling(call := method(iter(requests), timeout=self._seconds_left)):
            await call

    async def _converse(
        self, command: pb.Command, stdin: AsyncIterable[bytes]
    ) -> AsyncGenerator[pb.ExecResponse, None]:
        command.timeout_seconds = command.max_output_bytes = UNLIMITED

        async def requests() -> AsyncIterator[pb.ExecRequest]:
            yield pb.ExecRequest(command=command)
            async for data in stdin:
                for part in chunks(data):
                    yield pb.ExecRequest(stdin=part)

        with self._calling(call := self._runtime.Exec(requests())):
            while response := await call.read():
                yield response
                if response.HasField("exit"):
                    return
        raise self._lose("the runtime ended a command without an exit code")

    async def _receive(
        self, method: Any, request: object, path: str, room: int
    ) -> AsyncGenerator[bytes, None]:
        with self._calling(call := method(request, timeout=self._seconds_left)):
            while response := await call.read():
                if (room := room - len(response.data)) < 0:
                    raise OSError(errno.EFBIG, f"{path} is larger than max_bytes")
                yield response.data

    @contextmanager
    def _calling(self, call: Any) -> Iterator[None]:
        """Ends the call however the block ends, and turns its status into our errors."""
        try:
            yield
        except grpc.aio.AioRpcError as status:
            if status.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                # Perhaps by our stall, which only a floor is checked for.
                self._main.has_overrun = True
                self._main._lost = SandboxOverran("Files were still being moved at the deadline.")
                raise self._main._lost from None
            error = from_status(status)
            name, _, text = str(error).partition(": ")
            if isinstance(error, NotReady) and name in errno.errorcode.values():
                raise OSError(getattr(errno, name), text) from None
            self._main.has_died |= isinstance(error, SandboxDied)
            if isinstance(error, SandboxDied | InputError):
                raise error from None
            if isinstance(error, Unavailable):
                # This channel now waits to reconnect, and would fail a restarted replica's calls.
                _runtime_at.cache_clear()
            raise self._lose(str(error)) from None
        finally:
            call.cancel()

    def _lose(self, cause: str) -> Failed:
        self._main._lost = lost = Failed(pb.FAILURE_KIND_LOST, f"The sandbox was lost: {cause}")
        return lost


class Requests:
    """If making one raises, gRPC only cancels the call. Leaving the block raises the real error."""

    def __init__(self, first: object, rest: Iterable[object]) -> None:
        self._requests = itertools.chain([first], rest)
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[object]:
        try:
            yield from self._requests
        except Exception as error:
            self._error = error
            raise

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        if self._error:
            raise self._error from None


def parts_of(data: Data) -> Iterator[bytes]:
    if isinstance(data, str | bytes):
        return chunks(data.encode() if isinstance(data, str) else data)
    if isinstance(data, io.TextIOBase):
        raise InputError("Open the file in binary mode, as in open(path, 'rb').")
    return iter(functools.partial(data.read, CHUNK_BYTES), b"")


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
