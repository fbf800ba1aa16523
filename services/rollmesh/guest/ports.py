"""Ports on the sandbox's loopback, whose connections go to the runtime."""

import contextlib
import errno
import itertools
import os
import socket

from . import wire
from .loop import Channel, Loop

_ids = itertools.count(1, 2)


class _Connection(Channel):
    def _close_sink(self, fd: int) -> None:
        self._loop.unwatch(fd)
        with socket.socket(fileno=fd) as sink, contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _input_broke(self) -> None:
        self._loop.send(wire.ERROR, self._id, errno.EPIPE)
        self.close()

    def _output_ended(self) -> None:
        self._loop.send(wire.END, self._id)

    def close(self) -> None:
        """Unlike a command's output, a connection's should fail once nobody reads it."""
        while self._sources:
            self._loop.close(self._sources.popitem()[0])
        self.end_input()


def listen(loop: Loop, channels: dict[int, Channel]) -> int:
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setblocking(False)
    port: int = listener.getsockname()[1]

    def accept() -> None:
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            id, sink = next(_ids), os.dup(connection.fileno())
            channels[id] = _Connection(loop, id, sink, {connection.detach(): wire.DATA})
            loop.send(wire.ACCEPTED, id, port)

    loop.watch(listener.fileno(), accept)
    return port
