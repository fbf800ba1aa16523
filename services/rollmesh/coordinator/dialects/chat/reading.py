"""From Chat Completions to our messages."""

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.base import Incoming, Json, Memory
from rollmesh.coordinator.dialects.content import Turn, join, read_image, read_parts
from rollmesh.coordinator.dialects.fields import Field, Findings, read_sampling
from rollmesh.coordinator.dialects.tools import (
    freeform_tool,
    from_freeform,
    function_tool,
    read_arguments,
)
from rollmesh.core.messages import ROLES, Part


def read_request(body: Json, memory: Memory | None = None) -> Incoming:
    root = Field(body, findings=Findings(memory))
    if root["functions"].given:
        raise root["functions"].error("is not supported: use tools")
    if not (rows := root["messages"].entries()):
        raise root["messages"].error("needs at least one message")
    root["model"].text()
    root["stream_options"]["include_usage"].flag()
    limit = root["max_completion_tokens" if root["max_completion_tokens"].given else "max_tokens"]
    return Incoming(
        body,
        messages=[row.recall(_message) for row in rows],
        originals=[row.value for row in rows],
        tools=[tool for entry in root["tools"].entries() if (tool := _tool(entry))],
        sampling=read_sampling(root, max_tokens=limit, effort=root["reasoning_effort"]),
        stream=root["stream"].flag(),
        needs_provider=root.findings.needs_provider,
        escapes_hooks=root.findings.escapes_hooks,
    )


def read_reply(row: Field) -> pb.Message:
    """A provider's message, or an agent's copy of one."""
    turn = Turn(calls=[_call(call) for call in row["tool_calls"].entries()])
    turn.add_content(row["content"], _part)
    if not any(turn.parts):
        turn.parts = [row["refusal"].text()]
    reasoning = row["reasoning_content" if row["reasoning_content"].value else "reasoning"]
    if isinstance(reasoning.value, str):
        turn.thoughts.append(reasoning.text())
    if row["audio"].given:
        row["audio"].needs_provider("audio")
        turn.foreign = True
    return turn.message(row)


def _message(row: Field) -> pb.Message:
    role = row["role"].choice(*ROLES, "developer")
    if role == "assistant":
        return read_reply(row)
    call_id = row["tool_call_id"].text() if role == "tool" else ""
    parts = read_parts(row["content"], _part)
    return join("system" if role == "developer" else role, parts, call_id)


def _part(part: Field) -> Part | None:
    if isinstance(part.value, str):
        return part.text()
    match part["type"].text():
        case "text" | "refusal" as kind:
            return part[kind].required().text()
        case "image_url":
            image = part["image_url"]
            url = image if isinstance(image.value, str) else image["url"]
            return read_image(url, url.text())
    return None


def _call(call: Field) -> pb.ToolCall:
    if call["type"].value == "custom":
        called = call["custom"].required()
        arguments = from_freeform(called["input"].text())
    else:
        called = call["function"].required()
        arguments = read_arguments(called["arguments"])
    return pb.ToolCall(id=call["id"].text(), name=called["name"].text(), arguments=arguments)


def _tool(tool: Field) -> pb.Tool | None:
    """None for one that the provider runs."""
    match tool["type"].text():
        case "function" | "":
            return function_tool(tool["function"], tool["function"]["parameters"])
        case "custom":
            return freeform_tool(tool["custom"], tool["custom"]["format"]["grammar"])
    return None
