"""What a `def play` gets: the same objects, without `await` and `async with`."""

import asyncio
import inspect
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager
from typing import Any

from rollmesh.rpc.sandbox import Sandbox
from rollmesh.taskset.agents import Agents, Player


class Blocking:
    def __init__(self, inner: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._inner, self._loop = inner, loop

    def __getattr__(self, name: str) -> Any:
        return self._adapt(getattr(self._inner, name))

    def __getitem__(self, name: str) -> Any:
        return self._adapt(self._inner[name])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = {k: v._inner if isinstance(v, Blocking) else v for k, v in kwargs.items()}
        return self._adapt(self._inner(*args, **given))

    def __enter__(self) -> Any:
        return self._adapt(self._inner.__aenter__())

    def __exit__(self, *exception: object) -> Any:
        return self._adapt(self._inner.__aexit__(*exception))

    def _adapt(self, value: Any) -> Any:
        if inspect.isawaitable(value):
            value = asyncio.run_coroutine_threadsafe(_awaited(value), self._loop).result()
        is_ours = isinstance(value, Agents | Player | Sandbox | AbstractAsyncContextManager)
        return Blocking(value, self._loop) if is_ours or inspect.ismethod(value) else value


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value
