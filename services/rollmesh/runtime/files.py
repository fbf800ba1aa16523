"""Streaming regular files of this host."""

import errno
import math
import os
import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from rollmesh.rpc.sizes import CHUNK_BYTES


def read(path: Path) -> Iterator[bytes]:
    with open(path, "rb", opener=_open_regular) as file:
        # A file that keeps growing must not keep us reading. Those in /proc claim to be empty.
        left = os.fstat(file.fileno()).st_size or math.inf
        while left > 0 and (data := file.read(int(min(left, CHUNK_BYTES)))):
            left -= len(data)
            yield data


async def write(path: Path, chunks: AsyncIterator[bytes], *, executable: bool) -> None:
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb", opener=_open_regular) as file:
        if executable:
            os.fchmod(file.fileno(), os.fstat(file.fileno()).st_mode | 0o111)
        async for data in chunks:
            file.write(data)


def _open_regular(path: str, flags: int) -> int:
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)  # or a FIFO would hang us
    mode = os.fstat(fd).st_mode
    if stat.S_ISREG(mode):
        return fd
    os.close(fd)
    raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL, "Not a regular file")
