"""What is kept in memory about a run: a row for each episode, and what searches have found."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from typing import ClassVar, NamedTuple

from rollmesh import v1 as pb
from rollmesh.core.errors import cause_of
from rollmesh.core.groups import ending_of, summary_of
from rollmesh.core.seats import USUAL_SEAT
from rollmesh.core.settings import short_name
from rollmesh.viewer.sources import Source, events

PHASES = tuple(field.name for field in pb.Timing.DESCRIPTOR.fields)
_PREVIEW_CHARS = 160


class Task(NamedTuple):
    key: str
    mix_name: str
    preview: str


class Cause(NamedTuple):
    number: int
    failure: pb.Failure
    """The first of those that share it."""


class Row(NamedTuple):
    id: str
    group_id: str
    task: Task
    status: str
    seq: int
    """That of its start, so that rows keep their places as they end."""
    reward: float | None = None
    advantage: float | None = None
    version: int | None = None
    stop_reason: str = ""
    cause: Cause | None = None
    calls: int | None = None
    tokens: int | None = None
    seconds: float | None = None
    phases: tuple[float, ...] = ()
    score_names: tuple[str, ...] = ()
    score_values: tuple[float, ...] = ()


class Follower:
    """Reads a log a little at a time, so that no page waits long for a large run."""

    kinds: ClassVar[tuple[str, ...]]

    def __init__(self) -> None:
        self.seq = 0

    def catch_up(self, source: Source, run: pb.Run, deadline: float = math.inf) -> None:
        if self.seq >= run.last_seq:
            return
        wanted = pb.ListEventsRequest(run_id=run.id, after=self.seq, kinds=self.kinds)
        with closing(events(source, wanted)) as new:
            for event in new:
                if event.seq > run.last_seq:
                    break
                if event.rescoring <= run.rescorings:
                    self.add(event)
                self.seq = event.seq
                if time.monotonic() > deadline:
                    return
        self.seq = run.last_seq

    def add(self, event: pb.Event) -> None:
        raise NotImplementedError


class Index(Follower):
    kinds = (
        *("group_submitted", "attempt_started", "episode_ended", "episode_rescored"),
        *("group_ended", "group_rescored", "notice"),
    )

    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[str, Row] = {}
        self.notice = ""
        """Until an episode is scored, which shows that what it said has passed."""
        self._tasks: dict[str, Task] = {}
        self._causes: dict[tuple[int, int, str], Cause] = {}
        self._score_names: dict[tuple[str, ...], tuple[str, ...]] = {}

    def add(self, event: pb.Event) -> None:
        match event.WhichOneof("kind"):
            case "notice":
                self.notice = event.notice
            case "group_submitted":
                task = event.group_submitted.task
                self._tasks[event.group_id] = Task(task.key, task.mix_name, _preview(task))
            case _ if event.group_id not in self._tasks:
                pass  # what is left of a pruned group's rescoring
            case "attempt_started":
                self.rows[event.episode_id] = self._row(event)
            case "episode_ended" | "episode_rescored":
                self.rows[event.episode_id] = self._ended(self._row(event), ending_of(event))
            case "group_ended" | "group_rescored":
                for result in summary_of(event).episodes:
                    known = [t.advantage for t in result.traces if t.HasField("advantage")]
                    if len(known) == 1 and (row := self.rows.get(result.episode_id)):
                        self.rows[row.id] = row._replace(advantage=known[0])

    def _row(self, event: pb.Event) -> Row:
        return self.rows.get(event.episode_id) or Row(
            event.episode_id, event.group_id, self._tasks[event.group_id], "running", event.seq
        )

    def _ended(self, row: Row, ended: pb.EpisodeEnded) -> Row:
        is_scored, traces, timing = ended.status == pb.STATUS_SCORED, ended.traces, ended.timing
        if is_scored:
            self.notice = ""
        scores = dict(_scores(ended)) if is_scored else {}
        phases = tuple(getattr(timing, phase) for phase in PHASES)
        return row._replace(
            status=short_name(pb.Status, ended.status),
            reward=ended.reward if is_scored else None,
            advantage=None,
            version=ended.policy_version if ended.HasField("policy_version") else None,
            stop_reason=sys.intern(traces[0].stop_reason) if is_scored and traces else "",
            cause=self._cause(ended.failure) if ended.status == pb.STATUS_FAILED else None,
            calls=sum(trace.usage.calls for trace in traces),
            tokens=sum(trace.usage.completion_tokens for trace in traces),
            seconds=sum(phases) - timing.queued,
            phases=phases if ended.status != pb.STATUS_CANCELLED else (),
            score_names=self._score_names.setdefault(tuple(scores), tuple(scores)),
            score_values=tuple(scores.values()),
        )

    def _cause(self, failure: pb.Failure) -> Cause:
        return self._causes.setdefault(cause_of(failure), Cause(len(self._causes) + 1, failure))


class Search(Follower):
    """Finds a text, in any letter case, in tasks' fields, messages and failures."""

    kinds = ("group_submitted", "node", "episode_ended")

    def __init__(self, text: str) -> None:
        super().__init__()
        self._text = text.casefold()
        self._found: set[str] = set()
        self._found_groups: set[str] = set()

    def add(self, event: pb.Event) -> None:
        if event.HasField("node"):
            message = event.node.message
            calls = (f"{call.name} {call.arguments}" for call in message.tool_calls)
            if self._is_in(message.content, message.reasoning, *calls):
                self._found.add(event.episode_id)
        elif event.HasField("group_submitted"):
            if self._is_in(event.group_submitted.task.key, event.group_submitted.task.data_json):
                self._found_groups.add(event.group_id)
        elif self._is_in(event.episode_ended.failure.message):
            self._found.add(event.episode_id)

    def has(self, row: Row) -> bool:
        return (
            row.id in self._found
            or row.group_id in self._found_groups
            or self._text in row.id.casefold()
        )

    def _is_in(self, *texts: str) -> bool:
        return self._text in "\n".join(texts).casefold()


def _preview(task: pb.Task) -> str:
    asked = [message.content for message in task.prompt if message.role == "user"]
    return " ".join((asked[-1] if asked else task.data_json)[:_PREVIEW_CHARS].split())


def _scores(ended: pb.EpisodeEnded) -> Iterator[tuple[str, float]]:
    for trace in ended.traces:
        seat = "" if trace.seat == USUAL_SEAT else f"{trace.seat}."
        yield from ((seat + s.name, s.value) for s in trace.scores if s.HasField("value"))
