"""Recorded replies as the ids that a model would have sampled."""

import json

import pytest

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.template import Template
from rollmesh.core.errors import InputError
from rollmesh.testing import CHATML
from tests.rendering.test_renderer import PLAIN, ids_of, renderer_for, user
from tests.support.hub import download

END = "<|im_end|>"
# Each drops reasoning from history, and its generation prompt opens, closes or omits `<think>`.
THINKER = """{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content.split('</think>')[-1].lstrip() }}<|im_end|>{% endfor %}
{{- '<|im_start|>assistant\\n' ~ opening if add_generation_prompt }}"""
OPENS, CLOSES = "<think>\n", "<think>\n\n</think>\n\n"


def assistant(content, reasoning="", **fields):
    return pb.Message(role="assistant", content=content, reasoning=reasoning, **fields)


def written(renderer, reply, messages=None):
    messages = messages or [user("Hi")]
    return renderer.write(reply, messages, [], renderer.render(messages, [], []).note)


def thinker(tokenizers, opening):
    arguments = json.dumps({"opening": opening})
    return renderer_for(tokenizers["stable"], chat_template=THINKER, template_args_json=arguments)


@pytest.mark.parametrize(
    ("opening", "reasoning", "text"),
    [
        (OPENS, "hm", "hm\n</think>\n\nyes"),
        (OPENS, "", "</think>\n\nyes"),
        (CLOSES, "", "yes"),
        ("", "", "yes"),
    ],
)
def test_a_reply_goes_on_from_the_generation_prompt(tokenizers, opening, reasoning, text):
    renderer, reply = thinker(tokenizers, opening), assistant("yes", reasoning)
    ids = written(renderer, reply)
    assert renderer.decode(ids) == text + END
    assert renderer.parse(ids, [], renderer.render([user("Hi")], [], []).note) == reply


@pytest.mark.parametrize("opening", [CLOSES, ""])
def test_reasoning_with_no_place_is_refused(tokenizers, opening):
    with pytest.raises(InputError, match=r"taskset\.reasoning=false"):
        written(thinker(tokenizers, opening), assistant("yes", "yes, because"))


def test_the_history_is_used_when_it_decides_how_the_turn_opens(tokenizers):
    switched = "{% set opening = '<think>\\n' if messages[0].content == 'Think.' else '' %}"
    renderer = renderer_for(tokenizers["stable"], chat_template=switched + THINKER)
    ids = written(renderer, assistant("yes", "hm"), [user("Think.")])
    assert renderer.decode(ids) == f"hm\n</think>\n\nyes{END}"


def test_no_token_spans_the_end_of_the_generation_prompt(tokenizers):
    renderer = renderer_for(tokenizers["stable"])
    assert len(renderer._vocabulary.encode("\n\n")[0]) == 1
    assert renderer.decode(written(renderer, assistant("\n"))) == f"\n{END}"


def test_a_reply_is_not_marked_as_the_start_of_a_text():
    template = PLAIN.replace("}}: {{", "}}:{{").replace(
        "assistant:", "{{ 'assistant:' if add_generation_prompt }}"
    )
    renderer = renderer_for(
        download("FacebookAI/xlm-roberta-base"),
        chat_template=template,
        template_args_json='{"eos_token": "</s>"}',
    )
    prompt = ids_of(renderer.render([user("Hi")], [], []))
    ids = written(renderer, assistant("hello"))
    assert renderer.decode([*prompt, *ids]).endswith("assistant:hello</s>")


def test_a_turn_may_end_only_by_opening_the_next(tokenizers):
    template = """{% for m in messages %}{{ '<|im_end|>' if m.role == 'user' else '<|im_start|>' }}
{{ m.content }}{% endfor %}{{ '<|im_start|>' if add_generation_prompt }}"""
    renderer = renderer_for(tokenizers["stable"], chat_template=template)
    assert renderer.decode(written(renderer, assistant("yes"))) == f"\nyes{END}"


@pytest.mark.parametrize(
    ("template", "reply", "problem"),
    [
        (CHATML.replace(END, "").replace("<|im_start|>", "# "), assistant("yes"), "no stop token"),
        (CHATML, assistant("", tool_calls=[pb.ToolCall(name="f", arguments="{")]), "valid JSON"),
        (THINKER, assistant("", tool_calls=[pb.ToolCall(name="f")]), "ignores tools"),
        (CHATML, assistant("", images=[pb.Image(url="https://a.test/b.png")]), "for an image"),
        (
            CHATML.replace(
                "~ message.content }}", "~ ('' if message.tool_calls else message.content) }}"
            ),
            assistant("First this.", tool_calls=[pb.ToolCall(name="f")]),
            "leaves out part",
        ),
    ],
)
def test_a_reply_is_written_whole_or_not_at_all(tokenizers, template, reply, problem):
    with pytest.raises(InputError, match=problem):
        written(renderer_for(tokenizers["stable"], chat_template=template), reply)


@pytest.mark.parametrize("kind", ["stable", "forgetful"])
def test_the_cost_of_a_reply_does_not_grow_with_the_history(tokenizers, monkeypatch, kind):
    renderer = renderer_for(tokenizers[kind])
    note = renderer.render([user("Hi")], [], []).note
    rendered, run = [], Template._run
    monkeypatch.setattr(Template, "_run", lambda *a: rendered.append(run(*a)) or rendered[-1])
    renderer.write(assistant("yes"), [user("old"), assistant("old")] * 500 + [user("?")], [], note)
    assert sum(map(len, rendered)) < 200
