"""Pulling and building images, each once however many sandboxes are waiting for it."""

import asyncio
import functools
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any

from rollmesh.core.background import Shared
from rollmesh.core.errors import NotFound, NotReady
from rollmesh.runtime.docker.engine import THREADS, Engine

Image = dict[str, Any]
"""What `docker image inspect` says."""

# So that a thousand waiting episodes do not each ask a registry that has just refused.
RETRY_SECONDS = 30
_LOG_CHARS = 1200
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Images:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._pulls = Shared[None](RETRY_SECONDS)
        self._builds = Shared[None]()
        self._slots = asyncio.Semaphore(THREADS // 8)  # the other threads stay free for sandboxes

    async def pulled(self, name: str) -> Image:
        try:
            return await self._inspect(name)
        except NotFound:
            await self._pulls.run(name, lambda: self._pull(name))
            return await self._inspect(name)

    async def built(self, digest: str) -> Image:
        """Raises NotFound if it is not."""
        return await self._inspect(_tag(digest))

    async def build(self, digest: str, dockerfile: str, context: AsyncIterator[bytes]) -> None:
        with suppress(NotFound):
            await self.built(digest)
            return
        with tempfile.TemporaryFile() as archive:
            async for data in context:
                archive.write(data)
            archive.seek(0)
            # A copy, because the build goes on for others if this caller leaves.
            await self._builds.run(
                digest, lambda: self._build(digest, dockerfile, os.dup(archive.fileno()))
            )

    async def _build(self, digest: str, dockerfile: str, context: int) -> None:
        options = {"tag": _tag(digest), "dockerfile": dockerfile, "forcerm": True, "rm": True}
        with os.fdopen(context, "rb") as archive:
            build = functools.partial(self._engine.api.build, fileobj=archive, **options)
            async with self._slots:
                log = await self._engine.call(
                    lambda: _failure(build(custom_context=True, decode=True))
                )
        if log:
            needs_buildkit = re.search("unknown instruction|BuildKit", log, re.IGNORECASE)
            hint = " The classic builder takes no heredoc or --mount." * bool(needs_buildkit)
            raise NotReady(f"The build failed.{hint}\n{_COLOURS.sub('', log)}")

    async def _inspect(self, name: str) -> Image:
        image: Image = await self._engine.call(self._engine.api.inspect_image, name)
        return image

    async def _pull(self, name: str) -> None:
        api = self._engine.api
        async with self._slots:
            try:
                log = await self._engine.call(
                    lambda: _failure(api.pull(name, stream=True, decode=True))
                )
            except (NotFound, NotReady) as error:
                log = str(error)
        if log:
            raise NotReady(
                f"Cannot pull the image {name!r}. Check its name, and `docker login` where the "
                f"runtime runs. {log}"
            )


def _tag(digest: str) -> str:
    return f"rollmesh-build:{digest}"


def _failure(progress: Iterable[dict[str, Any]]) -> str:
    """Follows a pull or a build. If it fails, gives the end of what it printed."""
    log = ""
    for step in progress:
        log = f"{log}{step.get('stream', '')}{step.get('error', '')}"[-_LOG_CHARS:]
        if "error" in step:
            return log
    return ""
