"""NeMo Gym's Gymnasium style, in which a whole reply is one step, tool calls and all."""

from typing import Any

import pydantic

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.messages import arguments_object
from rollmesh.core.trace import final_node
from rollmesh.ecosystems.nemo_gym.responses import write_response
from rollmesh.ecosystems.nemo_gym.session import Session
from rollmesh.ecosystems.servers.connection import Refused
from rollmesh.ecosystems.servers.task import Episode


class Reset(pydantic.BaseModel):
    observation: str | None = None


class _Output(pydantic.BaseModel):
    call_id: str
    output: str


class _Info(pydantic.BaseModel):
    tool_outputs: list[_Output] = []


class _Step(pydantic.BaseModel):
    observation: str | None = None
    reward: pydantic.FiniteFloat
    terminated: bool = False
    truncated: bool = False
    info: _Info = _Info()


class Gymnasium:
    _talk: "rm.Talk"

    def __init__(self, session: Session, episode: Episode, row: dict[str, Any]) -> None:
        self._session, self._episode, self._row = session, episode, row
        self._stepped = 0
        """The node of the last reply that the server was sent."""
        self._unclaimed: list[tuple[pb.ToolCall, str]] = []
        """That reply's calls and their results, until the agent runs them."""
        self._observation = ""

    async def play(self, talk: "rm.Talk") -> rm.Trace:
        async with talk as self._talk:
            said = None
            while not self._episode.is_over:
                await talk.say(said)
                if not self._episode.is_over:
                    await self._step(talk.trace.nodes[final_node(talk.trace.proto) - 1])
                    said = self._observation
        return talk.trace

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        """The first of a reply's calls makes the step for them all."""
        trace = self._talk.trace

        def is_this(call: pb.ToolCall) -> bool:
            return trace.in_own_name(call).name == name and arguments_object(call) == arguments

        replies = (node for node in reversed(trace.nodes) if node.sampled or node.replayed)
        reply = next((node for node in replies if any(map(is_this, node.message.tool_calls))), None)
        if reply:
            await self._step(reply)
        for position, (call, output) in enumerate(self._unclaimed):
            if is_this(call):
                del self._unclaimed[position]
                # No user's message can come among results, so the first brings the observation.
                observation, self._observation = self._observation, ""
                return "\n\n".join(filter(None, (output, observation)))
        raise Refused("Error: each call runs once, and only as the model wrote it.")

    async def _step(self, reply: pb.Node) -> None:
        if reply.id <= self._stepped:
            return
        self._stepped, outputs = reply.id, {}
        response = write_response(self._row, self._talk.trace, [reply.message])
        answer = await self._session.post("/step", self._row | {"response": response})
        try:
            if answer.status == 500:
                raise self._episode.exception(answer.text)
            step = self._session.read(_Step, answer)
        except Refused as refusal:
            self._observation = str(refusal)
        else:
            self._episode.take(step.reward, is_last=step.terminated or step.truncated)
            self._observation = step.observation or ""
            outputs = {each.call_id: each.output for each in step.info.tool_outputs}
        self._unclaimed = [(call, outputs.get(call.id, "")) for call in reply.message.tool_calls]
