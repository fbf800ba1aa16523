"""The store, as the event loop uses it."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import BinaryIO, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from rollmesh import v1 as pb
from rollmesh.coordinator.store import blobs, open_database
from rollmesh.coordinator.store.database import Database, StoreFailed
from rollmesh.coordinator.store.reader import Reader

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

logger = logging.getLogger(__name__)

BEATS_PER_LEASE = 4
SHARED_THREADS = 4
"""For reading, and as many for writing. Each has a connection."""
_LISTEN_SECONDS = 0.5


class Log:
    def __init__(self, db: Database, lease_seconds: float) -> None:
        self.reader, self.lease_seconds = Reader(db), lease_seconds
        self.on_news: Callable[[str], None] = lambda run_id: None
        """Called when another coordinator has changed a run."""
        self.on_beat: Callable[[], None] = lambda: None
        """In a shared store, called often enough to renew leases and to make up for lost news."""
        self._db = db
        self._writers = ThreadPoolExecutor(SHARED_THREADS if db.is_shared else 1, "write")
        self._readers = ThreadPoolExecutor(SHARED_THREADS, "read")
        self._changes = WeakValueDictionary[str, asyncio.Event]()
        self._closing = threading.Event()

    async def read(self, function: Callable[[*Ts], T], *arguments: *Ts) -> T:
        # A local file answers sooner than a thread can win the interpreter lock, row after row.
        if not self._db.is_shared:
            return function(*arguments)
        return await asyncio.wrap_future(self._readers.submit(function, *arguments))

    async def stream(self, items: Iterator[T]) -> AsyncGenerator[T, None]:
        """For an iterator that reads the store as it goes, and never gives None."""
        while (item := await self.read(next, items, None)) is not None:
            yield item

    async def write(self, function: Callable[[Database, *Ts], T], *arguments: *Ts) -> T:
        return await asyncio.wrap_future(self._writers.submit(function, self._db, *arguments))

    async def put_file(self, owner: blobs.Owner, file: BinaryIO) -> pb.BlobRef:
        return await self.write(blobs.put_file, owner, file)

    def next_change(self, run_id: str) -> asyncio.Event:
        """Take it before reading, so that no change falls between reading and waiting."""
        return self._changes.setdefault(run_id, asyncio.Event())

    def changed(self, run_id: str) -> None:
        if change := self._changes.pop(run_id, None):
            change.set()

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        """On a thread of its own, since all the others may be waiting for a frozen coordinator."""
        beat_seconds, last_beat = self.lease_seconds / BEATS_PER_LEASE, time.monotonic()
        while self._db.is_shared and not self._closing.is_set():
            try:
                if time.monotonic() - last_beat >= beat_seconds:
                    last_beat = time.monotonic()
                    loop.call_soon_threadsafe(self._beat)
                    self._db.interrupt_stalled(beat_seconds)
                for run_id in self._db.announcements(min(_LISTEN_SECONDS, beat_seconds / 4)):
                    loop.call_soon_threadsafe(self._hear, run_id)
            except StoreFailed as error:
                logger.debug("Cannot hear from other coordinators: %s", error)
                self._closing.wait(_LISTEN_SECONDS)

    def _hear(self, run_id: str) -> None:
        self.changed(run_id)
        self.on_news(run_id)

    def _beat(self) -> None:
        for run_id in list(self._changes):
            self.changed(run_id)
        self.on_beat()


@asynccontextmanager
async def open_log(location: str | Path, lease_seconds: float = 60) -> AsyncIterator[Log]:
    with closing(open_database(location, writing=True)) as db:
        log = Log(db, lease_seconds)
        listening = threading.Thread(target=log._listen, args=[asyncio.get_running_loop()])
        listening.start()
        with log._writers, log._readers:
            try:
                yield log
            finally:
                log._closing.set()
                listening.join()
