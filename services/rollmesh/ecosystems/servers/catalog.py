"""Asking a server which tasks it has. OpenEnv and OpenReward answer in the same way."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import quote

import pydantic

from rollmesh.core.errors import InputError, unknown
from rollmesh.ecosystems.servers.connection import Connection

T = TypeVar("T")

LISTING_SECONDS = 600
_TYPES = {"train": ("train",), "eval": ("test", "validation")}


class _Split(pydantic.BaseModel):
    name: str
    type: str = ""


class _Count(pydantic.BaseModel):
    num_tasks: pydantic.NonNegativeInt


@dataclass(frozen=True)
class Shelf:
    environment: str
    split: str
    count: int


@dataclass(frozen=True)
class Numbered(Sequence[T], Generic[T]):
    """Tasks that are built only when asked for, even in a shuffled run."""

    numbers: range
    build: Callable[[int], T]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> T:  # type: ignore[override]
        return self.build(self.numbers[index])


def find_shelf(
    server: Connection, environment: str | None, split: str, server_split: str | None
) -> Shelf | None:
    """None if the server lists no tasks. The tasks are not read, since they may hold answers."""

    async def find() -> Shelf | None:
        listed = await server.fetch("/list_environments")
        if listed.status == 404:
            return None
        name = _choose_environment(server.read(list[str], listed), environment)
        splits = await server.fetch(path_of(name, "splits"))
        if splits.status == 501:
            return None
        chosen = _choose_split(server.read(list[_Split], splits), split, server_split)
        counted = await server.ask(_Count, path_of(name, "num_tasks"), {"split": chosen})
        return Shelf(name, chosen, counted.num_tasks)

    return consult(server, find)


def consult(server: Connection, question: Callable[[], Awaitable[T]]) -> T:
    """For a taskset's function, which is not async."""

    async def ask() -> T:
        async with server, asyncio.timeout(LISTING_SECONDS):
            return await question()

    try:
        return asyncio.run(ask())
    except TimeoutError:
        raise server.fault(f"did not answer within {LISTING_SECONDS} s.") from None


def path_of(environment: str, call: str) -> str:
    return f"/{quote(environment, safe='')}/{call}"


def _choose_environment(names: list[str], wanted: str | None) -> str:
    if wanted is None and len(names) == 1:
        return names[0]
    if wanted is None:
        raise InputError(f"Set taskset.environment to one of the server's: {', '.join(names)}.")
    if wanted.lower() not in map(str.lower, names):
        raise unknown("environment", wanted, names)
    return wanted.lower()


def _choose_split(splits: list[_Split], ours: str, wanted: str | None) -> str:
    names = [split.name for split in splits]
    if wanted is not None:
        if wanted not in names:
            raise unknown("server_split", wanted, names)
        return wanted
    kinds = ([split.name for split in splits if split.type == kind] for kind in _TYPES[ours])
    if len(fitting := next(filter(None, kinds), [])) == 1:
        return fitting[0]
    raise InputError(
        f"The server has {len(fitting) or 'no'} splits for {ours}. "
        f"Set taskset.server_split to one of: {', '.join(names)}."
    )
