"""Sandboxes that are started before anyone asks for them. None is ever used twice."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from rollmesh.core.background import Background
from rollmesh.core.errors import RollmeshError

IDLE_SECONDS = 120
MAX_SANDBOXES = 256


class Blueprint(Protocol):
    @property
    def key(self) -> Hashable:
        """Equal for sandboxes that could stand in for each other."""


class Started(Protocol):
    @property
    def has_ended(self) -> bool: ...

    async def hand_to(self, owner: str) -> None: ...

    async def destroy(self) -> None: ...


B = TypeVar("B", bound=Blueprint)
S = TypeVar("S", bound=Started)


class WarmPool(Generic[B, S]):
    def __init__(self, size: int, boot: Callable[[B, str], Awaitable[S]]) -> None:
        self._size, self._boot = size, boot
        self._ready: defaultdict[Hashable, dict[S, asyncio.Event]] = defaultdict(dict)
        self._counts: Counter[Hashable] = Counter()  # ready or starting
        self._background = Background()

    def take(self, blueprint: B, owner: str) -> S | None:
        key, ready = blueprint.key, self._ready.get(blueprint.key, {})
        sandbox = next((each for each in ready if not each.has_ended), None)
        if sandbox:
            ready.pop(sandbox).set()
            self._counts -= Counter([key])
        while self._counts[key] < self._size and self._counts.total() < MAX_SANDBOXES:
            self._counts[key] += 1
            self._background.spawn(self._keep_one(blueprint))
        if sandbox:
            self._background.spawn(self._rename(sandbox, owner))
        return sandbox

    async def close(self) -> None:
        await self._background.close()

    async def _rename(self, sandbox: S, owner: str) -> None:
        with suppress(RollmeshError):  # it may be gone by then
            await sandbox.hand_to(owner)

    async def _keep_one(self, blueprint: B) -> None:
        key, taken = blueprint.key, asyncio.Event()
        try:
            sandbox = await self._boot(blueprint, "warm")
        except RollmeshError:  # a sandbox that is started when asked for will say why
            self._counts -= Counter([key])
            return
        self._ready[key][sandbox] = taken
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(taken.wait(), IDLE_SECONDS)
        finally:
            if not taken.is_set():
                del self._ready[key][sandbox]
                self._counts -= Counter([key])
                await sandbox.destroy()
            if not self._ready[key]:
                del self._ready[key]
