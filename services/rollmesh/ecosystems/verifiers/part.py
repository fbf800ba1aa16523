"""The task that one of our agents is given in the place of one of theirs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import pydantic
import verifiers.v1 as vf
from verifiers.v1 import graph
from verifiers.v1.dialects.chat import message_to_wire

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.messages import message_from_dict
from rollmesh.ecosystems.verifiers import mirror
from rollmesh.ecosystems.verifiers.stage import RUNS_MODEL, Stage, current
from rollmesh.taskset.intercepts import StopAs


class Part(rm.Task):
    """Its setup and scoring are theirs, and happen around it."""

    verifiers_task: str
    """The class, and below the key, of the task that it stands for."""
    verifiers_key: str


@dataclass
class Watch:
    stage: Stage
    session: Any
    """Their object that runs a rollout's interceptors and stops."""
    mirror: mirror.Mirror
    tools: list[Any]
    max_turns: int | None
    denials: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def running(self) -> Iterator[None]:
        current.set(self.stage)  # each hook is a job of its own
        try:
            yield
        except Exception as error:
            raise self.stage.fail(error) from None


class WatchedPart(Part):
    """For a task with interceptors or stops, which cost a call to its worker at each turn."""

    _watch: Watch = pydantic.PrivateAttr()

    def watched_by(self, watch: Watch) -> "WatchedPart":
        pydantic.BaseModel.__setattr__(self, "_watch", watch)
        return self

    @rm.intercept(priority=1)
    async def verifiers_request(self, request: rm.Request, trace: rm.Trace) -> None:
        watch, session, theirs = self._watch, self._watch.session, self._watch.session.trace
        watch.mirror.catch_up(trace)
        with watch.running():
            if await session.refused():
                return
            before = [watch.mirror.message(trace, each) for each in request.messages]
            asked = vf.Request(messages=before, tools=theirs.tools or watch.tools or None)
            after, records, stop = await session.rewrite_request(asked)
        theirs.request_rewrites.extend(records)
        for ours, old, new in zip(request.messages, before, after.messages, strict=True):
            if old.content != new.content:
                _set_content(ours, new)
        if stop:
            graph.prepare_turn(theirs, after.messages, after.tools).commit_prompt()
            theirs.stop(stop)

    @rm.stop
    async def verifiers_request_stop(self, request: rm.Request) -> bool:
        theirs = self._watch.session.trace
        if theirs.stop_condition and theirs.num_turns == self._watch.max_turns:
            theirs.stop("max_turns", override=True)  # they look at limits first, and we last
        return self._stop()

    @rm.intercept(priority=1)
    async def verifiers_response(self, response: rm.Response, trace: rm.Trace) -> str | None:
        watch, session, theirs = self._watch, self._watch.session, self._watch.session.trace
        calls = (c for c in reversed(trace.calls))
        call = next(c for c in calls if trace.nodes[c.node - 1].message == response.message)
        given = vf.Response(
            id=f"{theirs.id}-{call.node}",
            created=0,
            model=RUNS_MODEL,
            message=watch.mirror.message(trace, response.message),
            finish_reason=mirror.finish_reason(trace, call),
            usage=mirror.usage(call),
        )
        with watch.running():
            after, records, stop = await session.rewrite_response(given)
            watch.mirror.catch_up(trace, {call.node: after.message} if records else None)
            theirs.response_rewrites.extend(records)
            if stop := stop or await session.gate_tool_calls(watch.mirror.places[call.node]):
                theirs.stop(stop)
            else:
                await self._note_denials(after.message.tool_calls or ())
        return (after.message.content or "") if records else None

    @rm.stop
    async def verifiers_response_stop(self, response: rm.Response) -> bool:
        return self._stop()

    @rm.intercept
    async def verifiers_tool_call(self, call: rm.ToolCall) -> str | None:
        return self._watch.denials.pop(call.id, None)

    async def _note_denials(self, calls: Any) -> None:
        session = self._watch.session
        for call in calls if session.request_interceptors else ():
            arguments = call.arguments
            with suppress(ValueError):
                arguments = json.loads(arguments)
            verdict = await session.decide_tool(call.id, call.name, arguments)
            if verdict["action"] == "deny":
                self._watch.denials[call.id] = message_from_dict(verdict["message"]).content

    def _stop(self) -> bool:
        if reason := self._watch.session.trace.stop_condition:
            raise StopAs(reason)
        return False


def _set_content(ours: pb.Message, theirs: Any) -> None:
    rewritten = message_from_dict(message_to_wire(theirs))
    del ours.images[:]
    ours.content = rewritten.content
    ours.images.extend(rewritten.images)
