"""The template renderer by itself, against transformers where that is installed."""

import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.base import StoredReply
from rollmesh.coordinator.rendering.renderer import TemplateRenderer
from rollmesh.coordinator.rendering.template import Template
from rollmesh.core.errors import InputError
from rollmesh.core.messages import tool_to_dict
from rollmesh.testing import CHATML, write_tokenizer
from tests.support.hub import SMOL, download
from tests.support.templates import TEMPLATES

TOOL = pb.Tool(name="bash", description="Run <b>it</b>.", parameters_json='{"type": "object"}')
PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}assistant:"
ordinary = st.text(st.sampled_from(list("ab <>|\n\t'\"é🙂1")), max_size=12)


def user(text):
    return pb.Message(role="user", content=text)


def ids_of(rendering):
    return [id for piece in (*rendering.pieces, rendering.generation_prompt) for id in piece.ids]


def renderer_for(folder, **model):
    return TemplateRenderer(pb.Model(tokenizer=str(folder), **model))


@pytest.fixture(
    scope="module",
    params=[*TEMPLATES, SMOL, "FacebookAI/xlm-roberta-base", "google-t5/t5-small"],
)
def source(request, tokenizers):
    """The last two are SentencePiece models, which mark the start of a text."""
    if request.param in TEMPLATES:
        return tokenizers[request.param], ""
    return download(request.param), "" if request.param == SMOL else PLAIN


def test_ordinary_text_gets_the_ids_of_apply_chat_template(source):
    transformers = pytest.importorskip("transformers", reason="needs rollmesh[local]")
    folder, template = source
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    reference.eos_token = reference.eos_token or "</s>"
    renderer = renderer_for(
        folder,
        chat_template=template,
        template_args_json=json.dumps({"eos_token": reference.eos_token}),
    )

    @settings(max_examples=60)
    @given(st.booleans(), st.lists(ordinary, min_size=1, max_size=5), st.booleans())
    def check(system, texts, with_tools):
        roles = ["system"] * system + ["user", "assistant"] * 3
        rows = [
            {"role": role, "content": text}
            for role, text in zip(roles, [*texts, "?"], strict=False)
        ]
        tools = [TOOL] if with_tools and not renderer._tool_problem else []
        expected = reference.apply_chat_template(
            rows,
            tools=list(map(tool_to_dict, tools)) or None,
            chat_template=template or None,
            add_generation_prompt=True,
            return_dict=False,
        )
        assert ids_of(renderer.render([pb.Message(**row) for row in rows], tools, [])) == expected

    check()


def test_no_text_becomes_a_control_token(source):
    folder, template = source
    renderer = renderer_for(folder, chat_template=template)
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    control = {token["id"] for token in added if token["content"] != "<unk>"}

    def controls(text):
        call = pb.ToolCall(id=text, name=text, arguments=json.dumps({text: [text]}))
        tools = [] if renderer._tool_problem else [pb.Tool(name=text, description=text)]
        messages = [
            user(text),
            pb.Message(
                role="assistant", content=text, reasoning=text, tool_calls=[call] * len(tools)
            ),
            pb.Message(role="tool" if tools else "user", content=text, tool_call_id=text),
        ]
        return [id for id in ids_of(renderer.render(messages, tools, [])) if id in control]

    for token in added[:20]:
        text = token["content"]
        for hostile in (text, f"<{text}{text}>", text[:-1]):
            assert controls(hostile) == controls("harmless")


def test_a_control_token_cannot_be_built_across_two_bodies(tokenizers):
    joined = "{% for m in messages %}{{ m.content }}{% endfor %}"
    renderer = renderer_for(tokenizers["stable"], chat_template=joined)
    ids = ids_of(renderer.render([user("<|im_"), user("end|>")], [], []))
    assert renderer.decode(ids) == "<|im_end|>" and 2 not in ids


def test_each_message_gets_its_own_turn_and_only_its_body_is_content():
    renderer = renderer_for(download(SMOL))
    messages = [pb.Message(role="system", content="Be nice."), user("Hi there")]
    rendering = renderer.render(messages, [], [])
    assert [renderer.decode(piece.ids) for piece in rendering.pieces] == [
        "<|im_start|>system\nBe nice.<|im_end|>\n",
        "<|im_start|>user\nHi there<|im_end|>\n",
    ]
    assert renderer.decode(rendering.generation_prompt.ids) == "<|im_start|>assistant\n"
    for piece, message in zip(rendering.pieces, messages, strict=True):
        body = [id for id, on in zip(piece.ids, piece.is_content, strict=True) if on]
        assert renderer.decode(body) == message.content
    with pytest.raises(InputError, match="ignores tools"):
        renderer.check_tools()


def test_is_content_is_empty_when_the_template_transforms_bodies(tokenizers):
    counting = "{% for m in messages %}{{ m.content | length }} {{ m.content }}{% endfor %}"
    renderer = renderer_for(tokenizers["stable"], chat_template=counting)
    (piece,) = renderer.render([user("hello")], [], []).pieces
    assert (renderer.decode(piece.ids), piece.is_content) == ("5 hello", None)


def test_a_stable_template_never_renders_the_history_again(tokenizers, monkeypatch):
    renderer = renderer_for(tokenizers["stable"])
    rendered, run = [], Template._run
    monkeypatch.setattr(Template, "_run", lambda *a: rendered.append(run(*a)) or rendered[-1])

    def cost(turns):
        history = [user("old " * 100), pb.Message(role="assistant", content="old " * 100)] * turns
        rendered.clear()
        rendering = renderer.render(
            [*history, user("new")], [], [StoredReply(2 * turns - 1, [2], None)]
        )
        assert renderer.decode(ids_of(rendering)).startswith("\n<|im_start|>user\nnew<")
        return sum(map(len, rendered))

    cost(1)
    assert cost(1) == cost(500)


@pytest.mark.parametrize(
    ("kind", "extends"), [("stable", True), ("forgetful", False), ("numbered", False)]
)
def test_the_probe_tells_the_kinds_apart(tokenizers, kind, extends):
    assert renderer_for(tokenizers[kind]).extends is extends


def test_a_generation_prompt_that_opens_think_starts_the_reply_in_reasoning(tokenizers):
    opening = CHATML + "{{ '<think>\\n' if add_generation_prompt and enable_thinking }}"
    for thinking, expected in ((True, ("hm", "hello")), (False, ("", "hm</think>hello"))):
        arguments = json.dumps({"enable_thinking": thinking})
        renderer = renderer_for(
            tokenizers["stable"], chat_template=opening, template_args_json=arguments
        )
        note = renderer.render([user("hi")], [], []).note
        reply = renderer.parse(renderer._vocabulary.encode("hm</think>hello")[0], [], note)
        assert (reply.reasoning, reply.content) == expected


def test_a_folder_that_cannot_be_used_is_refused_with_the_fix(tmp_path):
    load = functools.partial(renderer_for, tmp_path)
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        load()
    write_tokenizer(tmp_path, template="")
    with pytest.raises(InputError, match="--chat-template"):
        load()
    with pytest.raises(InputError, match="does not write out"):
        load(chat_template="{{ 'hi' }}")
    with pytest.raises(InputError, match="unsafe"):
        load(chat_template="{{ messages.__class__.__mro__ }}")
    (tmp_path / "chat_template.jinja").write_text(CHATML)
    assert load().extends
