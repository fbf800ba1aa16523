"""Playing one OpenEnv episode, in which each reply or each tool call is a step."""

from typing import Any

import pydantic

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.messages import message_from_parts
from rollmesh.ecosystems.openenv import shapes
from rollmesh.ecosystems.openenv.session import PATH, Session, Step, Trouble
from rollmesh.ecosystems.openenv.shapes import Schemas
from rollmesh.ecosystems.servers.connection import Refused
from rollmesh.ecosystems.servers.task import Episode, ServerTask, check_finite

# When an action's own validator refuses it, the server fails to write its answer, and hangs up.
_UNWRITABLE_REFUSAL = "Unable to serialize unknown type: <class '"


class _Tool(pydantic.BaseModel):
    name: str
    description: str | None = None
    input_schema: dict[str, Any] | None = None


class _Tools(pydantic.BaseModel):
    tools: list[_Tool] = pydantic.Field(min_length=1)


class OpenEnvTask(ServerTask):
    """To suit one environment, override `describe` and `action`."""

    reset: dict[str, pydantic.JsonValue] = pydantic.Field(default_factory=dict)
    """The arguments of the environment's `reset`, such as the seed."""
    instructions: str = ""
    """Goes before the first observation."""
    action_field: str | None = None
    """The field that takes each reply whole. With "", replies are JSON. Default: by the schema."""
    observation_field: str | None = None
    """The one field that the model is shown, such as "metadata.question"."""

    def describe(self, step: Step) -> str:
        """What the model is told of an observation."""
        observation = {"metadata": step.metadata} | step.observation
        return shapes.as_text(shapes.shown_part(observation, self.observation_field))

    def action(self, reply: str) -> dict[str, Any]:
        if self.action_field:
            return {self.action_field: reply}
        return shapes.json_action(reply)

    async def play(self, agents: "rm.Agents") -> None:
        async with Session(self.url, self.api_key_env) as session:
            episode = Episode(self, agents, session)
            first = await episode.begin(lambda: session.reset(self.reset))
            if first.done:
                raise session.fault("ended the episode before its first step.")
            game = _Game(session, episode, await session.ask(Schemas, "/schema"))
            if game.schemas.has_tools:
                self._open_with(self.describe(first))
                trace = await agents.agent.run(tools=await game.tools())
            else:
                trace = await self._talk(agents, game, first)
            episode.score(trace)

    async def _talk(self, agents: "rm.Agents", game: "_Game", first: Step) -> rm.Trace:
        self.action_field = game.schemas.text_field(self.action_field) or ""
        wants_json = not self.action_field and type(self).action is OpenEnvTask.action
        self._open_with(self.describe(first), game.schemas.json_instructions() * wants_json)
        async with agents.agent.talk() as talk:
            said = None
            while not game.episode.is_over:
                reply = await talk.say(said)
                try:
                    step = await game.step(self.action(reply))
                    said = None if step.done else self.describe(step)
                except Refused as refusal:
                    said = str(refusal)
        return talk.trace

    def _open_with(self, observation: str, form: str = "") -> None:
        if not (self.instructions or observation):
            raise InputError(
                "The environment's first observation is empty. "
                "Say what the model is to do: --set taskset.instructions=TEXT"
            )
        self.prompt = "\n\n".join(filter(None, (self.instructions, form, observation)))


class _Game:
    def __init__(self, session: Session, episode: Episode, schemas: Schemas) -> None:
        self._session, self.episode, self.schemas = session, episode, schemas

    async def step(self, action: dict[str, Any]) -> Step:
        check_finite(action)
        answer = await self._session.exchange("step", action)
        if isinstance(answer, Trouble):
            raise self._blame(answer, action)
        self.episode.take(answer.reward, is_last=answer.done)
        return answer

    async def tools(self) -> list[rm.LiveTool]:
        answer = await self._session.exchange("step", {"type": "list_tools"})
        if isinstance(answer, Trouble) or answer.metadata.get("error"):
            raise self._session.fault(f"could not list its tools: {answer}")
        with self._session.expecting(PATH):
            listed = _Tools.model_validate(answer.observation).tools
        return [
            self.episode.tool(t.name, t.description, t.input_schema, self._call) for t in listed
        ]

    async def _call(self, name: str, arguments: dict[str, Any]) -> object:
        step = await self.step({"type": "call_tool", "tool_name": name, "arguments": arguments})
        match step.observation:
            case {"error": {"error_type": "timeout" | "transport_error", "message": message}}:
                raise self._session.fault(f"could not run {name!r}: {message}")
            case {"error": {"error_type": str(kind), "message": str(message)}}:
                if shapes.is_about_arguments(kind, message):
                    raise Refused(f"Error: {self._session.redact(message)}")
                raise self.episode.exception(message)
            case {"result": result}:
                parts = shapes.tool_parts(result)
            case observation:
                parts = [shapes.as_text(shapes.shown_part(observation, None))]
        return pb.ToolResult(message=message_from_parts("tool", parts))

    def _blame(self, trouble: Trouble, action: dict[str, Any]) -> Exception:
        # An observation that the environment builds wrongly is a VALIDATION_ERROR too.
        fields = action.keys() | self.schemas.fields.keys()
        is_the_actions = all(not each.loc or each.loc[0] in fields for each in trouble.errors)
        if trouble.code == "VALIDATION_ERROR" and is_the_actions:
            return Refused(f"Error: the action is not valid. {trouble}")
        if trouble.code in ("VALIDATION_ERROR", "EXECUTION_ERROR"):
            return self.episode.exception(str(trouble))
        if trouble.code == "SESSION_ERROR" and _UNWRITABLE_REFUSAL in trouble.message:
            self.episode.stop()
            return Refused("Error: the action is not valid.")
        return self._session.fault(f"broke off the episode with {trouble.code}: {trouble}")
