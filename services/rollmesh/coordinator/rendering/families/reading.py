"""Making a message of what the package parsed, with nothing that the model tried left out."""

import json
import re
from collections.abc import Sequence
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.families import probe
from rollmesh.coordinator.rendering.families.family import Family
from rollmesh.coordinator.rendering.parsing import read_call
from rollmesh.core.messages import parse_arguments

# "invalid_json" is also said of a bare value that was kept as text.
_READABLE = ("ok", "invalid_json", "unknown_tool")
_LLAMA_CALL = re.compile(r'\s*+(?:<\|python_tag\|>)?\s*+(\{\s*"(?:name|type)".*)', re.DOTALL)


class Reader:
    def __init__(self, family: Family) -> None:
        self._family, self._decode = family, family.vocabulary.decode
        self._tags_calls = probe.tags_calls(family)

    def message(
        self, ids: Sequence[int], tools: Sequence[pb.Tool], prompt_end: Sequence[int]
    ) -> pb.Message:
        if ids and ids[-1] in self._family.stop_ids:
            ids = ids[:-1]
        try:
            return self._message(ids, tools, prompt_end)
        except Exception:  # such as for JSON that nests too deeply, or a name that is a number
            text = self._decode(ids)
            if tools:
                return pb.Message(role="assistant", tool_calls=[_broken(text, None, tools)])
            return pb.Message(role="assistant", content=text)

    def _message(
        self, ids: Sequence[int], tools: Sequence[pb.Tool], prompt_end: Sequence[int]
    ) -> pb.Message:
        parsed = self._family.parse(ids, tools, prompt_end)
        reasoning = (parsed.reasoning_content or "").strip()
        content = parsed.content.lstrip() if reasoning else parsed.content
        message = pb.Message(role="assistant", content=content, reasoning=reasoning)
        if not tools:  # then a call is only text
            if parsed.tool_calls:
                first = parsed.tool_calls[0]
                span = first.token_span
                message.content += self._decode(ids[span[0] :]) if span else first.raw
            return message
        # Llama's calls are bare JSON, which the package takes for prose unless it is perfect.
        if self._family.name == "llama-3" and (bare := _LLAMA_CALL.match(parsed.content)):
            return pb.Message(role="assistant", tool_calls=[read_call(bare[1].strip(), tools)])
        ids_seen: set[str] = set()
        for attempt in parsed.tool_calls:
            call = self._call(attempt, tools)
            if attempt.id and attempt.id not in ids_seen:  # Kimi expects its own in the result
                call.id = attempt.id
                ids_seen.add(attempt.id)
            message.tool_calls.append(call)
        return message

    def _call(self, attempt: Any, tools: Sequence[pb.Tool]) -> pb.ToolCall:
        if self._tags_calls:  # the package would strip the indentation off their values
            return read_call(attempt.raw.strip(), tools)
        if attempt.status not in _READABLE or not isinstance(attempt.arguments, dict):
            return _broken(attempt.raw, attempt.name, tools)
        arguments = json.dumps(attempt.arguments, ensure_ascii=False)
        return pb.ToolCall(name=attempt.name, arguments=arguments)


def _broken(text: str, name: str | None, tools: Sequence[pb.Tool]) -> pb.ToolCall:
    """It keeps its text as the arguments, and has no name if a tool would accept those."""
    try:
        parse_arguments(text)
    except ValueError:
        meant = (tool.name for tool in tools if tool.name in text[:200])
        return pb.ToolCall(name=name or max(meant, key=len, default=""), arguments=text)
    return pb.ToolCall(arguments=text)
