"""A harness of theirs, whose program is one of our agents."""

import functools
from contextlib import AsyncExitStack
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.dialects.chat import message_to_wire
from verifiers.v1.harnesses.utils.compaction import bound_tool_message
from verifiers.v1.harnesses.utils.mcp import call_mcp, connect_mcp

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.messages import message_from_dict
from rollmesh.ecosystems.verifiers import tool_servers
from rollmesh.ecosystems.verifiers.mirror import Mirror
from rollmesh.ecosystems.verifiers.part import Part, Watch, WatchedPart
from rollmesh.ecosystems.verifiers.runtime import sandbox_fields
from rollmesh.ecosystems.verifiers.stage import current, refusal


class Seating(vf.Harness):
    """One rollout's harness, and its session with that harness too."""

    APPENDS_SYSTEM_PROMPT = True
    SUPPORTS_TOOL_INTERCEPTION = True

    def __init__(self, config: Any, *, has_user: bool, turns: int | None, seconds: float | None):
        super().__init__(config)
        self._has_user, self._turns = has_user, turns
        self._limits = {k: v for k, v in (("turns", turns), ("seconds", seconds)) if v}
        self._stage, self._servers = current.get(), AsyncExitStack()
        self._talk: rm.Talk | None = None

    def attach(self, session: Any) -> None:
        self._session, self._theirs, self._mirror = session, session.trace, Mirror(session)

    async def launch(self, *arguments: Any) -> Any:
        raise refusal("a harness to launch by itself")

    async def session(
        self,
        ctx: Any,
        trace: Any,
        runtime: Any,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: Any,
        **unused: Any,
    ) -> "Seating":
        # The runtime may be one that the env lent, and so is not this task's to describe.
        self._runtime, self._sandbox = runtime, runtime.sandbox
        self._tools = await self._connect(mcp_urls)
        await runtime.share_variables()
        self._part = self._make_part(data, {} if self._sandbox else sandbox_fields(runtime.config))
        self._player = self._stage.agents[trace.agent.name]
        if self._has_user:
            talk = self._player.talk(self._part, sandbox=self._sandbox, tools=self._tools)
            self._talk = await talk.__aenter__()
            self._stage.traces[trace.id] = talk.trace
        return self

    async def turn(self, messages: Any = None) -> None:
        try:
            await self._turn(messages)
        except rm.SandboxDied:
            raise
        except Exception as error:  # which their rollout would drop, if a stop came first
            raise self._stage.fail(error) from None

    async def _turn(self, messages: Any) -> None:
        self._runtime.has_had_an_agent = True
        if not self._has_user:
            ours = await self._player.run(self._part, sandbox=self._sandbox, tools=self._tools)
            self._stage.traces[self._theirs.id] = ours
            self._mirror.end_turn(ours)
        elif talk := self._talk:
            try:
                await talk.say(_said(messages))
            except rm.AgentStopped:
                await self._end_talk()
            self._mirror.end_turn(talk.trace)

    async def steer(self, message: str, *, message_id: str | None = None) -> Any:
        raise refusal("`Interaction.steer`, which speaks in the middle of a turn")

    async def close(self) -> None:
        try:
            await self._end_talk()
        except Exception as error:  # which their rollout would only log
            raise self._stage.fail(error) from None
        finally:
            await self._servers.aclose()

    async def _end_talk(self) -> None:
        talk, self._talk = self._talk, None
        if talk and not self._stage.is_cancelled:
            await talk.__aexit__(None, None, None)

    def _make_part(self, data: Any, fields: dict[str, Any]) -> Part:
        if any(isinstance(skill, dict) for skill in self.config.skills):
            raise refusal("skills that lie inside its sandbox")
        prompt, session, task = data.prompt, self._session, self._theirs.task
        fields |= {
            "prompt": prompt if isinstance(prompt, str) else [*map(message_to_wire, prompt or ())],
            "system_prompt": data.system_prompt,
            "skills": [str(skill.resolve()) for skill in self.config.skills],
            "limits": self._limits,
            "verifiers_task": task.type,
            "verifiers_key": task.key,
        }
        if not isinstance(prompt, str) and prompt and data.system_prompt is not None:
            system = {"role": "system", "content": fields.pop("system_prompt")}
            fields["prompt"].insert(0, system)  # the prompt may have one of its own
        hooks = (
            *(session.request_interceptors, session.response_interceptors),
            *(session.request_stops, session.response_stops, session.trace_stops),
            *vars(session.limits).values(),
        )
        if not any(hooks):
            return Part(**fields)
        tools = [
            vf.Tool(name=tool.name, description=tool.description, parameters=tool.parameters)
            for tool in self._tools
        ]
        watch = Watch(self._stage, session, self._mirror, tools, self._turns)
        return WatchedPart(**fields).watched_by(watch)

    async def _connect(self, urls: dict[str, str]) -> list[rm.LiveTool]:
        """With their own client, so that each name, schema and result is what it would be there."""
        headers = self.config.resolve_mcp_headers(urls)
        specs = {
            name: {"url": url, "timeout": self.config.tool_timeout, "headers": headers.get(name)}
            for name, url in urls.items()
        }
        connecting = connect_mcp({"mcpServers": specs}, self._servers)
        for url in urls.values():
            connecting = tool_servers.using(url, connecting)
        schemas, dispatch, servers = await connecting

        async def call(name: str, arguments: dict[str, Any]) -> pb.ToolResult:
            calling = call_mcp(servers, dispatch, name, arguments)
            try:
                content = await tool_servers.using(urls[dispatch[name][0]], calling)
            except Exception as error:  # a tool's own errors come back as results
                raise self._stage.fail(error) from None
            row = bound_tool_message({"role": "tool", "content": content})
            return pb.ToolResult(message=message_from_dict(row))

        functions = (schema["function"] for schema in schemas)
        return [rm.LiveTool(**f, function=functools.partial(call, f["name"])) for f in functions]


def _said(messages: Any) -> Any:
    if messages is None:
        return None
    if [message.role for message in messages] != ["user"]:
        raise refusal("a turn that is anything but one message of the user's")
    return message_to_wire(messages[0])["content"]
