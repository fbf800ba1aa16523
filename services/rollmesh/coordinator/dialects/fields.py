"""Reading JSON that may hold anything, with errors that say where."""

import json
import marshal
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from rollmesh import v1 as pb
from rollmesh.coordinator.dialects.base import Json, Memory, Remembered
from rollmesh.core.errors import InputError

T = TypeVar("T")

MAX_ENTRIES = 200_000
"""Of messages, blocks, calls and tools in one request, together."""

_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_COUNT = 2**32 - 1
_NUMBERS = (
    "temperature",
    "top_p",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
)


class Findings:
    def __init__(self, memory: Memory | None = None) -> None:
        self.entries = 0
        self.needs_provider = self.escapes_hooks = ""
        self._memory, self._earlier = memory, dict(memory or ())
        if memory:
            memory.clear()  # so that it never holds more than one request

    def recall(self, path: str, value: Any, read: Callable[[], T]) -> T:
        """Calls `read`, unless the agent sent the same value at this path the last time."""
        if self._memory is None:
            return read()
        written = marshal.dumps(value, 2)  # `==` would take true for 1
        if (known := self._earlier.get(path)) and known.written == written:
            self.entries += known.entries
        else:
            before = self.entries
            known = Remembered(written, read(), self.entries - before)
        if not self.needs_provider:  # or reading it again may have more to find
            self._memory[path] = known
        return cast(T, known.result)


@dataclass(slots=True)
class Field:
    """A value and its path. Null is the same as absent, and both read as empty."""

    value: object
    path: str = ""
    findings: Findings = field(default_factory=Findings)
    """Shared by all the fields of one body."""

    def __getitem__(self, key: str) -> "Field":
        path = f"{self.path}.{key}" if self.path else key
        return Field(self.members().get(key), path, self.findings)

    @property
    def given(self) -> bool:
        return self.value is not None

    def required(self) -> "Field":
        if self.value is None:
            raise self.error("is missing")
        return self

    def members(self) -> Json:
        if self.value is None or isinstance(self.value, dict):
            return self.value or {}
        raise self._must_be("an object")

    def entries(self) -> list["Field"]:
        if not isinstance(self.value, list | None):
            raise self._must_be("a list")
        self.findings.entries += len(values := self.value or [])
        if self.findings.entries > MAX_ENTRIES:
            raise self.error(f"passes the limit of {MAX_ENTRIES:,} messages, blocks and tools")
        return [
            Field(value, f"{self.path}[{index}]", self.findings).required()
            for index, value in enumerate(values)
        ]

    def text(self) -> str:
        if self.value is None or isinstance(self.value, str):
            return _without_surrogates(self.value or "")
        raise self._must_be("a string")

    def choice(self, *choices: str) -> str:
        if (text := self.required().text()) in choices:
            return text
        raise self._must_be(f"one of {', '.join(choices)}")

    def flag(self) -> bool:
        if isinstance(self.value, bool | None):
            return bool(self.value)
        raise self._must_be("true or false")

    def number(self) -> float:
        value = None if isinstance(self.value, bool) else self.value
        if isinstance(value, int | float) and abs(value) <= sys.float_info.max:
            return float(value)
        raise self._must_be("a number")

    def count(self) -> int:
        if (number := self.number()).is_integer() and 0 <= number <= _MAX_COUNT:
            return int(number)
        raise self._must_be(f"a whole number from 0 to {_MAX_COUNT}")

    def json(self) -> str:
        try:
            return _without_surrogates(json.dumps(self.value, ensure_ascii=False, allow_nan=False))
        except ValueError:
            raise self.error("holds a number that JSON cannot express") from None

    def recall(self, read: Callable[["Field"], T]) -> T:
        return self.findings.recall(self.path, self.value, lambda: read(self))

    def needs_provider(self, what: str, *, hooks_see_it: bool = False) -> None:
        findings, where = self.findings, f"the {what:.60} at {self.path}"
        findings.needs_provider = findings.needs_provider or where
        if not hooks_see_it:
            findings.escapes_hooks = findings.escapes_hooks or where

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path or 'The body'} {problem}.")

    def _must_be(self, expected: str) -> InputError:
        kinds: dict[type, str] = {dict: "an object", list: "a list"}
        found = kinds.get(type(self.value)) or f"{self.value!a:.40}"
        return self.error(f"must be {expected}, not {found}")


def read_sampling(body: Field, *, max_tokens: Field, effort: Field) -> pb.Sampling:
    """Only these two are spelled differently from one dialect to the next."""
    if body["n"].given and body["n"].count() != 1:
        raise body["n"].error("must be 1: send one request for each reply")
    sampling = pb.Sampling()
    for name in _NUMBERS:
        if body[name].given:
            setattr(sampling, name, body[name].number())
    if body["top_k"].value not in (None, -1):  # vLLM's way to turn it off
        sampling.top_k = body["top_k"].count()
    if max_tokens.given:
        sampling.max_tokens = max_tokens.count()
    if effort.text():
        sampling.reasoning_effort = effort.text()
    return sampling


def _without_surrogates(text: str) -> str:
    """Agents in JavaScript cut text in the middle of an emoji, and protobuf refuses the half."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
