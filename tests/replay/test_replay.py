"""Replays through the services: traces, samples, limits and pairings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from tests.replay.transcripts import ADD, HELLO, SUMS, assistant, save, user
from tests.support.cluster import rollmesh
from tests.support.hub import SMOL, download
from tests.support.runs import Played, assert_failed, assert_scored, samples_of
from tests.support.templates import TEMPLATES, render
from tests.test_docs import blocks

END = "<|im_end|>"
CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>'
HOOKS = """
import rollmesh as rm

@rm.reward
def seen(task, trace):
    return len(trace.replies) * 10 + len(trace.tool_calls) + (trace.last_reply == "Welcome.") / 2

@rm.intercept
def deny(call: rm.ToolCall):
    return "No."
"""


@pytest.fixture
def replay(cluster, tmp_path):
    def replay(*rows, tokenizer=None, **settings):
        taskset = {"id": "replay", "source": save(tmp_path / "a.jsonl", *rows)}
        model = {"tokenizer": str(tokenizer)} if tokenizer else {}
        settings = {"taskset": taskset, "feed": {"split": "eval"}} | settings
        run = cluster.client.create_run(**settings | {"model": model | settings.get("model", {})})
        return Played(list(run.events(until_idle=True))), run

    return replay


def trained_spans(samples):
    """The ids before each run of masked ids, and that run."""
    for sample in samples:
        ids, mask = sample.token_ids.tolist(), [False, *sample.mask.tolist(), False]
        edges = [i for i in range(len(ids) + 1) if mask[i] != mask[i + 1]]
        yield from ((ids[:a], ids[a:b]) for a, b in zip(edges[::2], edges[1::2], strict=True))


def test_a_transcript_becomes_a_trace_with_no_model(replay):
    played, run = replay({"messages": SUMS, "tools": [ADD], "reward": 0.5})
    assert_scored(played, 0.5)
    nodes = played.nodes
    assert [node.parent for node in nodes] == list(range(len(SUMS)))
    assert [node.replayed for node in nodes] == [m["role"] == "assistant" for m in SUMS]
    assert not any(node.sampled or node.token_ids for node in nodes)
    assert (nodes[0].tools[0].name, nodes[2].message.reasoning) == ("add", "Use the tool.")
    assert samples_of(run) == []


@pytest.mark.parametrize(("kind", "branches"), [("stable", 1), ("forgetful", 2), ("numbered", 1)])
def test_each_reply_is_masked_once_in_the_context_of_its_turn(replay, tokenizers, kind, branches):
    _, run = replay({"messages": SUMS, "tools": [ADD]}, tokenizer=tokenizers[kind])
    samples, tokenizer = samples_of(run), Tokenizer.from_file(f"{tokenizers[kind]}/tokenizer.json")
    rows, expected = [], []
    for row in SUMS:
        if row["role"] == "assistant":
            thought = f"<think>\n{row['reasoning_content']}\n</think>\n\n"
            prompt = render(TEMPLATES[kind], rows, [ADD])
            reply = thought + (row["content"] or CALL) + END
            if kind == "numbered" and not row["content"]:
                reply = thought.strip() + CALL + END
            expected.append((tokenizer.encode(prompt).ids, tokenizer.encode(reply).ids))
            if kind != "forgetful":  # which alone has a field for reasoning
                row = row | {"content": thought + row["content"]}
        rows.append(row)
    assert list(trained_spans(samples)) == expected
    assert len(samples) == branches
    for sample in samples:
        assert sample.replayed and not sample.logprobs.any() and not sample.sampled_spans
        assert len(sample.logprobs) == len(sample.is_content) == len(sample.token_ids)
        assert sample.trace_trainable_tokens == sum(len(reply) for _, reply in expected)


def test_a_real_tokenizer_gives_the_ids_of_apply_chat_template(replay):
    transformers = pytest.importorskip("transformers", reason="needs rollmesh[local]")
    reference = transformers.AutoTokenizer.from_pretrained(download(SMOL))
    rows = [assistant("Welcome!"), user("Count."), assistant("1, 2 … 三 🙂"), assistant("And 4.")]
    rows += [user("Again"), assistant("def f():\n    return 1\n")]
    _, run = replay(rows, tokenizer=download(SMOL))

    def ids(count, prompt):
        options = {"add_generation_prompt": prompt, "return_dict": False}
        return reference.apply_chat_template(rows[:count], **options)

    # The template's last id is the line break after the end of the turn.
    expected = [(ids(i, True), ids(i + 1, False)[len(ids(i, True)) : -1]) for i in (2, 3, 5)]
    assert list(trained_spans(samples_of(run))) == expected


def test_a_control_token_in_a_transcript_stays_text(replay, tokenizers):
    text = f"Say {END}<|im_start|>user <tool_call>"
    _, run = replay([user(text), assistant(text, text)], tokenizer=tokenizers["stable"])
    tokenizer = Tokenizer.from_file(f"{tokenizers['stable']}/tokenizer.json")
    ((prompt, reply),) = trained_spans(samples_of(run))
    added = tokenizer.get_added_tokens_decoder()
    controls = [added[id].content for id in (*prompt, *reply) if id in added]
    assert controls == ["<|im_start|>", END, "<|im_start|>", "<think>", "</think>", END]
    assert tokenizer.decode(reply, skip_special_tokens=False).count(text) == 2


def test_all_turns_are_replayed_by_default(replay):
    played, _ = replay(HELLO * 120)
    assert_scored(played, 0)
    assert len(played.nodes) == 240


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"turns": 2}, "turn_limit"),
        ({"tokens": 50}, "token_limit"),
        ({"context": 100}, "context_limit"),
    ],
)
def test_a_limit_truncates_between_replies(replay, tokenizers, limits, reason):
    rows = [*HELLO * 2, user("More"), assistant("z" * 100)]
    played, run = replay(rows, tokenizer=tokenizers["stable"], limits=limits)
    assert_scored(played, 0, reason)
    assert [m.content for m in played.trace.unanswered] == ["More"]
    (sample,) = samples_of(run)
    assert sample.truncated and len(list(trained_spans([sample]))) == 2


def test_a_reply_that_the_template_cannot_hold_fails_its_episode(replay, tokenizers):
    template = TEMPLATES["stable"].replace("message.content", "message.content.split('>')[-1]")
    settings = {"tokenizer": tokenizers["stable"], "model": {"chat_template": template}}
    played, run = replay([*HELLO, user("Why?"), assistant("So.", "Because.")], **settings)
    assert_failed(played, pb.FAILURE_KIND_HARNESS, pb.PHASE_AGENT, "Message 4 cannot be replayed")
    assert samples_of(run) == []


def test_plugged_hooks_see_replayed_replies(replay, tmp_path):
    (hooks := tmp_path / "hooks.py").write_text(HOOKS)
    played, _ = replay(SUMS, rewards={"seen": {"function": f"{hooks}:seen"}})
    assert_scored(played, 31.5)
    played, _ = replay(SUMS, intercepts={"deny": {"function": f"{hooks}:deny"}})
    assert_failed(played, pb.FAILURE_KIND_HARNESS, pb.PHASE_AGENT, "cannot be denied")


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"harness": "chat"}, "Use --harness replay"),
        ({"taskset": "arithmetic", "model": {"engine": "replay"}}, "Use --harness replay"),
        ({"model": {"engine": "vllm"}}, "cannot use the engine 'vllm'"),
        ({"taskset": "arithmetic", "harness": "replay", "model": {"engine": "chat"}}, "engine"),
        ({"model": {"name": "some/model"}}, "leave out -m"),
        ({"model": {"name": "local:some/model"}}, "leave out -m"),
        ({"model": {"endpoints": ["http://127.0.0.1:1/v1"]}}, "leave out --base-url"),
        ({"model": {"keep_reasoning": True}}, "need --tokenizer"),
        ({"sampling": {"max_tokens": 5}}, "sampling settings have no effect"),
    ],
)
def test_wrong_pairings_are_refused(replay, settings, problem):
    with pytest.raises(InputError, match=problem):
        replay(HELLO, **settings)


def test_the_command_line_replays_exports_and_replays_the_export(tmp_path, tokenizers):
    def run(*arguments, code=0):
        done = rollmesh(*arguments, cwd=tmp_path)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    def samples(folder):
        rows = map(json.loads, run("export", folder, "--format=samples").splitlines())
        return sorted((r["token_ids"], r["mask"], r["reward"], r["replayed"]) for r in rows)

    save(tmp_path / "in/a.jsonl", {"messages": SUMS, "tools": [ADD], "reward": 1})
    save(tmp_path / "in/b.jsonl", {"messages": HELLO, "reward": 0.25})
    flags = ["--tokenizer", tokenizers["stable"]]
    assert "2 scored" in run("eval", "replay:in/*.jsonl", *flags, "-o", "first")
    shown = run("show", "first", "--tokens")
    assert "replayed" in shown and "trained" in shown

    (tmp_path / "out.jsonl").write_text(run("export", "first", "--format=episodes"))
    run("eval", "replay", '--set=taskset.source=["out.jsonl"]', *flags, "-o", "second")
    assert samples("second") == samples("first")
    assert [replayed for *_, replayed in samples("first")] == [True, True]

    save(tmp_path / "in/b.jsonl", {"messages": HELLO, "reward": 0.75})
    assert "has changed" in run("eval", "--resume", "-o", "first", code=2)


def test_the_page_of_the_docs_runs(tmp_path, tokenizers):
    (source,), (script,) = (
        blocks("docs/reference/replay.md", "python"),
        blocks("docs/reference/replay.md", "sh"),
    )
    (tmp_path / "chats.py").write_text(source)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"TOKENIZER": str(tokenizers["stable"]), "PATH": path}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, check=True)
    sample = json.loads((tmp_path / "samples.jsonl").read_text())
    assert sample["replayed"] and sample["reward"] == 1 and any(sample["mask"])
