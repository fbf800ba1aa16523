"""Messages and tools in the shape that OpenAI's chat API and chat templates use."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, unknown

ROLES = ("system", "user", "assistant", "tool")
MAX_ARGUMENT_DEPTH = 100

_NESTING = (dict, list)

Part = str | pb.Image


def parse_arguments(text: str) -> dict[str, Any]:
    """A tool call's arguments. The ValueError for bad ones is fit to show the model."""
    try:
        arguments = json.loads(text or "{}")
        if "\\u" in text or not text.isascii():
            json.dumps(arguments, ensure_ascii=False).encode()  # refuses lone surrogates
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ValueError("the arguments must be a JSON object")
    if len(text) > MAX_ARGUMENT_DEPTH and nests_deeper(arguments, MAX_ARGUMENT_DEPTH):
        raise ValueError(f"the arguments nest deeper than {MAX_ARGUMENT_DEPTH} levels")
    return arguments


def nests_deeper(value: dict[str, Any], depth: int) -> bool:
    level: list[Any] = [value]
    for _ in range(depth):
        members = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in members for item in items if isinstance(item, _NESTING)]
        if not level:
            return False
    return True


def arguments_object(call: pb.ToolCall) -> dict[str, Any]:
    """For writing history out again: servers and templates choke on anything but an object."""
    try:
        return parse_arguments(call.arguments)
    except ValueError:
        return {"invalid_json": call.arguments}


def has_reply(messages: Iterable[pb.Message]) -> bool:
    return any(message.role == "assistant" for message in messages)


def message_from_parts(role: str, parts: Iterable[Part]) -> pb.Message:
    message, texts, length = pb.Message(role=role), [], 0
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
            length += len(part)
        else:
            message.images.append(part)
            message.images[-1].offset = length
    message.content = "".join(texts)
    return message


def parts_of(message: pb.Message) -> Iterator[Part]:
    """Its images, and the text between them, in order."""
    content, start = message.content, 0
    for image in message.images:
        if text := content[start : image.offset]:
            yield text
        start = max(start, image.offset)
        yield image
    if text := content[start:]:
        yield text


def image_from_url(url: str) -> pb.Image:
    if url.startswith(("http://", "https://")):
        return pb.Image(url=url)
    header, _, data = url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise InputError(f"An image needs an http(s) or a base64 data: URL, not {url!r:.60}.")
    return image_from_base64(header.removeprefix("data:").partition(";")[0], data)


def image_from_base64(media_type: str, data: str) -> pb.Image:
    try:
        return pb.Image(media_type=media_type, data=base64.b64decode(data))
    except ValueError as error:
        raise InputError(f"An image's data is not base64: {error}.") from None


def image_url(image: pb.Image) -> str:
    return image.url or f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


def message_from_dict(row: Mapping[str, Any]) -> pb.Message:
    role = str(row.get("role")).lower()
    if role not in ROLES:
        raise unknown("role", role, ROLES)
    content = row.get("content")
    parts = content if isinstance(content, list) else [] if content is None else [content]
    message = message_from_parts(role, map(_part_from_dict, parts))
    if isinstance(reasoning := row.get("reasoning_content") or row.get("reasoning"), str):
        message.reasoning = reasoning
    message.tool_calls.extend(map(_call_from_dict, row.get("tool_calls") or ()))
    message.tool_call_id = row.get("tool_call_id") or ""
    return message


def message_to_dict(message: pb.Message) -> dict[str, Any]:
    content = list(map(_part_to_dict, parts_of(message))) if message.images else message.content
    row: dict[str, Any] = {"role": message.role, "content": content}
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


def _part_from_dict(part: object) -> Part:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            return image_from_url(url)
    raise InputError(f"A message's content must be text or images, not {part!r:.80}.")


def _part_to_dict(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": image_url(part)}}
