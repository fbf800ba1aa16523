"""Machines cost money, so each that is asked for is removed, whatever becomes of who asked."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from rollmesh.core.background import Background
from rollmesh.core.errors import Full, RollmeshError, Unavailable
from rollmesh.runtime.hosted.provider import Machine, Order, Provider

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 2.0
CLOSE_SECONDS = 10.0
_REMOVAL_PAUSES = (1, 4, 15)


class Fleet:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._background = Background()
        self._undoing: set[asyncio.Task[None]] = set()
        # By size, since a quota of GPUs says nothing about sandboxes that have none.
        self._next_try: dict[tuple[float, int, int], float] = {}

    @asynccontextmanager
    async def starting(self, order: Order) -> AsyncIterator[Machine]:
        """If the block fails the machine is removed. Otherwise that is for the caller to do."""
        size = (order.cpus, order.memory_mb, order.gpus)
        self._take_turn(size)
        making = asyncio.create_task(self._make(order))
        try:
            machine = await asyncio.shield(making)  # or we might never learn what was made
            self._next_try.pop(size, None)
            with self._provider.calling():
                await machine.wait_until_usable()
                yield machine
        except BaseException as error:
            if isinstance(error, Full) and size not in self._next_try:
                logger.warning("Sandboxes are waiting for a quota or a rate limit. %s", error)
                self._next_try[size] = time.monotonic() + PAUSE_SECONDS
            self._undoing.add(undoing := self._background.spawn(self._undo(making)))
            undoing.add_done_callback(self._undoing.discard)
            raise

    async def remove(self, machine: Machine) -> None:
        for pause in (*_REMOVAL_PAUSES, None):
            try:
                with self._provider.calling():
                    await machine.remove()
                return
            except RollmeshError as error:
                if pause is None or not isinstance(error, Full | Unavailable):
                    logger.warning("A sandbox is left to end when it is idle. %s", error)
                    return
                await asyncio.sleep(pause)

    async def aclose(self) -> None:
        if self._undoing:
            await asyncio.wait(self._undoing, timeout=CLOSE_SECONDS)
        await self._background.close()

    def _take_turn(self, size: tuple[float, int, int]) -> None:
        """After a refusal, one caller at a time asks again, however many are waiting."""
        if size in self._next_try:
            if time.monotonic() < self._next_try[size]:
                raise Full(f"{self._provider.name} has just refused such a sandbox. Wait.")
            self._next_try[size] = time.monotonic() + PAUSE_SECONDS

    async def _make(self, order: Order) -> Machine:
        with self._provider.calling():
            return await self._provider.make(order)

    async def _undo(self, making: asyncio.Task[Machine]) -> None:
        with suppress(RollmeshError):  # nothing was made
            await self.remove(await making)
