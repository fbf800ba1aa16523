"""Messages and tools in the shape that OpenAI's chat API and chat templates use."""

import json
from collections.abc import Mapping
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, unknown

ROLES = ("system", "user", "assistant", "tool")
MAX_ARGUMENT_DEPTH = 100


def parse_arguments(text: str) -> dict[str, Any]:
    """A tool call's arguments. The ValueError for bad ones is fit to show the model."""
    try:
        arguments = json.loads(text or "{}")
        json.dumps(arguments, ensure_ascii=False).encode()  # refuses lone surrogates
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ValueError("the arguments must be a JSON object")
    level: list[Any] = [arguments]
    for _ in range(MAX_ARGUMENT_DEPTH):
        members = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in members for item in items if isinstance(item, dict | list)]
        if not level:
            return arguments
    raise ValueError(f"the arguments nest deeper than {MAX_ARGUMENT_DEPTH} levels")


def arguments_object(call: pb.ToolCall) -> dict[str, Any]:
    """For writing history out again: servers and templates choke on anything but an object."""
    try:
        return parse_arguments(call.arguments)
    except ValueError:
        return {"invalid_json": call.arguments}


def message_from_dict(row: Mapping[str, Any]) -> pb.Message:
    role = str(row.get("role")).lower()
    if role not in ROLES:
        raise unknown("role", role, ROLES)
    reasoning = row.get("reasoning_content") or row.get("reasoning")
    return pb.Message(
        role=role,
        content=_text(row.get("content")),
        reasoning=reasoning if isinstance(reasoning, str) else "",
        tool_calls=map(_call_from_dict, row.get("tool_calls") or ()),
        tool_call_id=row.get("tool_call_id"),
    )


def message_to_dict(message: pb.Message) -> dict[str, Any]:
    row: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.reasoning:
        row["reasoning_content"] = message.reasoning
    if message.tool_calls:
        row["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    if message.tool_call_id:
        row["tool_call_id"] = message.tool_call_id
    return row


def tool_to_dict(tool: pb.Tool) -> dict[str, Any]:
    parameters = json.loads(tool.parameters_json or '{"type": "object", "properties": {}}')
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _call_from_dict(row: Mapping[str, Any]) -> pb.ToolCall:
    function = row.get("function", row)
    arguments = function.get("arguments") or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return pb.ToolCall(id=row.get("id"), name=function.get("name"), arguments=arguments)


def _text(content: object) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(
        isinstance(part, Mapping) and part.get("type") == "text" for part in content
    ):
        return "".join(part["text"] for part in content)
    raise InputError(f"A message's content must be text or text parts, not {content!r:.80}.")
