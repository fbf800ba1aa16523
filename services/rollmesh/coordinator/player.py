"""Playing the groups that this coordinator holds: which episodes run, and which come next."""

import asyncio
from collections import deque
from collections.abc import Iterable

from rollmesh import v1 as pb
from rollmesh.coordinator.episode import play
from rollmesh.coordinator.ledger import Episode, Ledger
from rollmesh.coordinator.seats import Seats
from rollmesh.coordinator.services import Services
from rollmesh.core.background import Background

MAX_FAILURES_IN_A_ROW = 256


class Player:
    def __init__(self, ledger: Ledger, services: Services) -> None:
        self.seats: Seats | None = None
        """No episode runs without them."""
        self.slots = 0
        self.queue = deque[Episode]()
        self.running: dict[Episode, asyncio.Task[None]] = {}
        self.trouble = ""
        """Stops the feed, which would otherwise spend its whole taskset on failures."""
        self._ledger, self._services = ledger, services
        self._background = Background()
        self._failures_in_a_row = 0

    @property
    def is_working(self) -> bool:
        return self.seats is not None and not self._services.drain.begun.is_set()

    def advance(self) -> None:
        """Call after anything that may let another episode start."""
        slots = self.slots if self.is_working and not self._ledger.run.paused else 0
        while self.seats and self.queue and len(self.running) < slots:
            if (episode := self.queue.popleft()).is_open:
                self.running[episode] = self._background.spawn(self._play(self.seats, episode))

    def cancel(self, group_ids: Iterable[str], *, stale: bool = False) -> int:
        held = self._ledger.groups
        episodes = [e for id in dict.fromkeys(group_ids) if id in held for e in held[id].unfinished]
        for episode in episodes:
            self._ledger.end(episode, pb.EpisodeEnded(status=pb.STATUS_CANCELLED, stale=stale))
        self._stop(episodes)
        return len(episodes)

    def drop(self, group_ids: Iterable[str]) -> None:
        """Their episodes get no ending here: they run again under whoever next holds them."""
        self._stop(self._ledger.let_go(group_ids))

    async def close(self) -> None:
        seats, self.seats = self.seats, None
        await self._background.close()
        self.running.clear()
        if seats:
            await seats.close()

    def _stop(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            if task := self.running.pop(episode, None):
                task.cancel()

    async def _play(self, seats: Seats, episode: Episode) -> None:
        ended = await play(self._ledger, self._services, seats, episode)
        self._failures_in_a_row = self._failures_in_a_row + 1 if ended.failure.kind else 0
        if ended.failure.kind == pb.FAILURE_KIND_OUTAGE:
            self.trouble = ended.failure.message
        elif self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            self.trouble = f"{MAX_FAILURES_IN_A_ROW} episodes in a row failed, so no more begin."
            self._failures_in_a_row = 0
        self._ledger.end(episode, ended)
        self.running.pop(episode, None)
        self.advance()
