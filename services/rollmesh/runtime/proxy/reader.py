"""The framing of HTTP/1: heads, and bodies by length or in chunks."""

import asyncio
import re
from collections.abc import AsyncIterator

from rollmesh.runtime.connections import Connection

MAX_HEAD_BYTES = 64 << 10
TOKEN = rb"[\w!#$%&'*+.^`|~-]+"

_HEADER = re.compile(rb"%b:[^\0\r]*" % TOKEN)
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;.*)?")


class Reader:
    """Reads the parts of an HTTP message, and raises ValueError at a malformed one."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._buffer = bytearray()

    async def read(self) -> bytes:
        return self._take(len(self._buffer)) or await self.connection.read()

    async def head(self, first: re.Pattern[bytes]) -> tuple[re.Match[bytes], list[bytes]]:
        line = await self._line(MAX_HEAD_BYTES)
        return fullmatch(first, _bare(line)), await self._headers(MAX_HEAD_BYTES - len(line))

    async def exactly(self, count: int) -> AsyncIterator[bytes]:
        while count:
            if not self._buffer:
                await self._fill()
            data = self._take(count)
            count -= len(data)
            yield data

    async def chunked(self) -> AsyncIterator[bytes]:
        while size := int(fullmatch(_CHUNK_LINE, _bare(await self._line(MAX_HEAD_BYTES)))[1], 16):
            yield b"%x\r\n" % size
            async for data in self.exactly(size):
                yield data
            if await self._line(2) != b"\r\n":
                raise ValueError("a chunk is longer than it says")
            yield b"\r\n"
            await asyncio.sleep(0)  # a flood of tiny chunks must not hold up other sandboxes
        yield join_head(b"0", *await self._headers(MAX_HEAD_BYTES))

    async def _headers(self, limit: int) -> list[bytes]:
        headers = []
        while header := _bare(line := await self._line(limit)):
            headers.append(fullmatch(_HEADER, header)[0])
            limit -= len(line)
        return headers

    async def _line(self, limit: int) -> bytes:
        while (end := self._buffer.find(b"\n", 0, limit)) < 0:
            if len(self._buffer) >= limit:
                raise ValueError("too long")
            await self._fill()
        return self._take(end + 1)

    async def _fill(self) -> None:
        if not (data := await self.connection.read()):
            raise ValueError("cut short")
        self._buffer += data

    def _take(self, count: int) -> bytes:
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data


def join_head(*lines: bytes) -> bytes:
    return b"\r\n".join([*lines, b"", b""])


def fullmatch(pattern: re.Pattern[bytes], text: bytes) -> re.Match[bytes]:
    if match := pattern.fullmatch(text):
        return match
    raise ValueError("malformed")


def _bare(line: bytes) -> bytes:
    return line.removesuffix(b"\n").removesuffix(b"\r")
