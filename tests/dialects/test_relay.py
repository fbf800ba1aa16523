"""An agent's request on its way through a message engine, and the provider's answer back."""

import copy
import json

import pytest

from rollmesh import v1 as pb
from rollmesh.coordinator.echo import echo_key
from rollmesh.coordinator.engines.base import ContextOverflow, Refused, Transient
from rollmesh.core import plugins
from rollmesh.testing import Answer, FakeModel
from tests.dialects.bodies import PNG, conversation, engine_request
from tests.dialects.sdks import DIALECTS, HISTORY, SEARCHES, echo, outgoing, received, request

each_dialect = pytest.mark.parametrize("name", DIALECTS)
BASH = [("bash", '{"command": "ls"}')]


@pytest.fixture
def send():
    """Reads a body, and has an engine ask the fake. Gives what the fake saw, and the reply."""

    async def send(name, body, answer="Done.", *, engine=None, extra=None, **options):
        model.script = lambda call: answer
        client = plugins.load_installed("engine", engine or name)(
            pb.Model(name="fake", extra_body_json=json.dumps(extra or {}))
        )
        incoming, before = DIALECTS[name].read_request(body), copy.deepcopy(body)
        try:
            asked = engine_request(name, incoming, relay=engine is None, **options)
            reply = await client.generate(model.url, asked)
        finally:
            await client.close()
        assert body == before
        return model.calls[-1], reply

    with FakeModel(str) as model:
        yield send


def history(name, first=("secret one",)):
    """Its messages: system, user, assistant, tool, tool, user."""
    return conversation(name, ["Be."], ["Go."], [("", "So.", [first, ["two"]], ["secret more"])])


@each_dialect
async def test_a_body_passes_intact(send, name):
    body = history(name) | {"their_own": {"null": None, "big": 10**30, "half": "\ud83d"}}
    body["tools"].append({"type": "web_search", "name": "web", "web_search": {"name": "web"}})
    for row in body[HISTORY[name]]:
        row["their_mark"] = 1
    body[HISTORY[name]][-1]["content"] += [
        {"type": "input_file", "file_id": "f", "cache_control": {"type": "ephemeral"}}
    ]
    streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
    call, reply = await send(name, streamed)
    assert call.body == body | {"model": "fake"} | ({"seed": 7} if name == "chat" else {})
    assert reply.body["model"] == "fake"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("chat", {"max_completion_tokens": 99, "reasoning_effort": "high", "max_tokens": None}),
        ("responses", {"max_output_tokens": 99, "reasoning": {"effort": "high", "more": 1}}),
        ("anthropic", {"max_tokens": 99, "output_config": {"effort": "high", "more": 1}}),
    ],
)
async def test_the_runs_settings_win(send, name, expected):
    body = history(name)
    body.get("reasoning", body.get("output_config", {}))["more"] = 1
    extra = {"top_p": None, "tools": [{"type": "web", "name": "web", "web": {"name": "web"}}]}
    settings = {"temperature": 0.25, "max_tokens": 99, "reasoning_effort": "high"}
    call, _ = await send(name, body | {"top_p": 0.5}, extra=extra, **settings)
    expected = expected | {"temperature": 0.25, "top_p": None}
    assert {key: call.body.get(key) for key in expected} == expected
    assert call.tools == ["bash", "web"]


@pytest.mark.parametrize("left", [5, 1500])
@pytest.mark.parametrize("name", ["responses", "anthropic"])
async def test_the_last_few_tokens_of_a_budget_are_still_a_legal_request(send, name, left):
    body = history(name) | {"thinking": {"type": "enabled", "budget_tokens": 1999}}
    _, reply = await send(name, body, max_tokens=left)
    assert reply.message.content == "Done."


@pytest.mark.parametrize("name", ["responses", "anthropic"])
async def test_a_setting_that_the_api_lacks_is_left_out_only_if_it_changes_nothing(send, name):
    call, _ = await send("chat", history("chat") | {"repetition_penalty": 1}, engine=name)
    assert "repetition_penalty" not in call.body
    with pytest.raises(Refused, match="repetition_penalty"):
        await send(name, history(name), repetition_penalty=1.1)


async def test_headers_pass_but_the_key_is_ours_and_goes_to_its_own_provider(send, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    theirs = {"anthropic-beta": "b1,b2", "anthropic-version": "2099-01-01", "x-api-key": "theirs"}
    call, _ = await send("anthropic", history("anthropic"), headers=theirs)
    assert call.headers["anthropic-beta"] == "b1,b2"
    assert call.headers.getall("anthropic-version") == ["2099-01-01"]
    assert not {"theirs", "for-openai", "Bearer for-openai"} & set(call.headers.values())

    monkeypatch.setenv("ANTHROPIC_API_KEY", "for-anthropic")
    call, _ = await send("anthropic", history("anthropic"), headers=theirs)
    assert call.headers.getall("x-api-key") == ["for-anthropic"]
    call, _ = await send("responses", history("responses"), headers={"authorization": "theirs"})
    assert call.headers.getall("authorization") == ["Bearer for-openai"]


@each_dialect
async def test_a_rewritten_message_leaves_nothing_of_the_original(send, name):
    image = pb.Image(media_type="image/png", data=b"gray", offset=3)
    changes = {
        0: pb.Message(role="system", content="Obey."),
        3: pb.Message(role="tool", tool_call_id="c0_0", content="one", images=[image]),
        5: pb.Message(role="user", content="more"),
    }
    call, _ = await send(name, history(name), changes=changes)
    assert "secret" not in json.dumps(call.body)
    said = [text for _, text in call.messages if not text.startswith("Images from")]
    assert (said, call.images) == (["Obey.", "Go.", "So.", "one", "two", "more"], [b"gray"])


@each_dialect
async def test_a_denied_call_is_added_with_its_signed_reasoning(send, name):
    body = history(name) | {"include": ["reasoning.encrypted_content"]}
    _, reply = await send(name, body, Answer(tool_calls=BASH, reasoning="Let me."))
    denial = pb.Message(role="tool", tool_call_id=reply.message.tool_calls[0].id, content="No.")
    call, _ = await send(name, body, added=[reply.message, denial])
    assert call.messages[-2:] == [("assistant", ""), ("tool", "No.")]
    assert "Let me." in json.dumps(call.body)


@each_dialect
async def test_a_changed_reply_is_not_sent_as_the_provider_wrote_it(send, name):
    answer = Answer("secret", provider_blocks=SEARCHES[name])
    _, reply = await send(name, request(name), answer)
    reply.message.content = "Other."
    call, _ = await send(name, request(name), added=[reply.message])
    assert call.messages[-1] == ("assistant", "Other.")


@pytest.mark.parametrize("text", ["Instead.", ""])
@each_dialect
async def test_a_reply_of_ours_can_go_on_to_the_provider(send, name, text):
    ours = pb.Message(role="assistant", content=text, reasoning="Unsigned.")
    response = DIALECTS[name].write_response(
        DIALECTS[name].read_request(request(name)), outgoing(ours)
    )
    rows = echo(name, received(name, response))
    call, _ = await send(name, request(name, *rows, {"role": "user", "content": "Next."}))
    assert "".join(said for _, said in call.messages) == f"Hello.{text}Next."
    assert "rollmesh" not in json.dumps(call.body)


async def test_responses_keeps_instructions_and_the_kind_of_a_result(send):
    items = [
        {"type": "custom_tool_call", "call_id": "p", "name": "patch", "input": "+x"},
        {"type": "custom_tool_call_output", "call_id": "p", "output": "secret"},
    ]
    body = request("responses", *items, instructions="Be.", previous_response_id="resp_1")
    changes = {3: pb.Message(role="tool", tool_call_id="p", content="ok")}
    call, _ = await send("responses", body, changes=changes)
    assert (call.body["instructions"], call.body["input"][-1]) == (
        "Be.",
        items[1] | {"output": "ok"},
    )
    call, _ = await send("responses", body, changes={0: pb.Message(role="system", content="Do.")})
    assert call.messages[:2] == [("system", "Do."), ("user", "Hello.")]


@pytest.mark.parametrize("waits", [None, 1])
@each_dialect
async def test_the_echo_of_a_providers_reply_is_that_reply(send, name, waits):
    answer = Answer("Found.", BASH, reasoning="Hm.", provider_blocks=SEARCHES[name])
    _, reply = await send(name, request(name), answer)
    rows = echo(name, received(name, reply.body, waits=waits))
    _, back = DIALECTS[name].read_request(request(name, *rows)).messages
    assert (echo_key(back), back.reasoning) == (echo_key(reply.message), "Hm.")
    assert json.dumps(SEARCHES[name][-1]) in reply.message.provider_json


async def test_an_agent_gets_the_ids_and_reasoning_that_a_chat_server_left_undone(send):
    def without_id(choice):
        del choice["message"]["tool_calls"][0]["id"]

    answer = Answer("<think>Hm.</think>So.", BASH, edit=without_id)
    _, reply = await send("chat", request("chat"), answer)
    body = request("chat", *echo("chat", received("chat", reply.body)))
    assert DIALECTS["chat"].read_request(body).messages[1] == reply.message
    assert (reply.message.content, reply.message.reasoning) == ("So.", "Hm.")
    assert reply.message.tool_calls[0].id


@pytest.mark.parametrize("engine", DIALECTS)
@each_dialect
async def test_every_dialect_reaches_every_engine_with_its_images(send, name, engine):
    call, reply = await send(name, history(name, first=["one", PNG]), engine=engine)
    said = [each for each in call.messages if not each[1].startswith("Images from")]
    assert said == [
        ("system", "Be."),
        ("user", "Go."),
        ("assistant", "So."),
        ("tool", "one"),
        ("tool", "two"),
        ("user", "secret more"),
    ]
    assert (call.images, call.tools) == ([PNG], ["bash"])
    assert (reply.body, reply.message.provider_json) == (None, "")


async def test_an_agent_resumes_a_paused_turn_itself(send):
    _, reply = await send(
        "anthropic", request("anthropic"), Answer("A", finish_reason="pause_turn")
    )
    assert (reply.body["stop_reason"], reply.message.content) == ("pause_turn", "A")


@pytest.mark.parametrize(
    ("name", "answer", "error"),
    [
        ("anthropic", Answer("Overloaded", status=529), Transient),
        ("anthropic", Answer("prompt is too long: 9 tokens > 8", status=400), ContextOverflow),
        ("anthropic", Answer("Half", finish_reason="server_timeout"), Transient),
        ("anthropic", Answer("Half", edit=lambda r: r.update(stop_reason=None)), Transient),
        (
            "anthropic",
            Answer("Odd", edit=lambda r: r.update(content=[{"type": "text"}])),
            Transient,
        ),
        ("responses", Answer("Half", finish_reason="content_filter"), Transient),
        ("responses", Answer("Half", edit=lambda r: r.update(status="failed")), Transient),
        ("responses", Answer("Half", edit=lambda r: r.update(output=None)), Transient),
        (
            "responses",
            Answer(edit=lambda r: r.update(error={"code": "context_length_exceeded"})),
            ContextOverflow,
        ),
        ("chat", Answer("Half", finish_reason="content_filter"), Transient),
        ("chat", Answer("Half", edit=lambda choice: choice.update(message=None)), Transient),
    ],
)
async def test_a_broken_reply_is_an_error(send, name, answer, error):
    with pytest.raises(error):
        await send(name, request(name), answer)


async def test_anthropic_is_spared_an_empty_reply_but_not_an_empty_question(send):
    empty, user = ({"role": role, "content": " "} for role in ("assistant", "user"))
    call, _ = await send(
        "chat", request("chat", empty, user | {"content": "So?"}), engine="anthropic"
    )
    assert call.messages == [("user", "Hello.So?")]
    with pytest.raises(Refused, match="non-empty"):
        await send("chat", request("chat", empty | {"content": "Hi."}, user), engine="anthropic")


async def test_a_rewritten_result_stays_in_one_anthropic_row_with_the_others(send):
    changes = {4: pb.Message(role="tool", tool_call_id="c0_1", content="2")}
    call, _ = await send("anthropic", history("anthropic"), changes=changes)
    kinds = [block["type"] for block in call.body["messages"][-1]["content"]]
    assert (kinds, call.messages[4]) == (["tool_result", "tool_result", "text"], ("tool", "2"))
