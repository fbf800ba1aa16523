"""One conversation reads the same in every dialect, however an agent spells it."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects import anthropic, chat, responses
from rollmesh.coordinator.dialects.fields import MAX_ENTRIES
from rollmesh.core.errors import InputError
from tests.dialects.bodies import PNG, SCHEMA, conversation
from tests.dialects.sdks import DIALECTS, HISTORY, outgoing, request

words = st.text(min_size=1, max_size=6)
parts = st.lists(words | st.just(PNG), min_size=1, max_size=3)
turns = st.tuples(words, st.text(max_size=6), st.lists(parts, max_size=2), st.none() | parts)


@settings(max_examples=50)
@given(st.lists(words, min_size=1, max_size=2), parts, st.lists(turns, max_size=3))
def test_a_conversation_is_the_same_in_every_dialect(system, prompt, turns):
    turns = [
        (r, text, results, user or (None if results else ["go"]))
        for r, text, results, user in turns
    ]
    read = [
        d.read_request(conversation(name, system, prompt, turns)) for name, d in DIALECTS.items()
    ]
    count = 2 + sum(1 + len(results) + bool(user) for *_, results, user in turns)
    for each in read:
        assert len(each.messages) == len(each.originals) == count
        assert each.messages == read[0].messages
        assert each.tools == [
            pb.Tool(name="bash", description="Runs.", parameters_json=json.dumps(SCHEMA))
        ]
        assert each.sampling == pb.Sampling(
            temperature=0.5, max_tokens=2000, reasoning_effort="low"
        )
        assert not each.needs_provider


@pytest.mark.parametrize("name", DIALECTS)
def test_only_the_last_request_is_remembered_and_only_what_is_new_is_read(name):
    def read(*texts):
        rows = ({"role": "user", "content": text} for text in texts)
        return DIALECTS[name].read_request(request(name, *rows), memory).messages

    memory = {}
    first, second = read("a", "b", "c"), read("a", "B")
    assert [new is old for new, old in zip(second, first, strict=False)] == [True, True, False]
    assert len(memory) == len(second)


def test_blocks_are_set_apart_and_images_keep_their_place():
    body = conversation("anthropic", ["One.", "Two."], ["a", "b", PNG, "c"], [])
    system, user = anthropic.read_request(body).messages
    assert (system.content, user.content) == ("One.\n\nTwo.", "a\n\nbc")
    assert list(user.images) == [pb.Image(media_type="image/png", data=PNG, offset=4)]


@pytest.mark.parametrize("name", DIALECTS)
def test_spellings_that_agents_switch_between_read_the_same(name):
    def read(role, content):
        return (
            DIALECTS[name]
            .read_request(request(name, {"role": role, "content": content}))
            .messages[1]
        )

    block = {"type": "text", "text": "Hi.", "cache_control": {"type": "ephemeral"}}
    for role in ("user", "assistant", "system"):
        assert read(role, [block]) == read(role, "Hi.") == pb.Message(role=role, content="Hi.")
    assert read("assistant", None) == read("assistant", "") == read("assistant", [])
    assert read("user", "half \ud83d").content == "half \ufffd"
    if name != "anthropic":
        assert read("developer", "Hi.") == read("system", "Hi.")


@pytest.mark.parametrize("as_string", [False, True])
def test_claude_codes_attribution_is_not_for_the_model(as_string):
    texts = ["x-anthropic-billing-header: cch=1a2b3;", "Be brief."]
    system = "\n".join(texts) if as_string else [{"type": "text", "text": text} for text in texts]
    incoming = anthropic.read_request(request("anthropic", system=system))
    assert incoming.messages[0] == pb.Message(role="system", content="Be brief.")
    assert incoming.originals[0] == {"system": system}


def test_namespaced_and_freeform_tools_are_functions_to_the_model():
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin"'}
    wiki = [{"type": "function", "name": "find", "description": "Finds."}]
    tools = [
        {"type": "web_search"},
        {"type": "custom", "name": "patch", "format": grammar},
        {"type": "namespace", "name": "mcp__wiki__", "description": "A wiki.", "tools": wiki},
    ]
    incoming = responses.read_request(request("responses", tools=tools))
    patch, find = incoming.tools
    assert "*** Begin" in json.loads(patch.parameters_json)["properties"]["input"]["description"]
    assert (find.name, find.description) == ("mcp__wiki__find", "A wiki.\n\nFinds.")
    assert not incoming.needs_provider

    calls = [
        pb.ToolCall(id="1", name="patch", arguments='{"input": "*** Begin"}'),
        pb.ToolCall(id="2", name=find.name, arguments="{}"),
    ]
    response = responses.write_response(incoming, outgoing(pb.Message(tool_calls=calls)))
    first, second = response["output"]
    assert response["id"] == "resp_a1"
    assert (first["type"], first["name"], first["input"]) == (
        "custom_tool_call",
        "patch",
        "*** Begin",
    )
    assert (second["type"], second["namespace"], second["name"]) == (
        "function_call",
        "mcp__wiki__",
        "find",
    )


def test_a_freeform_tool_in_chat_gets_bare_text():
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    call = pb.ToolCall(id="1", name="patch", arguments='{"input": "+x"}')
    incoming = chat.read_request(request("chat", tools=tools))
    response = chat.write_response(incoming, outgoing(pb.Message(tool_calls=[call])))
    row = response["choices"][0]["message"]
    assert row["tool_calls"][0]["custom"] == {"name": "patch", "input": "+x"}
    assert list(chat.read_request(request("chat", row)).messages[1].tool_calls) == [call]


def in_user(**block):
    return {"role": "user", "content": [block]}


@pytest.mark.parametrize(
    ("name", "row", "named"),
    [
        (
            "chat",
            lambda x: in_user(type="file", file={"file_id": x}),
            "file at messages[1].content[0]",
        ),
        ("chat", lambda x: in_user(type="input_audio", input_audio={"data": x}), "input_audio"),
        ("responses", lambda x: in_user(type="input_image", file_id=x), "input_image"),
        (
            "responses",
            lambda x: {"type": "web_search_call", "id": x},
            "web_search_call at input[1]",
        ),
        ("responses", lambda x: {"type": "computer_call_output", "call_id": x}, "computer_call"),
        ("anthropic", lambda x: in_user(type="document", source={"data": x}), "document"),
        (
            "anthropic",
            lambda x: in_user(type="tool_result", content=[{"type": "new", "x": x}]),
            "new",
        ),
        (
            "anthropic",
            lambda x: {"role": "assistant", "content": [{"type": "server_tool_use", "id": x}]},
            "server_tool_use",
        ),
    ],
)
def test_content_that_only_a_provider_reads_is_named_and_told_apart(name, row, named):
    one, other = (DIALECTS[name].read_request(request(name, row(x))) for x in "ab")
    assert named in one.needs_provider
    assert one.messages[1] != other.messages[1]


def test_a_moved_cache_mark_does_not_change_a_document():
    rows = (in_user(type="document"), in_user(type="document", cache_control={"type": "ephemeral"}))
    _, one, other = anthropic.read_request(request("anthropic", *rows)).messages
    assert one == other


@pytest.mark.parametrize(
    ("name", "tool"), [("anthropic", "text_editor_20250728"), ("responses", "local_shell")]
)
def test_an_agents_tool_with_no_schema_needs_the_provider(name, tool):
    incoming = DIALECTS[name].read_request(request(name, tools=[{"type": tool}]))
    assert incoming.needs_provider == f"the tool {tool} at tools[0]"


NOT_BASE64 = f"data:image/png;base64,{base64.b64encode(PNG).decode()[:5]}"
TWICE = [{"type": "function", "name": "a"}, {"type": "custom", "name": "a"}]


@pytest.mark.parametrize(
    ("name", "fields", "said"),
    [
        ("chat", {"n": 2}, "n must be 1"),
        ("chat", {"messages": []}, "messages needs at least one"),
        ("chat", {"messages": [{"role": "robot"}]}, "messages[0].role must be one of system,"),
        (
            "chat",
            {"messages": [in_user(type="text", text=3)]},
            "messages[0].content[0].text must be a string, not 3",
        ),
        (
            "chat",
            {"messages": [in_user(type="image_url", image_url=NOT_BASE64)]},
            "content[0].image_url: An image's data",
        ),
        ("chat", {"temperature": "hot"}, "temperature must be a number, not 'hot'"),
        ("chat", {"temperature": 10**400}, "temperature must be a number"),
        ("chat", {"max_tokens": 1.5}, "max_tokens must be a whole number"),
        ("chat", {"functions": []}, "functions is not supported: use tools"),
        ("responses", {"background": True}, "background is not supported"),
        ("responses", {"conversation": "c"}, "conversation is not supported"),
        (
            "responses",
            {"input": [{"type": "item_reference", "id": "x"}]},
            "input[0] is an item_reference",
        ),
        ("responses", {"input": [{"id": "x"}]}, "input[0] is an item_reference"),
        ("responses", {"tools": TWICE}, "tools[1] offers a second tool named 'a'"),
        ("anthropic", {"tools": [{"input_schema": {}}]}, "tools[0].name is missing"),
        ("anthropic", {"system": 1}, "system must be a string or a list"),
    ],
)
def test_a_refusal_names_the_field(name, fields, said):
    with pytest.raises(InputError) as refusal:
        DIALECTS[name].read_request(request(name, **fields))
    assert said in str(refusal.value)


@pytest.mark.parametrize("name", DIALECTS)
def test_the_limit_on_entries_is_for_the_whole_request(name):
    row = {"role": "user", "content": [{"type": "text", "text": ""}] * (MAX_ENTRIES // 2)}
    body = {HISTORY[name]: [{"role": "user", "content": ""}] * (MAX_ENTRIES // 2)}
    body[HISTORY[name]].insert(0, row)
    with pytest.raises(InputError, match="limit of 200,000"):
        DIALECTS[name].read_request(body)
