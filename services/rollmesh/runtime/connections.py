"""Byte streams between a sandbox and the outside."""

import asyncio
from typing import Protocol

from rollmesh.rpc.sizes import CHUNK_BYTES


class Connection(Protocol):
    """`read` and `write` raise ConnectionError once it is broken or closed."""

    async def read(self) -> bytes:
        """Empty once the other end has finished writing."""

    async def write(self, data: bytes) -> None:
        """Waits while the other end is behind."""

    def finish(self) -> None:
        """Nothing more will be written."""

    def close(self) -> None:
        """What was written is still delivered. It may be called more than once."""


class SocketConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def read(self) -> bytes:
        return await self._reader.read(CHUNK_BYTES)

    async def write(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    def finish(self) -> None:
        if not self._writer.is_closing():
            self._writer.write_eof()

    def close(self) -> None:
        self._writer.close()


async def splice(one: Connection, other: Connection) -> None:
    """Copies both ways until both have finished or either breaks, and then closes both."""
    try:
        async with asyncio.TaskGroup() as both:
            both.create_task(_copy(one, other))
            both.create_task(_copy(other, one))
    except* OSError:
        pass
    finally:
        one.close()
        other.close()


async def _copy(source: Connection, sink: Connection) -> None:
    while data := await source.read():
        await sink.write(data)
    sink.finish()
