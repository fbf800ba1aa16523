"""Collecting a run's settings from files, flags and `--set`."""

import glob
import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rollmesh.core import settings
from rollmesh.core.errors import InputError
from rollmesh.core.plugins import installed

Flags = Mapping[tuple[str, str], Sequence[Any] | None]
"""The values given for each flag, by its spelling and the setting that it stands for."""

_SHORTHANDS = {name: f"{name}.id" for name in ("taskset", "harness", "runtime", "play")}
_SHORTHANDS |= {"model": "model.name", "judge": "judge.name"}
_PLUGGED = re.compile(r"(rewards|metrics|intercepts|stops)\.[^.]+")
_SCOPE = re.compile(r"^(mix\.[^.]+\.(?=taskset\.)|seats\.[^.]+\.)")
"""What follows it is named as the run's own setting is."""
_MIXED_TASKSET = re.compile(r"^(mix\.[^.]+)(\.taskset)?$")
_SCHEME = re.compile(r"[\w-]+:(?=.)")
_GLOB = re.compile(r"[*?[]")
_FREE_FORM = ("model.extra_body", "model.template_args", "judge.extra_body")
_LISTS = (
    "model.endpoints",
    "judge.endpoints",
    "retries.kinds",
    "sandbox.network",
    "sandbox.setup_network",
    "harness.skills",
)
_PATHS = ("taskset.id", "taskset.source", "harness.id", "play.id", "model.name", "model.tokenizer")


def gather(files: Sequence[Path], assignments: Sequence[str], flags: Flags) -> dict[str, Any]:
    """By dotted name. No source outranks another: a disagreement is more likely a mistake."""
    found: dict[str, tuple[str, Any]] = {}
    for source, folder, name, value in _everything(files, assignments, flags):
        name = _in_full(name)
        value = located(name, value, folder)
        first_source, first = found.setdefault(name, (source, value))
        if _plain(first) != _plain(value):
            raise InputError(
                f"{name} is set twice: to {first!r:.80} by {first_source}, "
                f"and to {value!r:.80} by {source}. Remove one."
            )
    return {name: value for name, (_, value) in found.items()}


def _in_full(name: str) -> str:
    if _PLUGGED.fullmatch(name):
        return f"{name}.function"
    plain = _SCOPE.sub("", name)
    name = name.removesuffix(plain) + _SHORTHANDS.get(plain, plain)
    return _MIXED_TASKSET.sub(r"\1.taskset.id", name)


def _everything(
    files: Sequence[Path], assignments: Sequence[str], flags: Flags
) -> Iterator[tuple[str, Path, str, Any]]:
    for file in files:
        for name, value in settings.leaves(_read_toml(file)):
            yield str(file), file.parent, name, value
    for (flag, name), values in flags.items():
        for value in values or ():
            yield flag, Path(), name, value
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as limits.turns=5, not {assignment!r}.")
        name = name.strip()
        # A plugin's own types say how to read its text. These tables, and lists, have none.
        typed = (plain := _SCOPE.sub("", name)).startswith(_FREE_FORM) or plain in _LISTS
        for leaf, item in settings.leaves({name: _json_or_text(value) if typed else value}):
            yield "--set", Path(), leaf, item


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from None


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def located(name: str, value: Any, folder: Path = Path()) -> Any:
    """Paths are made absolute, since the services may run, or resume, in another folder."""
    name = _SCOPE.sub("", name)
    if name == "harness.skills" and isinstance(value, str):
        value = [each.strip() for each in value.split(",")]
    if name == "harness.skills" and isinstance(value, list):
        return [_located_data(str(each), folder.absolute()) for each in value]
    if name == "taskset.source" and isinstance(value, str) and value.startswith('["'):
        value = _json_or_text(value)
    if name == "taskset.source" and isinstance(value, list):
        return [located(name, each, folder) for each in value]
    if not isinstance(value, str) or not value:
        return value
    if name == "taskset.registry":
        return _located_data(value, folder.absolute())
    if name == "model.chat_template" and "{" not in value:
        try:
            return (folder / Path(value).expanduser()).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read the chat template {value}: {error}") from None
    is_path = name in _PATHS or _PLUGGED.fullmatch(name.removesuffix(".function"))
    if not is_path or (name == "model.name" and not value.startswith("local:")):
        return value
    scheme = found[0] if (found := _SCHEME.match(value)) else ""
    file, separator, member = value.removeprefix(scheme).partition(".py:")
    path = folder / Path(file + separator[:-1]).expanduser()
    # An installed plugin's id means that plugin, even beside a folder of the same name.
    may_be_folder = scheme or name in ("model.tokenizer", "taskset.source")
    may_be_folder = may_be_folder or (name == "taskset.id" and value not in installed("taskset"))
    if not (path.exists() if may_be_folder else path.is_file()):
        is_glob = may_be_folder and name.startswith("taskset.") and _GLOB.search(value)
        return scheme + _located_data(value[len(scheme) :], folder.absolute()) if is_glob else value
    return f"{scheme}{path.resolve()}{separator[-1:]}{member}"


def _located_data(value: str, folder: Path) -> str:
    """A file, a folder or a glob. What matches nothing here may be a dataset, or a server's."""
    if (path := folder / Path(value).expanduser()).exists():
        return str(path.resolve())
    pattern = str(glob.escape(str(folder)) / Path(value).expanduser())
    return pattern if any(glob.iglob(pattern, recursive=True)) else value  # noqa: PTH207


def _plain(value: Any) -> Any:
    """Makes 5 from a file and "5" from a flag the same."""
    if isinstance(value, list):
        return _plain(value[0]) if len(value) == 1 else list(map(_plain, value))
    return _json_or_text(value) if isinstance(value, str) else value
