"""One of the package's renderers, taking our messages and giving tokens with their owners."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.families.choice import family_of, published_name
from rollmesh.coordinator.rendering.families.tokenizer import Tokenizer
from rollmesh.coordinator.rendering.files import read_tokenizer_files
from rollmesh.coordinator.rendering.vocabulary import Vocabulary
from rollmesh.core.errors import InputError, require, unknown
from rollmesh.core.messages import arguments_object, message_to_dict, tool_to_dict
from rollmesh.core.plugins import validation_message
from rollmesh.core.settings import json_object

_NOBODY = -1
# Their bridge leaves out the newline that their template writes after a reply.
_FAULTY_BRIDGES = ("laguna-m.1", "laguna-xs.2")


@dataclass(frozen=True)
class Rendered:
    ids: list[int]
    sampled: list[bool]
    """Whether a model would have sampled it."""
    is_content: list[bool]
    ends: list[int]
    """Where each message ends. The generation prompt follows the last."""

    def start(self, index: int) -> int:
        return self.ends[index - 1] if index else 0

    def sampled_range(self, index: int) -> range:
        """What a model would have sampled of a reply, before anyone else's turn."""
        own = [i for i in range(self.start(index), self.ends[index]) if self.sampled[i]]
        return range(own[0], own[-1] + 1) if own else range(self.ends[index], self.ends[index])


class Family:
    def __init__(self, model: pb.Model) -> None:
        published, folder = published_name(model), model.tokenizer or model.name
        self.name = family_of(published)
        package = require("renderers", "renderers")
        options = _options(package.config_from_name(self.name), model)
        files = read_tokenizer_files(folder)
        self.vocabulary = Vocabulary(files.tokenizer)
        tokenizer = Tokenizer(self.vocabulary, published, files.templates.get("default", ""))
        try:
            self._renderer = package.create_renderer(tokenizer, options)
        except AssertionError as error:
            raise InputError(f"{folder} is not a {self.name} tokenizer: {error}.") from None
        self.stop_ids = sorted({*self._renderer.get_stop_token_ids(), *files.eos_ids})
        keeps_reasoning = self._renderer.effective_thinking_retention == "all"
        self.only_appends: bool = keeps_reasoning and self._renderer.is_prefix_stable
        self.takes_several_systems = True
        """It writes every one of the system messages that open a conversation."""
        self.takes_late_system = True
        """It writes one in mid-conversation too, and in its place."""

    def render(
        self, messages: Sequence[pb.Message], tools: Sequence[pb.Tool], *, prompt: bool = True
    ) -> Rendered:
        try:
            rows, specs = list(self._rows(messages)), self._specs(tools)
            tokens = self._renderer.render(rows, tools=specs, add_generation_prompt=prompt)
        except Exception as error:
            raise self._refusal(error) from None
        return self._rendered(tokens, 0, len(messages))

    def bridge(
        self,
        prompt_end: Sequence[int],
        sampled: Sequence[int],
        from_reply: Sequence[pb.Message],
        tools: Sequence[pb.Tool],
    ) -> Rendered | None:
        """What follows the sampled ids. None if the package declines."""
        if self.name in _FAULTY_BRIDGES:
            return None
        try:
            _, *rows = self._rows(from_reply)
            tokens = self._renderer.bridge_to_next_turn(
                list(prompt_end), list(sampled), rows, tools=self._specs(tools)
            )
        except Exception as error:
            raise self._refusal(error) from None
        stored = [*prompt_end, *sampled]
        # The package cuts off whatever was sampled after a stop token.
        if tokens is None or tokens.token_ids[: len(stored)] != stored:
            return None
        return self._rendered(tokens, len(stored), len(rows))

    def parse(self, ids: Sequence[int], tools: Sequence[pb.Tool], prompt_end: Sequence[int]) -> Any:
        specs = list(map(tool_to_dict, tools)) or None
        return self._renderer.parse_response(list(ids), tools=specs, prompt_ids=list(prompt_end))

    def _rendered(self, tokens: Any, start: int, count: int) -> Rendered:
        ids, sampled = tokens.token_ids[start:], tokens.sampled_mask[start:]
        # The package counts a reply's stop token as content, and Gemma's quotes around a result.
        controls = self.vocabulary.control_ids
        is_content = [
            body and id not in (self.stop_ids if in_reply else controls)
            for id, in_reply, body in zip(ids, sampled, tokens.is_content[start:], strict=True)
        ]
        return Rendered(ids, sampled, is_content, _ends(tokens.message_indices[start:], count))

    def _refusal(self, error: Exception) -> InputError:
        return InputError(f"The {self.name} renderer refuses this conversation: {error}")

    def _specs(self, tools: Sequence[pb.Tool]) -> list[dict[str, Any]] | None:
        return [self.vocabulary.shield_json(tool_to_dict(tool)) for tool in tools] or None

    def _rows(self, messages: Sequence[pb.Message]) -> Iterator[dict[str, Any]]:
        """A system message for which the family has no place becomes the user's."""
        opening, results = True, {}
        for index, message in enumerate(messages):
            row = message_to_dict(message)
            opening &= message.role == "system"
            fits = self.takes_several_systems if opening else self.takes_late_system
            if message.role == "system" and index and not fits:
                row["role"] = "user"
            for number, call in enumerate(message.tool_calls):
                id, written = self._call_id(call, number), row["tool_calls"][number]
                written["id"], written["function"]["arguments"] = id, arguments_object(call)
                results[call.id] = {"tool_call_id": id, "name": call.name}
            if message.role == "tool":
                row |= results.get(message.tool_call_id, {})
            yield self.vocabulary.shield_json(row)

    def _call_id(self, call: pb.ToolCall, number: int) -> str:
        """Kimi writes a call's name nowhere but in its id."""
        if self.name.startswith("kimi") and f"{call.name}:" not in call.id:
            return f"functions.{call.name}:{number}"
        return call.id


def _options(defaults: Any, model: pb.Model) -> Any:
    options = json_object(model.template_args_json, "template_args")
    for key in sorted(options.keys() - defaults.template_field_names()):
        problem = unknown(f"{defaults.name} option", key, defaults.template_field_names())
        raise InputError(
            f"model.template_args: {problem} For the chat template's own variables, "
            'set model.renderer to "template".'
        )
    try:
        return type(defaults)(**options, thinking_retention="all" if model.keep_reasoning else None)
    except pydantic.ValidationError as error:
        raise InputError(validation_message(error, "model.template_args.")) from None


def _ends(owners: list[int], count: int) -> list[int]:
    """A message lasts until a later one begins, which also places the tokens with no owner."""
    generation = len(owners)
    while generation and owners[generation - 1] == _NOBODY:
        generation -= 1
    latest = list(itertools.accumulate(owners[:generation], max))
    return [bisect.bisect_right(latest, index) for index in range(count)]
