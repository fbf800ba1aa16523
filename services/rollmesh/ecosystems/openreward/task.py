"""Playing one OpenReward episode, in which each tool call is a step."""

from contextlib import suppress
from typing import Any

import pydantic

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.messages import message_to_dict
from rollmesh.ecosystems.openreward.session import Session, ToolRaised
from rollmesh.ecosystems.openreward.shapes import Block, Outcome, Tools, Turn, message_of
from rollmesh.ecosystems.servers.catalog import path_of
from rollmesh.ecosystems.servers.connection import Refused
from rollmesh.ecosystems.servers.task import Episode, ServerTask, Variable


class OpenRewardTask(ServerTask):
    environment: str
    split: str
    index: pydantic.NonNegativeInt
    secrets: dict[str, Variable] = pydantic.Field(default_factory=dict)
    """By the environment's name for each, the variable that holds it."""
    ping_seconds: pydantic.PositiveFloat = 10

    async def play(self, agents: "rm.Agents") -> None:
        async with Session(self.url, self.api_key_env, self.secrets) as session:
            episode = Episode(self, agents, session)
            which = {"env_name": self.environment, "split": self.split, "index": self.index}
            await episode.begin(lambda: session.create(which, self.ping_seconds))
            game = _Game(session, episode, self.environment)
            self._open_with(await game.prompt())  # first, since only this waits for the setup
            listed = await session.ask(Tools, path_of(self.environment, "task_tools"))
            tools = [
                episode.tool(t.name, t.description, t.input_schema, game.call) for t in listed.tools
            ]
            trace = await agents.agent.run(tools=tools)
            if (terminal := listed.terminal_tool) and not episode.is_over:
                arguments = {terminal.arg: _final_answer(trace)} if terminal.arg else {}
                with suppress(Refused):
                    await game.call(terminal.name, arguments, is_last=True)
            episode.score(trace)

    def _open_with(self, messages: list[pb.Message]) -> None:
        if self.system_prompt is not None and messages and messages[0].role == "system":
            del messages[0]
        self.prompt = [message_to_dict(message) for message in messages]


class _Game:
    def __init__(self, session: Session, episode: Episode, environment: str) -> None:
        self._session, self._episode, self._environment = session, episode, environment

    async def prompt(self) -> list[pb.Message]:
        answer = await self._session.fetch(path_of(self._environment, "messages"))
        if answer.status == 404:  # the route is optional
            blocks = await self._session.ask(list[Block], path_of(self._environment, "prompt"))
            return [message_of("user", blocks)]
        return [each for turn in self._session.read(list[Turn], answer) for each in turn.messages()]

    async def call(self, name: str, arguments: dict[str, Any], is_last: bool = False) -> object:
        try:
            answer = await self._session.call(path_of(self._environment, "call"), name, arguments)
        except ToolRaised as error:
            raise self._episode.exception(str(error)) from None
        outcome = self._session.read(Outcome, answer)
        if outcome.ok and (output := outcome.output):
            self._episode.take(output.reward, is_last=is_last or output.finished)
            return pb.ToolResult(message=message_of("tool", output.blocks))
        # The model can call only what the server listed, so no other reason is its doing.
        if outcome.reason in ("input_validation", None) and outcome.error:
            raise Refused(f"Error: {self._session.redact(outcome.error)}")
        raise self._session.fault(f"refused {name!r} as {outcome.reason}: {outcome.error}")


def _final_answer(trace: rm.Trace) -> str:
    """An agent that was stopped among its tool calls has given none."""
    return "" if trace.messages and trace.messages[-1].tool_calls else trace.last_reply
