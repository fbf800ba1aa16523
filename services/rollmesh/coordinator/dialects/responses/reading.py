"""From Responses to our messages.

A message's original is the list of its items, or `{"instructions": text}`.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.base import Incoming, Json, Memory
from rollmesh.coordinator.dialects.content import Turn, join, read_image, read_parts, stand_in
from rollmesh.coordinator.dialects.fields import Field, Findings, read_sampling
from rollmesh.coordinator.dialects.responses.offers import flat_name, read_offers
from rollmesh.coordinator.dialects.responses.writing import our_reply
from rollmesh.coordinator.dialects.tools import from_freeform, read_arguments
from rollmesh.core.messages import Part

_RESULTS = ("function_call_output", "custom_tool_call_output")
# Besides messages, these come from the agent. Any other item is taken for part of a reply.
_FROM_THE_AGENT = (
    *_RESULTS,
    "additional_tools",
    "apply_patch_call_output",
    "compaction_trigger",
    "computer_call_output",
    "configuration_update",
    "local_shell_call_output",
    "mcp_approval_response",
    "shell_call_output",
    "tool_search_output",
)


def read_request(body: Json, memory: Memory | None = None) -> Incoming:
    root = Field(body, findings=Findings(memory)).required()
    if root["background"].flag():
        raise root["background"].error("is not supported: wait for the reply")
    if root["conversation"].given:
        raise root["conversation"].error("is not supported: send the whole history as input")
    if root["prompt"].given:
        root["prompt"].needs_provider("stored prompt")
    root["model"].text()
    read = list(_conversation(root))
    limit, effort = root["max_output_tokens"], root["reasoning"]["effort"]
    return Incoming(
        body,
        messages=[message for message, _ in read],
        originals=[original for _, original in read],
        tools=[offer.tool for offer in read_offers(root["tools"]).values()],
        sampling=read_sampling(root, max_tokens=limit, effort=effort),
        stream=root["stream"].flag(),
        needs_provider=root.findings.needs_provider,
        escapes_hooks=root.findings.escapes_hooks,
    )


def read_reply(output: Field) -> pb.Message:
    """A provider's items."""
    return _reply(output.entries())


def _conversation(root: Field) -> Iterator[tuple[pb.Message, Any]]:
    if instructions := root["instructions"].text():
        yield join("system", [instructions]), {"instructions": root["instructions"].value}
    given = root["input"]
    if isinstance(given.value, str):
        yield join("user", [given.text()]), [{"role": "user", "content": given.value}]
        return
    for items in _grouped(given.entries()):
        values, read = [item.value for item in items], functools.partial(_message, items)
        yield root.findings.recall(items[0].path, values, read), values


def _message(items: list[Field]) -> pb.Message:
    return _from_the_agent(items[0]) if _is_the_agents(items[0]) else _reply(items)


def _grouped(items: Iterable[Field]) -> Iterator[list[Field]]:
    """Items of the assistant's in a row are one reply, unless ids that we gave say otherwise."""
    reply: list[Field] = []
    for item in items:
        alone = _is_the_agents(item)
        if reply and (alone or _of_two_replies(reply[-1], item)):
            yield reply
            reply = []
        if alone:
            yield [item]
        else:
            reply.append(item)
    if reply:
        yield reply


def _of_two_replies(*items: Field) -> bool:
    return len({our_reply(item.members()) for item in items} - {""}) > 1


def _kind(item: Field) -> str:
    kind = item["type"].text() or "message"
    if kind == "item_reference" or item.members().keys() == {"id"}:
        raise item.error("is an item_reference: send the item itself, as with store = false")
    return kind


def _is_the_agents(item: Field) -> bool:
    if (kind := _kind(item)) == "message":
        return item["role"].choice("user", "assistant", "system", "developer") != "assistant"
    return kind in _FROM_THE_AGENT and item["execution"].value != "server"


def _from_the_agent(item: Field) -> pb.Message:
    if (kind := _kind(item)) == "message":
        role = "user" if item["role"].value == "user" else "system"
        return join(role, read_parts(item["content"], _part))
    if kind in _RESULTS:
        return join("tool", read_parts(item["output"], _part), item["call_id"].text())
    return join("user", [stand_in(item)])


def _reply(items: list[Field]) -> pb.Message:
    turn = Turn()
    for item in items:
        match _kind(item):
            case "message":
                turn.add_content(item["content"], _part)
            case "reasoning":
                # Agents must send the summary back, but may leave the content out.
                pieces = item["summary"].entries() or item["content"].entries()
                turn.thoughts += (piece["text"].text() for piece in pieces)
            case "function_call":
                turn.calls.append(_call(item, read_arguments(item["arguments"])))
            case "custom_tool_call":
                turn.calls.append(_call(item, from_freeform(item["input"].text())))
            case _:
                turn.add_foreign(item)
    return turn.message(Field([item.value for item in items], items[0].path if items else ""))


def _call(item: Field, arguments: str) -> pb.ToolCall:
    name = flat_name(item["namespace"].text(), item["name"].text())
    return pb.ToolCall(id=item["call_id"].text(), name=name, arguments=arguments)


def _part(part: Field) -> Part | None:
    match part["type"].text():
        case "input_text" | "output_text" | "text":
            return part["text"].required().text()
        case "refusal":
            return part["refusal"].required().text()
        case "input_image" if part["image_url"].given:
            return read_image(part["image_url"], part["image_url"].text())
    return None
