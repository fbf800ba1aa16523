"""From Anthropic's Messages to ours.

A message's original is one of: `{"system": value}`, for the top-level field; `{"row": row}`,
for a row or its first piece; and `{"blocks": blocks}`, for a further piece of the same row.
"""

import itertools
import re
from collections.abc import Iterator

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.base import Incoming, Json, Memory
from rollmesh.coordinator.dialects.content import Turn, join, read_image, read_parts, stand_in
from rollmesh.coordinator.dialects.fields import Field, Findings, read_sampling
from rollmesh.coordinator.dialects.tools import from_object, function_tool
from rollmesh.core.messages import Part

# Claude Code opens its system prompt with this line, which changes with each request.
_ATTRIBUTION = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
# The agent runs these, but only Anthropic knows their schemas.
_BUILT_IN_TOOLS = ("bash_", "computer_", "memory_", "text_editor_")


def read_request(body: Json, memory: Memory | None = None) -> Incoming:
    root = Field(body, findings=Findings(memory))
    if not (rows := root["messages"].entries()):
        raise root["messages"].error("needs at least one message")
    root["model"].text()
    read = list(_system(root["system"]))
    for row in rows:
        read += row.recall(lambda row: list(_pieces(row)))
    effort = root["output_config"]["effort"]
    return Incoming(
        body,
        messages=[message for message, _ in read],
        originals=[original for _, original in read],
        tools=[tool for entry in root["tools"].entries() if (tool := _tool(entry))],
        sampling=read_sampling(root, max_tokens=root["max_tokens"], effort=effort),
        stream=root["stream"].flag(),
        needs_provider=root.findings.needs_provider,
        escapes_hooks=root.findings.escapes_hooks,
    )


def read_reply(content: Field) -> pb.Message:
    """A provider's blocks, or an agent's copy of them."""
    if isinstance(content.value, str):
        return Turn([content.text()]).message(content)
    turn = Turn()
    for block in content.entries():
        match block["type"].text():
            case "text" | "image" if (part := _part(block)) is not None:
                turn.parts.append(part)
            case "thinking":
                turn.thoughts.append(block["thinking"].text())
            case "redacted_thinking":
                pass  # any model can do without it, as when an agent drops reasoning
            case "tool_use":
                id, name, given = block["id"].text(), block["name"].text(), block["input"]
                arguments = from_object(given.required())
                turn.calls.append(pb.ToolCall(id=id, name=name, arguments=arguments))
            case _:
                turn.add_foreign(block)
    return turn.message(content)


def _system(system: Field) -> Iterator[tuple[pb.Message, Json]]:
    parts = read_parts(system, _part)
    if parts and isinstance(parts[0], str):
        parts[0] = _ATTRIBUTION.sub("", parts[0])
    if any(parts):
        yield join("system", parts), {"system": system.value}


def _pieces(row: Field) -> Iterator[tuple[pb.Message, Json]]:
    role, content = row["role"].choice("user", "assistant", "system"), row["content"]
    if role == "assistant":
        yield read_reply(content), {"row": row.value}
    elif role == "user" and isinstance(content.value, list) and content.value:
        for index, (message, blocks) in enumerate(_split(content.entries())):
            values = [block.value for block in blocks]
            first = None if index else {"row": row.members() | {"content": values}}
            yield message, first or {"blocks": values}
    else:
        yield join(role, read_parts(content, _part)), {"row": row.value}


def _split(blocks: list[Field]) -> Iterator[tuple[pb.Message, list[Field]]]:
    """A user's row holds the tools' results too, each of which is a message of ours."""
    for results, group in itertools.groupby(blocks, lambda b: b["type"].value == "tool_result"):
        run = list(group)
        if not results:
            parts = [stand_in(block) if (part := _part(block)) is None else part for block in run]
            yield join("user", parts), run
            continue
        for block in run:
            parts = read_parts(block["content"], _part)
            yield join("tool", parts, block["tool_use_id"].text()), [block]


def _part(block: Field) -> Part | None:
    if block["type"].value == "text":
        return block["text"].required().text()
    if block["type"].value == "image":
        source = block["source"].required()
        match source["type"].text():
            case "base64":
                media_type, data = source["media_type"].required(), source["data"].required()
                return read_image(source, f"data:{media_type.text()};base64,{data.text()}")
            case "url":
                return read_image(source, source["url"].text())
    return None


def _tool(tool: Field) -> pb.Tool | None:
    kind = tool["type"].text()
    if kind in ("", "custom"):
        return function_tool(tool, tool["input_schema"])
    if kind.startswith(_BUILT_IN_TOOLS):
        tool.needs_provider(f"tool {kind}")
    return None
