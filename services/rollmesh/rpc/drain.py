"""Letting a service finish the work that it has, while it takes no more."""

import asyncio
from collections.abc import Callable

POLL_SECONDS = 0.1


class Drain:
    def __init__(self) -> None:
        self.begun = asyncio.Event()
        self.is_idle: Callable[[], bool] = lambda: True
        """Set by the service."""

    async def finish(self) -> None:
        self.begun.set()
        while not self.is_idle():
            await asyncio.sleep(POLL_SECONDS)
        await asyncio.sleep(POLL_SECONDS)  # for the last answers to go out
