"""Protobuf messages and users' JSON as the values of a row."""

import base64
from typing import Any

import orjson
from google.protobuf.message import Message

from rollmesh import v1 as pb
from rollmesh.core.messages import message_to_dict, parse_arguments, tool_to_dict
from rollmesh.core.settings import short_name

Row = dict[str, Any]


def to_json(value: object) -> bytes:
    """Bytes become base64."""
    return orjson.dumps(
        value, lambda data: base64.b64encode(data).decode(), orjson.OPT_SERIALIZE_NUMPY
    )


def fields(message: Message) -> Row:
    """Unlike protobuf's own JSON, with numbers as numbers and enums by their short names."""
    row: Row = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            value = None
        elif field.enum_type:
            value = short_name(field.enum_type, value) if value else None
        elif field.message_type:
            value = _nested(value) if isinstance(value, Message) else list(map(_nested, value))
        elif not isinstance(value, str | int | float):
            value = value[:]
        row[field.name] = value
    return row


def _nested(message: Message) -> Row:
    if isinstance(message, pb.Message):
        return message_to_dict(message)
    return tool_row(message) if isinstance(message, pb.Tool) else fields(message)


def verbatim(json_text: str) -> orjson.Fragment:
    """Users' JSON is not parsed, so that large integers stay exact."""
    return orjson.Fragment(json_text.replace("\n", " ").replace("\r", " ") or "{}")


def tool_row(tool: pb.Tool) -> Row:
    row = tool_to_dict(tool)
    if _is_strict(tool.parameters_json):
        row["function"]["parameters"] = verbatim(tool.parameters_json)
    return row


def is_broken(call: pb.ToolCall) -> bool:
    """Whether its arguments are anything but an object in strict JSON."""
    try:
        parse_arguments(call.arguments)
    except ValueError:
        return True
    return not _is_strict(call.arguments or "{}")


def _is_strict(json_text: str) -> bool:
    """Python's own parser also takes NaN and Infinity, which would spoil the whole row."""
    try:
        orjson.loads(json_text)
    except ValueError:
        return False
    return True


def arguments_of(call: pb.ToolCall) -> Row | orjson.Fragment:
    """Always an object, as chat templates and ATIF need."""
    return {"invalid_json": call.arguments} if is_broken(call) else verbatim(call.arguments)


def outcome(ended: pb.EpisodeEnded) -> Row:
    return {
        "status": short_name(pb.Status, ended.status),
        "reward": ended.reward if ended.HasField("reward") else None,
        "failure": fields(ended.failure) if ended.HasField("failure") else None,
    }
