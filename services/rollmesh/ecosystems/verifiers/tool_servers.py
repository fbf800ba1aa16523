"""Their tool servers, each a process on the worker's host, and noticing when one ends."""

import asyncio
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from verifiers.v1.mcp import launch
from verifiers.v1.runtimes import SubprocessRuntime

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, printable
from rollmesh.ecosystems.verifiers import hosted

T = TypeVar("T")

_LOG_CHARS = 500
_by_port: "WeakValueDictionary[int, ToolRuntime]" = WeakValueDictionary()
_serve_in_runtime = launch.serve_in_runtime


class ToolRuntime(SubprocessRuntime):
    """Left alone, they wait minutes for a server that has crashed, and then may not say why."""

    def __init__(self, config: Any, name: str | None = None) -> None:
        super().__init__(config, name)
        self.server = ""
        self._started: asyncio.Future[tuple[Any, Path]] = asyncio.Future()

    async def run_background(self, argv: list[str], env: dict[str, str], log: str) -> None:
        if self.server:
            argv = [sys.executable, "-m", hosted.__name__, argv[-1]]
        await super().run_background(argv, env, log)
        if self.server:
            self._started.set_result((self._background[-1], self.workdir / log))

    async def unless_it_ends(self, work: Coroutine[Any, Any, T]) -> T:
        working, ending = asyncio.create_task(work), asyncio.create_task(self._how_it_ended())
        try:
            await asyncio.wait([working, ending], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                return working.result()
            raise Failed(pb.FAILURE_KIND_TASK, ending.result())
        finally:
            ending.cancel()
            working.cancel()
            await asyncio.wait([working])

    async def _how_it_ended(self) -> str:
        process, log = await asyncio.shield(self._started)
        code = await process.wait()
        said = printable(log.read_text(errors="replace").strip()[-_LOG_CHARS:])
        return f"The tool server {self.server} ended with status {code}. {said}".strip()


async def serve(server: Any, runtime: Any, **options: Any) -> int:
    """Takes the place of their `serve_in_runtime`."""
    runtime.server = type(server).__name__
    port: int = await runtime.unless_it_ends(_serve_in_runtime(server, runtime, **options))
    _by_port[port] = runtime
    return port


async def using(url: str, work: Coroutine[Any, Any, T]) -> T:
    """Fails as soon as the server at that URL ends, if it is one that we started."""
    parts = urlsplit(url)
    runtime = _by_port.get(parts.port or 0) if parts.hostname == "127.0.0.1" else None
    return await (runtime.unless_it_ends(work) if runtime else work)
