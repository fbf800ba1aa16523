"""Non-blocking pipes on the event loop. Bare descriptors cost far less than transports."""

import asyncio
import fcntl
import os
import sys
import termios
from collections.abc import Sequence

PIPE_BYTES = 64 << 10


async def readable(fds: Sequence[int], timeout: float | None = None) -> None:
    """Wait until one of them is, or for the timeout."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    timer = None if timeout is None else loop.call_later(timeout, ready.set)
    for fd in fds:
        loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        for fd in fds:
            loop.remove_reader(fd)
        if timer:
            timer.cancel()


async def write_all(fd: int, data: bytes) -> None:
    loop = asyncio.get_running_loop()
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            ready = asyncio.Event()
            loop.add_writer(fd, ready.set)
            try:
                await ready.wait()
            finally:
                loop.remove_writer(fd)


def read_some(fd: int) -> bytes | None:
    """None once it is empty and has no writer left."""
    try:
        return os.read(fd, PIPE_BYTES) or None
    except BlockingIOError:
        return b""


def read_held(fd: int) -> bytes:
    """All that the pipe holds now, however fast it is being refilled."""
    held = int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
    return os.read(fd, held) if held else b""


class Drain:
    """Empties pipes that nobody wants, so that their writers neither block nor get SIGPIPE."""

    def __init__(self) -> None:
        self._fds: set[int] = set()
        self._closed = False

    def adopt(self, fd: int) -> None:
        if self._closed or read_some(fd) is None:
            os.close(fd)
        else:
            self._fds.add(fd)
            asyncio.get_running_loop().add_reader(fd, self._discard, fd)

    def close(self) -> None:
        self._closed = True
        for fd in list(self._fds):
            self._release(fd)

    def _discard(self, fd: int) -> None:
        if read_some(fd) is None:
            self._release(fd)

    def _release(self, fd: int) -> None:
        asyncio.get_running_loop().remove_reader(fd)
        self._fds.remove(fd)
        os.close(fd)
