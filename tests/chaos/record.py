"""All that a storm leaves to be checked."""

import statistics
from collections import Counter
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.core.settings import short_name
from rollmesh_client import Group
from tests.chaos.model import Logged
from tests.chaos.workload import Case


@dataclass
class RunRecord:
    id: str
    cases: dict[str, Case]
    """By the id of the group, or in a run that feeds itself, by the key of the task."""
    events: list[pb.Event]
    """As the trainer read them in the storm, and `stored` as they were read after it."""
    stored: list[pb.Event]
    groups: list[Group]

    def name_of(self, group):
        return group.task_key if group.task_key in self.cases else group.id


@dataclass
class Record:
    seed: int
    episodes: int
    seconds: float
    runs: dict[str, RunRecord]
    log: dict[str, list[Logged]]
    faults: Counter[str]
    in_flight: list[int]
    """The unfinished episodes at each volley."""
    disk: str
    left: list[str]
    said: list[str]

    def all(self, kind):
        events = (event for run in self.runs.values() for event in run.events)
        return [getattr(event, kind) for event in events if event.HasField(kind)]

    def summary(self):
        ended = self.all("episode_ended")
        samples = [s for run in self.runs.values() for group in run.groups for s in group.samples]
        by_run = {name: sum(len(g.episodes) for g in run.groups) for name, run in self.runs.items()}
        rows = {
            "seed": self.seed,
            "seconds": round(self.seconds),
            "episodes": f"{len(ended)}: {_tally(by_run)}",
            "endings": _tally(short_name(pb.Status, each.status) for each in ended),
            "stop reasons": _tally(each.stop_reason for each in samples),
            "failures": _tally(_cause(each.failure) for each in ended if each.failure.kind),
            "attempts lost": _tally(_cause(each.failure) for each in self.all("attempt_abandoned")),
            "calls tried again": sum(call.retries for call in self.all("call")),
            "faults": f"{self.faults.total()}: {_tally(dict(sorted(self.faults.items())))}",
            "unfinished at a fault": f"{min(self.in_flight)} or more, "
            f"median {statistics.median(self.in_flight):g}",
            "disk": self.disk,
            "samples compared": len(samples),
            "tokens compared": sum(len(each.token_ids) for each in samples),
            "left behind": len(self.left),
        }
        return "\n".join(f"{name:<23}{value}" for name, value in rows.items())


def _cause(failure):
    return f"{short_name(pb.FailureKind, failure.kind)} in {short_name(pb.Phase, failure.phase)}"


def _tally(items):
    return "; ".join(f"{name} {count}" for name, count in Counter(items).most_common()) or "none"
