"""The way to a URL as a sandbox reaches it: a private Unix socket whose connections start there."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, closing
from urllib.parse import urlsplit

from rollmesh.core.background import Background
from rollmesh.core.errors import Failed, RollmeshError
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.rpc.sizes import CHUNK_BYTES


@asynccontextmanager
async def door_to(
    url: str, sandbox: Sandbox, on_trouble: Callable[[str], None]
) -> AsyncIterator[str]:
    """Gives the socket's path. Its clients see only a close, so `on_trouble` hears why."""
    parts = urlsplit(url)
    target = parts.netloc.rpartition("@")[2]
    if not parts.port:
        target += ":443" if parts.scheme == "https" else ":80"

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                async with aclosing(sandbox.connect(target, _chunks(reader))) as responses:
                    async for response in responses:
                        if response.stderr:
                            on_trouble(response.stderr.decode(errors="replace"))
                        writer.write(response.stdout)
                        await writer.drain()
            except (Failed, RollmeshError) as error:
                on_trouble(str(error))
            except ConnectionError:
                pass  # the client has left

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.spawn(carry(reader, writer))

    connections = Background()
    with tempfile.TemporaryDirectory(prefix="rollmesh-") as folder:
        try:
            with closing(await asyncio.start_unix_server(accept, path := f"{folder}/door")):
                yield path
        finally:
            await connections.close()


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    try:
        while data := await reader.read(CHUNK_BYTES):
            yield data
    except ConnectionError:
        return
