"""Handles the harness service's jobs: each agent is a coroutine."""

import asyncio
import functools
import inspect
import itertools

from rollmesh import v1 as pb
from rollmesh.core import plugins, sources
from rollmesh.core.background import running
from rollmesh.core.errors import InputError, SandboxDied, printable
from rollmesh.harness.agent import Agent, AgentCrashed, Harness
from rollmesh.workers.worker import LOAD_SECONDS, Job, work

HarnessJob = Job[pb.HarnessInput, pb.HarnessOutput]

_loaded: dict[tuple[str, str], type[Harness]] = {}


async def handle(job: HarnessJob, first: pb.HarnessInput) -> None:
    if first.HasField("describe"):
        job.send(pb.HarnessOutput(description=await _describe(job, first.describe)))
    else:
        await _run_agent(job, first.start)


async def _describe(job: HarnessJob, plugin: pb.Plugin) -> pb.HarnessDescription:
    harness = await _load(job, pb.Plugin(id=plugin.id, settings_json=plugin.settings_json))
    description = harness.describe()
    description.harness.id = plugin.id
    description.harness.settings_json = harness.model_dump_json()
    description.harness.source_hash = sources.source_hash(type(harness).__module__)
    return description


async def _run_agent(job: HarnessJob, start: pb.StartAgent) -> None:
    harness = await _load(job, start.harness)
    sandbox = None
    if start.HasField("sandbox"):
        from rollmesh.rpc.sandbox import Sandbox  # only now does a worker need gRPC

        sandbox = Sandbox(start.sandbox)
    coordinator = _Coordinator(job)
    agent, finished = Agent(start, coordinator, sandbox), pb.AgentFinished()
    job.send(pb.HarnessOutput(started=pb.AgentStarted()))
    try:
        async with running(coordinator.route_replies()):
            await harness.run(agent)
        finished = pb.AgentFinished(answer=agent.answer)
    except* SandboxDied:
        finished.sandbox_died = True
    except* AgentCrashed as crashes:
        crash = next(each for each in crashes.exceptions if isinstance(each, AgentCrashed))
        finished.error, finished.stop_reason = printable(str(crash)), crash.stop_reason
    finally:
        if sandbox:
            sandbox.raise_if_lost()
    job.send(pb.HarnessOutput(finished=finished))


async def _load(job: HarnessJob, plugin: pb.Plugin) -> Harness:
    cls = _loaded.get((plugin.id, plugin.source_hash))
    if cls is None:
        load = functools.partial(plugins.load, "harness", plugin.id, Harness)
        cls = await job.run_blocking(f"Loading {plugin.id}", LOAD_SECONDS, load)
        if not inspect.iscoroutinefunction(cls.run) or inspect.isabstract(cls):
            raise InputError(f"{cls.__name__} must define `async def run(self, agent)`.")
        source_hash = sources.source_hash(cls.__module__)
        if plugin.source_hash not in ("", source_hash):
            raise InputError(f"{plugin.id} has changed since the run began. Put it back.")
        _loaded[plugin.id, source_hash] = cls
    sources.activate(cls.__module__)
    return plugins.parse_settings("harness", cls, plugin.settings_json)


class _Coordinator:
    def __init__(self, job: HarnessJob) -> None:
        self._job = job
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[pb.HarnessInput]] = {}

    async def ask_model(self, request: pb.ModelRequest) -> pb.ModelReply:
        request.id = next(self._ids)
        return (await self._exchange(request.id, pb.HarnessOutput(request=request))).reply

    async def call_tool(self, call: pb.ToolCall) -> pb.ToolResult:
        request = pb.ToolRequest(id=next(self._ids), call=call)
        answer = await self._exchange(request.id, pb.HarnessOutput(tool_request=request))
        return answer.tool_reply.result

    async def next_turn(self) -> pb.Message | None:
        request = pb.TurnRequest(id=next(self._ids))
        reply = (
            await self._exchange(request.id, pb.HarnessOutput(turn_request=request))
        ).turn_reply
        return reply.message if reply.HasField("message") else None

    async def route_replies(self) -> None:
        while True:
            item = await self._job.inputs.get()
            id = item.reply.id or item.tool_reply.id or item.turn_reply.id
            if (waiter := self._waiting.pop(id, None)) and not waiter.cancelled():
                waiter.set_result(item)

    def _exchange(self, id: int, item: pb.HarnessOutput) -> asyncio.Future[pb.HarnessInput]:
        self._job.send(item)
        return self._waiting.setdefault(id, asyncio.Future())


if __name__ == "__main__":
    work(pb.HarnessInput, pb.HarnessOutput, handle, blame=pb.FAILURE_KIND_HARNESS)
