"""A run that feeds itself from its tasksets. One of its coordinators at a time does the feeding."""

import asyncio
import copy
import hashlib
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator.ledger import Ledger
from rollmesh.coordinator.limits import effective_limits
from rollmesh.coordinator.services import Services
from rollmesh.coordinator.store.books import unfinished_episodes
from rollmesh.coordinator.store.commit import Fed
from rollmesh.coordinator.store.rows import Row
from rollmesh.coordinator.tasks import list_tasks
from rollmesh.core import mix
from rollmesh.core.background import Background
from rollmesh.core.errors import Failed, InputError, RollmeshError

GROUP_PREFIX = "feed-"


class Feeder:
    """It starts from the feed's committed state, and runs ahead of that by its unsent groups."""

    def __init__(
        self, ledger: Ledger, services: Services, check: Callable[[pb.Task], None]
    ) -> None:
        self.trouble = ""
        self._ledger, self._services, self._check = ledger, services, check
        self._committed, self._state = ledger.run.feed, copy.copy(ledger.run.feed)
        self._rows: list[Row] = []
        self._moved = asyncio.Event()
        self._background = Background()
        self._background.spawn(self._feed())

    def send(self) -> Fed | None:
        return Fed(self._committed, copy.copy(self._state), self._rows[:]) if self._rows else None

    def follow(self, taken: Fed | None) -> bool:
        """After each commit. False if the feed has been moved or ended from elsewhere."""
        if taken:
            del self._rows[: len(taken.rows)]
            self._committed = taken.after
        self._moved.set()
        return self._committed == self._ledger.run.feed

    async def close(self) -> None:
        await self._background.close()

    async def _feed(self) -> None:
        try:
            await self._admit_all()
        except Exception as error:
            self.trouble = str(error) if isinstance(error, Failed | RollmeshError) else repr(error)
            self._ledger.outbox.wanted.set()
        else:
            self._state.ended = True
            self._log(feed_ended=self._state)

    async def _admit_all(self) -> None:
        config, state = self._ledger.run.config, self._state
        weights = mix.weights_of(config)
        async with AsyncExitStack() as held:
            sources = {n: await held.enter_async_context(aclosing(self._read(n))) for n in weights}
            while weights and not 0 < config.feed.tasks <= state.position:
                name = mix.furthest_behind(weights, {n: state.cursors[n].taken for n in weights})
                if (task := await anext(sources[name], None)) is None:
                    del weights[name]
                    continue
                self._check(task)
                while not self._has_room():
                    self._moved.clear()
                    await self._moved.wait()
                # With no `await` in between, the position and the group reach the store together.
                submission = pb.GroupSubmitted(task=task, size=config.feed.group_size)
                self._log(group_id=f"{GROUP_PREFIX}{state.position}", group_submitted=submission)
                state.position += 1
                cursor = state.cursors[name]
                cursor.taken += 1
                cursor.offset, cursor.last_key = cursor.offset + 1, task.key

    async def _read(self, name: str) -> AsyncGenerator[pb.Task, None]:
        """One taskset from its cursor on. The caller moves the cursor past each task it takes."""
        config, cursor = self._ledger.run.config, self._state.cursors[name]
        patience = effective_limits(config.limits).outage_seconds
        who = f"The taskset {name}".strip()
        while True:
            # Starts one task back, to see that the taskset still lists what it listed before.
            expected = cursor.last_key if cursor.offset else None
            offset = max(cursor.offset - 1, 0)
            listing = pb.ListTasksRequest(split=config.feed.split, offset=offset, mix_name=name)
            if config.feed.shuffle:
                listing.shuffle_seed = _seed(config.seed, name, cursor.passes)
            if config.feed.tasks:
                listing.limit = config.feed.tasks - self._state.position + bool(expected)
            pages = list_tasks(self._services.taskset, config, listing, patience)
            async with aclosing(pages):
                async for tasks in pages:
                    for task in tasks:
                        if expected is None:
                            yield task
                        elif task.key != expected:
                            raise _changed(who, offset, expected, task.key)
                        expected = None
            if expected is not None:
                raise _changed(who, offset, expected, "missing")
            if not cursor.offset:
                raise InputError(f"{who} gave no tasks.")
            if not config.feed.repeat:
                return
            cursor.passes, cursor.offset, cursor.last_key = cursor.passes + 1, 0, ""

    def _has_room(self) -> bool:
        """It keeps as many episodes waiting as may run."""
        run, ahead = self._ledger.run, len(self._rows)
        unfinished = unfinished_episodes(run) + ahead * run.config.feed.group_size
        unacked = run.counts.groups + ahead - run.counts.acked_groups
        is_held_back = 0 < run.config.feed.max_unacked_groups <= unacked
        return unfinished < 2 * run.config.concurrency and not is_held_back

    def _log(self, **fields: Any) -> None:
        self._rows.append(Row.of(pb.Event(time=time.time(), **fields)))
        self._ledger.outbox.wanted.set()


def _seed(seed: int, name: str, passes: int) -> int:
    """The first pass over a run's only taskset is `ListTasks` with the run's seed."""
    if not (name or passes):
        return seed
    return int.from_bytes(
        hashlib.blake2b(f"{seed}/{name}/{passes}".encode(), digest_size=8).digest()
    )


def _changed(who: str, offset: int, before: str, now: str) -> InputError:
    return InputError(
        f"{who} has changed: task {offset + 1} was {before!r}, and is now {now!r}. "
        "Put its data back, or seed its randomness, or start a new run."
    )
