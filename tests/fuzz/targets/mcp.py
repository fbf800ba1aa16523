"""An MCP server in the sandbox may print anything, in pieces of any size."""

import json

import pydantic
from mcp import types

from rollmesh.core.errors import InputError
from rollmesh.core.mcp_server import McpServer
from rollmesh.taskset import mcp_client
from rollmesh.taskset.mcp_stdio import Stdio
from tests.fuzz.target import in_pieces, target

CONTENT = [
    {"type": "text", "text": "é"},
    {"type": "image", "mimeType": "image/png", "data": "AAAA"},
    {"type": "resource", "resource": {"uri": "a:b", "text": "c"}},
    {"type": "resource_link", "name": "n", "uri": "a:b"},
]
MESSAGES = [
    {"id": 1, "result": {"content": CONTENT, "isError": False}},
    {"id": 2, "result": {"content": [], "structuredContent": {"a": 1}}},
    {"id": 3, "error": {"code": -32602, "message": "No."}},
    {"id": 4, "method": "ping"},
]


@target(
    [f"stray\n{json.dumps({'jsonrpc': '2.0'} | each)}\r\n{{" for each in MESSAGES],
    ['"jsonrpc"', '"id":', '"method":', "null", '"audio"'],
)
def stdio(data):
    messages = read([data])
    assert repr(messages) == repr(read(in_pieces(data)))  # NaN is not equal to itself
    for message in messages:
        try:
            answer = types.CallToolResult.model_validate(getattr(message, "result", None))
            parts = list(mcp_client._parts(answer))
        except (pydantic.ValidationError, InputError):  # the call blames the server for these
            continue
        content = mcp_client._result(parts, answer.is_error).message.content
        assert all(block.text in content for block in answer.content if block.type == "text")


def read(pieces):
    link = Stdio(McpServer(command=["never-run"]), None)
    lines = (line for piece in pieces for line in link._lines(piece))
    return list(filter(None, map(link._decode, lines)))
