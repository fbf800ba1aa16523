"""What a coordinator tells its operator. It reports only events that it has committed."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rollmesh import v1 as pb
from rollmesh.coordinator.store.books import unfinished_episodes
from rollmesh.coordinator.store.rows import KINDS, Row
from rollmesh.core.settings import short_name
from rollmesh.rpc.metrics import SHORT_BUCKETS

logger = logging.getLogger(__name__)

_STATUSES = ("scored", "failed", "cancelled")
_REPORTED = {KINDS["call"], KINDS["attempt_abandoned"], KINDS["episode_ended"]}
_LONG_BUCKETS = (0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)

RUNNING = Gauge("rollmesh_episodes_running", "Episodes that it is playing.")
WAITING = Gauge("rollmesh_waiting_for_room", "Its work that no replica has room for.", ["service"])
COMMITS = Histogram("rollmesh_commit_seconds", "Its commits to the store.", buckets=SHORT_BUCKETS)
_EPISODES = Counter("rollmesh_episodes", "Episodes that it has ended.", ["status"])
_FAILURES = Counter("rollmesh_failed_attempts", "Whether or not another followed.", ["kind"])
_CALLS = Counter("rollmesh_model_calls", "Agents' calls that were answered.")
_TOKENS = Counter("rollmesh_tokens", "The tokens of those calls.", ["kind"])
_PHASES = Histogram("rollmesh_phase_seconds", "Of last attempts.", ["phase"], buckets=_LONG_BUCKETS)
_PROMPT, _COMPLETION = _TOKENS.labels("prompt"), _TOKENS.labels("completion")
_BY_STATUS = {status: _EPISODES.labels(status) for status in _STATUSES}
_BY_PHASE = {field.name: _PHASES.labels(field.name) for field in pb.Timing.DESCRIPTOR.fields}


class RunCounts(Collector):
    """These come from the store, so they outlast a coordinator and are the same on each."""

    def __init__(self, runs: Callable[[], Iterable[pb.Run]]) -> None:
        self._runs = runs

    def collect(self) -> Iterator[GaugeMetricFamily]:
        about = "A run's episodes, on all coordinators."
        family = GaugeMetricFamily("rollmesh_run_episodes", about, labels=["run", "status"])
        for run in self._runs():
            family.add_metric([run.id, "unfinished"], unfinished_episodes(run))
            for status in _STATUSES:
                family.add_metric([run.id, status], getattr(run.counts, status))
        yield family


def report(run_id: str, rows: Iterable[Row]) -> None:
    for event in (pb.Event.FromString(row.event) for row in rows if row.kind in _REPORTED):
        if event.HasField("call"):
            _CALLS.inc()
            _PROMPT.inc(event.call.usage.prompt_tokens)
            _COMPLETION.inc(event.call.usage.completion_tokens)
        elif event.HasField("attempt_abandoned"):
            _report_ending(run_id, event, "abandoned", event.attempt_abandoned.failure)
        else:
            ended = event.episode_ended
            _BY_STATUS[status := short_name(pb.Status, ended.status)].inc()
            for phase, histogram in _BY_PHASE.items() if ended.HasField("timing") else ():
                histogram.observe(getattr(ended.timing, phase))
            _report_ending(run_id, event, status, ended.failure)


def _report_ending(run_id: str, event: pb.Event, status: str, failure: pb.Failure) -> None:
    fields: dict[str, Any] = {"attempt": event.attempt, "status": status}
    if event.episode_ended.HasField("reward"):
        fields["reward"] = event.episode_ended.reward
    if failure.kind:
        fields["kind"] = short_name(pb.FailureKind, failure.kind)
        fields["phase"] = short_name(pb.Phase, failure.phase)
        _FAILURES.labels(fields["kind"]).inc()
    extra = {"owner": f"{run_id}/{event.episode_id}", "fields": fields}
    logger.info("%s", failure.message or f"The episode was {status}.", extra=extra)
