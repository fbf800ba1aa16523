"""Whatever a policy samples in any family's format is a message that can be followed."""

import functools
import tempfile
from pathlib import Path

from rollmesh.coordinator.graph import Graph
from tests.fuzz.target import Unusable, as_text, target
from tests.rendering.families import FAMILIES, Chat, assistant, results, user, write_vocabulary

# One of each way to write a call. A mutation of the first line reaches the other families.
SEEDED = (
    "llama-3",
    "qwen3.5",
    "kimi-k2",
    "gemma4",
    "glm-5",
    "minimax-m2",
    "deepseek-v4",
    "inkling",
)


@functools.cache
def chat_with(family):
    return Chat(family, write_vocabulary(Path(tempfile.mkdtemp()), family), True, FAMILIES[family])


def asked(family):
    chat = chat_with(family)
    chat.graph, chat.after, chat.seen = Graph(), 0, []
    chat.ask(user("What is it?"))
    return chat


def seed(family):
    chat = asked(family)
    return f"{family}\n{chat.text(chat.ids_of(assistant('', 'ls')))}"


SEEDS = list(map(seed, SEEDED))
CONTROLS = (chat_with(each).tokenizer.get_added_tokens_decoder().values() for each in SEEDED)


@target(SEEDS, sorted({token.content for tokens in CONTROLS for token in tokens}))
def sampled(data):
    name, _, text = as_text(data).partition("\n")
    chat = asked(name if name in FAMILIES else list(FAMILIES)[sum(name.encode()) % len(FAMILIES)])
    if not (ids := chat.tokenizer.encode(text).ids):
        raise Unusable
    if "deepseek-v4" in chat.model.renderer and len(ids) > 500:  # the package is known to be slow
        raise Unusable
    reply = chat.answer(ids)
    assert reply.role == "assistant"
    assert len({call.id for call in reply.tool_calls}) == len(reply.tool_calls)
    chat.ask(*results(reply, "Next turn.") or [user("Next turn.")])
    assert chat.text().count("Next turn.") >= max(1, len(reply.tool_calls))
