"""How a task travels between services: as its class's name, a hash of its source, and JSON."""

import functools
import hashlib
import importlib
import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from rollmesh import v1 as pb
from rollmesh.core import builds, plugged, settings, sources, tools
from rollmesh.core.errors import InputError
from rollmesh.core.hooks import Hook
from rollmesh.core.play import describe_seats
from rollmesh.core.plugged import Plugs
from rollmesh.core.task import Task, invalid_fields
from rollmesh.core.taskset import load_taskset

MAX_KEY_CHARS = 256
MAX_TASK_BYTES = 64 << 20
_MAY_REWARD = (pb.HOOK_KIND_REWARD, pb.HOOK_KIND_FINALIZE, pb.HOOK_KIND_PLAY)
_DEFAULTS = {
    name: field.get_default(call_default_factory=True) for name, field in Task.model_fields.items()
}


@dataclass(frozen=True)
class _Loaded:
    cls: type[Task]
    taskset_module: str
    hooks: tuple[Hook, ...]


_loaded: dict[tuple[str, str, str, Plugs], _Loaded] = {}


def pack(
    task: object, taskset_id: str, taskset_module: str, plugs: Plugs = (), *, minted: bool = False
) -> pb.Task:
    if not isinstance(task, Task):
        raise InputError(f"Expected a rollmesh.Task object, not {task!r:.80}.")
    packed = pb.Task(taskset=taskset_id, minted=minted)
    packed.MergeFrom(_describe(type(task), taskset_module, () if minted else plugs))
    if not minted:
        _check_can_be_played(task, packed)
    for name, seat in describe_seats({} if packed.seats else task.seats).items():
        packed.seats[name].CopyFrom(seat)
    packed.hooks.extend(tools.describe_field(*field) for field in tools.tool_fields(task))
    _write_fields(packed, task)
    folder = _folder_of(taskset_module)
    packed.skills.extend(_skills(task, folder))
    if task.dockerfile and task.image:
        raise InputError(f"{type(task).__name__} has both `image` and `dockerfile`. Keep one.")
    if task.dockerfile:
        packed.build.CopyFrom(builds.describe_build(folder / task.dockerfile))
    packed.sidecars.extend(each.describe(name, folder) for name, each in task.sidecars.items())
    packed.needs_shell = task.needs_shell
    content = f"{type(task).__qualname__}\n{packed.data_json}".encode()
    packed.key = hashlib.sha256(content).hexdigest()[:16] if task.id is None else str(task.id)
    if not 0 < len(packed.key) <= MAX_KEY_CHARS:
        raise InputError(f"A task's id must have 1 to {MAX_KEY_CHARS} characters: {task.id!r:.80}")
    return packed


def pack_seated(task: Task, episodes: pb.Task) -> tuple[pb.Task, Sequence[Hook]]:
    """A task that `play` gives an agent, with its hooks. `episodes` is the episode's own task."""
    own = _loaded[_key(episodes)]
    minted, plugs = type(task) is not own.cls, plugged.plugs_of(episodes.hooks)
    packed = pack(task, episodes.taskset, own.taskset_module, plugs, minted=minted)
    if minted and _has_own_play(task) and not isinstance(task, own.cls):
        raise InputError(
            f"An agent cannot be given {type(task).__name__}, which has a `play` of its own."
        )
    return packed, task.__hooks__ if minted else own.hooks


def repack(packed: pb.Task, task: Task) -> pb.Task:
    """The same task after a hook has changed its fields."""
    changed = pb.Task()
    changed.CopyFrom(packed)
    del changed.prompt[:], changed.follow_ups[:], changed.recorded_tools[:]
    _write_fields(changed, task)
    return changed


def is_loaded(packed: pb.Task) -> bool:
    """Whether `unpack` has nothing left to import."""
    return _key(packed) in _loaded


def unpack(packed: pb.Task) -> tuple[Task, tuple[Hook, ...]]:
    """The task, and its hooks with those that the run plugs in."""
    if (key := _key(packed)) not in _loaded:
        module = load_taskset(packed.taskset).__module__
        cls = find_class(module, packed.class_name)
        if _source_hash(cls, module) != packed.source_hash:
            raise InputError(
                f"The source of {packed.class_name} in {packed.taskset} is not the source that "
                "this task was listed from. Put it back, or start a new run."
            )
        _loaded[key] = _Loaded(cls, module, plugged.apply(cls.__hooks__, key[-1]))
    loaded = _loaded[key]
    sources.activate(loaded.taskset_module)
    return from_json(loaded.cls, packed.data_json), loaded.hooks


def from_json(cls: type[Task], data_json: str) -> Task:
    try:
        return cls.model_validate_json(data_json)
    except pydantic.ValidationError as error:
        raise invalid_fields(cls, error) from None


def find_class(taskset_module: str, class_name: str) -> type[Task]:
    module, _, name = class_name.rpartition(":")
    try:
        cls = operator.attrgetter(name)(importlib.import_module(module or taskset_module))
    except AttributeError:
        cls = None
    if not (isinstance(cls, type) and issubclass(cls, Task)):
        raise InputError(
            f"Cannot find the task class {class_name!r}. Other services import it by name, "
            "so define it at the top level of a module."
        )
    return cls


def _has_own_play(task: Task) -> bool:
    return any(hook.kind == pb.HOOK_KIND_PLAY for hook in task.__hooks__)


def _check_can_be_played(task: Task, packed: pb.Task) -> None:
    name = type(task).__name__
    if not any(hook.kind in _MAY_REWARD for hook in packed.hooks):
        raise InputError(f"{name} has no reward. Mark a method with @rollmesh.reward.")
    if task.prompt == [] and not _has_own_play(task):
        raise InputError(f"{name} has no prompt. Give it text, or at least one message.")
    if task.seats and not _has_own_play(task):
        raise InputError(f"{name} has `seats`, but no `play(self, agents)` to use them.")


def _key(packed: pb.Task) -> tuple[str, str, str, Plugs]:
    return packed.taskset, packed.class_name, packed.source_hash, plugged.plugs_of(packed.hooks)


@functools.cache
def _folder_of(taskset_module: str) -> Path:
    return Path(sys.modules[taskset_module].__file__ or "").absolute().parent


def _skills(task: Task, folder: Path) -> list[str]:
    if task.skills is None:
        usual = folder / "skills"
        return [str(usual)] if usual.is_dir() and any(usual.glob("[!.]*")) else []
    for name in task.skills:
        if not (folder / name).is_dir():
            raise InputError(f"The task's skills name {folder / name}, which is not a folder.")
    return [str(folder / name) for name in task.skills]


def _write_fields(packed: pb.Task, task: Task) -> None:
    fields = type(task).model_fields
    unused: Any = {
        name
        for name, default in _DEFAULTS.items()
        if fields[name].default == Task.model_fields[name].default
        and fields[name].default_factory is Task.model_fields[name].default_factory
        and getattr(task, name) == default
    }
    packed.data_json = task.model_dump_json(exclude=unused, round_trip=True, warnings="error")
    if len(packed.data_json) > MAX_TASK_BYTES:
        raise InputError(
            f"A task's fields may take {MAX_TASK_BYTES >> 20} MiB. Keep large data in files."
        )
    # Rewards get the task back from JSON. A silent change on the way would be a wrong reward.
    rebuilt = from_json(type(task), packed.data_json)
    for name in fields:
        before, after = getattr(task, name), getattr(rebuilt, name)
        if before != after and repr(before) != repr(after):  # NaN is not equal to itself
            raise InputError(
                f"{type(task).__name__}.{name} does not survive JSON: {before!r:.60} comes back "
                f"as {after!r:.60}. Give the field an exact type, and keep validators idempotent."
            )
    packed.prompt.extend(task.prompt_messages())
    packed.follow_ups.extend(task.follow_up_messages())
    packed.recorded_tools.extend(task.prompt_tools())
    packed.image, packed.floor = task.image or "", task.floor
    packed.artifacts[:], packed.clean_grading = task.artifacts, task.clean_grading
    for name in ("limits", "sandbox", "patch"):
        packed.ClearField(name)
    if task.limits:
        packed.limits.CopyFrom(settings.build(pb.Limits, task.limits, "limits."))
    if task.sandbox:
        packed.sandbox.CopyFrom(settings.build(pb.SandboxSpec, task.sandbox, "sandbox."))
    if task.capture_patch:
        repository = "" if task.capture_patch is True else task.capture_patch
        packed.patch.CopyFrom(pb.PatchCapture(repository=repository, base_commit=task.base_commit))


@functools.cache
def _describe(cls: type[Task], taskset_module: str, plugs: Plugs) -> pb.Task:
    """What all tasks of a class have in common."""
    name = cls.__qualname__
    if cls.__module__ != taskset_module:
        name = f"{cls.__module__}:{name}"
    find_class(taskset_module, name)
    hooks = plugged.apply(cls.__hooks__, plugs)
    sources.activate(taskset_module)  # a plugged file may be another project
    changed = {plug.name: plug for plug in map(pb.Hook.FromString, plugs)}
    described = pb.Task(class_name=name, source_hash=_source_hash(cls, taskset_module))
    for plug in (each for each in changed.values() if each.HasField("play")):
        described.MergeFrom(pb.Task(seats=describe_seats(plugged.load_play(plug.play).seats)))
    for hook in hooks:
        if hook.kind == pb.HOOK_KIND_TOOL:
            tools.signature_of(hook)  # to refuse a wrong one before any model call
        described.hooks.append(hook.describe())
        described.hooks[-1].MergeFrom(changed.get(hook.name, pb.Hook()))
    return described


def _source_hash(cls: type[Task], taskset_module: str) -> str:
    modules = [taskset_module, *(b.__module__ for b in cls.__mro__ if b not in Task.__mro__)]
    return hashlib.sha256("".join(map(sources.source_hash, modules)).encode()).hexdigest()[:16]
