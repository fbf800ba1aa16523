"""What a task and its run ask of a sandbox."""

import math
from collections.abc import Mapping
from pathlib import PurePosixPath

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.hooks import SCORING_KINDS
from rollmesh.core.network import NetworkPolicy


def check_spec(spec: pb.SandboxSpec) -> None:
    NetworkPolicy.parse(spec.network, "sandbox.network")
    NetworkPolicy.parse(spec.setup_network, "sandbox.setup_network")
    if not (spec.cpus == 0 or 0.01 <= spec.cpus < math.inf):
        raise InputError(f"sandbox.cpus must be at least 0.01, or 0 for any, not {spec.cpus:g}.")
    if 0 < spec.memory_mb < 32 or 0 < spec.processes < 8:
        raise InputError("A sandbox needs at least 32 for memory_mb, and 8 for processes.")
    workdir = PurePosixPath(spec.workdir or "/")
    if not workdir.is_absolute() or ".." in workdir.parts or "\0" in spec.workdir + spec.user:
        raise InputError(f"sandbox.workdir must be a plain absolute path, not {spec.workdir!r}.")
    check_env(spec.env)


def check_env(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not name or "=" in name:
            raise InputError(f"{name!r:.80} cannot name a variable. Give a name with no '=' in it.")
        if "\0" in name + value:
            raise InputError(f"The variable {name!r:.80} holds a NUL. Pass such data in a file.")


def effective_spec(task: pb.SandboxSpec, run: pb.SandboxSpec) -> pb.SandboxSpec:
    """The run's settings win. Its list of hosts replaces the task's, and its variables add."""
    spec = pb.SandboxSpec()
    spec.CopyFrom(task)
    if run.network:
        spec.ClearField("network")
    if run.setup_network:
        spec.ClearField("setup_network")
    spec.MergeFrom(run)
    return spec


def split_artifact(path: str) -> tuple[str, str]:
    """The folder that holds it, and its name there."""
    pure = PurePosixPath(path)
    if not path or "\0" in path or ".." in pure.parts or (pure.is_absolute() and not pure.name):
        raise InputError(
            f"{path!r:.80} cannot be an artifact. Name a file or folder, with no `..`."
        )
    if "*" in path:
        raise InputError(
            f"The artifact {path!r:.80} is a pattern. Name each file, or their folder."
        )
    return str(pure.parent), pure.name or "."


def needs_sandbox(task: pb.Task, *, solving: bool = False) -> bool:
    hooks = (hook for hook in task.hooks if solving or hook.kind != pb.HOOK_KIND_SOLUTION)
    has_files = task.HasField("patch") or bool(task.artifacts)
    return has_files or any(hook.uses_sandbox for hook in hooks)


def scores_in_sandbox(task: pb.Task) -> bool:
    return any(hook.uses_sandbox and hook.kind in SCORING_KINDS for hook in task.hooks)
