"""The tools of one live task, of whatever kind, behind one way to call them."""

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import pydantic
import pydantic_core

from rollmesh import v1 as pb
from rollmesh.core.background import Shared
from rollmesh.core.errors import Failed, InputError, NoSuchField, SandboxOverran, explain, unknown
from rollmesh.core.hooks import Hook
from rollmesh.core.mcp_server import McpServer
from rollmesh.core.messages import Part, message_from_parts, parse_arguments
from rollmesh.core.plugins import validation_message
from rollmesh.core.tools import LiveTool, Toolset, signature_of, tool_fields
from rollmesh.workers.hooks import Caller
from rollmesh.workers.worker import LOAD_SECONDS

MAX_RESULT_BYTES = 16 << 20
_RUNNER = ["python3", "-c", Path(__file__).with_name("tool_runner.py").read_text(encoding="utf-8")]

Run = Callable[[dict[str, Any]], Awaitable[pb.ToolResult]]

_built: dict[tuple[type[Toolset], str], Toolset] = {}
_building = Shared[None]()


class Toolbox:
    def __init__(self, caller: Caller) -> None:
        self.tools: list[pb.Tool] = []
        self._caller = caller
        self._runs: dict[str, Run] = {}

    async def open(
        self, hooks: Sequence[Hook], live: Sequence[LiveTool], connections: AsyncExitStack
    ) -> None:
        await self._add_functions(self._caller.task, hooks)
        for each in live:
            schema = json.dumps(each.parameters)
            tool = pb.Tool(name=each.name, description=each.description, parameters_json=schema)
            self._add(tool, functools.partial(self._run_live, each))
        for name, holder in tool_fields(self._caller.task):
            if isinstance(holder, Toolset):
                await self._add_functions(await self._shared(holder), holder.__hooks__)
            else:
                await self._add_server(name, holder, connections)

    async def call(self, call: pb.ToolCall) -> pb.TasksetOutput:
        """Whatever the model's call leads to is a result. Only our own faults are raised."""
        overran = False
        try:
            if call.name not in self._runs:
                raise unknown("tool", call.name[:80], self._runs)
            result = await self._runs[call.name](parse_arguments(call.arguments))
            if result.ByteSize() > MAX_RESULT_BYTES:
                raise InputError(f"The result is larger than {MAX_RESULT_BYTES >> 20} MiB.")
        except (Failed, SandboxOverran) as error:
            if isinstance(error, Failed) and error.kind != pb.FAILURE_KIND_TIMEOUT:
                raise
            result, overran = _result("Error: the tool ran out of time.", is_error=True), True
        except (ImportError, NoSuchField) as error:  # plainly the author's, and not the model's
            raise Failed(pb.FAILURE_KIND_TASK, explain(error)) from None
        except Exception as error:
            result = _result(f"Error: {str(error) or type(error).__name__}", is_error=True)
        result.message.tool_call_id = call.id
        return pb.TasksetOutput(tool_result=result, overran=overran)

    def _add(self, tool: pb.Tool, run: Run) -> None:
        if self._runs.setdefault(tool.name, run) is not run:
            raise InputError(f"The task has two tools named {tool.name!r}. Rename one.")
        self.tools.append(tool)

    async def _add_functions(self, owner: object, hooks: Sequence[Hook]) -> None:
        if any(hook.mark.in_sandbox for hook in hooks):
            with self._caller.sandbox("A tool", self._caller.seconds) as sandbox:
                if not (await sandbox.exec(["python3", "-c", ""])).ok:
                    raise InputError("A tool runs in the sandbox, but the image has no `python3`.")
        for hook in (each for each in hooks if each.kind == pb.HOOK_KIND_TOOL):
            self._add(signature_of(hook).tool, functools.partial(self._run_function, owner, hook))

    async def _run_function(self, owner: object, hook: Hook, raw: dict[str, Any]) -> pb.ToolResult:
        signature, caller = signature_of(hook), self._caller
        try:
            checked = signature.arguments.model_validate(raw)
        except pydantic.ValidationError as error:
            raise InputError(validation_message(error)) from None
        if not hook.mark.in_sandbox:
            arguments = {field.removeprefix("argument_"): value for field, value in checked}
            return _result(await caller.call(hook, owner=owner, arguments=arguments))
        order = json.dumps([signature.source, checked.model_dump(mode="json", by_alias=True)])
        with caller.sandbox(hook.name, hook.mark.timeout or caller.seconds) as sandbox:
            ran = await sandbox.exec(_RUNNER, stdin=order, max_output_bytes=MAX_RESULT_BYTES)
        if not ran.ok:
            raise InputError(ran.stdout or f"The tool ended with exit code {ran.exit_code}.")
        return _result(ran.stdout)

    async def _run_live(self, tool: LiveTool, arguments: dict[str, Any]) -> pb.ToolResult:
        run = functools.partial(tool.function, arguments)
        return _result(await self._caller.job.run_async(tool.name, self._caller.seconds, run))

    async def _shared(self, settings: Toolset) -> Toolset:
        key = type(settings), settings.model_dump_json()

        async def build() -> None:
            toolset, job = settings.model_copy(deep=True), self._caller.job
            for setup in (hook for hook in toolset.__hooks__ if hook.kind == pb.HOOK_KIND_SETUP):
                run = job.run_blocking if setup.blocking else job.run_async
                name = f"{type(toolset).__name__}.setup"
                await run(name, LOAD_SECONDS, functools.partial(setup.function, toolset))
            _built[key] = toolset

        if key not in _built:
            await _building.run(key, build)
        return _built[key]

    async def _add_server(self, field: str, server: McpServer, connections: AsyncExitStack) -> None:
        from rollmesh.rpc.sandbox import Sandbox
        from rollmesh.taskset.mcp_client import connect  # the SDK takes a second to import

        async def patiently(work: Awaitable[Any], blame: pb.FailureKind) -> Any:
            try:
                async with asyncio.timeout(self._caller.seconds):
                    return await work
            except TimeoutError:
                waited = f"{self._caller.seconds:g} s (limits.hook_seconds)"
                raise Failed(blame, f"The MCP server {field!r} was silent for {waited}.") from None

        async def run(name: str, arguments: dict[str, Any]) -> pb.ToolResult:
            # The policy can hold up a server in its own sandbox, but not one elsewhere.
            blame = pb.FAILURE_KIND_TIMEOUT if server.command else pb.FAILURE_KIND_TASK
            result: pb.ToolResult = await patiently(connection.call(name, arguments), blame)
            return result

        sandbox = Sandbox(self._caller.handle) if server.command else None
        connecting = connections.enter_async_context(connect(server, sandbox))
        connection = await patiently(connecting, pb.FAILURE_KIND_TIMEOUT)
        for tool in connection.tools:
            self._add(tool, functools.partial(run, tool.name))


def _result(value: object, *, is_error: bool = False) -> pb.ToolResult:
    if isinstance(value, pb.ToolResult):
        return value
    parts: list[Part] = []
    has_images = isinstance(value, list) and any(isinstance(each, pb.Image) for each in value)
    for each in value if isinstance(value, list) and has_images else [value]:
        if isinstance(each, str):
            parts.append(each.encode(errors="replace").decode())  # lone surrogates
        elif isinstance(each, pb.Image):
            parts.append(each)
        elif each is not None:
            parts.append(pydantic_core.to_json(each, fallback=str).decode())
    return pb.ToolResult(message=message_from_parts("tool", parts), is_error=is_error)
