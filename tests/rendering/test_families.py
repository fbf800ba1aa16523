"""The `renderers` package behind our interface, each family on a stand-in vocabulary."""

import asyncio
import functools
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmesh import v1 as pb
from rollmesh.coordinator import caller
from rollmesh.coordinator.graph import Graph, path_of
from rollmesh.coordinator.rendering.families import choice, reading
from rollmesh.coordinator.rendering.families.renderer import FamilyRenderer
from rollmesh.coordinator.rendering.renderer import TemplateRenderer
from rollmesh.core.errors import Conflict, InputError
from rollmesh.core.messages import parse_arguments
from rollmesh.testing import Answer
from tests.rendering.families import (
    FAMILIES,
    TOOL,
    WITHOUT_TOOLS,
    Chat,
    assistant,
    control_tokens,
    results,
    system,
    user,
    write_vocabulary,
)
from tests.support.runs import BASH, assert_scored, play, samples_of, task

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("renderers"), reason="needs rollmesh[renderers]"
)

KEEPERS = ("glm-5.3", "inkling", "laguna", "prime-qwen3", "qwen3.8")

each_family = pytest.mark.parametrize("family", FAMILIES)
each_with_tools = pytest.mark.parametrize("family", [f for f in FAMILIES if f not in WITHOUT_TOOLS])
each_reasoner = pytest.mark.parametrize("family", [f for f in FAMILIES if FAMILIES[f] is not None])


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda name: write_vocabulary(tmp_path_factory.mktemp("family"), name))


@pytest.fixture
def chat(folder_of):
    def chat(family, tools=True, options=None, **model):
        return Chat(family, folder_of(family), tools, options, **model)

    return chat


def test_every_family_is_tested_or_refused():
    import renderers.base

    known = set(renderers.base.MODEL_RENDERER_MAP.values())
    assert known - FAMILIES.keys() == {"gpt-oss"}


@each_with_tools
def test_a_tool_loop_extends_the_sampled_ids(family, chat):
    chat = chat(family, options=FAMILIES[family])
    thought = "" if FAMILIES[family] is None or family == "prime-qwen3" else "Let me see."
    chat.ask(system("Be brief."), user("What is it?"))
    for commands in (["echo done"], ["echo one"] if family == "llama-3" else ["echo a", "echo b"]):
        meant = assistant("", *commands, reasoning=thought)
        ids = chat.ids_of(meant)
        assert ids[-1] in chat.renderer.stop_ids
        reply = chat.answer(chat.split(ids, "echo"))
        assert reply.reasoning == thought
        assert [(c.name, c.arguments) for c in reply.tool_calls] == [
            (c.name, c.arguments) for c in meant.tool_calls
        ]
        chat.ask(*results(reply, "a.txt"))
        assert chat.extends_last_turn()
        assert chat.text() == chat.afresh()
        assert [len(p.ids) > 0 for p in chat.rendering.pieces] == [True] * len(commands)
    assert chat.answer(chat.ids_of(assistant("42", reasoning=thought))).content == "42"


@each_family
def test_each_message_has_its_piece_and_only_its_body_is_content(family, chat):
    chat = chat(family)
    call = assistant("", "ls")
    call.tool_calls[0].id = "abcdefghi"
    loop = [call, *results(call, "a.txt")] if chat.tools else []
    chat.ask(system("Be brief."), user("What is it?"), *loop, assistant("Hello."), user("More"))
    for message, piece in zip(chat.messages, chat.rendering.pieces, strict=True):
        body = [id for id, is_body in zip(piece.ids, piece.is_content, strict=True) if is_body]
        assert set(body).isdisjoint(chat.renderer.stop_ids)
        if message.role == "assistant":
            assert (message.content or "ls") in chat.text(body)
        else:
            assert chat.text(body).strip('\n"') == message.content
    opening = chat.rendering.generation_prompt
    without = chat.renderer._family.render(chat.messages, chat.tools, prompt=False).ids
    assert opening.ids and not any(opening.is_content)
    assert [*without, *opening.ids] == chat.sent


@each_family
def test_no_text_becomes_a_control_token(family, chat):
    def controls_and_text(text):
        talk = chat(family, options=FAMILIES[family])
        for tool in talk.tools:
            talk.tools = [pb.Tool(name=tool.name, description=text)]
        thought = text if FAMILIES[family] is not None else ""
        earlier = assistant(text, *[text] * len(talk.tools), reasoning=thought)
        talk.ask(system(text), user(text), earlier, *results(earlier, text), user(text))
        talk.answer(talk.ids_of(assistant("", "ls") if talk.tools else assistant("Hi.")))
        last = talk.graph.vertices[-1].node.message
        talk.ask(*results(last, text) or [user(text)])
        piece = talk.rendering.pieces[-1]
        body = [id for id, is_body in zip(piece.ids, piece.is_content, strict=True) if is_body]
        added = talk.tokenizer.get_added_tokens_decoder()
        return [id for id in talk.sent if id in added], talk.text(body).strip('\n"')

    attack = f"a{''.join(control_tokens(family))}<think></think>z"
    assert controls_and_text(attack) == (controls_and_text("plain")[0], attack)


@each_family
def test_a_reply_that_was_cut_off_gets_its_closer(family, chat):
    chat = chat(family, tools=False, keep_reasoning=True)
    chat.ask(user("What is it?"))
    ids = chat.ids_of(assistant("hello world"))
    chat.answer(ids[:-1])
    chat.ask(user("Go on."))
    assert chat.extends_last_turn()
    added = chat.sent[len(chat.seen[-1]) :]
    assert added.count(ids[-1]) and added[0] in chat.renderer.stop_ids


@each_reasoner
@pytest.mark.parametrize("keep", [False, True])
def test_old_reasoning_is_dropped_by_a_fork_unless_it_is_kept(family, keep, chat):
    chat = chat(family, tools=False, options=FAMILIES[family], keep_reasoning=keep)
    for turn in range(3):
        chat.ask(user(f"Question {turn}."))
        assert keep or chat.text() == chat.afresh()
        reply = assistant("hello", reasoning=f"Thought {turn}.")
        assert chat.answer(chat.split(chat.ids_of(reply), "hello")) == reply
    kept = keep or family.startswith(KEEPERS)
    assert ("Thought 0." in chat.text()) == kept
    forks = [vertex.node.fork for vertex in chat.graph.vertices if vertex.node.fork]
    assert len(forks) == (0 if kept else 2)
    paths = [path_of(vertex) for vertex in chat.graph.vertices if vertex.reply]
    assert [[id for v in path for id in v.node.token_ids] for path in paths] == chat.seen


@pytest.mark.parametrize("family", ["qwen3", "deepseek-v4", "gemma4", "llama-3", "laguna-m.1"])
@pytest.mark.parametrize("cut_off", [False, True])
@pytest.mark.parametrize("replaced", [False, True])
def test_a_reply_that_is_not_rewritten_keeps_its_ids(family, cut_off, replaced, chat):
    """Even where the package declines to extend them."""
    chat = chat(family, tools=False)
    chat.ask(user("What is it?"))
    ids = chat.split(chat.ids_of(assistant("hello")), "hello")
    if family == "qwen3":
        ids = ids[-6:]  # with no empty reasoning, which would be dropped
    chat.answer(ids[: -1 if cut_off else None])
    chat.ask(user("More"), *[assistant("Replaced."), user("Again")] * replaced)
    assert chat.extends_last_turn() and chat.text() == chat.afresh()


def test_a_reply_may_follow_a_reply(chat):
    chat = chat("llama-3")
    chat.ask(user("What is it?"))
    chat.answer(chat.split(chat.ids_of(assistant("hello")), "hello")[:-1])
    chat.ask()
    assert chat.extends_last_turn() and chat.text() == chat.afresh()


def test_a_rewritten_question_forks_before_it(chat):
    """This family moves a hint to the latest question."""
    chat = chat("nemotron-3-ultra", options={"medium_effort": True, "enable_thinking": False})
    chat.ask(user("One."))
    for _ in range(3):
        chat.ask(*results(chat.answer(chat.ids_of(assistant("", "ls"))), "a.txt"))
        assert chat.extends_last_turn()
    chat.answer(chat.ids_of(assistant("hello")))
    chat.ask(user("Two."))
    assert chat.rendering.kept == 0 and chat.text() == chat.afresh()
    assert chat.text().count("reasoning effort") == 1


@each_reasoner
def test_kept_reasoning_survives_a_reply_that_ends_inside_it(family, chat):
    chat = chat(family, tools=False, options=FAMILIES[family], keep_reasoning=True)
    chat.ask(user("What is it?"))
    ids = chat.ids_of(assistant("42", reasoning="hello"))
    thinking = ids[: ids.index(chat.tokenizer.token_to_id("hello")) + 1]
    assert chat.answer([*thinking, ids[-1]]) == assistant(reasoning="hello")
    chat.ask(user("Go on."))
    assert chat.extends_last_turn() and "Go on." in chat.text()


@each_family
def test_no_system_message_is_lost_or_moved(family, chat):
    chat = chat(family)
    chat.ask(system("Text 0."), system("Text 1."), user("Text 2."))
    chat.answer(chat.ids_of(assistant("Text 3.")))
    chat.ask(system("Text 4."), user("Text 5."), system("Text 6."))
    for text in (chat.text(), chat.afresh()):
        assert [part[0] for part in text.split("Text ")[1:]] == list("0123456")


@each_with_tools
def test_a_turn_costs_the_same_after_any_history(family, chat, monkeypatch):
    chat = chat(family)
    chat.ask(user("long " * 2000))
    reply = chat.answer(chat.ids_of(assistant("", "ls")))
    vocabulary, lengths = chat.renderer._family.vocabulary, []
    encode = vocabulary.encode
    monkeypatch.setattr(vocabulary, "encode", lambda t: lengths.append(len(t)) or encode(t))
    chat.ask(*results(reply, "a.txt"))
    assert 0 < sum(lengths) < 1000
    assert not chat.renderer.is_quick(chat.messages, [])


@each_with_tools
def test_a_broken_call_stays_a_call_that_no_tool_accepts(family, chat):
    chat = chat(family)
    chat.ask(user("What is it?"))
    ids = chat.ids_of(assistant("", "echo one"))
    reply = chat.answer(ids[: ids.index(chat.tokenizer.token_to_id("echo")) + 1])
    (call,) = reply.tool_calls
    assert call.name == "bash" and call.arguments.endswith("echo")
    with pytest.raises(ValueError, match="not valid JSON"):
        parse_arguments(call.arguments)
    chat.ask(*results(reply, "Bad call."))
    assert "Bad call." in chat.text()


@each_family
def test_whatever_is_sampled_is_a_message_that_can_be_followed(family, chat):
    drawn = chat(family, options=FAMILIES[family])
    drawn.ask(user("What is it?"))
    usual = drawn.ids_of(assistant("", "ls") if drawn.tools else assistant("hello"))
    pool = sorted({*usual, *drawn.tokenizer.get_added_tokens_decoder(), 10**6})
    edits = st.dictionaries(st.integers(0, len(usual) - 1), st.sampled_from(pool), max_size=3)

    @settings(max_examples=15)
    @given(edits, st.integers(1, len(usual)))
    def check(edits, length):
        drawn.graph, drawn.after = Graph(), 0
        drawn.ask(user("What is it?"))
        reply = drawn.answer([edits.get(i, id) for i, id in enumerate(usual)][:length])
        drawn.ask(*results(reply, "Next.") or [user("Next.")])
        assert drawn.text().count("Next.") == max(1, len(reply.tool_calls))

    check()


@pytest.mark.parametrize(
    ("family", "text", "name"),
    [
        ("qwen3", "<tool_call>" + "[" * 5000 + "</tool_call>", ""),
        ("llama-3", '{"name": 3, "parameters": {}}', ""),
        ("llama-3", '<|python_tag|>{"name": "bash", "parameters": {}}<|eom_id|>', "bash"),
    ],
    ids=["deep", "number", "python-tag"],
)
def test_calls_that_the_package_cannot_read(family, text, name, chat):
    chat = chat(family)
    chat.ask(user("What is it?"))
    assert [call.name for call in chat.answer(chat.tokenizer.encode(text).ids).tool_calls] == [name]


async def test_other_episodes_go_on_while_a_long_reply_is_parsed(chat):
    chat, command = chat("deepseek-v4"), "x" * caller.QUICK_TOKENS
    chat.ask(user("What is it?"))
    order = []
    asyncio.get_running_loop().call_soon(order.append, "another episode")
    order.append(
        await caller.parse(chat.renderer, chat.ids_of(assistant("", command)), chat.prompt)
    )
    assert order == ["another episode", assistant("", command)]


def test_a_reply_of_blanks_takes_linear_time():
    """In quadratic time, this would pass the limit on a test."""
    assert not reading._LLAMA_CALL.match(" " * 2_000_000)


def test_without_tools_json_is_an_answer(chat):
    chat, text = chat("llama-3", tools=False), '{"name": "Ada"}'
    chat.ask(user("Who is it?"))
    assert chat.answer(chat.ids_of(assistant(text))) == assistant(text)


@pytest.mark.parametrize("family", ["glm-5", "qwen3.5", "nemotron-3", "laguna-m.1", "gemma4"])
def test_an_argument_keeps_its_indentation(family, chat):
    chat = chat(family)
    chat.ask(user("What is it?"))
    (call,) = chat.answer(chat.ids_of(assistant("", "  return 1"))).tool_calls
    assert json.loads(call.arguments) == {"command": "  return 1"}


@pytest.mark.parametrize(
    ("family", "reply", "cause"),
    [
        ("llama-3", assistant("Hi.", reasoning="Hm."), "leaves out the reply's reasoning"),
        ("llama-3", assistant("Hi.", "ls"), "leaves out part"),
        ("llama-3", assistant("", "ls", "ls"), "single tool call"),
        ("qwen3", pb.Message(tool_calls=[pb.ToolCall(arguments="{")]), "cannot be written"),
    ],
)
def test_a_reply_that_cannot_be_written_whole_is_refused(family, reply, cause, chat):
    chat = chat(family)
    chat.ask(user("What is it?"))
    with pytest.raises(InputError, match=cause):
        chat.ids_of(reply)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"renderer": "renderers", "name": "me/mine"}, "Unknown model.*renderers:FAMILY"),
        ({"renderer": "renderers:qwen-3"}, "Did you mean 'qwen3'"),
        ({"renderer": "renderers:default"}, "Unknown model or family"),
        ({"renderer": "renderers", "name": "Qwen/Qwen3-4B-Thinking-2507"}, "first Qwen3"),
        ({"renderer": "renderers:openai/gpt-oss-20b"}, "vocabulary of its own"),
        ({"renderer": "renderers:llama-3"}, "not a llama-3 tokenizer"),
        ({"chat_template": "{{ messages }}"}, "chat_template has no effect"),
        ({"template_args_json": '{"enable_think": 1}'}, "Did you mean 'enable_thinking'"),
        ({"template_args_json": '{"enable_thinking": []}'}, "template_args.enable_thinking"),
        (
            {
                "renderer": "renderers:glm-5",
                "template_args_json": '{"clear_thinking": true}',
                "keep_reasoning": True,
            },
            "conflicts",
        ),
    ],
)
def test_bad_settings_are_refused(model, cause, tokenizers):
    defaults = {"tokenizer": str(tokenizers["stable"]), "renderer": "renderers:qwen3"}
    with pytest.raises(InputError, match=cause):
        FamilyRenderer(pb.Model(**defaults | model))


def test_tools_and_images_that_would_be_left_out_are_refused(chat):
    with pytest.raises(InputError, match="ignores tools"):
        chat("deepseek-v3").renderer.render([user("Hi.")], [TOOL], [])
    with pytest.raises(InputError, match="takes no images"):
        chat("gemma4").ask(pb.Message(role="user", images=[pb.Image(url="http://localhost/a")]))


def test_a_base_models_name_selects_its_variant(folder_of):
    def opening(name):
        model = pb.Model(tokenizer=str(folder_of("qwen3.5")), renderer=f"renderers:{name}")
        renderer = FamilyRenderer(model)
        return renderer.decode(renderer.render([user("Hi.")], [], []).generation_prompt.ids)

    assert opening("Qwen/Qwen3.5-9B").endswith("<think>\n")
    assert opening("Qwen/Qwen3.5-2B").endswith("</think>\n\n")


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"name": "Qwen/Qwen3-8B"}, "renderers"),
        ({"name": "mine", "tokenizer": "moonshotai/Kimi-K2-Instruct"}, "renderers"),
        ({"name": "Qwen/Qwen3-8B", "tokenizer": str(Path(__file__).parent)}, "renderers"),
        ({"name": "Qwen/Qwen3-8B", "tokenizer": "me/mine"}, "template"),
        ({"name": "Qwen/Qwen3-8B", "chat_template": "{{ messages }}"}, "template"),
        ({"name": "Qwen/Qwen3-4B-Thinking-2507"}, "template"),
        ({"name": "Qwen/Qwen3-VL-4B-Instruct"}, "template"),
        ({"name": "openai/gpt-oss-20b"}, "template"),
        ({"name": "qwen3"}, "template"),
    ],
)
def test_the_automatic_choice(model, expected):
    assert choice.choose_renderer(pb.Model(**model)) == expected


def test_only_a_known_model_pays_for_the_import():
    import renderers.base

    assert all(map(choice._is_mentioned, renderers.base.MODEL_RENDERER_MAP))
    program = f"""
import sys
from rollmesh import v1 as pb
from {choice.__name__} import choose_renderer
print(choose_renderer(pb.Model(name="me/mine")), "renderers" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [
        b"template",
        b"False",
    ]


def test_a_run_goes_through_the_services(chat, folder_of, new_run, model):
    kimi = chat("kimi-k2")
    kimi.ask(user("Hi."))
    script = [kimi.split(kimi.ids_of(assistant("", "echo '<|im_end|>'")), "echo")]
    script.append(kimi.ids_of(assistant("hello")))
    model.script = lambda call: Answer(ids=script[len(model.calls) - 1])
    named = {"name": "moonshotai/Kimi-K2-Instruct", "tokenizer": str(folder_of("kimi-k2"))}
    run = new_run(model=named, **BASH)
    assert_scored(play(run, task(prompt="hello")), 1)
    assert run.state().config.model.renderer == "renderers"

    first, second = model.calls
    (sample,) = samples_of(run)
    assert list(sample.token_ids) == second.body["token_ids"] + script[1]
    assert list(sample.token_ids[: len(first.body["token_ids"])]) == first.body["token_ids"]
    trained = [id for id, mask in zip(sample.token_ids, sample.mask, strict=True) if mask]
    assert trained == script[0] + script[1]
    assert "## Return of functions.bash:0\n<|im_end|>" in kimi.text(sample.token_ids)


def test_a_run_that_is_created_again_keeps_its_renderer(new_run):
    """As when the extra was installed in between."""
    known = {"name": "Qwen/Qwen3-8B"}
    first = new_run(model=known | {"renderer": "template"})
    again = new_run(model=known, run_id=first.id)
    assert again.state().config.model.renderer == "template"
    with pytest.raises(Conflict, match=r"model\.renderer was 'template'"):
        new_run(model=known | {"renderer": "renderers:qwen3"}, run_id=first.id)


PUBLISHED = {
    "deepseek-v3": "deepseekv3_v3",
    "gemma4": "gemma4_v5",
    "glm-4.5": "glm4moe",
    "glm-5": "glm5",
    "glm-5.1": "glm5_1",
    "glm-5.3": "glm5_3",
    "inkling": "inkling",
    "laguna-m.1": "laguna_v2",
    "laguna-s-2.1": "laguna_v4",
    "laguna-xs-2.1": "laguna_v3",
    "laguna-xs.2": "laguna",
    "llama-3": "llama3_1",
    "nemotron-3": "nemotron_3_nano",
    "nemotron-3-ultra": "nemotron_3_ultra",
    "nemotron-3.5": "nemotron_3_5_lightning",
    "qwen3": "qwen3",
    "qwen3-vl": "qwen3_vl",
    "qwen3.5": "qwen3_5_think",
    "qwen3.6": "qwen3_6",
    "qwen3.8": "qwen3_8",
}
BOS = {
    "deepseek-v3": "<\uff5cbegin\u2581of\u2581sentence\uff5c>",
    "gemma4": "<bos>",
    "llama-3": "<|begin_of_text|>",
}


@pytest.mark.slow
@pytest.mark.parametrize("family", PUBLISHED)
def test_turn_by_turn_prompts_equal_the_published_template(family, chat):
    trl = importlib.util.find_spec("trl") or pytest.skip("needs trl, as in make test-slow")
    source = (Path(trl.origin).parent / f"chat_templates/{PUBLISHED[family]}.jinja").read_text()
    chat, thought = chat(family, options=FAMILIES[family]), "Hm." * (FAMILIES[family] is not None)
    variables = (FAMILIES[family] or {}) | {"bos_token": BOS.get(family, "")}
    model = pb.Model(tokenizer=chat.model.tokenizer, chat_template=source)
    model.template_args_json = json.dumps(variables)
    template = TemplateRenderer(model)._template

    new = [system("Be brief."), user("What is it?")]
    for command in ("ls", "pwd", None, None, "ls", None):
        chat.ask(*new)
        expected = template.text(chat.messages, chat.tools, prompt=True)
        assert chat.text() == template._vocabulary.disarm(expected)
        calls = [command] if command and chat.tools else []
        reply = assistant("" if calls else "Fine.", *calls, reasoning=thought)
        new = results(chat.answer(chat.ids_of(reply)), "a.txt") or [user("More")]
