import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.parsing import parse_reply

PROPERTIES = {"command": {"type": "string"}, "n": {"type": "integer"}, "all": {"type": "boolean"}}
TOOLS = [pb.Tool(name="bash", parameters_json=json.dumps({"properties": PROPERTIES}))]


def parse(text, tools=TOOLS):
    return parse_reply(text, tools, thinking=False)


@pytest.mark.parametrize(
    ("text", "reasoning", "content"),
    [
        (" plain \n", "", " plain \n"),
        ("<think>\nhm\n</think>\n\nyes", "hm", "yes"),
        ("<think>never closed <tool_call>", "never closed <tool_call>", ""),
        ("the <think> tag", "", "the <think> tag"),
    ],
)
def test_reasoning(text, reasoning, content):
    reply = parse(text)
    assert (reply.reasoning, reply.content, len(reply.tool_calls)) == (reasoning, content, 0)


@pytest.mark.parametrize(
    "call",
    [
        '\n{"name": "bash", "arguments": {"command": "7", "n": 7, "all": true}}\n',
        '{"arguments": "{\\"command\\": \\"7\\", \\"n\\": 7, \\"all\\": true}", "name": "bash"}',
        "\n<function=bash>\n<parameter=command>\n7\n</parameter>\n<parameter=n>\n7\n</parameter>\n"
        "<parameter=all>\nTrue\n</parameter>\n</function>\n",
        "bash\n<arg_key>command</arg_key><arg_value>7</arg_value><arg_key>n</arg_key>\n"
        "<arg_value>7</arg_value><arg_key>all</arg_key><arg_value>true</arg_value>",
    ],
)
def test_each_form_of_tool_call(call):
    reply = parse(f"First.\n<tool_call>{call}</tool_call>\n<tool_call>{call}</tool_call>")
    expected = ("bash", {"command": "7", "n": 7, "all": True})
    assert [(c.name, json.loads(c.arguments)) for c in reply.tool_calls] == [expected] * 2
    assert reply.content == "First."


def test_an_argument_may_hold_the_closing_tag():
    arguments = json.dumps({"command": "echo '</tool_call>'"})
    (call,) = parse(
        f'<tool_call>{{"name": "bash", "arguments": {arguments}}}</tool_call>'
    ).tool_calls
    assert call.arguments == arguments


def test_a_cut_off_call_is_never_run_with_part_of_its_arguments():
    text = "<function=bash>\n<parameter=command>\nrm -r\n</parameter>\n<parameter=n>\n1"
    (call,) = parse(f"<tool_call>{text}").tool_calls
    assert (call.name, call.arguments) == ("bash", text)


def test_calls_that_open_a_string_without_end_take_linear_time():
    """In quadratic time, this would pass the limit on a test."""
    assert len(parse('<tool_call>{\\"</tool_call>' * 100_000).tool_calls) == 100_000


@pytest.mark.parametrize(
    "form",
    [
        "<function=bash>\n<parameter=command>\n{}\n</parameter>\n</function>",
        "bash<arg_key>command</arg_key><arg_value>{}</arg_value>",
    ],
)
def test_a_bare_value_may_hold_its_own_closing_tag(form):
    command = "echo '<parameter>1</parameter>\n</arg_value>' > web.xml"
    (call,) = parse(f"<tool_call>{form.format(command)}</tool_call>").tool_calls
    assert json.loads(call.arguments) == {"command": command}


def value_of(written, schema):
    tools = [pb.Tool(name="f", parameters_json=json.dumps(schema))]
    text = f"<tool_call><function=f><parameter=x>{written}</parameter></function></tool_call>"
    return json.loads(parse(text, tools).tool_calls[0].arguments)["x"]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": ["integer", "null"]}, 7),
        ({"type": ["string", "null"]}, "7"),
        ({"oneOf": [{"type": "integer"}, {"type": "null"}]}, 7),
        ({"type": "integer", "anyOf": [{"minimum": 1}]}, 7),
        ({"anyOf": [True, {"type": "integer"}]}, "7"),
        (True, "7"),
    ],
)
def test_a_bare_value_is_text_unless_its_schema_rules_that_out(schema, value):
    assert value_of("7", {"properties": {"x": schema}}) == value


def test_a_bare_value_is_never_cut_to_the_part_that_has_its_type():
    assert value_of('7, "y": 8', {"properties": {"x": {"type": "integer"}}}) == '7, "y": 8'


odd_schemas = st.recursive(
    st.sampled_from([None, True, False, 3, "string", "integer"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["properties", "x", "type", "anyOf", "oneOf"]), inner)
    ),
    max_leaves=6,
)


@given(odd_schemas)
def test_no_schema_keeps_a_call_from_being_read(odd):
    for schema in (odd, {"properties": odd}, {"properties": {"x": odd}}):
        assert value_of("7", schema) in (7, "7")


def test_without_tools_a_call_is_only_text():
    assert parse("<tool_call>{}</tool_call>", []).content == "<tool_call>{}</tool_call>"


PIECES = ["<tool_call>", "</tool_call>", "<think>", "</think>", "<function=bash>", "</function>"]
PIECES += [
    "<parameter=n>",
    "</parameter>",
    '{"name":',
    '"arguments":',
    '"\\ud800"',
    "[",
    "}",
    "1",
    " ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_whatever_a_policy_writes_is_a_message(text):
    reply = pb.Message.FromString(parse(text).SerializeToString())
    assert reply.role == "assistant" and "<tool_call>" not in reply.content
