"""The stream to a guest, as the input and output of an `exec` on a WebSocket."""

import asyncio
from contextlib import suppress

import aiohttp

from rollmesh.core.background import running
from rollmesh.guest import wire
from rollmesh.runtime.link import Link

# Load balancers in front of an API server cut a connection that is idle, some after a minute.
KEEPALIVE_SECONDS = 50
_STDIN, _STDOUT = b"\0", b"\1"
_MESSAGE_BYTES = 256 << 10
_MAX_UNSENT_BYTES = 1 << 20


class Stream(asyncio.Transport):
    def __init__(self, socket: aiohttp.ClientWebSocketResponse, link: Link) -> None:
        super().__init__()
        self.complaints = b""
        self._socket, self._link = socket, link
        self._unsent, self._has_unsent = bytearray(), asyncio.Event()
        self._ended = asyncio.Event()
        link.connection_made(self)

    async def carry(self) -> None:
        try:
            async with running(self._receive()), running(self._send()):
                await self._ended.wait()
        finally:
            self.abort()
            await self._socket.close()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._unsent += data
        self._has_unsent.set()
        if len(self._unsent) > _MAX_UNSENT_BYTES:
            self._link.pause_writing()

    def is_closing(self) -> bool:
        return self._ended.is_set()

    def abort(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            asyncio.get_running_loop().call_soon(self._link.connection_lost, None)

    async def _receive(self) -> None:
        with suppress(ConnectionError):
            async for message in self._socket:
                if message.type != aiohttp.WSMsgType.BINARY or self.is_closing():
                    break
                if message.data[:1] == _STDOUT:
                    self._link.data_received(message.data[1:])
                else:
                    self.complaints = (self.complaints + message.data[1:])[-1000:]
        self.abort()

    async def _send(self) -> None:
        with suppress(ConnectionError):
            while True:
                try:
                    async with asyncio.timeout(KEEPALIVE_SECONDS):
                        await self._has_unsent.wait()
                except TimeoutError:
                    self._link.send(wire.PING, 0)
                while self._unsent:
                    message = _STDIN + self._unsent[:_MESSAGE_BYTES]
                    del self._unsent[:_MESSAGE_BYTES]
                    await self._socket.send_bytes(message)
                self._has_unsent.clear()
                if not self._link.is_writable:
                    self._link.resume_writing()
        self.abort()
