"""Streaming regular files, and refusing whatever else a command has put in their place."""

from __future__ import annotations

import errno
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import BinaryIO

CHUNK_BYTES = 256 << 10


def read(path: str) -> Iterator[bytes]:
    with open(path, "rb", opener=open_regular) as file:
        # A file that keeps growing must not keep us reading. Those in /proc claim to be empty.
        left = os.fstat(file.fileno()).st_size or float("inf")
        while left > 0 and (data := file.read(int(min(left, CHUNK_BYTES)))):
            left -= len(data)
            yield data


def create(path: str, *, executable: bool) -> BinaryIO:
    if not os.path.exists(folder := os.path.dirname(path)):
        os.makedirs(folder, exist_ok=True)
    fd = open_regular(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    if executable:
        os.fchmod(fd, os.fstat(fd).st_mode | 0o111)
    return open(fd, "wb")


def open_regular(path: str, flags: int) -> int:
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)  # or a FIFO would hang us
    mode = os.fstat(fd).st_mode
    if stat.S_ISREG(mode):
        return fd
    os.close(fd)
    raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL, "Not a regular file")
