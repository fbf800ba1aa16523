"""Settings as people write them (nested mappings), to and from the messages that hold them.

The protos are the only schema: a field is a setting, an enum value goes by its short
lower-case name, and a field named `x_json` is the free-form table `x`.
"""

import functools
import json
import math
import re
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence
from pathlib import PurePath
from typing import Any, TypeVar

from google.protobuf.message import Message

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, unknown
from rollmesh.core.messages import nests_deeper

M = TypeVar("M", bound=Message)
Settings = Mapping[str, Any]

IN_A_SEAT = re.compile(r"^seats\.[^.]+\.")
"""What follows it is named as the run's own setting is."""

MAX_DEPTH = 100
_WEEK = 7 * 24 * 3600
_RANGES: dict[str, tuple[float, float]] = {
    "concurrency": (1, 100_000),
    "feed.tasks": (1, math.inf),
    "feed.group_size": (1, 1024),
    "feed.max_unacked_groups": (1, math.inf),
    "limits.turns": (1, math.inf),
    "limits.tokens": (1, math.inf),
    "limits.context": (2, math.inf),
    "limits.seconds": (0.001, _WEEK),
    "limits.model_seconds": (0.001, _WEEK),
    "limits.hook_seconds": (0.001, _WEEK),
    "limits.scoring_seconds": (0.001, _WEEK),
    "limits.outage_seconds": (0, _WEEK),
    "limits.artifact_mb": (1, 512),
    "retries.call": (0, 1000),
    "retries.episode": (0, 1000),
    "sampling.temperature": (0, 100),
    "sampling.top_p": (1e-9, 1),
    "sampling.min_p": (0, 1),
    "sampling.presence_penalty": (-2, 2),
    "sampling.frequency_penalty": (-2, 2),
    "sampling.repetition_penalty": (0.01, 100),
    "sampling.max_tokens": (1, math.inf),
}
_KNOWN_AS = {
    "base_url": "model.endpoints",
    "model.base_url": "model.endpoints",
    "model.url": "model.endpoints",
    "model.api_key": "model.api_key_env",
    "judge.base_url": "judge.endpoints",
    "judge.model": "judge.name",
    "sandbox.image": "runtime.image",
    "network": "sandbox.network",
    "max_turns": "limits.turns",
    "sampling.seed": "seed",
}
# What text stands for, where a table is expected.
_MAIN_FIELDS: dict[type, str] = {
    pb.Plugin: "id",
    pb.Model: "name",
    pb.HookSetting: "function",
    pb.Share: "taskset",
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_BOOLEANS = {"true": True, "false": False}


def build(kind: type[M], settings: Settings, prefix: str = "") -> M:
    """`prefix` is where the message stands among a run's settings, such as "limits."."""
    message = kind()
    _fill(message, settings, prefix)
    check_ranges(message, prefix)
    return message


def flatten(message: Message, prefix: str = "") -> dict[str, Any]:
    """The settings that a message holds, by dotted name."""
    flat: dict[str, Any] = {}
    for field, value in message.ListFields():
        name = prefix + field.name
        if isinstance(value, Message):
            flat |= flatten(value, f"{name}.")
        elif field.name.endswith("_json"):
            table = prefix if isinstance(message, pb.Plugin) else f"{name.removesuffix('_json')}."
            flat |= leaves(_table(value, name), table)
        elif _holds_tables(field):
            for key in sorted(value):
                flat |= flatten(value[key], f"{name}.{key}.")
        elif isinstance(value, Mapping):
            flat |= leaves({name: dict(value)})
        elif isinstance(value, MutableSequence):
            flat[name] = [_spell(field, item) for item in value]
        else:
            flat[name] = _spell(field, value)
    return flat


def leaves(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        # A table with a dot in one of its keys stays whole, or `nest` would split that key.
        if isinstance(value, Mapping) and value and not any("." in inner for inner in value):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def nest(flat: Settings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *tables, key = name.split(".")
        branch = tree
        for table in tables:
            branch = branch.setdefault(table, {})
            if not isinstance(branch, dict):
                raise InputError(f"{name} is set, but so is {table} as a whole. Keep one.")
        if branch.get(key):
            raise InputError(f"{name} is set both as a whole and in parts. Keep one.")
        branch[key] = value
    return tree


def check_ranges(message: Message, prefix: str = "") -> None:
    for name, value in flatten(message, prefix).items():
        low, high = _RANGES.get(IN_A_SEAT.sub("", name), (None, math.inf))
        if low is not None and not low <= value <= high:
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"{name} must be {allowed}, not {value}.")


def check_enums(message: Message, prefix: str = "") -> None:
    """Protobuf lets any number through, and code that compares takes it for the default."""
    for field, value in message.ListFields():
        if isinstance(value, Mapping):
            for key in value if _holds_tables(field) else ():
                check_enums(value[key], f"{prefix}{field.name}.{key}.")
            continue
        for item in value if isinstance(value, MutableSequence) else [value]:
            if isinstance(item, Message):
                check_enums(item, f"{prefix}{field.name}.")
            elif field.enum_type and item not in field.enum_type.values_by_number:
                names = (each.name for each in field.enum_type.values[1:])
                raise unknown(f"value for {prefix}{field.name}", str(item), names)


def json_object(text: str, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{what} must be a JSON object, not {text[:40]!r}.")
    return value


def short_name(enum: Any, number: int) -> str:
    """FAILURE_KIND_MODEL_REFUSED is "model_refused". `enum` may also be its descriptor."""
    return _short_names(getattr(enum, "DESCRIPTOR", enum)).get(number, str(number))


@functools.cache
def _short_names(enum: Any) -> dict[int, str]:
    common = enum.values[0].name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(common).lower() for value in enum.values}


def _table(text: str, name: str) -> dict[str, Any]:
    if nests_deeper(table := json_object(text, name), MAX_DEPTH):
        raise InputError(f"{name} nests deeper than {MAX_DEPTH} levels.")
    if _SURROGATE.search(json.dumps(table, ensure_ascii=False)):
        raise InputError(f"{name} holds half of a character, a lone surrogate. Remove it.")
    constants: set[str] = set()
    json.loads(text, parse_constant=constants.add)
    if "NaN" in constants:  # a run with it would differ from itself
        raise InputError(f"{name} holds NaN. Give a number, or null.")
    return table


def _holds_tables(field: Any) -> bool:
    value = field.message_type and field.message_type.fields_by_name.get("value")
    return bool(value and value.message_type)


def _spell(field: Any, value: Any) -> Any:
    return _short_names(field.enum_type).get(value, value) if field.enum_type else value


def _fill(message: Message, settings: object, prefix: str) -> None:
    if isinstance(settings, str | PurePath) and type(message) in _MAIN_FIELDS:
        settings = {_MAIN_FIELDS[type(message)]: settings}
    if not isinstance(settings, Mapping):
        raise InputError(f"{prefix[:-1]} must be a table of settings, not {settings!r}.")
    if isinstance(message, pb.Plugin):
        own = {key: settings[key] for key in ("id", "source_hash") if key in settings}
        settings = own | {"settings": {k: v for k, v in settings.items() if k not in own}}
    message.SetInParent()
    fields = {field.name.removesuffix("_json"): field for field in message.DESCRIPTOR.fields}
    for key, value in settings.items():
        name, field = prefix + key, fields.get(key)
        if field is None:
            if (plain := IN_A_SEAT.sub("", name)) in _KNOWN_AS:
                meant = name.removesuffix(plain) + _KNOWN_AS[plain]
                raise InputError(f"Unknown setting {name!r}. Did you mean {meant!r}?")
            raise unknown("setting", name, _names(message.DESCRIPTOR, prefix, key))
        if value is None:
            continue
        current = getattr(message, field.name)
        if isinstance(current, Message):
            _fill(current, value, f"{name}.")
        elif field.name.endswith("_json"):
            table = json_object(value, name) if isinstance(value, str) else value
            setattr(message, field.name, json.dumps(table, default=str) if table else "")
        elif isinstance(current, MutableMapping):
            if not isinstance(value, Mapping):
                raise InputError(f"{name} must be a table, such as {name}.NAME=VALUE.")
            for inner, item in value.items():
                if _holds_tables(field):
                    _fill(current[str(inner)], item, f"{name}.{inner}.")
                else:
                    current[str(inner)] = _text(item, f"{name}.{inner}")
        elif isinstance(current, MutableSequence):
            items = value if isinstance(value, list | tuple) else str(value).split(",")
            current.extend(_scalar(field, item, name) for item in items)
        else:
            setattr(message, field.name, _scalar(field, value, name))


def _names(descriptor: Any, prefix: str, wanted: str) -> list[str]:
    """What a wrong key may have meant: a neighbour, or the same key one table down."""
    fields = descriptor.fields
    below = [f for f in fields if f.message_type and wanted in f.message_type.fields_by_name][:1]
    if below:
        return [f"{prefix}{field.name}.{wanted}" for field in below]
    return [prefix + field.name.removesuffix("_json") for field in fields]


def _scalar(field: Any, value: Any, name: str) -> Any:
    text = str(value).strip()
    if field.enum_type:
        numbers = {short: n for n, short in _short_names(field.enum_type).items() if n}
        if text.lower() not in numbers:
            raise unknown(f"value for {name}", text, numbers)
        return numbers[text.lower()]
    if field.type == field.TYPE_STRING:
        return _text(value, name)
    if field.type == field.TYPE_BOOL:
        if text.lower() not in _BOOLEANS:
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return _BOOLEANS[text.lower()]
    try:
        if field.type == field.TYPE_DOUBLE:
            return float(text)
        if 0 <= int(text) < 2 ** (64 if field.type == field.TYPE_UINT64 else 32):
            return int(text)
    except ValueError:
        pass
    expected = "a number" if field.type == field.TYPE_DOUBLE else "a whole number from 0 up"
    raise InputError(f"{name} must be {expected}, not {value!r}.")


def _text(value: Any, name: str) -> str:
    if isinstance(value, Mapping | list):
        raise InputError(f"{name} must be text, not {value!r}.")
    return str(value)
