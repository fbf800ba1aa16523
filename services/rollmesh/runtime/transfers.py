"""The runtime's end of a process that moves files (see guest/transfers.py)."""

import errno
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import closing

from rollmesh.core.background import running
from rollmesh.core.errors import SandboxDied
from rollmesh.rpc.sizes import chunks
from rollmesh.runtime.backend import Process

_MAX_COMPLAINT_BYTES = 1000


async def download(process: Process) -> AsyncGenerator[bytes, None]:
    complaint, code = b"", None
    with closing(process):
        while code is None:
            data, stderr, code, _ = await process.read()
            complaint = (complaint + stderr)[-_MAX_COMPLAINT_BYTES:]
            for chunk in chunks(data):
                yield chunk
    if code > 128:
        raise SandboxDied("The sandbox is unusable: something in it killed a file transfer.")
    if code:
        raise OSError(code if code < 126 else errno.EIO, complaint.decode(errors="replace"))


async def upload(process: Process, data: AsyncIterator[bytes]) -> None:
    async with running(process.feed(data)):
        async for _ in download(process):
            pass
