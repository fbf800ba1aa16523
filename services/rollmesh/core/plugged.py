"""Hooks that a run's settings add to every task, or change."""

import importlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from rollmesh import v1 as pb
from rollmesh.core import plugins, sources
from rollmesh.core.errors import InputError, unknown
from rollmesh.core.hooks import INTERCEPTING_KINDS, Hook, Mark, check_numbers, mark_of
from rollmesh.core.play import Play
from rollmesh.core.signatures import function_hook

TABLES = {
    pb.HOOK_KIND_REWARD: "rewards",
    pb.HOOK_KIND_METRIC: "metrics",
    pb.HOOK_KIND_INTERCEPT: "intercepts",
    pb.HOOK_KIND_STOP: "stops",
}

Plugs = tuple[bytes, ...]
"""Each is a serialized Hook with a setting or a play, which makes the whole hashable."""


def plugged_into(config: pb.RunConfig) -> list[pb.Hook]:
    plugged = [
        pb.Hook(name=name, kind=kind, setting=setting)
        for kind, table in TABLES.items()
        for name, setting in sorted(getattr(config, table).items())
    ]
    if config.HasField("play"):
        plugged.append(pb.Hook(name="play", kind=pb.HOOK_KIND_PLAY, play=config.play))
    return plugged


def take_back(described: Iterable[pb.Hook], config: pb.RunConfig) -> None:
    """The reverse of `plugged_into`."""
    for hook in described:
        if hook.HasField("play"):
            config.play.CopyFrom(hook.play)
        else:
            getattr(config, TABLES[hook.kind])[hook.name].CopyFrom(hook.setting)


def plugs_of(hooks: Iterable[pb.Hook]) -> Plugs:
    bare = (
        pb.Hook(name=hook.name, kind=hook.kind, **{field: getattr(hook, field)})
        for hook in hooks
        for field in ("setting", "play")
        if hook.HasField(field)
    )
    return tuple(sorted(hook.SerializeToString() for hook in bare))


def load_play(plugin: pb.Plugin) -> Play:
    cls: type[Play] = plugins.load("play", plugin.id, Play)
    if plugin.source_hash not in ("", sources.source_hash(cls.__module__)):
        raise InputError(f"{plugin.id} has changed since the run began. Put it back.")
    if inspect.isabstract(cls):
        raise InputError(f"{cls.__name__} must define `play(self, task, agents)`.")
    return plugins.parse_settings("play", cls, plugin.settings_json)


def describe(plugged: Sequence[pb.Hook]) -> None:
    """Checks what can be checked without a task, and fills in the source hashes."""
    names = [plug.name for plug in plugged]
    for plug in plugged:
        setting = plug.setting
        _check_kind(plug)
        if names.count(plug.name) > 1:
            raise InputError(f"Two tables plug in a hook named {plug.name!r}. Rename one.")
        if plug.HasField("play"):
            plug.play.source_hash = ""
            play = load_play(plug.play)
            plug.play.settings_json = play.model_dump_json()
            plug.play.source_hash = sources.source_hash(type(play).__module__)
            continue
        if setting.HasField("weight") and plug.kind != pb.HOOK_KIND_REWARD:
            raise InputError(f"{_setting(plug)}.weight has no effect: only rewards have weights.")
        if setting.HasField("priority") and plug.kind not in INTERCEPTING_KINDS:
            raise InputError(f"{_setting(plug)}.priority is only for intercepts and stops.")
        _changed(Mark(plug.kind), setting)  # checks its numbers
        setting.source_hash = ""
        if setting.function:
            setting.source_hash = sources.source_hash(_hook(plug, None).function.__module__)


def apply(own: Sequence[Hook], plugs: Plugs) -> tuple[Hook, ...]:
    """All of a task's hooks, in the order in which they run."""
    hooks = {hook.name: hook for hook in own}
    for plug in map(pb.Hook.FromString, plugs):
        _check_kind(plug)
        if plug.HasField("play"):
            if plug.name in hooks:
                raise InputError("The task has a `play` of its own, so leave out --play (play.id).")
            hooks[plug.name] = function_hook(plug.name, Mark(plug.kind), load_play(plug.play).play)
            continue
        same = {name: hook for name, hook in hooks.items() if hook.kind == plug.kind}
        if plug.name in hooks.keys() - same.keys():
            raise InputError(f"{_setting(plug)}: the task has another kind of hook of that name.")
        if not plug.setting.function and plug.name not in same:
            missing = unknown(TABLES[plug.kind].removesuffix("s"), plug.name, same)
            raise InputError(f"{missing} To add one, set {_setting(plug)}.function.")
        hooks[plug.name] = _hook(plug, same.get(plug.name))
    return tuple(sorted(hooks.values(), key=lambda hook: (-hook.mark.priority, hook.kind)))


def _check_kind(plug: pb.Hook) -> None:
    if plug.kind not in ([pb.HOOK_KIND_PLAY] if plug.HasField("play") else TABLES):
        raise InputError(
            f"The hook {plug.name!r:.80} cannot be plugged in as that kind. "
            f"A `setting` is for {', '.join(TABLES.values())}, and a `play` for a play."
        )


def _hook(plug: pb.Hook, old: Hook | None) -> Hook:
    setting = plug.setting
    if old and not setting.function:
        return replace(old, mark=_changed(old.mark, setting))
    function = _load(plug)
    usual = Mark(plug.kind, weight=1.0 if plug.kind == pb.HOOK_KIND_REWARD else None)
    mark = mark_of(function) or (old.mark if old else usual)
    if mark.kind != plug.kind:
        raise InputError(f"{_setting(plug)}: {setting.function} is marked as another kind of hook.")
    return function_hook(plug.name, _changed(mark, setting), function)


def _changed(mark: Mark, setting: pb.HookSetting) -> Mark:
    given = {name: getattr(setting, name) for name in ("weight", "priority")}
    return check_numbers(replace(mark, **{k: v for k, v in given.items() if setting.HasField(k)}))


def _load(plug: pb.Hook) -> Callable[..., Any]:
    """With no name after the module, the function has the hook's."""
    reference = plug.setting.function
    path, name = plugins.split_path(reference)
    if path:
        module = sources.load_file(path)
    else:
        module_name, _, name = reference.partition(":")
        if not all(part.isidentifier() for part in module_name.split(".")):
            raise InputError(
                f"{_setting(plug)} names a function, as package.module:name or file.py:name, and "
                f"{reference!r:.80} is neither. For a number, set {_setting(plug)}.weight."
            )
        module = importlib.import_module(module_name)
    functions = {key: value for key, value in vars(module).items() if inspect.isfunction(value)}
    if not (function := functions.get(name or plug.name)):
        raise unknown(f"function in {reference.partition(':')[0]}:", name or plug.name, functions)
    if plug.setting.source_hash not in ("", sources.source_hash(function.__module__)):
        raise InputError(f"{reference} has changed since the run began. Put it back.")
    return function


def _setting(plug: pb.Hook) -> str:
    return f"{TABLES[plug.kind]}.{plug.name}"
