"""The bytes that a caller streams to us."""

import asyncio
from contextlib import suppress
from typing import Any, Self

import grpc

from rollmesh.core.errors import InputError, RollmeshError
from rollmesh.rpc.status import Context

DRAIN_SECONDS = 3.0


class Upload:
    """Iterates over one field of a request stream, beginning with the message already read.

    If a call ends while grpcio's asyncio client is still writing, that client reports INTERNAL
    in place of what we answered. So leaving the block reads, for a while, what was not wanted.
    """

    def __init__(self, context: Context, first: Any, field: str, *, is_whole: bool = False) -> None:
        self._context = context
        self._field = field
        self._first: bytes = getattr(first, field)
        self._ended = is_whole
        self._reading: asyncio.Future[Any] | None = None
        self._refusal: InputError | None = None

    def check(self) -> None:
        """Raises if what ended the stream was a message that could not be read."""
        if self._refusal:
            raise self._refusal

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if self._first:
            data, self._first = self._first, b""
            return data
        if not self._ended:
            # gRPC cannot take a read back, so one that is interrupted is kept for the next reader.
            self._reading = self._reading or asyncio.ensure_future(self._context.read())
            try:
                request = await asyncio.shield(self._reading)
            except InputError as error:  # its reader may be a task that nobody waits for
                request, self._refusal = grpc.aio.EOF, error
            self._reading = None
            if request is not grpc.aio.EOF:
                return bytes(getattr(request, self._field))
            self._ended = True
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        try:
            if isinstance(error, RollmeshError | None):
                self.check()
                if not self._ended:
                    await self._drain()
        finally:
            if self._reading:
                self._reading.cancel()

    async def _drain(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                async for _ in self:
                    pass
