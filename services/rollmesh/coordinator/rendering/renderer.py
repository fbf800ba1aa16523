"""The renderer for any Hugging Face chat template."""

import bisect
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering import probe
from rollmesh.coordinator.rendering.base import Rendering, StoredReply, Tokens
from rollmesh.coordinator.rendering.files import read_tokenizer_files
from rollmesh.coordinator.rendering.parsing import parse_reply
from rollmesh.coordinator.rendering.template import Span, Template
from rollmesh.coordinator.rendering.turns import Continuation, Turns, says
from rollmesh.coordinator.rendering.vocabulary import Vocabulary, any_of
from rollmesh.coordinator.rendering.writing import Writer, opens_reasoning
from rollmesh.core.errors import InputError
from rollmesh.core.settings import json_object

_QUICK_BYTES = 16_384
_IMAGE_ROLES = ("system", "user", "tool")
_OWN_TEMPLATE = "Give another with --chat-template (model.chat_template)."


@dataclass(frozen=True)
class _Note:
    """What is remembered of a prompt, for reading its reply and for extending it later."""

    generation_prompt: str
    length: int = 0
    digest: bytes = b""


class TemplateRenderer:
    def __init__(self, model: pb.Model) -> None:
        name = model.tokenizer or model.name
        files = read_tokenizer_files(name)
        sources = {"default": model.chat_template} if model.chat_template else files.templates
        if "default" not in sources:
            raise InputError(f"The tokenizer {name} has no chat template. {_OWN_TEMPLATE}")
        variables = files.special_tokens | json_object(model.template_args_json, "template_args")
        self._vocabulary = vocabulary = Vocabulary(files.tokenizer)
        self._template = template = Template(sources, variables, vocabulary)
        probe.adapt(template)

        eos = vocabulary.arm(files.special_tokens.get("eos_token", ""))
        stops = {
            eos,
            probe.end_of_turn(template, vocabulary),
            *map(vocabulary.token_of, files.eos_ids),
        }
        ids = {stop: vocabulary.id_of(stop) for stop in stops if stop}
        self.stop_ids = sorted(id for id in ids.values() if id is not None)
        self._turns = Turns(template, any_of(ids), vocabulary.armed_control)
        self._writer = Writer(template, self._turns, vocabulary)

        marks = {role: probe.image_tokens(template, vocabulary, role) for role in _IMAGE_ROLES}
        self._image_roles = {role for role in marks if marks[role]}
        self.image_ids = sorted(filter(None, map(vocabulary.id_of, marks["user"])))

        self._tool_problem = probe.tool_problem(template, self._turns, vocabulary)
        behaviour = probe.behaviour(template, self._turns, with_tools=not self._tool_problem)
        if model.keep_reasoning and not (behaviour.bridges or behaviour.keeps_history):
            raise InputError("This template rewrites more than reasoning: unset keep_reasoning.")
        self.extends = behaviour.bridges and (behaviour.keeps_history or model.keep_reasoning)
        """Whether new messages are rendered by themselves, and added to the stored tokens."""

    def check_tools(self) -> None:
        if self._tool_problem:
            problem = f"The run has tools, but the chat template {self._tool_problem}."
            raise InputError(f"{problem} {_OWN_TEMPLATE}")

    def check_images(self, role: str) -> None:
        if role not in self._image_roles:
            raise InputError(
                f"The chat template has no place for an image in a message from the {role}. "
                "Leave the image out, or use a vision model."
            )

    def is_quick(self, messages: Sequence[pb.Message], replies: Sequence[StoredReply]) -> bool:
        first = replies[-1].index + 1 if replies and self.extends else 0
        return sum(message.ByteSize() for message in messages[first:]) < _QUICK_BYTES

    def render(
        self,
        messages: Sequence[pb.Message],
        tools: Sequence[pb.Tool],
        replies: Sequence[StoredReply],
    ) -> Rendering:
        if tools:
            self.check_tools()
        for message in messages[replies[-1].index + 1 if replies else 0 :]:
            if message.images:
                self.check_images(message.role)
        if self.extends and replies:
            reply: StoredReply | None = replies[-1]
            index = replies[-1].index
            rest = self._turns.bridge(messages[index], messages[index + 1 :], tools)
        else:
            reply, rest = self._render_in_full(messages, tools, replies)

        text = rest.layout.text
        closer_id = self._vocabulary.id_of(text[slice(*rest.closer)])
        # A reply that was cut off, or that stopped on another token, still needs its closer.
        start = rest.closer[1] if reply and closer_id in reply.ids[-1:] else rest.closer[0]
        generation = max(start, self._turns.generation_start(text, rest.messages, tools))
        *pieces, generation_prompt = self._encode(rest, start, generation)
        opening = text[generation:]
        note = _Note(opening) if self.extends else _Note(opening, len(text), _digest(text))
        return Rendering(reply.index + 1 if reply else 0, pieces, generation_prompt, note)

    def parse(self, ids: Sequence[int], tools: Sequence[pb.Tool], note: _Note) -> pb.Message:
        text = self.decode(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)
        thinking = opens_reasoning(self._vocabulary.disarm(note.generation_prompt))
        return parse_reply(text, tools, thinking=thinking)

    def write(
        self,
        reply: pb.Message,
        messages: Sequence[pb.Message],
        tools: Sequence[pb.Tool],
        note: _Note,
    ) -> list[int]:
        if reply.images:
            self.check_images(reply.role)
        if reply.tool_calls or messages[-1].role == "tool":
            self.check_tools()  # a transcript may use tools without listing them
        return self._writer.ids(messages, tools, note.generation_prompt, reply)

    def decode(self, ids: Sequence[int]) -> str:
        return self._vocabulary.decode(ids)

    def _render_in_full(
        self,
        messages: Sequence[pb.Message],
        tools: Sequence[pb.Tool],
        replies: Sequence[StoredReply],
    ) -> tuple[StoredReply | None, Continuation]:
        """Continues from the latest reply that the template still writes as the model saw it."""
        layout = self._template.layout(messages, tools)
        for reply in reversed(replies):
            note: _Note = reply.note
            if _digest(layout.text[: note.length]) != note.digest:
                continue
            through_reply = messages[: reply.index + 1]
            closer = self._turns.closer(layout.text, note.length, through_reply, tools)
            written = self._vocabulary.disarm(layout.text[note.length : closer[0]])
            if _still_says(written, through_reply[-1], self.decode(reply.ids)):
                return reply, Continuation(layout, messages, reply.index + 1, closer)
        return None, Continuation(layout, messages, 0, (0, 0))

    def _encode(self, rest: Continuation, start: int, generation: int) -> list[Tokens]:
        """Encodes the new text whole, then cuts it at each message and the generation prompt."""
        text, count = rest.layout.text, len(rest.messages)
        ends = self._turns.message_ends(rest.layout, rest.first, count, (start, generation))
        # With the closer before it, so that the tokenizer does not take it for a text's start.
        context = rest.closer[0]
        ids, offsets = self._vocabulary.encode(text[context:])

        def tokens_ending_by(position: int) -> int:
            return bisect.bisect_right(offsets, position - context, key=itemgetter(1))

        def tokens_starting_before(position: int) -> int:
            return bisect.bisect_left(offsets, position - context, key=itemgetter(0))

        is_content = [False] * len(ids)
        for body_start, body_end in self._bodies(rest, [start, *ends]):
            if max(start, body_start) < body_end <= generation:
                low, high = tokens_ending_by(body_start), tokens_starting_before(body_end)
                is_content[low:high] = [True] * (high - low)
        cuts = [*map(tokens_starting_before, (start, *ends)), len(ids)]
        known = rest.layout.bodies is not None
        return [
            Tokens(ids[low:high], is_content[low:high] if known else None)
            for low, high in itertools.pairwise(cuts)
        ]

    def _bodies(self, rest: Continuation, bounds: Sequence[int]) -> list[Span]:
        spans: list[Span] = []
        for index, own in enumerate(rest.layout.bodies or ()):
            message, position = rest.messages[index], index - rest.first
            if own and position >= 0 and (message.tool_calls or message.reasoning):
                within = (bounds[position], bounds[position + 1])
                spans.append(self._turns.whole_reply(rest.layout.text, within, own))
            else:
                spans += own
        return spans


def _still_says(written: str, reply: pb.Message, sampled: str) -> bool:
    """Spacing may differ from what was sampled, as long as nothing has been dropped."""
    return says(written, reply) and ("</think>" in written or "</think>" not in sampled)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
