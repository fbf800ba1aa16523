"""Waiting on descriptors, and moving their bytes over the wire. asyncio is too slow to import."""

from __future__ import annotations

import fcntl
import os
import select

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_READ_BYTES = 256 << 10


class Loop:
    """A descriptor is watched for reading or for writing, so a socket needs two."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._unsent = bytearray()

    def watch(self, fd: int, handler: Callable[[], None], events: int = select.EPOLLIN) -> None:
        if fd not in self._handlers:
            self._epoll.register(fd, events)
        self._handlers[fd] = handler

    def unwatch(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._epoll.unregister(fd)

    def close(self, fd: int) -> None:
        self.unwatch(fd)
        os.close(fd)

    def send(self, kind: int, channel: int, payload: bytes | int = b"") -> None:
        data = wire.NUMBER.pack(payload) if isinstance(payload, int) else payload
        self._unsent += wire.pack(kind, channel, data)

    def turn(self, timeout: float) -> None:
        ready = [(fd, self._handlers[fd]) for fd, _ in self._epoll.poll(timeout)]
        for fd, handler in ready:
            if self._handlers.get(fd) is handler:  # or an earlier handler has closed it
                handler()
        while self._unsent:
            del self._unsent[: os.write(1, self._unsent)]


class Channel:
    """Owns a descriptor that takes the runtime's DATA, and those whose bytes go to the runtime."""

    def __init__(self, loop: Loop, id: int, sink: int | None, sources: dict[int, int]) -> None:
        """`sources` gives the kind of frame for each descriptor."""
        self._loop, self._id = loop, id
        self._sink, self._sources = sink, sources
        self._unwritten = bytearray()
        self._input_ended = False
        self._room = 0
        for fd in [*sources] if sink is None else [*sources, sink]:
            os.set_blocking(fd, False)
        self.give_room(wire.WINDOW_BYTES)

    def write(self, data: bytes) -> None:
        self._unwritten += data
        self._write_some()

    def end_input(self) -> None:
        self._input_ended = True
        self._write_some()

    def give_room(self, size: int) -> None:
        self._room += size
        if self._room > 0:
            for fd in self._sources:
                self._loop.watch(fd, self._reader(fd))

    def close(self) -> None:
        """Its input is still written. Its output is read and dropped, so that no writer suffers."""
        for fd in self._sources:
            self._loop.watch(fd, self._discarder(fd))
        self._sources = {}
        self.end_input()

    def send_what_is_held(self) -> None:
        """All that the pipes hold now, however fast they are being refilled."""
        for fd, kind in self._sources.items():
            if data := _read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ)):
                self._loop.send(kind, self._id, data)

    def _close_sink(self, fd: int) -> None:
        self._loop.close(fd)

    def _write_some(self) -> None:
        written, is_broken = len(self._unwritten), False
        if self._sink is not None and written:
            try:
                written = os.write(self._sink, self._unwritten)
            except BlockingIOError:
                written = 0
            except OSError:  # nobody reads it any more
                self._input_ended = is_broken = True
        if written:
            del self._unwritten[:written]
            self._loop.send(wire.TAKEN, self._id, written)
        if self._sink is None:
            return
        if self._unwritten:
            self._loop.watch(self._sink, self._write_some, select.EPOLLOUT)
        elif self._input_ended:
            self._close_sink(self._sink)
            self._sink = None
        else:
            self._loop.unwatch(self._sink)
        if is_broken:
            self._input_broke()

    def _reader(self, fd: int) -> Callable[[], None]:
        def read() -> None:
            if self._room <= 0:
                self._loop.unwatch(fd)
            elif data := _read(fd, _READ_BYTES):
                self._room -= len(data)
                self._loop.send(self._sources[fd], self._id, data)
            elif data is not None:
                self._loop.close(fd)
                del self._sources[fd]
                self._output_ended()

        return read

    def _input_broke(self) -> None:
        pass

    def _output_ended(self) -> None:
        pass

    def _discarder(self, fd: int) -> Callable[[], None]:
        def discard() -> None:
            if _read(fd, _READ_BYTES) == b"":
                self._loop.close(fd)

        return discard


def _read(fd: int, size: int) -> bytes | None:
    """None if there is nothing yet."""
    try:
        return os.read(fd, size)
    except BlockingIOError:
        return None
    except OSError:
        return b""
