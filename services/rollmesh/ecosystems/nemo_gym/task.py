"""Playing one NeMo Gym row: with tools and then `/verify`, or as Gymnasium's steps."""

import json
import math
from collections.abc import Awaitable, Callable
from typing import Any

import pydantic

import rollmesh as rm
from rollmesh.core.messages import message_to_dict
from rollmesh.ecosystems.nemo_gym.gymnasium import Gymnasium, Reset
from rollmesh.ecosystems.nemo_gym.responses import read_row, since_the_prompt, write_response
from rollmesh.ecosystems.nemo_gym.session import Session
from rollmesh.ecosystems.servers.connection import Refused
from rollmesh.ecosystems.servers.task import Episode, ServerTask

_NO_SUCH_PATH = '{"detail":"Not Found"}'


class _Verdict(pydantic.BaseModel, extra="allow"):
    reward: pydantic.FiniteFloat


class NemoGymTask(ServerTask):
    row: dict[str, pydantic.JsonValue]
    seed: int = 0
    """For a Gymnasium server's `/reset`, unless the row has its own."""

    async def play(self, agents: "rm.Agents") -> None:
        self.prompt = [message_to_dict(message) for message in read_row(self.row).messages]
        async with Session(self.url, self.api_key_env) as session:
            episode = Episode(self, agents, session)
            seeded = await episode.begin(lambda: session.begin("/seed_session", self.row))
            if seeded.status == 404:
                trace = await self._step_through(agents, session, episode)
            else:
                session.read(object, seeded)
                trace = await self._run_and_verify(agents, session, episode)
            episode.score(trace)

    async def _run_and_verify(
        self, agents: "rm.Agents", session: Session, episode: Episode
    ) -> rm.Trace:
        async def call(name: str, arguments: dict[str, Any]) -> str:
            answer = await session.post(f"/{name}", arguments)
            if answer.status >= 500:
                raise episode.exception(answer.text)
            if answer.status in (401, 405) or answer.text == _NO_SUCH_PATH:
                raise session.rejection(answer)
            if answer.status >= 400:
                raise Refused(session.redact(answer.text))
            return answer.text

        trace = await agents.agent.run(tools=self._tools(episode, call))
        if not episode.is_over:
            response = write_response(self.row, trace, since_the_prompt(trace))
            answer = await session.post("/verify", self.row | {"response": response})
            verdict = session.read(_Verdict, answer)
            episode.take(verdict.reward, is_last=True)
            for name, value in (verdict.model_extra or {}).items():
                if name not in self.row and isinstance(value, int | float) and math.isfinite(value):
                    trace.record_metric(name, value)
        return trace

    async def _step_through(
        self, agents: "rm.Agents", session: Session, episode: Episode
    ) -> rm.Trace:
        row = {"seed": self.seed} | self.row
        first = session.read(Reset, await episode.begin(lambda: session.begin("/reset", row)))
        if first.observation:
            assert isinstance(self.prompt, list)
            self.prompt = [*self.prompt, {"role": "user", "content": first.observation}]
        game = Gymnasium(session, episode, row)
        return await game.play(agents.agent.talk(tools=self._tools(episode, game.call)))

    def _tools(
        self, episode: Episode, call: Callable[[str, dict[str, Any]], Awaitable[object]]
    ) -> list[rm.LiveTool]:
        """Only the row's, so the model can reach no other path."""
        return [
            episode.tool(
                tool.name, tool.description, json.loads(tool.parameters_json or "{}"), call
            )
            for tool in read_row(self.row).tools
        ]
