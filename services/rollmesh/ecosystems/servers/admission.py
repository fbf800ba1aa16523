"""Waiting for a server that is full, or that is not up yet."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed
from rollmesh.ecosystems.servers.connection import Busy, Unreachable

T = TypeVar("T")
Pause = Callable[[], AbstractContextManager[None]]

MAX_KNOCKING = 8
KNOCK_SECONDS = 0.25


@dataclass
class _Line:
    """The episodes that wait for one server. Only the first few go on asking it."""

    length: int = 0
    front: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_KNOCKING))
    last_heard: float = field(default_factory=time.monotonic)


_lines: dict[str, _Line] = {}


async def admitted(
    url: str, begin: Callable[[], Awaitable[T]], connect_seconds: float, off_the_clock: Pause
) -> T:
    """Tries `begin` until the server has room, however long that takes."""
    # With others waiting, a newcomer would take each place the moment that it came free.
    if url not in _lines:
        with suppress(Busy, Unreachable):
            return await begin()
    async with _at_the_front(url, off_the_clock) as line:
        while True:
            with off_the_clock():
                await asyncio.sleep(KNOCK_SECONDS * random.uniform(0.2, 1.8))
            try:
                begun = await begin()
            except Busy:
                line.last_heard = time.monotonic()
            except Unreachable as error:
                if time.monotonic() - line.last_heard > connect_seconds:
                    waited = f"Waited {connect_seconds:g} s (taskset.connect_seconds)."
                    raise Failed(pb.FAILURE_KIND_OUTAGE, f"{waited} {error}") from None
            else:
                line.last_heard = time.monotonic()
                return begun


@asynccontextmanager
async def _at_the_front(url: str, off_the_clock: Pause) -> AsyncIterator[_Line]:
    line = _lines.setdefault(url, _Line())
    line.length += 1
    try:
        with off_the_clock():
            await line.front.acquire()
        try:
            yield line
        finally:
            line.front.release()
    finally:
        line.length -= 1
        if not line.length:
            del _lines[url]
