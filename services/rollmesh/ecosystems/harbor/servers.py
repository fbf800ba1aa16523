"""The tools of a task's MCP servers at URLs, which only its sandbox can reach."""

import asyncio
import functools
import json
import os
import time
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed
from rollmesh.core.masking import Mask
from rollmesh.core.mcp_server import McpServer
from rollmesh.core.tools import LiveTool
from rollmesh.ecosystems.harbor import plan
from rollmesh.ecosystems.harbor.starting import Spoiled
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.taskset.mcp_client import Connection, connect

# A service that has no health check may still be starting.
START_SECONDS = 30


async def open_tools(sandbox: Sandbox, whole: plan.Plan, held: AsyncExitStack) -> list[LiveTool]:
    tools = []
    for server in whole.servers:
        connection = await _connect(server, sandbox, held)
        for tool in connection.tools:
            call = functools.partial(_call, connection, tool.name, whole.secrets)
            tools.append(
                LiveTool(tool.name, tool.description, json.loads(tool.parameters_json), call)
            )
    return tools


async def _connect(server: McpServer, sandbox: Sandbox, held: AsyncExitStack) -> Connection:
    give_up_at = time.monotonic() + START_SECONDS
    while True:
        try:
            return await held.enter_async_context(connect(server, sandbox))
        except Failed as failed:
            is_within = urlsplit(server.url or "").hostname in sandbox.hostnames
            if failed.kind != pb.FAILURE_KIND_TASK or not is_within:
                raise
            if "Connection refused" not in str(failed) or time.monotonic() > give_up_at:
                raise Spoiled(str(failed)) from None
        await asyncio.sleep(0.5)


async def _call(
    connection: Connection, name: str, secrets: list[str], arguments: dict[str, Any]
) -> pb.ToolResult:
    result = await connection.call(name, arguments)
    mask = Mask({name: os.environ.get(name, "") for name in secrets})
    result.message.content = mask.apply(result.message.content.encode(), is_last=True).decode()
    return result
