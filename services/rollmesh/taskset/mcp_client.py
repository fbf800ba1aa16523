"""An episode's connection to an MCP server, and who is to blame when a call goes wrong."""

import asyncio
import json
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import mcp
import pydantic
from mcp import types

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, unknown
from rollmesh.core.mcp_server import McpServer
from rollmesh.core.messages import Part, image_from_base64, message_from_parts
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.taskset.mcp_http import Http
from rollmesh.taskset.mcp_stdio import Stdio

MAX_TOOLS = 1000
MAX_PAGES = 100
# With these the exchange itself went wrong. Any other error is the server's word on the call.
_BROKEN_EXCHANGE = (types.PARSE_ERROR, types.INVALID_REQUEST, types.METHOD_NOT_FOUND)


@asynccontextmanager
async def connect(server: McpServer, sandbox: Sandbox | None) -> AsyncIterator["Connection"]:
    """Raises Failed if it cannot be reached or started. A sandbox is where a URL counts from."""
    connection = Connection(server, sandbox)
    # A task of its own keeps the SDK's cancel scopes and exception groups from the caller.
    session = asyncio.create_task(connection._hold())
    try:
        await connection._settled.wait()
        if connection._error:
            raise connection._failure("could not be used", connection._error)
        yield connection
    finally:
        connection._scope.cancel()
        await asyncio.wait([session])


class Connection:
    def __init__(self, server: McpServer, sandbox: Sandbox | None) -> None:
        self.tools: list[pb.Tool] = []
        self._server = server
        self._scope = anyio.CancelScope()
        self._settled = asyncio.Event()
        self._error: Exception | None = None
        self._refusal = ""
        self._link: Http | Stdio
        if server.url:
            self._link = Http(server, sandbox, self._refused)
        elif sandbox:
            self._link = Stdio(server, sandbox)
        else:
            raise InputError("An McpServer with a command needs a sandbox, and this has none.")
        # Many stdio servers exit if their first message is not the handshake. SSE is older still.
        mode = "auto" if isinstance(self._link, Http) and not self._link.is_sse else "legacy"
        self._client = mcp.Client(
            self._link.open(), mode=mode, cache=None, validate_tool_results=False
        )

    async def call(self, name: str, arguments: dict[str, Any]) -> pb.ToolResult:
        """One at a time. Raises Failed for what the policy cannot have caused."""
        if name not in (names := [tool.name for tool in self.tools]):
            return _result([f"Error: {unknown('tool', name, names)}"], is_error=True)
        try:
            answer = await self._client.call_tool(name.removeprefix(self._server.prefix), arguments)
            parts, is_error = [*_parts(answer)], answer.is_error
        except Exception as error:
            parts, is_error = [f"Error: {self._blame(error)}"], True
        if is_error and isinstance(link := self._link, Http):
            parts = [link.redact(part) if isinstance(part, str) else part for part in parts]
        return _result(parts, is_error)

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with self._client:
                    self._refusal = ""  # an older server may refuse the probe for its version
                    self.tools = self._offer(await self._list())
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._error = error
        finally:
            self._settled.set()

    async def _list(self) -> dict[str, types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if len(tools) > MAX_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return tools
        raise InputError(f"it lists more than {MAX_TOOLS:,} tools or {MAX_PAGES} pages of them")

    def _offer(self, tools: dict[str, types.Tool]) -> list[pb.Tool]:
        names = dict.fromkeys(tools if self._server.only is None else self._server.only)
        if missing := [name for name in names if name not in tools]:
            raise unknown("tool in `only`", missing[0], tools)
        return [
            pb.Tool(
                name=self._server.prefix + name,
                description=tools[name].description,
                parameters_json=json.dumps(tools[name].input_schema),
            )
            for name in names
        ]

    def _refused(self, reason: str) -> None:
        self._refusal = reason
        if self.tools:
            self._scope.cancel()  # which ends the waiting call

    def _blame(self, error: Exception) -> str:
        """What to tell the model, unless the episode fails."""
        answered = (
            isinstance(error, mcp.MCPError)
            and not isinstance(error, mcp.ConnectionClosedError)
            and error.code not in _BROKEN_EXCHANGE
        )
        if answered and not self._refusal:
            return str(error)
        if not (link := self._link).sandbox or (isinstance(link, Http) and not link.is_within):
            raise self._failure("broke", self._error or error) from None
        link.sandbox.raise_if_lost()
        return f"The tool's server failed: {self._refusal or link.ending or _describe(error)}"

    def _failure(self, what: str, error: Exception) -> Failed:
        if self._link.sandbox:
            self._link.sandbox.raise_if_lost()
        if isinstance(self._link, Http):
            cause = self._link.redact(self._refusal or self._link.ending or _describe(error))
            text = f"The MCP server at {self._server.url} {what}: {cause}"
        else:
            name, cause = shlex.join(self._server.command), self._link.ending or _describe(error)
            text = f"The MCP server `{name:.200}` {what}: {cause}\n{self._link.stderr_tail}"
        return Failed(pb.FAILURE_KIND_TASK, text.strip())


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _describe(error.exceptions[0])
    if isinstance(error, mcp.ConnectionClosedError) and error.__cause__:
        return _describe(error.__cause__)
    if isinstance(error, pydantic.ValidationError):  # its text would quote the answer in part
        problem = error.errors()[0]
        return f"its answer is malformed at {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    ours = isinstance(error, mcp.MCPError | InputError)
    return str(error) if ours else f"{type(error).__name__}: {error}"


def _parts(answer: types.CallToolResult) -> Iterator[Part]:
    if not answer.content and answer.structured_content is not None:
        yield json.dumps(answer.structured_content, ensure_ascii=False)
    for index, block in enumerate(answer.content):
        if index:
            yield "\n"
        match block:
            case types.TextContent(text=text):
                yield text
            case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                yield text
            case types.ImageContent():
                yield image_from_base64(block.mime_type, block.data)
            case types.ResourceLink():
                yield f"{block.name}: {block.uri}"
            case _:
                yield f"[{block.type} left out]"


def _result(parts: list[Part], is_error: bool) -> pb.ToolResult:
    return pb.ToolResult(message=message_from_parts("tool", parts), is_error=is_error)
