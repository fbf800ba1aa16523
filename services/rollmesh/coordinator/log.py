"""Appending to the store without waiting for it: events are committed in batches."""

import asyncio
import io
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import BinaryIO

from rollmesh import v1 as pb
from rollmesh.coordinator.store import Reader, Row, Writer
from rollmesh.core.errors import Unavailable

logger = logging.getLogger(__name__)

COMMIT_INTERVAL_SECONDS = 0.02
RETRY_SECONDS = 1.0
MAX_UNCOMMITTED_BYTES = 256 << 20


class Log:
    def __init__(self, reader: Reader, writer: Writer) -> None:
        self.reader = reader
        self._writer = writer
        self._thread = ThreadPoolExecutor(1, "store")
        self._rows: list[Row] = []
        self._bytes = 0
        self._runs: dict[str, pb.Run] = {}
        self._appended = self._committed = 0
        self._error: str | None = None
        self._closing = False
        self._wanted = asyncio.Event()
        self._progress = asyncio.Event()

    def append(self, run: pb.Run, event: pb.Event) -> None:
        run.last_seq += 1
        event.seq, event.time = run.last_seq, time.time()
        self._rows.append(Row.of(run.id, event))
        self._bytes += self._rows[-1].size
        self.save(run)

    def save(self, run: pb.Run) -> None:
        """Its state goes with the next commit, as it then stands."""
        self._runs[run.id] = run
        self._appended += 1
        self._wanted.set()

    def uncommitted(self, run_id: str) -> Iterator[Row]:
        return (row for row in self._rows if row.run == run_id)

    async def flush(self) -> None:
        """Returns once all that has been appended so far is on disk."""
        target = self._appended
        while self._committed < target:
            await self.next_commit()
            if self._error:
                raise Unavailable(self._error)

    async def next_commit(self) -> None:
        await self._progress.wait()

    async def room(self) -> None:
        """New work waits while the disk is full or far behind."""
        while self._error or self._bytes > MAX_UNCOMMITTED_BYTES:
            await self.next_commit()

    async def put_blob(self, data: bytes) -> pb.BlobRef:
        return await self.put_file(io.BytesIO(data))

    async def put_file(self, file: BinaryIO) -> pb.BlobRef:
        try:
            return await asyncio.wrap_future(self._thread.submit(self._writer.put_file, file))
        except sqlite3.Error as error:
            raise Unavailable(f"Cannot write to the store: {error}") from None

    async def _commit_until_closed(self) -> None:
        while not self._closing:
            await self._wanted.wait()
            self._wanted.clear()
            await self._commit()
            await asyncio.sleep(RETRY_SECONDS if self._error else COMMIT_INTERVAL_SECONDS)
        await self._commit()

    async def _commit(self) -> None:
        rows, size, target = self._rows[:], self._bytes, self._appended
        runs, self._runs = self._runs, {}
        states = [(run.id, run.SerializeToString()) for run in runs.values()]
        try:
            await asyncio.wrap_future(self._thread.submit(self._writer.commit, states, rows))
        except sqlite3.Error as error:
            if not self._error:
                logger.error("Cannot write to the store: %s. Trying until it works.", error)
            self._error = f"Cannot write to the store: {error}"
            self._runs |= runs
            self._wanted.set()
        else:
            del self._rows[: len(rows)]
            self._bytes, self._committed, self._error = self._bytes - size, target, None
        self._progress.set()
        self._progress.clear()


@asynccontextmanager
async def open_log(folder: Path) -> AsyncIterator[Log]:
    with closing(Writer(folder)) as writer, closing(Reader(folder)) as reader:
        log = Log(reader, writer)
        committing = asyncio.create_task(log._commit_until_closed())
        try:
            yield log
        finally:
            log._closing = True
            log._wanted.set()
            await committing
