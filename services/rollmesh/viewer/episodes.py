"""Reading one group or one episode, finished or not, with all of its attempts."""

from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.history import TRACE_KINDS, fill_traces
from rollmesh.core.errors import NotFound
from rollmesh.core.groups import ending_of, summary_of
from rollmesh.core.ids import episode_id
from rollmesh.core.settings import short_name
from rollmesh.core.trace import final_path
from rollmesh.viewer.sources import Source, events

_ENDINGS = ("attempt_abandoned", "episode_ended", "episode_rescored")


@dataclass(frozen=True)
class Group:
    id: str
    task: pb.Task
    size: int
    ended: pb.GroupEnded | None

    @property
    def episode_ids(self) -> list[str]:
        return [episode_id(self.id, index) for index in range(self.size)]

    def best_first(self) -> list[str]:
        if not self.ended:
            return self.episode_ids
        ranked = sorted(self.ended.episodes, key=lambda e: (not e.HasField("reward"), -e.reward))
        return [result.episode_id for result in ranked]

    def advantage(self, episode_id: str, trace_id: int) -> float | None:
        for result in self.ended.episodes if self.ended else ():
            for trace in result.traces if result.episode_id == episode_id else ():
                if trace.trace_id == trace_id and trace.HasField("advantage"):
                    return trace.advantage
        return None


@dataclass(frozen=True)
class Attempt:
    number: int
    status: str
    """That of its ending, or "queued", "running" or "abandoned"."""
    ended: pb.EpisodeEnded
    """As far as it has come, with nodes and calls."""
    earlier: list[pb.EpisodeEnded]
    """Its endings before it was last rescored, oldest first."""


def read_group(source: Source, run: pb.Run, group_id: str) -> Group:
    found = list(events(source, pb.ListEventsRequest(run_id=run.id, group_id=group_id)))
    if not found or not found[0].HasField("group_submitted"):
        raise NotFound(f"The run has no group {group_id!r:.140}, or it has been pruned.")
    submitted, ends = found[0].group_submitted, _scorings(run, found[1:])
    return Group(group_id, submitted.task, submitted.size, summary_of(ends[-1]) if ends else None)


def read_attempts(source: Source, run: pb.Run, episode_id: str) -> list[Attempt]:
    """In order, and at least one."""
    kinds = ("attempt_started", *TRACE_KINDS, *_ENDINGS)
    wanted = pb.ListEventsRequest(run_id=run.id, episode_id=episode_id, kinds=kinds)
    by_attempt: dict[int, list[pb.Event]] = {}
    for event in events(source, wanted):
        by_attempt.setdefault(event.attempt, []).append(event)
    attempts = [_attempt(run, number, its) for number, its in by_attempt.items()]
    return attempts or [Attempt(0, "queued", pb.EpisodeEnded(), [])]


def _attempt(run: pb.Run, number: int, its: list[pb.Event]) -> Attempt:
    endings = _scorings(run, [event for event in its if event.WhichOneof("kind") in _ENDINGS])
    earlier: list[pb.EpisodeEnded] = []
    if not endings:
        status, ended = "running", pb.EpisodeEnded()
    elif endings[-1].HasField("attempt_abandoned"):
        failure = endings[-1].attempt_abandoned.failure
        status, ended = "abandoned", pb.EpisodeEnded(failure=failure)
    else:
        *earlier, ended = map(ending_of, endings)
        status = short_name(pb.Status, ended.status)
    fill_traces(ended, (event for event in its if event.WhichOneof("kind") in TRACE_KINDS))
    return Attempt(number, status, ended, earlier)


def _scorings(run: pb.Run, ends: list[pb.Event]) -> list[pb.Event]:
    """The first, and that of each rescoring that was completed."""
    return list({e.rescoring: e for e in ends if e.rescoring <= run.rescorings}.values())


def shared_start(attempts: list[Attempt]) -> list[pb.Node]:
    """The messages that all of them were given before the model spoke."""
    paths = [final_path(trace) for attempt in attempts for trace in attempt.ended.traces]
    shared = []
    for first, *others in zip(*filter(None, paths), strict=False):
        if first.sampled or first.replayed or any(n.message != first.message for n in others):
            break
        shared.append(first)
    return shared
