"""The groups that this coordinator holds of a run, and the events that say how they go."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from rollmesh import v1 as pb
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.outbox import Outbox
from rollmesh.coordinator.store.blobs import Owner
from rollmesh.coordinator.store.lease import Claim
from rollmesh.core import groups
from rollmesh.core.errors import Failed
from rollmesh.core.ids import episode_id


@dataclass(eq=False, slots=True)
class Episode:
    id: str
    group: "Group"
    attempt: int = 0
    retries_spent: int = 0
    result: pb.EpisodeResult | None = None
    versions: list[int] = field(default_factory=list)
    """The policy versions behind the attempt that is running, or that was scored."""

    @property
    def is_open(self) -> bool:
        """Whether it is still ours to play and to end."""
        return self.result is None and self.group.is_held


@dataclass(eq=False, slots=True)
class Group:
    id: str
    task: pb.Task
    submitted_at: float
    episodes: list[Episode] = field(default_factory=list)
    ended: int = 0
    is_held: bool = True

    @property
    def unfinished(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.result is None]


class Ledger:
    def __init__(self, log: Log, run: pb.Run) -> None:
        self.log, self.outbox = log, Outbox()
        self.run = run
        """As of the last commit, each of which replaces it. Keep no part of it that may change."""
        self.groups: dict[str, Group] = {}
        self.unfinished = 0
        """Episodes of those groups."""
        self.pauses = 0
        """How many have begun since it was loaded."""
        self.unpaused = asyncio.Event()
        self.follow(run)

    def follow(self, run: pb.Run) -> None:
        self.run = run
        self.pauses += run.paused and self.unpaused.is_set()
        self.unpaused.clear() if run.paused else self.unpaused.set()

    def adopt(self, claim: Claim) -> Group:
        """Picks up where its last holder left off, and closes the attempts that were cut off."""
        id, submission = claim.submitted.group_id, claim.submitted.group_submitted
        group = self.groups[id] = Group(id, submission.task, claim.submitted.time)
        group.episodes = [Episode(episode_id(id, index), group) for index in range(submission.size)]
        episodes, latest = {episode.id: episode for episode in group.episodes}, {}
        for event in claim.progress:
            episode = episodes[event.episode_id]
            episode.attempt, latest[episode] = event.attempt, event
            episode.retries_spent += event.attempt_abandoned.spent_retry
        for episode, event in latest.items():
            if event.HasField("episode_ended"):
                _settle(episode, event)
            elif event.HasField("attempt_started"):
                lost = Failed(pb.FAILURE_KIND_LOST, "Its coordinator stopped, or lost its lease.")
                self.abandon(episode, lost.failure(), spend_retry=False)
        self.unfinished += submission.size - group.ended
        return group

    def let_go(self, group_ids: Iterable[str]) -> list[Episode]:
        """Nothing more is logged of them. Gives their unfinished episodes."""
        episodes = []
        for group in map(self.groups.pop, list(group_ids)):
            episodes += group.unfinished
            group.is_held, group.episodes = False, []  # breaks the cycle, which frees it at once
        self.unfinished -= len(episodes)
        return episodes

    def start_attempt(self, episode: Episode) -> None:
        episode.attempt += 1
        self.record(episode, attempt_started=pb.AttemptStarted())

    def record(self, episode: Episode, **fields: Any) -> pb.Event:
        event = pb.Event(
            group_id=episode.group.id, episode_id=episode.id, attempt=episode.attempt, **fields
        )
        if episode.is_open:  # after a cancellation, a reply may still be on its way in
            self.outbox.append(event)
        return event

    async def keep(self, episode: Episode, file: BinaryIO) -> pb.BlobRef:
        return await self.log.put_file(Owner(self.run.id, episode.group.id), file)

    def abandon(self, episode: Episode, failure: pb.Failure, *, spend_retry: bool) -> None:
        episode.retries_spent += spend_retry
        episode.versions = []
        abandoned = pb.AttemptAbandoned(failure=failure, spent_retry=spend_retry)
        self.record(episode, attempt_abandoned=abandoned)

    def end(self, episode: Episode, ended: pb.EpisodeEnded) -> None:
        """The first ending is the only one."""
        if not episode.is_open:
            return
        group = episode.group
        ended.task_key = group.task.key
        if ended.status == pb.STATUS_SCORED and episode.versions:
            ended.policy_version = min(episode.versions)
        _settle(episode, self.record(episode, episode_ended=ended))
        self.unfinished -= 1
        if group.ended == len(group.episodes):
            results = [episode.result for episode in group.episodes if episode.result]
            summary = groups.summarize(group.task, results, self.run.config.advantages)
            summary.stale = ended.stale or self.is_stale(group)
            self.let_go([group.id])
            self.outbox.append(pb.Event(group_id=group.id, group_ended=summary))

    def is_stale(self, group: Group) -> bool:
        return groups.is_stale(self.run, (v for e in group.episodes for v in e.versions))

    def notice(self, text: str) -> None:
        self.outbox.append(pb.Event(notice=text))


def _settle(episode: Episode, ending: pb.Event) -> None:
    episode.result = groups.result_of(ending)
    episode.versions = groups.versions_of([episode.result])
    episode.group.ended += 1
