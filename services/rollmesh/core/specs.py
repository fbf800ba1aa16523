"""What a task and its run ask of a sandbox."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.core.hooks import SCORING_KINDS
from rollmesh.core.network import NetworkPolicy

MAX_SIDECARS = 32
MAX_HOSTNAMES = 256
# Linux's own limits.
MAX_VARIABLE_BYTES = 128 << 10
MAX_PATH_BYTES = 4095
MAX_NAME_BYTES = 255
_HOSTNAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")
_SHARED_WITH_SIDECARS = ("network", "setup_network", "hostnames", "build_seconds")


def check_spec(spec: pb.SandboxSpec) -> None:
    NetworkPolicy.parse(spec.network, "sandbox.network")
    NetworkPolicy.parse(spec.setup_network, "sandbox.setup_network")
    if not (spec.cpus == 0 or 0.01 <= spec.cpus < math.inf):
        raise InputError(f"sandbox.cpus must be at least 0.01, or 0 for any, not {spec.cpus:g}.")
    if 0 < spec.memory_mb < 32 or 0 < spec.processes < 8:
        raise InputError("A sandbox needs at least 32 for memory_mb, and 8 for processes.")
    for name, path in (("workdir", spec.workdir), ("fallback_workdir", spec.fallback_workdir)):
        workdir = PurePosixPath(path or "/")
        if not workdir.is_absolute() or not _is_plain(workdir):
            raise InputError(f"sandbox.{name} must be a plain absolute path, not {path!r:.80}.")
    if "\0" in spec.user:
        raise InputError("sandbox.user holds a NUL. Give a name or a number.")
    if spec.HasField("build_seconds") and not 0 < spec.build_seconds < math.inf:
        raise InputError(f"sandbox.build_seconds must be above 0, not {spec.build_seconds:g}.")
    check_lasting_env(spec.env)
    check_hostnames(spec.hostnames)


def check_sidecar_spec(spec: pb.SandboxSpec) -> None:
    check_spec(spec)
    for name in (name for name in _SHARED_WITH_SIDECARS if getattr(spec, name)):
        raise InputError(f"A sidecar has the sandbox's own `{name}`. Set it there.")


def check_hostnames(names: Collection[str]) -> None:
    if len(names) > MAX_HOSTNAMES:
        raise InputError(f"A sandbox may have {MAX_HOSTNAMES} host names.")
    for name in (name for name in names if not _HOSTNAME.fullmatch(name)):
        raise InputError(f"{name!r:.80} cannot be a host name. Use letters, digits, _, . and -.")


def check_env(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not name or "=" in name:
            raise InputError(f"{name!r:.80} cannot name a variable. Give a name with no '=' in it.")
        if "\0" in name + value:
            raise InputError(f"The variable {name!r:.80} holds a NUL. Pass such data in a file.")


def check_lasting_env(env: Mapping[str, str]) -> None:
    """With one that is too long no command would start, which a reward would take for a failure."""
    check_env(env)
    for name, value in env.items():
        if len(f"{name}={value}".encode()) >= MAX_VARIABLE_BYTES:
            most = f"{MAX_VARIABLE_BYTES >> 10} KiB"
            raise InputError(f"The variable {name!r:.80} passes {most}. Pass such data in a file.")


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
    if not path or not _is_plain(pure) or (pure.is_absolute() and not pure.name):
        raise InputError(
            f"{path!r:.80} cannot be an artifact. Name a file or folder, with no `..`."
        )
    if "*" in path:
        raise InputError(
            f"The artifact {path!r:.80} is a pattern. Name each file, or their folder."
        )
    return str(pure.parent), pure.name or "."


def is_too_long(path: str) -> bool:
    data = path.encode()
    return len(data) > MAX_PATH_BYTES or max(map(len, data.split(b"/"))) > MAX_NAME_BYTES


def _is_plain(path: PurePosixPath) -> bool:
    return not (".." in path.parts or "\0" in str(path) or is_too_long(str(path)))


def needs_sandbox(task: pb.Task, *, solving: bool = False) -> bool:
    hooks = (hook for hook in task.hooks if solving or hook.kind != pb.HOOK_KIND_SOLUTION)
    has_files = task.HasField("patch") or bool(task.artifacts)
    return has_files or any(hook.uses_sandbox for hook in hooks)


def scores_in_sandbox(task: pb.Task) -> bool:
    return any(hook.uses_sandbox and hook.kind in SCORING_KINDS for hook in task.hooks)
