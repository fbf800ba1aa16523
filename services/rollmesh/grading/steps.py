"""One function for both `def` and `async def` rewards, whose judge and sandbox differ in `await`.

It is written as a generator, with `yield` where `await` would stand.
"""

import inspect
from collections.abc import Awaitable, Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[Any, Any, T]
Later = Coroutine[Any, Any, T]


def follow(steps: Steps[T]) -> T | Later[T]:
    """The first call is made at once, so that the judge or the sandbox sees a missing `await`."""
    given = None
    try:
        while not inspect.isawaitable(given):
            given = steps.send(given)
    except StopIteration as end:
        result: T = end.value
        return result
    return _follow_awaiting(steps, given)


async def _follow_awaiting(steps: Steps[T], call: Awaitable[Any]) -> T:
    try:
        while True:
            try:
                given = await call
            except Exception as error:
                call = steps.throw(error)
            else:
                call = steps.send(given)
    except StopIteration as end:
        result: T = end.value
        return result
