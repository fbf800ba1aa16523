"""One run in motion: which of its episodes are running, and which come next."""

import asyncio
from collections import deque
from collections.abc import Iterable

from rollmesh import v1 as pb
from rollmesh.coordinator.config import Prepared
from rollmesh.coordinator.episode import play
from rollmesh.coordinator.ledger import Episode, Ledger
from rollmesh.coordinator.seats import Seats
from rollmesh.coordinator.services import Services
from rollmesh.core.background import Background

MAX_FAILURES_IN_A_ROW = 256


class Run:
    """Keeps the books from the moment that it is made. No episode runs before `start`."""

    def __init__(self, ledger: Ledger, services: Services) -> None:
        self.ledger = ledger
        self.state = ledger.run
        self.services = services
        self.seats: Seats | None = None
        self.background = Background()
        self.moved = asyncio.Event()
        """Set whenever there may be room for another group."""
        self.queue = deque(
            episode
            for group in ledger.groups.values()
            for episode in group.episodes
            if episode.result is None
        )
        self.trouble: str | None = None
        """Stops the feed, which would otherwise spend its whole taskset on failures."""
        self.is_being_rescored = False
        self._failures_in_a_row = 0
        self.running: dict[Episode, asyncio.Task[None]] = {}

    def start(self, prepared: Prepared) -> None:
        self.seats = Seats(self.ledger, self.services, prepared)
        self.advance()

    async def close(self) -> None:
        """Unfinished episodes get no ending here: they run again when the run next starts."""
        seats, self.seats = self.seats, None
        await self.background.close()
        if seats:
            await seats.close()

    def check(self, task: pb.Task) -> None:
        """Raises InputError if the run cannot give the task what it needs."""
        if self.seats:
            self.seats.check(task)

    def admit(self, group_id: str, submission: pb.GroupSubmitted) -> None:
        self.queue.extend(self.ledger.submit(group_id, submission).episodes)
        self.advance()

    def cancel(self, group_ids: Iterable[str], *, stale: bool = False) -> int:
        groups = [self.ledger.groups[id] for id in set(group_ids) if id in self.ledger.groups]
        episodes = [e for group in groups for e in group.episodes if e.result is None]
        for episode in episodes:
            self.ledger.end(episode, pb.EpisodeEnded(status=pb.STATUS_CANCELLED, stale=stale))
            if task := self.running.pop(episode, None):
                task.cancel()
        self.advance()
        return len(episodes)

    def cancel_stale_groups(self) -> None:
        if self.state.config.HasField("max_staleness"):
            groups = self.ledger.groups.values()
            self.cancel([group.id for group in groups if self.ledger.is_stale(group)], stale=True)

    def advance(self) -> None:
        """Call after anything that may let another episode start."""
        held = self.state.paused or self.services.drain.begun.is_set()
        concurrency = 0 if held else self.state.config.concurrency
        while self.seats and self.queue and len(self.running) < concurrency:
            episode = self.queue.popleft()
            if episode.result is None:  # or it was cancelled while it waited
                self.running[episode] = self.background.spawn(self._play(self.seats, episode))
        self.moved.set()

    async def _play(self, seats: Seats, episode: Episode) -> None:
        ended = await play(self.ledger, self.services, seats, episode)
        self._failures_in_a_row = self._failures_in_a_row + 1 if ended.failure.kind else 0
        if ended.failure.kind == pb.FAILURE_KIND_OUTAGE:
            self.trouble = ended.failure.message
        elif self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            self.trouble = f"{MAX_FAILURES_IN_A_ROW} episodes in a row failed, so no more begin."
            self._failures_in_a_row = 0
        self.ledger.end(episode, ended)
        self.running.pop(episode, None)
        self.advance()
