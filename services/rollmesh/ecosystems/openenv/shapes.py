"""From a model's reply to an action, and from an observation to text."""

import json
import re
from typing import Any

import pydantic

from rollmesh.core.errors import InputError, unknown
from rollmesh.core.messages import Part, image_from_base64, parse_arguments
from rollmesh.ecosystems.servers.connection import Refused


class Schemas(pydantic.BaseModel):
    action: dict[str, Any]

    @property
    def fields(self) -> dict[str, Any]:
        """Those of an action, less the one that every action has."""
        return {k: v for k, v in self.action.get("properties", {}).items() if k != "metadata"}

    @property
    def has_tools(self) -> bool:
        kind = self.fields.get("type", {}).get("const")
        takes_any = "properties" in self.action and not self.fields
        return takes_any or kind in ("call_tool", "list_tools")

    def text_field(self, wanted: str | None) -> str | None:
        """The field that takes a reply whole, if the action is no more than text."""
        if wanted is not None:
            if wanted and wanted not in self.fields:
                raise unknown("action_field", wanted, self.fields)
            return wanted or None
        match list(self.fields.items()):
            case [(name, {"type": "string"} as field)] if "enum" not in field:
                return name
        return None

    def json_instructions(self) -> str:
        schema = self.action | {"properties": self.fields}
        return f"Reply with one action, as a JSON object of this schema:\n{as_text(schema)}"


def json_action(reply: str) -> dict[str, Any]:
    """All from the first brace to the last, in the reply or else in its last block of code."""
    blocks = reply.split("```")[1::2]
    for text in (reply, *blocks[-1:]):
        if 0 <= (start := text.find("{")) < (end := text.rfind("}")):
            try:
                return parse_arguments(text[start : end + 1])
            except ValueError:
                continue
    raise Refused("Error: reply with one action, as a valid JSON object.")


def shown_part(observation: dict[str, Any], path: str | None) -> object:
    """Metadata is not for the agent, unless there is nothing else."""
    if path is None:
        fields = {name: value for name, value in observation.items() if name != "metadata"}
        fields = fields or observation.get("metadata") or {}
        only = next(iter(fields.values())) if len(fields) == 1 else None
        return only if isinstance(only, str) else fields or ""
    part: Any = observation
    for name in path.split("."):
        if not isinstance(part, dict):
            raise InputError(f"In the observation_field {path!r}, nothing lies under {name!r}.")
        if name not in part:
            raise unknown("observation_field", name, part)
        part = part[name]
    return part


def tool_parts(result: object) -> list[Part]:
    """An MCP result's text and images. Any other result is given as it is."""
    match result:
        case {"content": [_, *_] as blocks}:
            return [_block(block) for block in blocks]
        case {"content": [], "data": data}:
            return [as_text(data)]
    return [as_text(result)]


def is_about_arguments(kind: str, message: str) -> bool:
    """The server sorts a tool's errors by words in them, so a crash can pass for bad arguments."""
    if re.match(r"\d+ validation errors? for call\[|\S+\(\) (missing \d|got an unexp)", message):
        return True
    return kind == "invalid_args" and not message.startswith("Error calling tool")


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _block(block: object) -> Part:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "data": str(data), "mimeType": str(media_type)}:
            return image_from_base64(media_type, data)
    return as_text(block)
