"""A row's request as a prompt and tools, and a trace as the response that the server grades."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.base import Incoming
from rollmesh.coordinator.dialects.responses.reading import read_request
from rollmesh.core.errors import InputError
from rollmesh.core.tools import check_tool_name
from rollmesh.core.trace import final_path

REQUEST = "responses_create_params"
# A tool is a path beside these, so the model could grade or reseed its own episode.
OWN_PATHS = ("verify", "seed_session", "aggregate_metrics", "mcp")


def read_row(row: Mapping[str, Any]) -> Incoming:
    if not isinstance(request := row.get(REQUEST), dict) or "input" not in request:
        raise InputError(
            f'A row needs {{"{REQUEST}": {{"input": ...}}}}. Found: {list(row)!s:.200}'
        )
    read = read_request({key: request.get(key) for key in ("input", "instructions", "tools")})
    for tool in request.get("tools") or ():
        if tool["type"] != "function":
            raise InputError(f"Only function tools can be offered, not {tool['type']!r:.80}.")
        check_tool_name(name := tool["name"])
        if name in OWN_PATHS:
            raise InputError(f"The tool {name!r} would reach the server's own /{name}. Rename it.")
    if read.needs_provider:
        raise InputError(f"A prompt holds only text and images, not {read.needs_provider}.")
    return read


def since_the_prompt(trace: rm.Trace) -> list[pb.Message]:
    nodes = itertools.dropwhile(lambda n: not (n.sampled or n.replayed), final_path(trace.proto))
    return [*(node.message for node in nodes), *trace.unanswered]


def write_response(
    row: Mapping[str, Any], trace: rm.Trace, messages: Sequence[pb.Message]
) -> dict[str, Any]:
    is_cut_off = bool(trace.calls) and trace.calls[-1].finish_reason == pb.FINISH_REASON_LENGTH
    prompt_tokens, completion_tokens = trace.usage.prompt_tokens, trace.usage.completion_tokens
    return {
        "id": "resp_rollmesh",
        "object": "response",
        "created_at": int(time.time()),
        "model": trace.proto.model,
        "status": "incomplete" if is_cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
        "output": [item for i, each in enumerate(messages) for item in _items(trace, each, i)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": row[REQUEST].get("tools") or [],
        "usage": {
            "input_tokens": prompt_tokens,
            "output_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _items(trace: rm.Trace, message: pb.Message, number: int) -> Iterator[dict[str, Any]]:
    text = message.content
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": text}
        return
    if message.role != "assistant":
        yield {"type": "message", "role": message.role, "content": text}
        return
    if message.reasoning:
        summary = [{"type": "summary_text", "text": message.reasoning}]
        yield {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
    if text or not message.tool_calls:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        yield {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}
    for call in map(trace.in_own_name, message.tool_calls):
        yield {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }
