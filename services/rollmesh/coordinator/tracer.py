"""Answers one agent's model calls, and keeps the trace that they make."""

import asyncio
import functools
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator import routing
from rollmesh.coordinator.dialects.base import Json, Relay
from rollmesh.coordinator.endpoints import Session
from rollmesh.coordinator.engines.base import ContextOverflow, Reply, Request
from rollmesh.coordinator.engines.replay import ReplayEngine
from rollmesh.coordinator.graph import (
    Graph,
    History,
    Prompt,
    replayed_node,
    sampled_node,
    without_tokens,
)
from rollmesh.coordinator.images import has_stray_image_token
from rollmesh.coordinator.ledger import Episode, Ledger
from rollmesh.coordinator.limits import Allowance, LimitReached, Stopped, allowance
from rollmesh.coordinator.model import Answer, Model
from rollmesh.coordinator.pairing import check_images
from rollmesh.coordinator.replies import MAX_SEED, shorten
from rollmesh.core.errors import Failed, InputError
from rollmesh.core.messages import has_reply
from rollmesh.core.sampling import with_defaults
from rollmesh.core.settings import check_ranges

_BYTES_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1000


@dataclass
class Answered:
    reply: pb.ModelReply
    body: Json | None = None
    """The provider's own response, if the request was relayed and the reply is as it came."""


class Tracer:
    def __init__(self, ledger: Ledger, model: Model, episode: Episode, limits: pb.Limits) -> None:
        self.trace = pb.Trace(id=1, seat="agent")
        """Everything but the nodes and calls; see `whole`."""
        self._ledger, self._model, self._episode, self._limits = ledger, model, episode, limits
        self.graph = Graph()
        self.calls: list[pb.ModelCall] = []
        self.model_name, self.dialect = ledger.run.config.model.name, model.engine.dialect
        self.has_tokens = model.engine.has_tokens
        self._session = Session(versions=episode.versions)
        self._wants_experts = ledger.run.config.model.routed_experts
        self._turns = 0
        self._cut_off_by: dict[int, str] = {}

    @property
    def cut_off_by(self) -> str:
        """The limit that ended the final reply, if one did."""
        return self._cut_off_by.get(self.trace.final_node or len(self.graph.vertices), "")

    def whole(self) -> pb.Trace:
        trace = pb.Trace(nodes=[vertex.node for vertex in self.graph.vertices], calls=self.calls)
        trace.MergeFrom(self.trace)
        return trace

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
                return await self._replay(prompt, history, request.recorded)
            return await self._call(prompt, request.sampling, relay)
        except (Stopped, ContextOverflow) as cause:
            stop = cause if isinstance(cause, Stopped) else LimitReached("context_limit")
            if str(stop) == "context_limit" and self._is_first(history):
                raise _no_room(cause, prompt) from None
            self.trace.unanswered.extend(history.new)
            raise stop from None

    async def count_tokens(self, request: pb.ModelRequest) -> int:
        """Exact on a token engine, and otherwise an estimate."""
        history = self.resolve(request)
        if self._model.renderer:
            return (await self._plan(history)).length
        size = sum(each.ByteSize() for each in (*history.messages, *history.tools))
        images = [image for message in history.messages for image in message.images]
        size -= sum(image.ByteSize() for image in images)
        return size // _BYTES_PER_TOKEN + len(images) * _TOKENS_PER_IMAGE + 1

    async def context(self) -> int:
        """The tokens that a prompt and its reply may have. 0 if that is not known."""
        bounds = (
            self._limits.context,
            await self._model.context_length(self._limits),
        )
        return min(filter(None, bounds), default=0)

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

    async def _call(self, prompt: Prompt, wishes: pb.Sampling, relay: Relay | None) -> Answered:
        began = time.monotonic()
        self._turns += 1
        if self._turns > self._limits.turns:
            raise LimitReached("turn_limit")
        renderer, run, episode = self._model.renderer, self._ledger.run, self._episode
        has_images = bool(renderer and renderer.image_ids and prompt.images)
        if renderer and has_images and has_stray_image_token(prompt, renderer.image_ids):
            raise Stopped("image_token")
        seed = self._seed()
        sampling, allowed = await self._sampling(prompt, wishes)
        request = Request(
            prompt,
            sampling,
            seed,
            session=f"{run.id}/{episode.id}/{episode.attempt}",
            stop_ids=renderer.stop_ids if renderer else (),
            relay=relay,
            experts_from=routing.first_missing_row(prompt) if self._wants_experts else None,
        )
        await self._ledger.log.room()
        answer = await self._model.complete(request, self._limits, self._session)
        if has_images:  # only now is it known how much room they take
            _, allowed = await self._sampling(prompt, wishes)
            if allowed and allowed.tokens < len(answer.reply.ids):
                shorten(answer.reply, allowed.tokens)
        call = self._commit(request, answer, time.monotonic() - began)
        self._cut_off_by[call.node] = _cut_off_by(answer.reply, allowed)
        message = self.graph.vertices[call.node - 1].node.message
        return Answered(_reply(call, message), answer.reply.body)

    def _commit(self, request: Request, answer: Answer, seconds: float) -> pb.ModelCall:
        reply, prompt = answer.reply, request.prompt
        reply.usage.calls = 1
        nodes = self.graph.commit(prompt, self._node(prompt, reply, request.seed))
        call = pb.ModelCall(
            node=nodes[-1].id,
            sampling=request.sampling,
            seed=request.seed,
            finish_reason=reply.finish_reason,
            logprob_kind=reply.logprob_kind,
            versions=reply.versions,
            usage=reply.usage,
            seconds=seconds,
            retries=answer.retries,
        )
        self._record(nodes, call, reply.experts, request.experts_from or 0)
        return call

    async def _replay(self, prompt: Prompt, history: History, recorded: pb.Message) -> Answered:
        """A limit falls between replies, since part of one would teach a model to break off."""
        if not isinstance(self._model.engine, ReplayEngine) or recorded.role != "assistant":
            raise InputError("Only an assistant's message can be replayed, with --engine replay.")
        if len(self.calls) >= self._limits.turns:
            raise LimitReached("turn_limit")
        ids = await self._write(prompt, history, recorded)
        if self.trace.usage.completion_tokens + len(ids) > self._limits.tokens:
            raise LimitReached("token_limit")
        if 0 < self._limits.context < (length := prompt.length + len(ids)):
            raise ContextOverflow(f"With the recorded reply, it has {length} tokens.")
        nodes = self.graph.commit(prompt, replayed_node(prompt, recorded, ids))
        usage = pb.Usage(prompt_tokens=prompt.length, completion_tokens=len(ids), calls=1)
        call = pb.ModelCall(node=nodes[-1].id, finish_reason=pb.FINISH_REASON_STOP, usage=usage)
        self._record(nodes, call)
        return Answered(_reply(call, recorded))

    async def _write(self, prompt: Prompt, history: History, reply: pb.Message) -> Sequence[int]:
        renderer, messages = self._model.renderer, history.messages
        if renderer is None:
            return ()
        arguments = (reply, messages, history.tools, prompt.rendering.note)
        if renderer.is_quick([*messages, reply], history.replies):
            return renderer.write(*arguments)
        return await asyncio.to_thread(renderer.write, *arguments)

    async def _sampling(
        self, prompt: Prompt, wishes: pb.Sampling
    ) -> tuple[pb.Sampling, Allowance | None]:
        has_tokens, limits = self.has_tokens, self._limits
        sampling = pb.Sampling()
        sampling.MergeFrom(with_defaults(wishes) if has_tokens else wishes)
        sampling.MergeFrom(self._ledger.run.config.sampling)
        room = None
        if has_tokens:
            sampling.ClearField("reasoning_effort")
            room = context - prompt.length if (context := await self.context()) else None
        budget = limits.tokens - self.trace.usage.completion_tokens
        if allowed := allowance(sampling, budget, room, has_tokens=has_tokens):
            sampling.max_tokens = allowed.tokens
        return sampling, allowed

    def _seed(self) -> int:
        episode = self._episode
        parts = (
            self._ledger.run.config.seed,
            episode.id,
            episode.attempt,
            self.trace.id,
            self._turns,
        )
        return (
            int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) % MAX_SEED
        )

    def _node(self, prompt: Prompt, reply: Reply, seed: int) -> pb.Node:
        renderer, closed = self._model.renderer, False
        message = reply.message or pb.Message(role="assistant")
        if renderer:
            message = renderer.parse(reply.ids, prompt.tools, prompt.rendering.note)
            closed = reply.ids[-1] in renderer.stop_ids
        for index, call in enumerate(message.tool_calls):
            # Nine letters and digits, the only kind of id that every template accepts.
            call.id = call.id or hashlib.blake2b(f"{seed}/{index}".encode()).hexdigest()[:9]
        return sampled_node(prompt, message, reply.ids, reply.logprobs, reply.kept, closed=closed)

    def _record(
        self,
        nodes: Sequence[pb.Node],
        call: pb.ModelCall,
        experts: Sequence[pb.Tensor] = (),
        first_row: int = 0,
    ) -> None:
        record = functools.partial(self._ledger.record, self._episode, trace_id=self.trace.id)
        for node in nodes:
            record(node=node)
            for rows in routing.share_out(experts, first_row, self.graph.vertices[node.id - 1]):
                record(routing=rows)
        record(call=call)
        self.calls.append(call)
        usage = self.trace.usage
        usage.calls += 1
        usage.prompt_tokens += call.usage.prompt_tokens
        usage.completion_tokens += call.usage.completion_tokens


def _reply(call: pb.ModelCall, message: pb.Message) -> pb.ModelReply:
    return pb.ModelReply(
        node=call.node, message=message, finish_reason=call.finish_reason, usage=call.usage
    )


def _cut_off_by(reply: Reply, allowed: Allowance | None) -> str:
    if reply.finish_reason != pb.FINISH_REASON_LENGTH:
        return ""
    used_up = allowed and reply.usage.completion_tokens >= allowed.tokens
    return allowed.stop_reason if allowed and used_up else "reply_limit"


def _no_room(limit: Exception, prompt: Prompt) -> Failed:
    """The policy has done nothing yet, so a score here would blame it for the settings."""
    why = limit if isinstance(limit, ContextOverflow) else f"It has {prompt.length} tokens."
    message = f"The first prompt, with room for its reply, does not fit in the context. {why}"
    return Failed(pb.FAILURE_KIND_MODEL_REFUSED, message)
