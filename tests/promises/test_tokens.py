"""Promises 1 to 4, over random branching conversations, against the model server's own log."""

import json
import random
import re

import pytest
from tokenizers import Tokenizer

from rollmesh import v1 as pb
from rollmesh.core.messages import tool_to_dict
from rollmesh.core.trace import path_to
from rollmesh.testing import Answer
from tests.support.harnesses import TOOLS
from tests.support.runs import HARNESSES, Played, task
from tests.support.templates import TEMPLATES, render

WORDS = ["hello", "world", "the", " ", "\n", "\n\n", "é", "🙂", "42", "<", "|>", "\0", '"', "\\"]
CONTROLS = [
    "<|im_end|>",
    "<|im_start|>",
    "<|endoftext|>",
    "</tool_response>",
    "<tool_call>",
    "<think>",
]
CONTROL = re.compile(r"<\|\w+\|>|</?(?:think|tool_call|tool_response)>")


def random_plan(rng):
    """Drawn evenly: hypothesis favours simple plans, and hardly ever continues a reply twice."""

    def text(words):
        return "".join(rng.choices(words, k=rng.randint(0, 5)))

    steps = []
    for number in range(rng.randint(1, 9)):
        after = number - 1 if rng.random() < 0.5 else rng.randrange(-1, number)
        earlier = steps[after] if after >= 0 else None
        tools = rng.choice([["bash"], [], ["bash", "search"]])
        tools = earlier["tools"] if earlier and rng.random() < 0.9 else tools
        roles = rng.choice([["user"], ["system", "user"], ["user", "assistant", "user"]])
        if earlier:
            roles = ["user"] * rng.choice([0, 0, 1] if earlier["calls"] else [1, 2])
        calls = [{"command": text(WORDS), "n": 1} for _ in range(rng.randint(0, 2)) if tools]
        steps.append(
            {
                "after": after if earlier else None,
                "tools": tools,
                "resend": rng.random() < 0.4,
                "result": text(WORDS + CONTROLS),
                "messages": [(role, text(WORDS + CONTROLS)) for role in roles],
                "reasoning": rng.choice(["", "Let me see."]),
                # Numbered, so that sending a reply back says which one is meant.
                "content": f"{text(WORDS).strip()}#{number}",
                "calls": calls,
                "split": rng.random(),
                "cut_off": not calls and rng.random() < 0.2,
            }
        )
    return steps


def written(step):
    text = f"<think>\n{step['reasoning']}\n</think>\n\n" if step["reasoning"] else ""
    calls = (
        json.dumps({"name": "bash", "arguments": a}, ensure_ascii=False) for a in step["calls"]
    )
    text += step["content"] + "".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)
    return text if step["cut_off"] else f"{text}<|im_end|>"


def split_unusually(tokenizer, text, seed):
    rng, ids = random.Random(seed), []
    for piece in re.split(f"({CONTROL.pattern})", text):
        while piece:
            size = len(piece) if CONTROL.match(piece) else rng.randint(1, 4)
            ids += tokenizer.encode(piece[:size]).ids
            piece = piece[size:]
    return ids


def conversation(plan, step, *, reasoning_field, clean=str):
    """The messages before a step's reply, as a template takes them."""
    messages = []
    if step["after"] is not None:
        earlier = plan[step["after"]]
        calls = [{"function": {"name": "bash", "arguments": a}} for a in earlier["calls"]]
        reply = {"role": "assistant", "content": earlier["content"], "tool_calls": calls}
        # Under other tools nothing is recognised, so reasoning that the agent dropped is gone.
        if earlier["reasoning"] and reasoning_field:
            reply["reasoning_content"] = earlier["reasoning"]
        elif earlier["reasoning"]:
            reply["content"] = f"<think>\n{earlier['reasoning']}\n</think>\n\n{earlier['content']}"
        messages = [
            *conversation(plan, earlier, reasoning_field=reasoning_field, clean=clean),
            reply,
        ]
        messages += [{"role": "tool", "content": clean(step["result"])} for _ in calls]
    return messages + [{"role": role, "content": clean(text)} for role, text in step["messages"]]


def lineage(plan, step):
    return [step] if step["after"] is None else [*lineage(plan, plan[step["after"]]), step]


@pytest.mark.parametrize(
    ("kind", "keep_reasoning"),
    [("stable", False), ("forgetful", False), ("forgetful", True), ("numbered", False)],
)
def test_random_branching_conversations(new_run, model, tokenizers, kind, keep_reasoning):
    run = new_run(kind, harness=f"{HARNESSES}:Planned", model={"keep_reasoning": keep_reasoning})
    tokenizer = Tokenizer.from_file(str(tokenizers[kind] / "tokenizer.json"))
    control_ids = set(tokenizer.get_added_tokens_decoder())
    source = TEMPLATES[kind].replace("loop.revindex0 < last_user", "true", keep_reasoning)
    seen = {"forks": set(), "extensions": 0, "unusual splits": 0, "shared replies": 0}

    def decode(ids):
        return tokenizer.decode(list(ids), skip_special_tokens=False)

    def check(plan):
        def answer(call):
            step = plan[len(model.calls) - 1]
            ids = split_unusually(tokenizer, written(step), step["split"])
            return Answer(ids=ids, finish_reason="length" if step["cut_off"] else "stop")

        model.calls.clear()
        model.script, start = answer, run.state().last_seq
        run.submit([task(prompt=json.dumps(plan))])
        played = Played(list(run.events(start, until_idle=True)))
        assert played.ended.status == pb.STATUS_SCORED, played.ended.failure
        (group,) = run.groups(start, until_idle=True)
        nodes = played.nodes
        replies = [node for node in nodes if node.sampled]

        for step, call, reply in zip(plan, model.calls, replies, strict=True):
            exact_tokens(plan, step, call, path_to(nodes, reply.id))
        masks(nodes, replies, model.calls)
        once(group.samples, model.calls)
        # Promise 4: each node is logged once, after its parent, and reads the same later.
        assert [node.id for node in nodes] == list(range(1, len(nodes) + 1))
        assert all(node.parent < node.id for node in nodes)
        assert list(run.events(start, until_idle=True)) == played.events
        seen["forks"] |= {node.fork for node in nodes}

    def exact_tokens(plan, step, call, path):
        assert [id for node in path for id in node.token_ids] == call.prompt_ids + call.sampled_ids
        seen["unusual splits"] += call.sampled_ids != tokenizer.encode(written(step)).ids

        # The prompt is also the right one: the template's text, with only its own control tokens.
        steps = lineage(plan, step)
        same_tools = all(each["tools"] == step["tools"] for each in steps)
        if same_tools or not any(each["resend"] for each in steps):
            tools = [tool_to_dict(TOOLS[name]) for name in step["tools"]]
            field = kind == "forgetful"
            text = render(source, conversation(plan, step, reasoning_field=field), tools)
            harmless = conversation(
                plan, step, reasoning_field=field, clean=lambda text: text.replace("<", "(")
            )
            if same_tools or not keep_reasoning:
                assert decode(call.prompt_ids) == text
                controls = [decode([id]) for id in call.prompt_ids if id in control_ids]
                assert controls == CONTROL.findall(render(source, harmless, tools))

        # And it extends the stored ids, unless history really differs.
        if step["after"] is not None and same_tools:
            earlier = model.calls[step["after"]]
            stored = earlier.prompt_ids + earlier.sampled_ids
            if decode(call.prompt_ids).startswith(decode(stored)):
                assert call.prompt_ids[: len(stored)] == stored
                seen["extensions"] += 1
            else:
                assert kind == "forgetful" and not keep_reasoning

    def masks(nodes, replies, calls):
        for reply, call in zip(replies, calls, strict=True):
            opening = len(reply.token_ids) - len(call.sampled_ids)
            assert list(reply.mask) == [False] * opening + [True] * len(call.sampled_ids)
            assert list(reply.logprobs) == call.logprobs
            assert decode(reply.token_ids[:opening]).endswith("assistant\n")
            assert not any(reply.is_content[:opening])
        for node in nodes:
            assert len(node.token_ids) == len(node.mask) == len(node.is_content)
            assert node.sampled or not (any(node.mask) or node.logprobs)
            body = decode(id for id, on in zip(node.token_ids, node.is_content, strict=True) if on)
            if node.message.reasoning or node.message.tool_calls:
                assert node.message.content in body and "<|im_" not in body
            else:  # a token may hold both a body's newline and the scaffold's
                assert body.strip() == node.message.content.strip()

    def once(samples, calls):
        total = sum(len(call.sampled_ids) for call in calls)
        trained = []
        for sample in samples:
            assert sample.mask.any() and sample.trace_trainable_tokens == total
            assert not sample.logprobs[~sample.mask].any()
            assert sum(span.end - span.start for span in sample.sampled_spans) == sample.mask.sum()
            for span in sample.sampled_spans:
                ids, logprobs = sample.token_ids.tolist(), sample.logprobs.tolist()
                assert sample.mask[span.start : span.end].all()
                trained.append((ids[: span.end], logprobs[span.start : span.end]))
        assert sorted(trained) == sorted((c.prompt_ids + c.sampled_ids, c.logprobs) for c in calls)
        spans = [span.node for s in samples for span in s.spans]
        replies = {span.node for s in samples for span in s.spans if s.mask[span.end - 1]}
        seen["shared replies"] += sum(node in replies for node in spans) > len(replies)

    for seed in range(40):
        check(random_plan(random.Random(seed)))
    assert all(seen.values()), seen
    assert {pb.FORK_HISTORY, pb.FORK_TOOLS} <= seen["forks"]
    if kind == "forgetful" and not keep_reasoning:
        assert pb.FORK_TEMPLATE in seen["forks"]
