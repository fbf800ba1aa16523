"""Creating runs, and joining those that are in the store."""

import asyncio
import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from weakref import WeakValueDictionary

from rollmesh import v1 as pb
from rollmesh.coordinator import updates
from rollmesh.coordinator.config import Prepared, differences, keep_pins, prepare
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.rendering.families.choice import keep_choice
from rollmesh.coordinator.run import Run
from rollmesh.coordinator.services import Services
from rollmesh.coordinator.store.books import is_idle, open_books
from rollmesh.coordinator.store.database import Database, StoreFailed
from rollmesh.core import logs
from rollmesh.core.background import Background
from rollmesh.core.errors import Conflict, InputError, NotFound, NotReady, RollmeshError
from rollmesh.core.ids import new_run_id

logger = logging.getLogger(__name__)

JOIN_RETRY_SECONDS = 5.0
NEW_SECONDS = 300.0
UNLOAD_SECONDS = 1800.0
_RUN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class Runs:
    def __init__(self, log: Log, services: Services) -> None:
        self._log = log
        self._services = services
        self._runs: dict[str, Run] = {}
        self._joining: set[str] = set()
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self._takes_part = False
        log.on_news, log.on_beat = self._hear, self._beat
        self._background = Background()
        self._background.spawn(self._unload_idle_runs())
        self._background.spawn(self._hand_over_when_draining())

    def __iter__(self) -> Iterator[Run]:
        return (run for run in list(self._runs.values()) if not run.is_closed)

    async def get(self, run_id: str) -> Run:
        if (run := self._runs.get(run_id)) and not run.is_closed:
            return run
        return self._load(await self._log.read(self._log.reader.run, run_id))

    async def create(self, run_id: str, config: pb.RunConfig) -> Run:
        run_id = run_id or new_run_id()
        if not _RUN_ID.fullmatch(run_id):
            raise InputError("A run's id has up to 128 letters, digits and `_ . : -`.")
        async with self._starting(run_id):
            state = None
            with suppress(NotFound):
                state = await self._log.read(self._log.reader.run, run_id)
                keep_pins(config, state.config)
                for model, stored in updates.same_models(config, state.config):
                    keep_choice(model, stored)
            prepared = await prepare(config, self._services, is_new=state is None)
            try:
                run = self._load(state or await self._log.write(_store_new, run_id, prepared))
                if changes := differences(run.state.config, prepared.config):
                    raise Conflict(f"The run {run_id} has other settings: {'; '.join(changes)}.")
                given, is_set = prepared.config, config.HasField("concurrency")
                await run.outbox.change(
                    lambda books, _: updates.create_again(books, given, with_concurrency=is_set)
                )
            except BaseException:
                await prepared.close()
                raise
            await prepared.close() if run.is_started else run.start(prepared)
            return run

    async def started(self, run_id: str) -> Run:
        async with self._starting(run_id):
            if not (run := await self.get(run_id)).is_started:
                prepared = await prepare(run.state.config, self._services, is_new=False)
                if changes := differences(run.state.config, prepared.config):
                    await prepared.close()
                    raise NotReady(f"The run {run_id} cannot go on: {'; '.join(changes)}.")
                run.start(prepared)
        return run

    async def forget(self, run_id: str) -> None:
        """Once it has been deleted."""
        self._log.changed(run_id)
        if run := self._runs.pop(run_id, None):
            await run.close()

    def take_part(self) -> None:
        """In every run that is unfinished, now or later."""
        self._takes_part = True
        self._background.spawn(self._join_unfinished(retry_feeds=True))

    async def close(self) -> None:
        self._log.on_news, self._log.on_beat = lambda _: None, lambda: None
        await self._background.close()
        await asyncio.gather(*(run.close() for run in self._runs.values()))

    def _load(self, state: pb.Run) -> Run:
        run = self._runs.get(state.id)
        if not run or run.is_closed or run.state.created_at != state.created_at:
            if run:
                self._background.spawn(run.close())
            run = self._runs[state.id] = Run(self._log, self._services, state)
        return run

    def _starting(self, run_id: str) -> asyncio.Lock:
        return self._locks.setdefault(run_id, asyncio.Lock())

    def _hear(self, run_id: str) -> None:
        if run := self._runs.get(run_id):
            run.outbox.wanted.set()
        self._join(run_id)

    def _beat(self) -> None:
        for run in self:
            run.outbox.wanted.set()
        self._background.spawn(self._join_unfinished(retry_feeds=False))

    async def _join_unfinished(self, *, retry_feeds: bool) -> None:
        with suppress(StoreFailed):  # the next beat tries again
            for run_id in await self._log.read(self._log.reader.unfinished_runs):
                self._join(run_id, retry_feed=retry_feeds)

    def _join(self, run_id: str, *, retry_feed: bool = False) -> None:
        run = self._runs.get(run_id)
        if self._takes_part and not (run and run.is_started) and run_id not in self._joining:
            self._joining.add(run_id)
            joining = self._background.spawn(self._keep_joining(run_id, retry_feed))
            joining.add_done_callback(lambda _: self._joining.discard(run_id))

    async def _keep_joining(self, run_id: str, retry_feed: bool) -> None:
        """Whatever is in the way may be put right, so no episode is failed for it."""
        logs.owner.set(run_id)
        reported = ""
        while not self._services.drain.begun.is_set():
            try:
                state = await self._log.read(self._log.reader.run, run_id)
                # A new run is joined at once, so that its first groups are shared too.
                is_new = not state.counts.groups and time.time() - state.created_at < NEW_SECONDS
                if not is_idle(state) or is_new or (retry_feed and state.feed.error):
                    run = await self.started(run_id)
                    if retry_feed:
                        await run.outbox.change(lambda books, _: books.retry_feed())
                return
            except NotFound:
                return
            except RollmeshError as error:
                if str(error) != reported and run_id in self._runs:
                    reported = str(error)
                    logger.warning("The run %s waits: %s", run_id, error)
                    self._runs[run_id].ledger.notice(f"The run waits: {error}")
            await asyncio.sleep(JOIN_RETRY_SECONDS)

    async def _hand_over_when_draining(self) -> None:
        await self._services.drain.begun.wait()
        for run in self:
            run.outbox.wanted.set()

    async def _unload_idle_runs(self) -> None:
        """A tokenizer can take hundreds of megabytes. `started` loads it again."""
        while True:
            before = [(run, run.state.last_seq) for run in self._runs.values()]
            await asyncio.sleep(UNLOAD_SECONDS)
            for run, last_seq in before:
                async with self._starting(run_id := run.state.id):
                    is_unused = run.state.last_seq == last_seq and not run.is_rescoring
                    if is_unused and is_idle(run.state) and self._runs.get(run_id) is run:
                        await self._runs.pop(run_id).close()


def _store_new(db: Database, run_id: str, prepared: Prepared) -> pb.Run:
    """Gives what is then stored, which another coordinator may have been first to create."""
    new = pb.Run(id=run_id, config=prepared.config, created_at=time.time())
    with open_books(db, new, create=True) as books:
        if not books.run.last_seq:
            books.changed()
            for notice in prepared.notices:
                books.log(notice=notice)
        return books.run
