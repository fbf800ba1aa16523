"""Answers one agent's model calls, and keeps the trace that they make."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator import routing
from rollmesh.coordinator.caller import Caller, Turn
from rollmesh.coordinator.dialects.base import Json, Relay
from rollmesh.coordinator.engines.base import ContextOverflow
from rollmesh.coordinator.graph import Graph, History, Prompt, without_tokens
from rollmesh.coordinator.ledger import Episode, Ledger
from rollmesh.coordinator.limits import LimitReached, Stopped
from rollmesh.coordinator.pairing import check_images
from rollmesh.coordinator.replayer import Replayer
from rollmesh.coordinator.seat import Seat
from rollmesh.core.errors import Failed, InputError
from rollmesh.core.messages import has_reply
from rollmesh.core.settings import check_ranges

_BYTES_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1000


@dataclass
class Answered:
    reply: pb.ModelReply
    body: Json | None = None
    """The provider's own response, if the request was relayed and the reply is as it came."""


class Tracer:
    def __init__(
        self, ledger: Ledger, seat: Seat, episode: Episode, limits: pb.Limits, trace: pb.Trace
    ) -> None:
        self.trace = trace
        """Everything but the nodes and calls; see `whole`."""
        self.record = functools.partial(ledger.record, episode, trace_id=trace.id)
        self._model = model = seat.model
        self.graph = Graph()
        self.calls: list[pb.ModelCall] = []
        self.model_name, self.dialect = model.settings.name, model.engine.dialect
        self.engine_id, self.has_tokens = model.settings.engine, model.engine.has_tokens
        self._caller = Caller(ledger, seat, episode, limits, self.trace)
        self._replayer = Replayer(model, limits, self.trace)
        self.has_policy_spoken: Callable[[], bool] = bool
        """In another trace, and so perhaps in this one's first prompt."""
        self._cut_off_by: dict[int, str] = {}
        self._told = (0, 0, 0)  # nodes, calls and interventions

    @property
    def cut_off_by(self) -> str:
        """The limit that ended the final reply, if one did."""
        return self._cut_off_by.get(self.trace.final_node or len(self.graph.vertices), "")

    def whole(self) -> pb.Trace:
        trace = pb.Trace(nodes=[vertex.node for vertex in self.graph.vertices], calls=self.calls)
        trace.MergeFrom(self.trace)
        return trace

    def news(self) -> pb.Trace:
        """What it has gained since this was last called."""
        (nodes, calls, interventions), trace = self._told, self.trace
        self._told = len(self.graph.vertices), len(self.calls), len(trace.interventions)
        return pb.Trace(
            nodes=[vertex.node for vertex in self.graph.vertices[nodes:]],
            calls=self.calls[calls:],
            interventions=trace.interventions[interventions:],
            usage=trace.usage,
            final_node=trace.final_node,
        )

    def resolve(self, request: pb.ModelRequest) -> History:
        tools = request.tools.tools if request.HasField("tools") else None
        return self.graph.resolve(request.after, request.messages, tools)

    def history_to(self, reply: int) -> list[pb.Message]:
        return self.graph.resolve(reply, (), None).messages

    async def answer(self, request: pb.ModelRequest, relay: Relay | None = None) -> Answered:
        """May raise Stopped or Failed. After an InputError, the trace is as it was."""
        check_ranges(request.sampling, "sampling.")
        history = self.resolve(request)
        prompt = await self._plan(history)
        try:
            if request.HasField("recorded"):
                turn = await self._replayer.replay(prompt, history, request.recorded)
            else:
                turn = await self._caller.call(prompt, request.sampling, relay)
        except (Stopped, ContextOverflow) as cause:
            stop = cause if isinstance(cause, Stopped) else LimitReached("context_limit")
            if (
                str(stop) == "context_limit"
                and self._is_first(history)
                and not self.has_policy_spoken()
            ):
                raise _no_room(cause, prompt) from None
            self.trace.unanswered.extend(history.new)
            raise stop from None
        return self._commit(prompt, turn)

    async def count_tokens(self, request: pb.ModelRequest) -> int:
        """Exact on a token engine, but for new images, and otherwise an estimate."""
        history = self.resolve(request)
        if self._model.renderer:
            return (await self._plan(history)).length
        size = sum(each.ByteSize() for each in (*history.messages, *history.tools))
        images = [image for message in history.messages for image in message.images]
        size -= sum(image.ByteSize() for image in images)
        return size // _BYTES_PER_TOKEN + len(images) * _TOKENS_PER_IMAGE + 1

    async def context(self) -> int:
        return await self._caller.context()

    def sees_images(self, role: str) -> bool:
        try:
            check_images(self._model.engine, self._model.renderer, role)
        except InputError:
            return False
        return True

    def _is_first(self, history: History) -> bool:
        """A request for a title may have come before it, which is the same for any policy."""
        opens = history.tools and not has_reply(history.messages)
        return not self.calls or (bool(opens) and not self.graph.has_tools)

    async def _plan(self, history: History) -> Prompt:
        renderer = self._model.renderer
        if renderer is None:
            return self.graph.plan(history, without_tokens(history))
        messages, tools, replies = history.messages, history.tools, history.replies
        for role in {message.role for message in history.new if message.images}:
            check_images(self._model.engine, renderer, role)
        if renderer.is_quick(messages, replies):
            return self.graph.plan(history, renderer.render(messages, tools, replies))
        rendering = await asyncio.to_thread(renderer.render, messages, tools, replies)
        return self.graph.plan(history, rendering)

    def _commit(self, prompt: Prompt, turn: Turn) -> Answered:
        first_row, call = routing.first_missing_row(prompt), turn.call
        for node in self.graph.commit(prompt, turn.node):
            self.record(node=node)
            for rows in routing.share_out(
                turn.experts, first_row, self.graph.vertices[node.id - 1]
            ):
                self.record(routed_experts=rows)
        call.node = turn.node.id
        self.record(call=call)
        self.calls.append(call)
        self._cut_off_by[call.node] = turn.cut_off_by
        usage = self.trace.usage
        usage.calls += 1
        usage.prompt_tokens += call.usage.prompt_tokens
        usage.completion_tokens += call.usage.completion_tokens
        reply = pb.ModelReply(
            node=call.node,
            message=turn.node.message,
            finish_reason=call.finish_reason,
            usage=call.usage,
        )
        return Answered(reply, turn.body)


def _no_room(limit: Exception, prompt: Prompt) -> Failed:
    """The policy has done nothing yet, so a score here would blame it for the settings."""
    why = limit if isinstance(limit, ContextOverflow) else f"It has {prompt.length} tokens."
    message = f"The first prompt, with room for its reply, does not fit in the context. {why}"
    return Failed(pb.FAILURE_KIND_MODEL_REFUSED, message)
