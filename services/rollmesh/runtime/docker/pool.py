"""Containers that are started before anyone asks for them. None is ever used twice."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rollmesh.core.background import Background
from rollmesh.core.errors import RollmeshError
from rollmesh.runtime.docker.container import Blueprint, Container

IDLE_SECONDS = 120
MAX_CONTAINERS = 256


class WarmPool:
    def __init__(self, size: int, boot: Callable[[Blueprint, str], Awaitable[Container]]) -> None:
        self._size, self._boot = size, boot
        self._ready: defaultdict[object, dict[Container, asyncio.Event]] = defaultdict(dict)
        self._counts: Counter[object] = Counter()  # ready or starting
        self._background = Background()

    def take(self, blueprint: Blueprint, owner: str) -> Container | None:
        key, ready = blueprint.key, self._ready.get(blueprint.key, {})
        container = next((each for each in ready if not each.has_ended), None)
        if container:
            ready.pop(container).set()
            self._counts -= Counter([key])
        while self._counts[key] < self._size and self._counts.total() < MAX_CONTAINERS:
            self._counts[key] += 1
            self._background.spawn(self._keep_one(blueprint))
        if container:
            self._background.spawn(self._rename(container, owner))
        return container

    async def close(self) -> None:
        await self._background.close()

    async def _rename(self, container: Container, owner: str) -> None:
        with suppress(RollmeshError):  # it may be gone by then
            await container.hand_to(owner)

    async def _keep_one(self, blueprint: Blueprint) -> None:
        key, taken = blueprint.key, asyncio.Event()
        try:
            container = await self._boot(blueprint, "warm")
        except RollmeshError:  # a sandbox that is started when asked for will say why
            self._counts -= Counter([key])
            return
        self._ready[key][container] = taken
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(taken.wait(), IDLE_SECONDS)
        finally:
            if not taken.is_set():
                del self._ready[key][container]
                self._counts -= Counter([key])
                await container.destroy()
            if not self._ready[key]:
                del self._ready[key]
