"""Reading `<think>` and `<tool_call>` out of what a model wrote."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core.messages import parse_arguments

_CALL, _CALL_END = "<tool_call>", "</tool_call>"
_JSON_NAME = re.compile(r'"name"\s*:\s*"([^"\\]{1,200})"')
_FUNCTION = re.compile(r"<function=([^>\n]{1,200})>")
# A value lasts until its last closing tag, since it may be XML that has the same one.
_PARAMETER = re.compile(r"([^>\n]{1,200})>\n?(.*?)\n?</parameter>(?!.*?</parameter>)", re.DOTALL)
_BARE_NAME = re.compile(r"([\w.-]{1,200})\s*(?:<arg_key>|\Z)")
_ARG = re.compile(r"([^<\n]{1,200})</arg_key>\s*<arg_value>(.*)</arg_value>", re.DOTALL)


def parse_reply(text: str, tools: Sequence[pb.Tool], *, thinking: bool) -> pb.Message:
    """`thinking` says that the generation prompt has already opened `<think>`."""
    message = pb.Message(role="assistant")
    if thinking or text.lstrip().startswith("<think>"):
        reasoning, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
        message.reasoning, text = reasoning.strip(), text.lstrip()
    if not tools or _CALL not in text:
        message.content = text
        return message
    prose = []
    for part, is_call in _split(text):
        if is_call:
            message.tool_calls.append(read_call(part.strip(), tools))
        else:
            prose.append(part.strip())
    message.content = "\n".join(filter(None, prose))
    return message


def _split(text: str) -> Iterator[tuple[str, bool]]:
    position = 0
    while (start := text.find(_CALL, position)) >= 0:
        yield text[position:start], False
        start += len(_CALL)
        end = text.find(_CALL_END, _end_of_json(text, start))
        end = len(text) if end < 0 else end  # cut off: the harness tells the model so
        yield text[start:end], True
        position = end + len(_CALL_END)
    yield text[position:], False


_JSON_OBJECT = re.compile(r'\s*+\{(?:[^"<\\]++|"(?:[^"\\\n]++|\\.)*+")*+(?=</tool_call>)')


def _end_of_json(text: str, start: int) -> int:
    """A string in the arguments may itself hold `</tool_call>`."""
    match = _JSON_OBJECT.match(text, start)
    return match.end() if match else start


def read_call(body: str, tools: Sequence[pb.Tool]) -> pb.ToolCall:
    """A call that cannot be read keeps its text as the arguments, which no tool will accept."""
    if match := _FUNCTION.match(body):
        pairs = [_PARAMETER.match(part) for part in body.split("<parameter=")[1:]]
        return _tagged_call(
            match[1], pairs if body.endswith("</function>") else [None], body, tools
        )
    if match := _BARE_NAME.match(body):
        return _tagged_call(
            match[1], [_ARG.match(p) for p in body.split("<arg_key>")[1:]], body, tools
        )
    try:
        call = parse_arguments(body)
    except ValueError:
        name = _JSON_NAME.search(body)
        return pb.ToolCall(name=name[1] if name else "", arguments=body)
    arguments = call.get("arguments", call.get("parameters", {}))
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return pb.ToolCall(name=str(call.get("name", "")), arguments=arguments)


def _tagged_call(
    name: str, pairs: Sequence[re.Match[str] | None], body: str, tools: Sequence[pb.Tool]
) -> pb.ToolCall:
    """These forms write every value as bare text, so only the tool's schema knows its type."""
    if not all(pairs):
        return pb.ToolCall(name=name, arguments=body)
    schema = next((tool.parameters_json for tool in tools if tool.name == name), "") or "{}"
    properties = _member(json.loads(schema), "properties")
    arguments = {pair[1]: _typed(pair[2], _member(properties, pair[1])) for pair in pairs if pair}
    return pb.ToolCall(name=name, arguments=json.dumps(arguments, ensure_ascii=False))


def _typed(text: str, schema: Any) -> Any:
    if _may_be_text(schema):
        return text
    try:
        spelled = text.strip().lower() if text.strip() in ("True", "False") else text
        json.loads(spelled)  # or `1, "x": 2` would pass for 1
        return parse_arguments(f'{{"value": {spelled}}}')["value"]
    except (ValueError, RecursionError):
        return text


def _may_be_text(schema: Any) -> bool:
    """True too of a schema that names no type."""
    options = _member(schema, "anyOf") or _member(schema, "oneOf")
    options = options if isinstance(options, list) else [schema]
    types = (_member(option, "type") or _member(schema, "type") for option in options)
    return any(not isinstance(each, str | list) or "string" in each for each in types)


def _member(schema: Any, key: str) -> Any:
    """Agents write the schemas, so any part of one may be any JSON value."""
    return schema.get(key) if isinstance(schema, dict) else None
