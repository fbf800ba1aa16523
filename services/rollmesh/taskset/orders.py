"""A `play`'s line to the coordinator, and the agents that it has seated."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from rollmesh import v1 as pb
from rollmesh.core.hooks import Hook
from rollmesh.core.settings import json_object
from rollmesh.core.task import Task
from rollmesh.core.tools import LiveTool
from rollmesh.core.trace import Trace
from rollmesh.workers.worker import Job

TasksetJob = Job[pb.TasksetInput, pb.TasksetOutput]

_ids = itertools.count(1)
sittings: dict[int, "Sitting"] = {}
"""Those of every `play` in this process, where the jobs that run their hooks find them."""


@dataclass
class Sitting:
    """One agent on one task."""

    host: TasksetJob
    task: Task
    hooks: Sequence[Hook]
    tools: Sequence[LiveTool] = ()
    sandbox: int = 0
    """The id of the one that it borrows."""
    id: int = field(default_factory=_ids.__next__)
    trace: Trace = field(default_factory=lambda: Trace(pb.Trace()))
    has_ended: bool = False

    def take(self, report: pb.Report) -> None:
        trace = self.trace
        if report.HasField("news"):
            trace.proto.MergeFrom(report.news)
            trace.proto.final_node = report.news.final_node
        if report.HasField("trace"):
            report.trace.nodes.extend(trace.nodes)
            report.trace.calls.extend(trace.calls)
            trace.proto, self.has_ended = report.trace, True
            trace.info |= json_object(report.trace.info_json, "info_json")


class Orders:
    def __init__(self, job: TasksetJob) -> None:
        self.job = job
        self.sittings: dict[int, Sitting] = {}
        self._awaited: dict[int, asyncio.Future[pb.Report]] = {}

    def new_id(self) -> int:
        return next(_ids)

    def add(self, sitting: Sitting) -> None:
        self.sittings[sitting.id] = sittings[sitting.id] = sitting

    async def give(self, order: pb.Order) -> pb.Report:
        """The order stands even if its giver is cancelled."""
        with self.job.waiting():
            await self._settle(order.id)
            self.job.send(pb.TasksetOutput(order=order))
            return await asyncio.shield(self._awaited.setdefault(order.id, asyncio.Future()))

    def take(self, report: pb.Report) -> None:
        if sitting := self.sittings.get(report.id):
            sitting.take(report)
        if awaited := self._awaited.pop(report.id, None):
            awaited.set_result(report)

    async def finish(self, sitting: Sitting) -> None:
        """Returns once its trace is scored."""
        with self.job.waiting():
            await self._settle(sitting.id)
        if not sitting.has_ended:
            await self.give(pb.Order(id=sitting.id, end=True))

    def close(self) -> None:
        for id in self.sittings:
            del sittings[id]
        for report in self._awaited.values():
            report.cancel()  # or a `def` function's thread would wait for ever

    async def _settle(self, id: int) -> None:
        while id in self._awaited:
            await asyncio.shield(self._awaited[id])
