"""This coordinator's part in one run, which moves on commit by commit."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from rollmesh import v1 as pb
from rollmesh.coordinator import reporting
from rollmesh.coordinator.config import Prepared
from rollmesh.coordinator.feed import Feeder
from rollmesh.coordinator.ledger import Ledger
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.player import Player
from rollmesh.coordinator.seats import Seats
from rollmesh.coordinator.services import Services
from rollmesh.coordinator.store.books import Books, is_feeding
from rollmesh.coordinator.store.commit import Batch, Outcome, commit
from rollmesh.coordinator.store.lease import MAX_CLAIMS, Lease, being_rescored
from rollmesh.coordinator.store.reader import NoSuchRun
from rollmesh.coordinator.store.shares import Standing
from rollmesh.core import logs
from rollmesh.core.background import Background
from rollmesh.core.errors import RollmeshError, Unavailable

logger = logging.getLogger(__name__)

COMMIT_INTERVAL_SECONDS = 0.02
RETRY_SECONDS = 1.0


class Run:
    """It serves calls from the moment that it is made. No episode runs before `start`."""

    def __init__(self, log: Log, services: Services, state: pb.Run) -> None:
        self.services = services
        self.ledger = Ledger(log, state)
        self.outbox = self.ledger.outbox
        self.player = Player(self.ledger, services)
        self.is_rescoring = False
        self.is_closed = False
        """It makes no more commits, as when the run has been deleted."""
        self._feeder: Feeder | None = None
        self._own = Standing(holder=secrets.token_hex(8))
        self._updates = self._updates_seen_by_others = 0
        self._has_share = self._is_closing = False
        self._released: list[str] = []
        self._background = Background()
        self._committing = self._background.spawn(self._commit_until_closed())

    @property
    def state(self) -> pb.Run:
        return self.ledger.run

    @property
    def is_started(self) -> bool:
        return self.player.seats is not None

    def start(self, prepared: Prepared) -> None:
        self.player.seats = Seats(self.ledger, self.services, prepared)
        self.outbox.wanted.set()

    async def close(self) -> None:
        """Gives its groups back at once, so that nobody waits for its lease."""
        await self._stop_working()
        self._is_closing = True
        self.outbox.wanted.set()
        await asyncio.wait([self._committing])
        await self._background.close()

    def check(self, task: pb.Task) -> None:
        """Raises InputError if the run cannot give the task what it needs."""
        if self.player.seats:
            self.player.seats.check(task)

    async def cancel(self, group_ids: list[str] | None) -> int:
        """Those, or all. It goes on if its caller leaves, since nobody plays what it has seized."""
        ending = asyncio.create_task(self._cancel(group_ids))
        self._background.spawn(asyncio.wait([ending]))
        return await asyncio.shield(ending)

    async def wait_until_all_follow(self) -> None:
        """Until each coordinator with episodes has acted on the updates so far, or lost them."""
        updates = self._updates
        await self.outbox.flush()
        while self._updates_seen_by_others < updates:
            await self.outbox.next_commit()

    @asynccontextmanager
    async def rescoring(self) -> AsyncIterator[int]:
        """Gives its number. Among all coordinators, only one block at a time is open."""
        if self.is_rescoring:
            raise being_rescored(self.state.id)
        self.is_rescoring = True
        try:
            yield await self.outbox.change(lambda _, lease: lease.begin_rescoring())
        finally:
            self.is_rescoring = False
            with suppress(RollmeshError):
                await self.outbox.flush()

    async def _cancel(self, group_ids: list[str] | None) -> int:
        def end(ids: Iterable[str]) -> dict[str, int]:
            return {id: self.player.cancel([id]) for id in dict.fromkeys(ids)}

        def begin(books: Books, _: Lease) -> int:
            if group_ids is None:
                books.end_feed()
            return books.run.last_seq  # groups that come later are not this call's

        def seize(_: Books, lease: Lease) -> list[str]:
            return lease.seize(group_ids, until)

        # An ending counts only once it is logged: another coordinator may have seized its group.
        ended = end(self.ledger.groups if group_ids is None else group_ids)
        until, cancelled = await self.outbox.change_and_sum(begin, ended)
        seized = await self.outbox.change(seize)
        while seized:
            seized, more = await self.outbox.change_and_sum(seize, end(seized))
            cancelled += more
        return cancelled

    async def _stop_working(self) -> None:
        await self.player.close()
        if feeder := self._feeder:
            self._feeder = None
            await feeder.close()

    async def _commit_until_closed(self) -> None:
        logs.owner.set(self.state.id)
        gone: RollmeshError = Unavailable("The coordinator is stopping.")
        try:
            while not self._is_closing:
                await self.outbox.wanted.wait()
                await self._commit()
                await asyncio.sleep(RETRY_SECONDS if self.outbox.error else COMMIT_INTERVAL_SECONDS)
            await self._commit()
        except NoSuchRun as error:
            gone = error
        finally:
            self.is_closed = True
            self.outbox.close(gone)
            self.ledger.log.changed(self.state.id)
            await self._stop_working()

    async def _commit(self) -> None:
        log, batch = self.ledger.log, self._batch()
        try:
            with reporting.COMMITS.time():
                outcome = await log.write(commit, batch, log.lease_seconds)
        except NoSuchRun:
            raise
        except Exception as error:
            if not isinstance(error, Unavailable):
                logger.exception("A commit of the run %s hit a bug", self.state.id)
            self.outbox.failed(Unavailable(str(error)))
        else:
            self._follow(batch, outcome)
            reporting.report(self.state.id, outcome.rows)

    def _batch(self) -> Batch:
        ledger, player, feeder = self.ledger, self.player, self._feeder
        if not (self._has_share and player.is_working):
            idle = ledger.groups.keys() - {episode.group.id for episode in player.running}
            player.drop(idle)
            self._released += idle
        own = replace(
            self._own,
            updates_seen=self._updates,
            is_working=player.is_working,
            episodes=ledger.unfinished,
            slots=player.slots,
            is_rescoring=self.is_rescoring,
        )
        rows, changes = self.outbox.send()
        fed, trouble = (feeder.send(), feeder.trouble) if feeder else (None, "")
        running, trouble = len(player.running), trouble or player.trouble
        return Batch(self.state, own, running, rows, fed, trouble, changes, self._released)

    def _follow(self, batch: Batch, outcome: Outcome) -> None:
        """With no `await`, so that nothing acts on a part of what the commit found."""
        if outcome.run.last_seq != self.state.last_seq:
            self.ledger.log.changed(self.state.id)
        self.ledger.follow(outcome.run)
        self.outbox.committed(outcome.results, outcome.kept)
        self._follow_groups(outcome)
        self._follow_feed(batch, outcome)
        if self._has_more_to_say(outcome):
            self.outbox.wanted.set()
        self._own, self._has_share, self._released = outcome.own, outcome.has_share, []
        self._updates = outcome.updates
        self._updates_seen_by_others = outcome.updates_seen_by_others
        self.player.slots = outcome.slots
        self.player.advance()

    def _follow_groups(self, outcome: Outcome) -> None:
        ledger, player, adopted = self.ledger, self.player, []
        if outcome.kept is not None and (lost := ledger.groups.keys() - outcome.kept):
            logger.info("%d of this coordinator's groups were taken from it.", len(lost))
            player.drop(lost)
        for claim in outcome.claims:
            group = ledger.adopt(claim)
            if not claim.is_seized:
                adopted.append(group)
                player.queue.extend(group.unfinished)
        if self.state.config.HasField("max_staleness"):
            suspects = adopted if outcome.updates == self._updates else ledger.groups.values()
            player.cancel([group.id for group in suspects if ledger.is_stale(group)], stale=True)

    def _follow_feed(self, batch: Batch, outcome: Outcome) -> None:
        may_feed = outcome.is_feeder and self.player.is_working and is_feeding(self.state)
        if batch.trouble:
            self.player.trouble = ""
        if self._feeder and (batch.trouble or not (may_feed and self._feeder.follow(outcome.fed))):
            self._background.spawn(self._feeder.close())
            self._feeder = None
        if may_feed and not self._feeder:
            self._feeder = Feeder(self.ledger, self.services, self.check)

    def _has_more_to_say(self, outcome: Outcome) -> bool:
        return (
            outcome.updates != self._updates
            or outcome.has_share != self._has_share
            or outcome.own.episodes != self.ledger.unfinished
            or outcome.own.slots > max(outcome.slots, len(self.player.running))
            or len(outcome.claims) >= MAX_CLAIMS
        )
