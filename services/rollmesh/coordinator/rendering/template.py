"""Running a chat template, and finding out which characters came from which message."""

import datetime
import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from rollmesh import v1 as pb
from rollmesh.coordinator.rendering.vocabulary import Vocabulary
from rollmesh.core.errors import InputError
from rollmesh.core.messages import arguments_object, message_to_dict, parts_of, tool_to_dict

Span = tuple[int, int]
Mark = Callable[[str, int], str]

# These are digits, which come through tojson, trim, upper and the like unchanged.
_MARK = str(2 * 10**24 + secrets.randbelow(10**24))
_IMAGE = str(3 * 10**24 + secrets.randbelow(10**24))
_MARKED = re.compile(rf"{_MARK}(\d{{14}})([01])")
_FIELDS = 10**6  # reasoning, the name of a call, and each text between the images
_FLAGS = re.compile(r"\{%([-+]?)\s*(end)?generation\s*([-+]?)%\}")


@dataclass(frozen=True)
class Layout:
    text: str
    """Armed: see vocabulary.py."""
    bodies: list[list[Span]] | None
    """Where each message's own text stands; None when that cannot be told."""


class Template:
    """Renders as transformers' `apply_chat_template` does."""

    def __init__(
        self, sources: Mapping[str, str], variables: Mapping[str, Any], vocabulary: Vocabulary
    ) -> None:
        self.reasoning_field: str | None = None
        """Where the template looks for reasoning. Without one, it goes in the content."""
        self.wants_parts = False
        """The template reads content only as a list of typed parts."""
        self.takes_system = True
        """It writes a system message that opens the conversation."""
        self.takes_late_system = True
        """It writes one in mid-conversation too, and in its place."""
        self.joined_roles: set[str] = set()
        """Those of which it cannot take two messages in a row."""
        self._variables = dict(variables)
        self._vocabulary = vocabulary
        self._without_tools = _compile(sources["default"])
        self._with_tools = _compile(sources.get("tool_use", sources["default"]))

    def text(
        self, messages: Sequence[pb.Message], tools: Sequence[pb.Tool], *, prompt: bool
    ) -> str:
        """Armed. With `prompt`, it ends in the generation prompt."""
        return self._vocabulary.arm(self._run(messages, tools, prompt, _unmarked))

    def layout(self, messages: Sequence[pb.Message], tools: Sequence[pb.Tool]) -> Layout:
        """Renders again with marks around each body, and trusts them if nothing else changed."""
        plain = self._run(messages, tools, True, _unmarked)
        for mark in (_mark_whole, _mark_stripped):
            try:
                marked = self._run(messages, tools, True, mark)
            except InputError:
                continue
            if _MARKED.sub("", marked) == plain:
                return _read_marks(self._vocabulary.arm(marked), len(messages))
        return Layout(self._vocabulary.arm(plain), None)

    def _run(
        self, messages: Sequence[pb.Message], tools: Sequence[pb.Tool], prompt: bool, mark: Mark
    ) -> str:
        rows = self._rows(messages, mark)
        try:
            return (self._with_tools if tools else self._without_tools).render(
                self._variables,
                messages=rows,
                tools=[self._vocabulary.shield_json(tool_to_dict(tool)) for tool in tools] or None,
                documents=None,
                add_generation_prompt=prompt,
            )
        except Exception as error:
            raise InputError(f"The chat template refuses this conversation: {error}") from None

    def _rows(self, messages: Sequence[pb.Message], mark: Mark) -> list[dict[str, Any]]:
        """A system message for which the template has no place becomes the user's."""
        rows: list[dict[str, Any]] = []
        opening = self.takes_system
        for index, message in enumerate(messages):
            row = self._row(message, _FIELDS * index, mark)
            opening &= message.role == "system"
            if message.role == "system" and not (opening or self.takes_late_system):
                row["role"] = "user"
            if rows and rows[-1]["role"] == row["role"] and row["role"] in self.joined_roles:
                rows[-1]["content"] += f"\n\n{row['content']}"
            else:
                rows.append(row)
        for row in rows:
            if _IMAGE in row["content"]:
                row["content"] = list(_parts(row["content"]))
            elif self.wants_parts:
                row["content"] = [{"type": "text", "text": row["content"]}]
        return rows

    def _row(self, message: pb.Message, first_field: int, mark: Mark) -> dict[str, Any]:
        row = message_to_dict(pb.Message(role=message.role, tool_calls=message.tool_calls))
        content = "".join(
            mark(self._vocabulary.shield(part), field) if isinstance(part, str) else _IMAGE
            for field, part in enumerate(parts_of(message), first_field + 2)
        )
        if not (content or message.tool_calls):
            content = mark("", first_field + 2)
        if message.reasoning:
            reasoning = mark(self._vocabulary.shield(message.reasoning), first_field)
            if self.reasoning_field:
                row[self.reasoning_field] = reasoning
            else:
                content = f"<think>\n{reasoning}\n</think>\n\n{content}"
        row["content"] = content
        if message.tool_call_id:
            row["tool_call_id"] = self._vocabulary.shield(message.tool_call_id)
        for call, written in zip(message.tool_calls, row.get("tool_calls", ()), strict=True):
            written["id"] = self._vocabulary.shield(call.id)
            written["function"] = {
                "name": mark(self._vocabulary.shield(call.name), first_field + 1),
                "arguments": self._vocabulary.shield_json(arguments_object(call)),
            }
        return row


def _parts(content: str) -> Iterator[dict[str, str]]:
    for index, text in enumerate(content.split(_IMAGE)):
        if index:
            yield {"type": "image"}
        if text:
            yield {"type": "text", "text": text}


def _unmarked(text: str, field: int) -> str:
    return text


def _mark_whole(text: str, field: int) -> str:
    return f"{_MARK}{field:014}0{text}{_MARK}{field:014}1"


def _mark_stripped(text: str, field: int) -> str:
    """For templates that trim a body, or test whether it is empty."""
    core = text.strip()
    return text.replace(core, _mark_whole(core, field), 1) if core else text


def _read_marks(marked: str, count: int) -> Layout:
    opened: dict[int, int] = {}
    spans: dict[int, Span] = {}
    removed = 0
    for mark in _MARKED.finditer(marked):
        field, position = int(mark[1]), mark.start() - removed
        removed += len(mark[0])
        if mark[2] == "0":
            opened[field] = position
        elif field in opened:  # the first only: a tool's result may repeat the call's name
            spans.setdefault(field, (opened[field], position))
    bodies: list[list[Span]] = [[] for _ in range(count)]
    for field, span in spans.items():
        bodies[field // _FIELDS].append(span)
    return Layout(_MARKED.sub("", marked), bodies)


def _compile(source: str) -> jinja2.Template:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _tojson
    # The date stays as it was at load, or every conversation would fork at midnight.
    environment.globals |= {
        "raise_exception": _raise,
        "strftime_now": datetime.datetime.now().strftime,
    }
    # `{% generation %}` only flags text for transformers' own masks. `with` prints it as it is.
    source = _FLAGS.sub(r"{%\1 \2with \3%}", source)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"The chat template is broken at line {error.lineno}: {error}") from None


def _tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
