"""A run's books. Every change to its state is made here, together with the event that says so."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.store import KINDS
from rollmesh.core import groups
from rollmesh.core.errors import Failed
from rollmesh.core.ids import episode_id

_COUNTERS = {
    pb.STATUS_SCORED: "scored",
    pb.STATUS_FAILED: "failed",
    pb.STATUS_CANCELLED: "cancelled",
}


@dataclass(eq=False, slots=True)
class Episode:
    id: str
    group: "Group"
    attempt: int = 0
    retries_spent: int = 0
    result: pb.EpisodeResult | None = None
    versions: list[int] = field(default_factory=list)
    """The policy versions behind the attempt that is running, or that was scored."""


@dataclass(eq=False, slots=True)
class Group:
    id: str
    task: pb.Task
    submitted_at: float
    episodes: list[Episode] = field(default_factory=list)
    ended: int = 0


class Ledger:
    def __init__(self, log: Log, run: pb.Run) -> None:
        self.log = log
        self.run = run
        self.groups: dict[str, Group] = {}
        """The unfinished ones."""
        self.pauses = 0
        """How many have begun since it was loaded."""
        self.unpaused = asyncio.Event()
        if not run.paused:
            self.unpaused.set()

    def recover(self) -> None:
        """Reads the unfinished groups back, and closes the attempts that were cut off."""
        reader, run_id = self.log.reader, self.run.id
        kinds = ("attempt_started", "attempt_abandoned", "episode_ended")
        for group_id in reader.unfinished_groups(run_id):
            (submitted,) = reader.events_of(run_id, group_id)
            group = self._open(group_id, submitted.group_submitted, submitted.time)
            for episode in group.episodes:
                events = reader.events_of(run_id, group_id, episode.id, kinds)
                if not events:
                    continue
                episode.attempt = events[-1].attempt
                episode.retries_spent = sum(e.attempt_abandoned.spent_retry for e in events)
                if events[-1].HasField("episode_ended"):
                    _settle(episode, events[-1])
                elif events[-1].HasField("attempt_started"):
                    lost = Failed(pb.FAILURE_KIND_LOST, "The coordinator stopped.")
                    self.abandon(episode, lost.failure(), spend_retry=False)

    def submissions(self, group_ids: set[str]) -> dict[str, pb.GroupSubmitted]:
        """For those of the ids that are known, whether or not they are on disk yet."""
        events = [
            row.whole()
            for row in self.log.uncommitted(self.run.id)
            if row.kind == KINDS["group_submitted"] and row.group_id in group_ids
        ]
        for id in group_ids:
            events += self.log.reader.events_of(self.run.id, id, kinds=["group_submitted"])
        return {event.group_id: event.group_submitted for event in events}

    def submit(self, group_id: str, submission: pb.GroupSubmitted) -> Group:
        self.run.counts.groups += 1
        self.run.counts.episodes += submission.size
        self.log.append(self.run, pb.Event(group_id=group_id, group_submitted=submission))
        return self._open(group_id, submission, time.time())

    def start_attempt(self, episode: Episode) -> None:
        episode.attempt += 1
        self.record(episode, attempt_started=pb.AttemptStarted())

    def record(self, episode: Episode, **fields: Any) -> pb.Event:
        event = pb.Event(
            group_id=episode.group.id, episode_id=episode.id, attempt=episode.attempt, **fields
        )
        if episode.result is None:  # after a cancellation, a reply may still be on its way in
            self.log.append(self.run, event)
        return event

    def abandon(self, episode: Episode, failure: pb.Failure, *, spend_retry: bool) -> None:
        episode.retries_spent += spend_retry
        episode.versions = []
        abandoned = pb.AttemptAbandoned(failure=failure, spent_retry=spend_retry)
        self.record(episode, attempt_abandoned=abandoned)

    def end(self, episode: Episode, ended: pb.EpisodeEnded) -> None:
        """The first ending is the only one."""
        if episode.result is not None:
            return
        group, counts = episode.group, self.run.counts
        ended.task_key = group.task.key
        if ended.status == pb.STATUS_SCORED and episode.versions:
            ended.policy_version = min(episode.versions)
        _settle(episode, self.record(episode, episode_ended=ended))
        counter = _COUNTERS[ended.status]
        setattr(counts, counter, getattr(counts, counter) + 1)
        if group.ended == len(group.episodes):
            results = [episode.result for episode in group.episodes if episode.result]
            summary = groups.summarize(group.task, results, self.run.config.advantages)
            summary.stale = ended.stale or self.is_stale(group)
            counts.ended_groups += 1
            counts.stale_groups += summary.stale
            del self.groups[group.id]
            group.episodes = []  # breaks the cycle, so that its memory is freed at once
            self.log.append(self.run, pb.Event(group_id=group.id, group_ended=summary))

    def is_stale(self, group: Group) -> bool:
        return groups.is_stale(self.run, (v for e in group.episodes for v in e.versions))

    def changed(self) -> None:
        """Call after creating the run, or changing what `UpdateRun` can change."""
        self.pauses += self.run.paused and self.unpaused.is_set()
        self.unpaused.clear() if self.run.paused else self.unpaused.set()
        self.log.append(self.run, pb.Event(run_changed=self.run))

    def acknowledge(self, seq: int) -> None:
        run = self.run
        if seq > run.acked_seq:
            run.counts.acked_groups += self.log.reader.count(
                run.id, run.acked_seq, seq, "group_ended"
            )
            run.acked_seq = seq
            self.log.save(run)

    def end_feed(self, error: str = "") -> None:
        self.run.feed.ended, self.run.feed.error = True, error
        self.log.append(self.run, pb.Event(feed_ended=self.run.feed))

    def notice(self, text: str) -> None:
        self.log.append(self.run, pb.Event(notice=text))

    def _open(self, group_id: str, submission: pb.GroupSubmitted, at: float) -> Group:
        group = self.groups[group_id] = Group(group_id, submission.task, at)
        ids = (episode_id(group_id, index) for index in range(submission.size))
        group.episodes = [Episode(id, group) for id in ids]
        return group


def _settle(episode: Episode, ending: pb.Event) -> None:
    episode.result = groups.result_of(ending)
    episode.versions = groups.versions_of([episode.result])
    episode.group.ended += 1


def is_idle(run: pb.Run) -> bool:
    feeding = run.config.HasField("feed") and not run.feed.ended
    return run.counts.ended_groups == run.counts.groups and not feeding
