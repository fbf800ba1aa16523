"""The runtime's end of the stream to a guest (see guest/wire.py)."""

import asyncio
import itertools
import marshal
import struct
from collections.abc import Callable
from typing import Any, cast

from rollmesh.guest import wire
from rollmesh.rpc.sizes import chunks

PING_SECONDS = wire.SILENCE_SECONDS / 12
# A window, and what a command's two pipes hold when it ends.
_MAX_UNREAD_BYTES = wire.WINDOW_BYTES + 3 * wire.MAX_FRAME_BYTES
_MAX_CHANNELS = 16_384
_MARSHAL_VERSION = 2  # the guest may have another Python


class Channel:
    """As it stands, a `Connection`. A command's also has `stderr` and an `outcome`."""

    def __init__(self, link: "Link", id: int) -> None:
        self._link, self._id = link, id
        self.data, self.stderr = bytearray(), bytearray()
        self.outcome: tuple[int, int] | None = None
        """The kind of its last frame, and that frame's number."""
        self.is_open = True
        self._ended = False
        self._room = wire.WINDOW_BYTES
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        """Or until it is no longer open."""
        while self.is_open and not condition():
            self._changed.clear()
            await self._changed.wait()

    def take(self, unread: bytearray) -> bytes:
        taken = bytes(unread)
        unread.clear()
        if taken:
            self.send(wire.TAKEN, wire.NUMBER.pack(len(taken)))
        return taken

    def send(self, kind: int, payload: bytes = b"") -> None:
        if self.is_open:
            self._link.send(kind, self._id, payload)

    async def read(self) -> bytes:
        await self.until(lambda: self.data or self._ended)
        if not self.is_open:
            raise ConnectionResetError
        return self.take(self.data)

    async def write(self, data: bytes) -> None:
        for chunk in chunks(data):
            await self.until(lambda: self._room > 0 and self._link.is_writable)
            if not self.is_open:
                raise ConnectionResetError
            self._room -= len(chunk)
            self.send(wire.DATA, chunk)

    def finish(self) -> None:
        self.send(wire.END)

    def close(self) -> None:
        self.send(wire.CLOSE)
        self.drop()

    def drop(self) -> None:
        self.is_open = False
        self._link.channels.pop(self._id, None)
        self.wake()

    def wake(self) -> None:
        self._changed.set()

    def receive(self, kind: int, payload: bytes) -> None:
        if kind in (wire.DATA, wire.STDERR):
            (self.data if kind == wire.DATA else self.stderr).extend(payload)
            if len(self.data) + len(self.stderr) > _MAX_UNREAD_BYTES:
                raise ValueError("more than the window")
        elif kind == wire.TAKEN:
            self._room += wire.NUMBER.unpack(payload)[0]
        elif kind == wire.END:
            self._ended = True
        else:
            self.outcome = kind, wire.NUMBER.unpack(payload)[0]
            self.close() if kind == wire.ERROR else self.drop()
        self.wake()


class Link(asyncio.Protocol):
    """Whatever a guest sends, this holds a bounded amount of it."""

    def __init__(self) -> None:
        self.channels: dict[int, Channel] = {}
        self.listeners: dict[int, Callable[[Channel], None]] = {}
        self.ended = asyncio.Event()
        self.on_end: Callable[[], object] = lambda: None
        self.is_writable = True
        self.fault = ""
        """Why we hung up, if the guest gave us reason to."""
        self._ids = itertools.count(2, 2)
        self._received = bytearray()

    def open(self, kind: int, **request: Any) -> Channel:
        channel = self._add(next(self._ids))
        if self.ended.is_set():
            channel.drop()
        channel.send(kind, marshal.dumps(request, _MARSHAL_VERSION))
        return channel

    def send(self, kind: int, id: int, payload: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(wire.pack(kind, id, payload))

    def hang_up(self, fault: str = "") -> None:
        self.fault = self.fault or fault
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._ping_later()

    def data_received(self, data: bytes) -> None:
        self._received += data
        try:
            for kind, id, payload in wire.unpack(self._received):
                if kind == wire.ACCEPTED:
                    self._accept(id, *wire.NUMBER.unpack(payload))
                elif channel := self.channels.get(id):
                    channel.receive(kind, payload)
        except (ValueError, struct.error) as error:
            self.hang_up(f"It sent nonsense ({error}).")

    def pause_writing(self) -> None:
        self.is_writable = False

    def resume_writing(self) -> None:
        self.is_writable = True
        for channel in self.channels.values():
            channel.wake()

    def connection_lost(self, error: Exception | None) -> None:
        self._ping.cancel()
        self.ended.set()
        self.on_end()
        for channel in list(self.channels.values()):
            channel.drop()

    def _add(self, id: int) -> Channel:
        channel = self.channels[id] = Channel(self, id)
        return channel

    def _accept(self, id: int, port: int) -> None:
        is_free = id % 2 and id not in self.channels  # the even ones are ours to give
        if not is_free or port not in self.listeners or len(self.channels) > _MAX_CHANNELS:
            self.send(wire.CLOSE, id)
        else:
            self.listeners[port](self._add(id))

    def _ping_later(self) -> None:
        def ping() -> None:
            self.send(wire.PING, 0)
            self._ping_later()

        self._ping = asyncio.get_running_loop().call_later(PING_SECONDS, ping)
