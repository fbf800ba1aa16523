"""Our Renderer protocol, over a family of the `renderers` package."""

import bisect
import itertools
from collections.abc import Sequence

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.base import Rendering, StoredReply, Tokens
from rollmesh.coordinator.rendering.families import probe
from rollmesh.coordinator.rendering.families.family import Family, Rendered
from rollmesh.coordinator.rendering.families.reading import Reader
from rollmesh.coordinator.rendering.families.writing import STAND_IN_USER, write_reply
from rollmesh.coordinator.rendering.turns import common_length, says
from rollmesh.core.errors import InputError

_QUICK_BYTES = 8_192
_QUICK_MESSAGES = 32
_USE_TEMPLATE = 'Set model.renderer to "template"'

_Note = Sequence[int]
"""How a prompt ended, which is all that the package needs to read its reply or to extend it."""


class FamilyRenderer:
    """Model families that the `renderers` package knows, with their own forms of tool call."""

    image_ids: Sequence[int] = ()

    def __init__(self, model: pb.Model) -> None:
        if model.chat_template:
            raise InputError(f"model.chat_template has no effect on `renderers`. {_USE_TEMPLATE}.")
        self._family = family = Family(model)
        probe.adapt(family)
        self.stop_ids = family.stop_ids
        self._reader = Reader(family)
        self._lists_tools = probe.lists_tools(family)
        self._always_extends = family.only_appends or model.keep_reasoning

    def check_tools(self) -> None:
        if not self._lists_tools:
            raise InputError(
                f"The run has tools, but the {self._family.name} renderer ignores tools. "
                "Use a harness and tasks that have none."
            )

    def check_images(self, role: str) -> None:
        raise InputError(f"The renderer `renderers` takes no images. {_USE_TEMPLATE} for those.")

    def is_quick(self, messages: Sequence[pb.Message], replies: Sequence[StoredReply]) -> bool:
        """Any turn may turn out to need the whole history."""
        few = len(messages) < _QUICK_MESSAGES
        return few and sum(message.ByteSize() for message in messages) < _QUICK_BYTES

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
        if replies and (rendering := self._extend(replies[-1], messages, tools)):
            return rendering
        whole = self._family.render(messages, tools)
        if reply := self._latest_intact(whole, messages, tools, replies):
            return self._splice(reply, whole, reply.index)
        return _cut(0, whole, [0, *whole.ends])

    def parse(self, ids: Sequence[int], tools: Sequence[pb.Tool], note: _Note) -> pb.Message:
        return self._reader.message(ids, tools, note)

    def write(
        self,
        reply: pb.Message,
        messages: Sequence[pb.Message],
        tools: Sequence[pb.Tool],
        note: _Note,
    ) -> list[int]:
        if reply.images:
            self.check_images(reply.role)
        return write_reply(self._family, reply, tools, after_tool=messages[-1].role == "tool")

    def decode(self, ids: Sequence[int]) -> str:
        return self._family.vocabulary.decode(ids)

    def _extend(
        self, reply: StoredReply, messages: Sequence[pb.Message], tools: Sequence[pb.Tool]
    ) -> Rendering | None:
        """Renders only what follows the reply, if the history cannot change."""
        message, *new = from_reply = messages[reply.index :]
        if rest := self._family.bridge(reply.note, reply.ids, from_reply, tools):
            return _cut(reply.index + 1, rest, [0, *rest.ends])
        if not self._always_extends:
            return None
        calls = message.tool_calls
        stand_in = pb.Message(role="assistant", content="" if calls else "Hi.", tool_calls=calls)
        return self._splice(reply, self._family.render([STAND_IN_USER, stand_in, *new], tools), 1)

    def _latest_intact(
        self,
        whole: Rendered,
        messages: Sequence[pb.Message],
        tools: Sequence[pb.Tool],
        replies: Sequence[StoredReply],
    ) -> StoredReply | None:
        """The latest reply that is still written, after the same prompt, as the model saw it."""
        decode = self._family.vocabulary.decode_armed
        intact = list(
            itertools.takewhile(lambda r: self._still_says(whole, r, messages[r.index]), replies)
        )

        def position(reply: StoredReply) -> int:
            return len(decode(whole.ids[: whole.start(reply.index)]))

        while intact:
            prompt = decode(self._family.render(messages[: intact[-1].index], tools).ids)
            shared = common_length(prompt, decode(whole.ids))
            if shared == len(prompt):
                return intact[-1]
            del intact[bisect.bisect_right(intact[:-1], shared, key=position) :]
        return None

    def _still_says(self, whole: Rendered, reply: StoredReply, message: pb.Message) -> bool:
        """Spacing may differ from what was sampled, as long as nothing has been dropped."""
        end = whole.sampled_range(reply.index).stop
        written = self.decode(whole.ids[whole.start(reply.index) : end])
        sampled = self.decode([id for id in reply.ids if id not in self.stop_ids])
        tags = set(self._family.vocabulary.control.findall(sampled))
        return says(written, message) and all(tag in written for tag in tags)

    def _splice(self, reply: StoredReply, rendered: Rendered, index: int) -> Rendering:
        """The stored reply takes the place of the message at `index`."""
        start = rendered.sampled_range(index).stop
        closer = rendered.ids[start - 1]
        # A reply that was cut off, or that stopped on another token, still needs its closer.
        if closer in self.stop_ids and closer not in reply.ids[-1:]:
            start -= 1
        return _cut(reply.index + 1, rendered, [start, *rendered.ends[index + 1 :]])


def _cut(kept: int, rendered: Rendered, cuts: Sequence[int]) -> Rendering:
    ids, is_content = rendered.ids, rendered.is_content
    pieces = [Tokens(ids[a:b], is_content[a:b]) for a, b in itertools.pairwise(cuts)]
    opening = ids[cuts[-1] :]
    # After a tool's result, some families have no generation prompt.
    return Rendering(kept, pieces, Tokens(opening, [False] * len(opening)), opening or ids[-1:])
