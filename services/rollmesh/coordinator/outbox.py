"""What a coordinator has yet to commit of one run."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

from rollmesh import v1 as pb
from rollmesh.coordinator.store.books import Books
from rollmesh.coordinator.store.commit import Change, is_kept
from rollmesh.coordinator.store.lease import Lease
from rollmesh.coordinator.store.rows import KINDS, Row
from rollmesh.core.errors import RollmeshError
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES

T = TypeVar("T")

logger = logging.getLogger(__name__)

MAX_UNCOMMITTED_BYTES = 256 << 20
UNHURRIED_SECONDS = 0.2
_UNHURRIED = {KINDS["node"], KINDS["call"], KINDS["routed_experts"]}
"""Nothing waits for these, and a commit costs far more than an event in it."""


class Outbox:
    """An event is sent until it is committed. A change is sent once, and its caller told."""

    def __init__(self) -> None:
        self.wanted = asyncio.Event()
        """Whether there is reason for a commit."""
        self.error: RollmeshError | None = None
        """That of the last commit."""
        self._rows: list[Row] = []
        self._bytes = 0
        self._changes: list[tuple[Change, asyncio.Future[Any]]] = []
        self._sent: list[asyncio.Future[Any]] = []
        self._sent_rows = 0
        self._tallies: dict[object, dict[str, int]] = {}
        self._progress = asyncio.Event()
        self._reminder: asyncio.TimerHandle | None = None
        self._is_closed = False

    def append(self, event: pb.Event) -> None:
        event.time = time.time()
        self._rows.append(row := Row.of(event))
        self._bytes += row.size
        if row.kind not in _UNHURRIED or self._bytes > MAX_PAYLOAD_BYTES:
            self.wanted.set()
        elif not self._reminder:
            loop = asyncio.get_running_loop()
            self._reminder = loop.call_later(UNHURRIED_SECONDS, self.wanted.set)

    async def change(self, change: Callable[[Books, Lease], T]) -> T:
        """Makes it on the store's thread, after the events so far, and returns once all is safe."""
        if self._is_closed and self.error:
            raise self.error
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._changes.append((change, result))
        self.wanted.set()
        return await result

    async def change_and_sum(
        self, change: Callable[[Books, Lease], T], by_group: dict[str, int]
    ) -> tuple[T, int]:
        """The sum leaves out the groups that were lost before their events so far were logged."""
        self._tallies[key := object()] = by_group
        try:
            return await self.change(change), sum(self._tallies[key].values())
        finally:
            del self._tallies[key]

    async def flush(self) -> None:
        await self.change(lambda books, lease: None)

    async def next_commit(self) -> None:
        await self._progress.wait()
        if self.error:
            raise self.error

    async def room(self) -> None:
        """New work waits while the store is full, away or far behind."""
        while self.error or self._bytes > MAX_UNCOMMITTED_BYTES:
            await self._progress.wait()

    def send(self) -> tuple[list[Row], list[Change]]:
        """Follow it with `committed` or `failed`."""
        self.wanted.clear()
        if self._reminder:
            self._reminder.cancel()
            self._reminder = None
        changes = [(change, result) for change, result in self._changes if not result.done()]
        self._changes, self._sent_rows = [], len(self._rows)
        self._sent = [result for _, result in changes]
        return self._rows[:], [change for change, _ in changes]

    def committed(self, results: list[object], kept: set[str] | None) -> None:
        self._rows = [row for row in self._rows[self._sent_rows :] if is_kept(row, kept)]
        self._bytes = sum(row.size for row in self._rows)
        if kept is not None:
            for key, tally in self._tallies.items():
                self._tallies[key] = {id: tally[id] for id in tally.keys() & kept}
        self._answer(results, None)

    def failed(self, error: RollmeshError) -> None:
        if not self.error:
            logger.error("%s Trying until it works.", str(error).rstrip(".") + ".")
        self.wanted.set()
        self._answer([error] * len(self._sent), error)

    def close(self, error: RollmeshError) -> None:
        self._is_closed = True
        self._sent += [result for _, result in self._changes]
        self._answer([error] * len(self._sent), error)

    def _answer(self, results: list[object], error: RollmeshError | None) -> None:
        for waiting, result in zip(self._sent, results, strict=True):
            if waiting.done():
                continue
            if isinstance(result, RollmeshError):
                waiting.set_exception(result)
            else:
                waiting.set_result(result)
        self._sent, self.error = [], error
        self._progress.set()
        self._progress.clear()
