"""Whatever we write comes back as the same message, so a growing conversation is one branch."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rollmesh import v1 as pb
from rollmesh.coordinator.echo import echo_key
from tests.dialects.sdks import DIALECTS, echo, outgoing, received, request

TOOLS = {
    "chat": [{"type": "function", "function": {"name": "bash"}}],
    "anthropic": [{"name": "bash", "input_schema": {}}],
    "responses": [
        {"type": "function", "name": "bash", "parameters": None, "strict": False},
        {"type": "custom", "name": "patch"},
        {
            "type": "namespace",
            "name": "mcp__wiki",
            "description": "",
            "tools": [{"type": "function", "name": "find"}, {"type": "custom", "name": "note"}],
        },
    ],
}
AWKWARD = (
    "",
    " ",
    '{"command": "ls',
    "[1]",
    '{"n": NaN}',
    '{"n": 1e999}',
    '{"n": 123456789012345678901234567890}',
    '{"a": "\\ud83d"}',
    '{"invalid_json": "{}"}',
    '{"input": "*** Begin"}',
    '{"input": "x", "more": 1}',
    json.dumps({"input": '{"invalid_json": "x"}'}),
)
texts = st.text(max_size=8) | st.sampled_from(["", " \n", "a\u2028b\r\n\ndata: c", "<think>"])
objects = st.dictionaries(st.sampled_from(["input", "invalid_json", "é"]), texts | st.integers())
calls = st.builds(
    pb.ToolCall,
    id=st.sampled_from(["abc123XYZ", "call_1|fc.2", "0"]),
    name=st.sampled_from(["bash", "patch", "mcp__wiki__find", "mcp__wiki__note", "", "no such"]),
    arguments=st.sampled_from(AWKWARD) | objects.map(json.dumps) | texts,
)
replies = st.builds(
    pb.Message,
    role=st.just("assistant"),
    content=texts,
    reasoning=texts,
    tool_calls=st.lists(calls, max_size=3, unique_by=lambda call: call.id),
)
EVERY_AWKWARD_CALL = pb.Message(
    role="assistant",
    tool_calls=[
        pb.ToolCall(id=f"{name}{index}", name=name, arguments=arguments)
        for name in ("bash", "patch")
        for index, arguments in enumerate(AWKWARD)
    ],
)


def round_trip(name, message, waits=None, finish=pb.FINISH_REASON_STOP, id="a1"):
    dialect = DIALECTS[name]
    incoming = dialect.read_request(request(name, tools=TOOLS[name]))
    response = dialect.write_response(incoming, outgoing(message, finish, id))
    json.dumps(response, allow_nan=False)
    return echo(name, received(name, response, waits=waits))


@pytest.mark.parametrize("name", DIALECTS)
@settings(max_examples=40)
@given(
    message=replies,
    waits=st.sampled_from([None, 0, 2]),
    finish=st.sampled_from([pb.FINISH_REASON_STOP, pb.FINISH_REASON_LENGTH]),
)
@example(message=EVERY_AWKWARD_CALL, waits=1, finish=pb.FINISH_REASON_STOP)
@example(message=pb.Message(role="assistant"), waits=1, finish=pb.FINISH_REASON_STOP)
def test_a_reply_comes_back_the_same(name, message, waits, finish):
    if name == "chat" and waits is not None:
        finish = pb.FINISH_REASON_STOP  # this helper of the SDK's raises on any cut-off reply
    rows = round_trip(name, message, waits, finish)
    incoming = DIALECTS[name].read_request(request(name, *rows))
    _, back = incoming.messages
    assert echo_key(back) == echo_key(message)
    assert (back.content, back.reasoning) == (message.content, message.reasoning)
    assert not incoming.needs_provider


@pytest.mark.parametrize("name", DIALECTS)
def test_two_replies_in_a_row_stay_two(name):
    replies = [pb.Message(role="assistant", content=text, reasoning="Hm.") for text in "ab"]
    rows = [row for reply in replies for row in round_trip(name, reply, id=reply.content)]
    assert DIALECTS[name].read_request(request(name, *rows)).messages[1:] == replies
