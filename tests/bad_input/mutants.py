"""Copies of a valid request that each have one bad value, made by walking its descriptor."""

import copy
import math
from collections.abc import Mapping, MutableSequence
from dataclasses import dataclass

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

HUGE = 200_000  # more than a path or an argument may be, and less than a run's configuration
MANY = 2_000
ODD = "\u202e é\n{%s}"

_JSON = {
    "broken": '{"a":',
    "list": "[1]",
    "deep": '{"a":' * 600 + "1" + "}" * 600,  # which Python can parse, but hardly walk
    "bottomless": '{"a":' + "[" * 100_000,
    "nan": '{"a": NaN}',
    "surrogate": '{"a": "\\ud83d"}',
    "bigint": '{"a": ' + "9" * 30 + "}",
}
_NUMBERS = {
    Field.TYPE_UINT32: {"zero": 0, "max": 2**32 - 1},  # which is also how -1 is read
    Field.TYPE_UINT64: {"zero": 0, "max": 2**64 - 1},
    Field.TYPE_DOUBLE: {"zero": 0, "negative": -9, "max": 1e308, "nan": math.nan, "inf": math.inf},
    Field.TYPE_FLOAT: {"nan": math.nan},
    Field.TYPE_ENUM: {"unknown": 99},
}


@dataclass(frozen=True)
class Mutant:
    path: str
    value: str
    request: object


def mutants(valid, others=None, *, skip=(), prefix=""):
    """`others` has, by path, a request in which that field is used, if in `valid` it is not.

    The fields in `skip` are only left out or left empty.
    """
    others = others or {}

    def walk(base, descriptor, trail, path):
        for field in descriptor.fields:
            here = f"{path}{field.name}"
            if field.type != Field.TYPE_BOOL:  # neither of its values is bad
                yield from visit(others.get(here, base), field, trail, here)

    def visit(base, field, trail, path):
        def changed(name, change, *arguments):
            change(_holder(request := copy.copy(base), trail), field.name, *arguments)
            if request != base and request != unchanged:
                yield Mutant(prefix + path, name, request)

        holder = _holder(unchanged := copy.copy(base), trail)
        held = getattr(holder, field.name)
        yield from changed("missing", lambda message, name: message.ClearField(name))
        inner = field
        if isinstance(held, Mapping):
            inner, key = field.message_type.fields_by_name["value"], min(held, default="key")
            for name, text in _texts(key).items():
                yield from changed(f"{name}-key", _rename, key, text)
        if isinstance(held, MutableSequence) and held:
            yield from changed("many", lambda m, name: getattr(m, name).extend([held[0]] * MANY))
        if inner.message_type:
            yield from changed("empty", lambda m, name: _empty(_holder(m, [name])))
            if path not in skip and field.name not in trail:
                yield from walk(base, inner.message_type, [*trail, field.name], f"{path}.")
            return
        for name, value in _values(inner, _first(held)).items():
            yield from changed(name, _put, value)

    return list(walk(valid, valid.DESCRIPTOR, [], ""))


def _values(field, valid):
    if field.type == Field.TYPE_BYTES:
        return {"huge": b"\xff" * HUGE}
    if field.type != Field.TYPE_STRING:
        return _NUMBERS[field.type]
    return _texts(valid or "") | (_JSON if field.name.endswith("_json") else {})


def _texts(valid):
    """Each begins as the valid one does, so an address or a path leads nowhere new."""
    return {"huge": valid + "x" * HUGE, "nul": f"{valid}\0", "odd": valid + ODD}


def _holder(message, trail):
    """Follows the first of a list or a table, which it adds if there is none."""
    for name in trail:
        message = getattr(message, name)
        if isinstance(message, Mapping):
            message = message[min(message, default="key")]
        elif not isinstance(message, Message):
            message = message[0] if message else message.add()
        message.SetInParent()
    return message


def _first(held):
    if isinstance(held, Mapping):
        return held[min(held)] if held else None
    return next(iter(held), None) if isinstance(held, MutableSequence) else held


def _empty(message):
    for field, _ in message.ListFields():
        message.ClearField(field.name)


def _put(message, name, value):
    held = getattr(message, name)
    if isinstance(held, Mapping):
        held[min(held, default="key")] = value
    elif isinstance(held, MutableSequence):
        held[:1] = [value]
    else:
        setattr(message, name, value)


def _rename(message, name, old, new):
    table = getattr(message, name)
    if isinstance(value := table[old], Message):
        table[new].CopyFrom(value)
    else:
        table[new] = value
    del table[old]


_JSON_VALUES = {
    "null": None,
    "negative": -9,
    "max": 1e308,
    "bigint": 10**30,
    "huge": "x" * 20_000,
    "nul": "\0",
    "surrogate": "\ud83d",
    "deep": [],
}
for _ in range(150):  # just within what the gateway reads
    _JSON_VALUES["deep"] = {"a": _JSON_VALUES["deep"]}


def json_mutants(valid, trail=()):
    """The same for a JSON body, whose valid form is all the schema that there is."""
    holder = _at(valid, trail)
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        path = ".".join(map(str, [*trail, key]))
        del _at(body := copy.deepcopy(valid), trail)[key]
        yield Mutant(path, "missing", body)
        for name, value in _JSON_VALUES.items():
            _at(body := copy.deepcopy(valid), trail)[key] = value
            yield Mutant(path, name, body)
        if isinstance(holder[key], dict | list):
            yield from json_mutants(valid, [*trail, key])


def _at(value, trail):
    for key in trail:
        value = value[key]
    return value
