"""Taking a reply from a recorded transcript, in place of asking the model."""

import asyncio
from collections.abc import Sequence

from rollmesh import v1 as pb
from rollmesh.coordinator.caller import Turn
from rollmesh.coordinator.engines.base import ContextOverflow
from rollmesh.coordinator.engines.replay import ReplayEngine
from rollmesh.coordinator.graph import History, Prompt, replayed_node
from rollmesh.coordinator.limits import LimitReached
from rollmesh.coordinator.model import Model
from rollmesh.core.errors import InputError


class Replayer:
    def __init__(self, model: Model, limits: pb.Limits, trace: pb.Trace) -> None:
        self._model, self._limits, self._trace = model, limits, trace

    async def replay(self, prompt: Prompt, history: History, recorded: pb.Message) -> Turn:
        """A limit falls between replies, since part of one would teach a model to break off."""
        if not isinstance(self._model.engine, ReplayEngine) or recorded.role != "assistant":
            raise InputError("Only an assistant's message can be replayed, with --engine replay.")
        if self._trace.usage.calls >= self._limits.turns:
            raise LimitReached("turn_limit")
        ids = await self._write(prompt, history, recorded)
        if self._trace.usage.completion_tokens + len(ids) > self._limits.tokens:
            raise LimitReached("token_limit")
        if 0 < self._limits.context < (length := prompt.length + len(ids)):
            raise ContextOverflow(f"With the recorded reply, it has {length} tokens.")
        usage = pb.Usage(prompt_tokens=prompt.length, completion_tokens=len(ids), calls=1)
        call = pb.ModelCall(finish_reason=pb.FINISH_REASON_STOP, usage=usage)
        return Turn(replayed_node(prompt, recorded, ids), call)

    async def _write(self, prompt: Prompt, history: History, reply: pb.Message) -> Sequence[int]:
        renderer, messages = self._model.renderer, history.messages
        if renderer is None:
            return ()
        arguments = (reply, messages, history.tools, prompt.rendering.note)
        if renderer.is_quick([*messages, reply], history.replies):
            return renderer.write(*arguments)
        return await asyncio.to_thread(renderer.write, *arguments)
