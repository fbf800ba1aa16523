"""Whatever a policy writes is a message, and a call gets the values that were written."""

import json

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.parsing import parse_reply
from rollmesh.core.messages import parse_arguments
from tests.fuzz.target import as_text, target

SCHEMA = {"properties": {"text": {"type": "string"}, "n": {"type": "integer"}}}
TOOLS = [pb.Tool(name="bash", parameters_json=json.dumps(SCHEMA))]
TAGS = ["think", "tool_call", "function", "parameter", "arg_key", "arg_value"]
WORDS = [f"<{end}{tag}>" for tag in TAGS for end in ("", "/")]
WORDS += ["<function=bash>", "<parameter=n>", '"name":', '"arguments":', '\\"', "True", ', "a": 2']
WORDS += ["<tool_call>{"]
FORMS = {
    "<parameter=": "<function=bash>\n<parameter={}>\n{}\n</parameter>\n</function>",
    "<arg_key>": "bash\n<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n",
}


@target(
    [
        '<think>Hm.</think>So.<tool_call>{"name": "bash", "arguments": {"text": "a"}}</tool_call>',
        *(f"<tool_call>{form.format('n', 7)}</tool_call>" for form in FORMS.values()),
        "[7, 1.5]",
    ],
    WORDS,
)
def tagged(data):
    text = as_text(data)
    reply = parse_reply(text, TOOLS, thinking=False)
    if "<think>" not in text:
        assert bool(reply.tool_calls) == ("<tool_call>" in text)
        assert parse_reply(text, [], thinking=False).content == text
        assert reply.tool_calls or reply.content == text
    assert arguments_of(json.dumps({"name": "bash", "arguments": {"text": text}})) == {"text": text}
    for opener, form in FORMS.items():
        if opener not in text and "</tool_call>" not in text:  # these forms have no escapes
            assert arguments_of(form.format("text", text)) == {"text": text}
            value = arguments_of(form.format("n", text))["n"]
            assert value == text or repr(value) == repr(json.loads(as_json(text)))


def as_json(text):
    return text.strip().lower() if text.strip() in ("True", "False") else text


def arguments_of(body):
    (call,) = parse_reply(f"<tool_call>\n{body}\n</tool_call>", TOOLS, thinking=False).tool_calls
    assert call.name == "bash"
    return parse_arguments(call.arguments)
