"""An agent's request is refused with an InputError, or else all that follows it works."""

import json
from contextlib import suppress

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects import anthropic as anthropic_dialect
from rollmesh.coordinator.dialects import chat as chat_dialect
from rollmesh.coordinator.dialects import responses as responses_dialect
from rollmesh.coordinator.dialects.base import Outgoing
from rollmesh.coordinator.echo import echo_key
from rollmesh.coordinator.engines.base import Refused
from rollmesh.coordinator.gateway import mcp
from rollmesh.coordinator.gateway.bodies import parse_body
from rollmesh.core.errors import InputError
from tests.dialects.bodies import PNG, conversation, engine_request
from tests.fuzz.parties import echoed, events_of, served_by
from tests.fuzz.target import target, wait_for, with_nesting

WORDS = """
    type role content text name id input output arguments function custom tools summary source
    user assistant system developer tool message reasoning thinking image image_url input_image
    tool_use tool_result function_call function_call_output custom_tool_call namespace refusal
    custom_tool_call_output call_id format messages instructions stream stream_options functions
    budget_tokens max_tokens top_k audio invalid_json document redacted_thinking signature url
    rollmesh msg_rollmesh0_a1 item_reference execution server shell bash_1 __ data: ;base64, http://
"""
CALL = pb.ToolCall(id="1", name="bash", arguments="{")
REPLY = pb.Message(role="assistant", content="a", reasoning="b", tool_calls=[CALL])
PATCH = {"name": "patch", "format": {"grammar": {"definition": "x"}, "definition": "x"}}


def seeds(name, tool, *rows):
    body = conversation(name, ["Be."], ["Look:", PNG], [("Hm.", "So.", [["ok"]], ["More."])])
    history = "input" if name == "responses" else "messages"
    more = {history: [{"role": "user", "content": "Hi."}, *rows], "tools": [tool], "stream": True}
    return [body, more | {"instructions": "Do.", "thinking": {"budget_tokens": 3000}}]


@target(
    seeds(
        "chat",
        {"type": "custom", "custom": PATCH},
        {"role": "assistant", "tool_calls": [{"type": "custom", "custom": PATCH | {"input": "x"}}]},
        {"role": "tool", "content": [{"type": "file", "file": {"file_id": "f"}}]},
    ),
    WORDS,
)
def chat(data):
    check(chat_dialect, data)


@target(
    seeds(
        "responses",
        {"type": "namespace", "name": "n", "tools": [{"type": "custom", **PATCH}]},
        {"type": "web_search_call", "id": "ws_1"},
        {"type": "custom_tool_call", "namespace": "n", "name": "patch", "input": "x"},
        {"type": "custom_tool_call_output", "output": [{"type": "input_file"}]},
    ),
    WORDS,
)
def responses(data):
    check(responses_dialect, data)


@target(
    seeds(
        "anthropic",
        {"type": "bash_20250124", "name": "bash"},
        {"role": "assistant", "content": [{"type": "server_tool_use", "input": {}}]},
        {"role": "assistant", "content": [{"type": "tool_use", "input": {"invalid_json": "{"}}]},
        {"role": "user", "content": [{"type": "document", "source": {}}]},
    ),
    WORDS,
)
def anthropic(data):
    check(anthropic_dialect, data)


def check(dialect, data):
    raw = with_nesting(data)
    try:
        incoming = dialect.read_request(parse_body(raw))
    except InputError as refusal:
        assert len(str(refusal).encode()) < 1000
        return
    assert len(incoming.originals) == len(incoming.messages)
    check_reply_comes_back(dialect, incoming)
    check_engines_can_send(dialect, incoming)
    assert incoming.body == parse_body(raw), "something changed the agent's body"


def check_reply_comes_back(dialect, incoming):
    """Or a growing conversation would fork. The request's own last reply is the one to write."""
    said = [REPLY, *(each for each in incoming.messages if each.role == "assistant")][-1]
    reply = pb.Message(role="assistant", content=said.content, reasoning=said.reasoning)
    reply.tool_calls.extend(said.tool_calls)
    outgoing = Outgoing("a1", reply, pb.FINISH_REASON_STOP, pb.Usage())
    response = dialect.write_response(incoming, outgoing)
    stream = dialect.open_stream(incoming, "a1")
    assert events_of(stream.keep_alive() + stream.finish(response))
    back = echoed(dialect, response)
    assert (echo_key(back), back.reasoning) == (echo_key(reply), reply.reasoning)


def check_engines_can_send(dialect, incoming):
    rewritten = dict(list(enumerate(incoming.messages))[::2])
    ways = [(dialect.NAME, {}), (dialect.NAME, {"changes": rewritten})]
    ways += [(name, {"relay": False}) for name in ("chat", "responses", "anthropic")]
    for name, how in ways:
        request = engine_request(dialect.NAME, incoming, added=[REPLY], **how)
        with suppress(Refused):
            wait_for(served_by(name, {"status": 400}).generate("v1", request))


TOOLS = [pb.Tool(name="bash")]
RPC = {"jsonrpc": "2.0", "id": 1}
VERSION = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}


@target(
    [
        RPC | {"method": "tools/call", "params": {"name": "bash", "arguments": {"a": 1}}},
        RPC | {"method": "initialize", "params": {"protocolVersion": "2025-06-18"}},
        RPC | {"method": "tools/list", "params": VERSION},
    ],
    "ping server/discover tools/call initialize params name arguments id _meta 2025-03-26",
)
def mcp_request(data):
    async def call(call):
        assert json.loads(call.arguments) == (message["params"].get("arguments") or {})
        return pb.ToolResult()

    try:
        message = parse_body(with_nesting(data))
    except InputError:
        return
    status, body = wait_for(mcp.respond(message, TOOLS, call))
    assert status in (200, 202, 400, 404)
    if status != 202:
        assert ("result" in body) != ("error" in body) and body["id"] in (message.get("id"), None)
        json.dumps(body, allow_nan=False)
