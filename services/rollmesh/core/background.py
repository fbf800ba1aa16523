"""Coroutines that run beside other work, and are never forgotten."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Background:
    """Unlike a TaskGroup's, a task that fails here is logged and leaves the others running."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A background task failed", exc_info=error)


class Shared(Generic[T]):
    """Callers who want the same thing at once share one piece of work, which outlives them."""

    def __init__(self, remember_failure_seconds: float = 0) -> None:
        self._remember_failure_seconds = remember_failure_seconds
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            self._tasks[key].add_done_callback(lambda task: self._finished(key, task))
        return await asyncio.shield(self._tasks[key])

    def _finished(self, key: Hashable, task: asyncio.Task[T]) -> None:
        if not task.cancelled() and task.exception() and self._remember_failure_seconds:
            task.get_loop().call_later(self._remember_failure_seconds, self._tasks.pop, key)
        else:
            del self._tasks[key]


@asynccontextmanager
async def running(work: Coroutine[Any, Any, Any]) -> AsyncIterator[None]:
    """Runs `work` while the block runs."""
    background = Background()
    background.spawn(work)
    try:
        yield
    finally:
        await background.close()
