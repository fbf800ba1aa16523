"""Asking the model for one reply: with which settings, and what node its answer makes."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.base import Json, Relay
from rollmesh.coordinator.endpoints import Session
from rollmesh.coordinator.engines.base import Reply, Request
from rollmesh.coordinator.graph import Prompt, sampled_node
from rollmesh.coordinator.images import has_stray_image_token
from rollmesh.coordinator.ledger import Episode, Ledger
from rollmesh.coordinator.limits import Allowance, LimitReached, Stopped, allowance
from rollmesh.coordinator.rendering.base import Renderer
from rollmesh.coordinator.replies import MAX_SEED, shorten
from rollmesh.coordinator.routing import first_missing_row
from rollmesh.coordinator.seat import Seat
from rollmesh.core.sampling import with_defaults

QUICK_TOKENS = 512


@dataclass(frozen=True)
class Turn:
    """A reply that is not in the graph yet."""

    node: pb.Node
    call: pb.ModelCall
    cut_off_by: str = ""
    """The limit that ended it, if one did."""
    experts: Sequence[pb.Tensor] = ()
    """From the prompt's first missing row on."""
    body: Json | None = None


class Caller:
    """Makes the calls of one trace."""

    def __init__(
        self, ledger: Ledger, seat: Seat, episode: Episode, limits: pb.Limits, trace: pb.Trace
    ) -> None:
        self._ledger, self._model, self._episode = ledger, seat.model, episode
        self._seat, self._limits, self._trace = seat, limits, trace
        self._session = Session(versions=episode.versions if seat.trainable else [])
        self._turns = 0

    async def context(self) -> int:
        """The tokens that a prompt and its reply may have. 0 if that is not known."""
        bounds = (self._limits.context, await self._model.context_length(self._limits))
        return min(filter(None, bounds), default=0)

    async def call(self, prompt: Prompt, wishes: pb.Sampling, relay: Relay | None) -> Turn:
        began, renderer, episode = time.monotonic(), self._model.renderer, self._episode
        self._turns += 1
        if self._turns > self._limits.turns:
            raise LimitReached("turn_limit")
        if renderer and has_stray_image_token(prompt, renderer.image_ids):
            raise Stopped("image_token")
        seed = self._seed()
        sampling, allowed = await self._sampling(prompt, wishes)
        request = Request(
            prompt,
            sampling,
            seed,
            session=f"{self._ledger.run.id}/{episode.id}/{episode.attempt}",
            stop_ids=renderer.stop_ids if renderer else (),
            relay=relay,
            experts_from=first_missing_row(prompt) if self._model.settings.routed_experts else None,
        )
        await self._ledger.outbox.room()
        answer = await self._model.complete(request, self._limits, self._session)
        reply = answer.reply
        if reply.expansion and allowed:
            allowed = await self._make_room_for_images(prompt, reply, allowed)
        reply.usage.calls = 1
        call = pb.ModelCall(
            sampling=sampling,
            seed=seed,
            finish_reason=reply.finish_reason,
            logprob_kind=reply.logprob_kind,
            versions=reply.versions,
            usage=reply.usage,
            seconds=time.monotonic() - began,
            retries=answer.retries,
        )
        node = await self._node(prompt, reply, seed)
        return Turn(node, call, _cut_off_by(reply, allowed), reply.experts, reply.body)

    async def _sampling(
        self, prompt: Prompt, wishes: pb.Sampling
    ) -> tuple[pb.Sampling, Allowance | None]:
        has_tokens = self._model.engine.has_tokens
        sampling = pb.Sampling()
        sampling.MergeFrom(with_defaults(wishes) if has_tokens else wishes)
        sampling.MergeFrom(self._seat.sampling)
        room = None
        if has_tokens:
            sampling.ClearField("reasoning_effort")
            room = await self._room(prompt)
        budget = self._limits.tokens - self._trace.usage.completion_tokens
        if allowed := allowance(sampling, budget, room, has_tokens=has_tokens):
            sampling.max_tokens = allowed.tokens
        return sampling, allowed

    async def _room(self, prompt: Prompt) -> int | None:
        return context - prompt.length if (context := await self.context()) else None

    async def _make_room_for_images(
        self, prompt: Prompt, reply: Reply, allowed: Allowance
    ) -> Allowance:
        """Only the reply has told how much of the context they take."""
        room = await self._room(prompt)
        if room is None or room > allowed.tokens:
            return allowed
        if room <= 0:
            raise LimitReached("context_limit")
        if room < len(reply.ids):
            shorten(reply, room)
        return Allowance(room, "context_limit")

    def _seed(self) -> int:
        episode, config = self._episode, self._ledger.run.config
        parts = (config.seed, episode.id, episode.attempt, self._trace.id, self._turns)
        digest = hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()
        return int.from_bytes(digest) % MAX_SEED

    async def _node(self, prompt: Prompt, reply: Reply, seed: int) -> pb.Node:
        renderer, closed = self._model.renderer, False
        message = reply.message or pb.Message(role="assistant")
        if renderer:
            message = await parse(renderer, reply.ids, prompt)
            closed = reply.ids[-1] in renderer.stop_ids
        for index, call in enumerate(message.tool_calls):
            # Nine letters and digits, the only kind of id that every template accepts.
            call.id = call.id or hashlib.blake2b(f"{seed}/{index}".encode()).hexdigest()[:9]
        return sampled_node(prompt, message, reply.ids, reply.logprobs, reply.kept, closed=closed)


async def parse(renderer: Renderer, ids: Sequence[int], prompt: Prompt) -> pb.Message:
    """Some families take seconds over a long reply, which must not stop every other episode."""
    if len(ids) <= QUICK_TOKENS:
        return renderer.parse(ids, prompt.tools, prompt.rendering.note)
    return await asyncio.to_thread(renderer.parse, ids, prompt.tools, prompt.rendering.note)


def _cut_off_by(reply: Reply, allowed: Allowance | None) -> str:
    if reply.finish_reason != pb.FINISH_REASON_LENGTH:
        return ""
    used_up = allowed and reply.usage.completion_tokens >= allowed.tokens
    return allowed.stop_reason if allowed and used_up else "reply_limit"
