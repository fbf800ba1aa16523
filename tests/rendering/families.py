"""Each family of the `renderers` package on a stand-in vocabulary, and a conversation with it."""

import functools
import json

from tokenizers import Tokenizer

from rollmesh import v1 as pb
from rollmesh.coordinator.graph import Graph, sampled_node
from rollmesh.coordinator.rendering.families.renderer import FamilyRenderer
from rollmesh.testing import write_tokenizer

THINK = {"enable_thinking": True}
# Each family, with the options under which it reasons. None if it never does.
FAMILIES = {
    "deepseek-r1": {},
    "deepseek-v3": None,
    "deepseek-v4": THINK,
    "gemma4": THINK,
    "glm-4.5": {},
    "glm-5": {},
    "glm-5.1": {},
    "glm-5.3": {},
    "hy3": {"reasoning_effort": "high"},
    "inkling": {},
    "kimi-k2": None,
    "kimi-k2.5": {},
    "laguna-m.1": THINK,
    "laguna-s-2.1": {},
    "laguna-xs-2.1": THINK,
    "laguna-xs.2": THINK,
    "llama-3": None,
    "minimax-m2": {},
    "nemotron-3": {},
    "nemotron-3-ultra": {},
    "nemotron-3.5": {},
    "prime-qwen3": {},
    "qwen3": {},
    "qwen3-vl": None,
    "qwen3.5": {},
    "qwen3.6": {},
    "qwen3.8": {},
}
WITHOUT_TOOLS = ("deepseek-r1", "deepseek-v3")
SCHEMA = {"type": "object", "properties": {"command": {"type": "string", "description": "It."}}}
TOOL = pb.Tool(name="bash", description="Run it.", parameters_json=json.dumps(SCHEMA))


def user(text):
    return pb.Message(role="user", content=text)


def system(text):
    return pb.Message(role="system", content=text)


def assistant(text="", *commands, reasoning=""):
    calls = [pb.ToolCall(name="bash", arguments=json.dumps({"command": c})) for c in commands]
    return pb.Message(role="assistant", content=text, tool_calls=calls, reasoning=reasoning)


def results(reply, text):
    return [pb.Message(role="tool", content=text, tool_call_id=c.id) for c in reply.tool_calls]


@functools.cache
def control_tokens(family):
    """Those that the family asks its tokenizer for, and two that are only written as text."""
    import renderers

    asked = {"gemma4": {'<|"|>'}, "llama-3": {"<|python_tag|>"}}.get(family, set())

    class Recorder:
        unk_token_id = None

        def convert_tokens_to_ids(self, token):
            asked.add(token)
            return 0

        def encode(self, text, **options):
            return [0 if "\n" in text else self.convert_tokens_to_ids(text)]

    renderers.create_renderer(Recorder(), renderers.config_from_name(family))
    return sorted(asked)


def write_vocabulary(folder, family):
    tokenizer = Tokenizer.from_file(str(write_tokenizer(folder) / "tokenizer.json"))
    tokens = control_tokens(family)
    # Real vocabularies leave many tags unflagged.
    tokenizer.add_tokens([t for t in tokens if t[0] in "<\uff5c"])
    tokenizer.add_special_tokens([t for t in tokens if t[0] not in "<\uff5c"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


class Chat:
    """A conversation that goes through the graph, as the coordinator takes it."""

    def __init__(self, family, folder, tools, options, **model):
        name, options = f"renderers:{family}", json.dumps(options or {})
        self.model = pb.Model(
            tokenizer=str(folder), renderer=name, template_args_json=options, **model
        )
        self.renderer = FamilyRenderer(self.model)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tools = [TOOL] if tools and family not in WITHOUT_TOOLS else []
        self.graph, self.after, self.seen = Graph(), 0, []

    def ask(self, *messages):
        """The ids that the engine is sent."""
        history = self.graph.resolve(self.after, messages, self.tools)
        self.messages = history.messages
        self.rendering = self.renderer.render(self.messages, self.tools, history.replies)
        self.prompt = self.graph.plan(history, self.rendering)
        self.sent = [id for vertex in self.prompt.path for id in vertex.node.token_ids]
        self.sent += self.rendering.generation_prompt.ids
        return self.sent

    def ids_of(self, reply):
        return self.renderer.write(reply, self.messages, self.tools, self.rendering.note)

    def answer(self, ids):
        """The message that the agent gets."""
        reply = self.renderer.parse(ids, self.tools, self.rendering.note)
        for number, call in enumerate(reply.tool_calls):
            call.id = call.id or f"call{self.after:03}{number:02}"
        node = sampled_node(self.prompt, reply, ids, [0.0] * len(ids), None, closed=False)
        self.after = self.graph.commit(self.prompt, node)[-1].id
        self.seen.append([*self.sent, *ids])
        return reply

    def split(self, ids, word):
        """The same text, with this word sampled a letter at a time."""
        whole, letters = self.tokenizer.token_to_id(word), map(self.tokenizer.token_to_id, word)
        at = ids.index(whole)
        return [*ids[:at], *letters, *ids[at + 1 :]]

    def extends_last_turn(self):
        return self.sent[: len(self.seen[-1])] == self.seen[-1]

    def text(self, ids=None):
        return self.renderer.decode(self.sent if ids is None else ids)

    def afresh(self):
        """The prompt's text, had none of the history been sampled."""
        whole = self.renderer.render(self.messages, self.tools, [])
        return self.text([id for p in (*whole.pieces, whole.generation_prompt) for id in p.ids])
