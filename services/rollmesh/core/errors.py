"""What can go wrong, and how it is put into words."""

import difflib
import importlib
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from rollmesh import v1 as pb

_MAX_PRINTED_BYTES = 4000
IN_A_PACKAGES_ENVIRONMENT = "ROLLMESH_PACKAGE_ENVIRONMENT"
_MAX_NAME_CHARS = 300
_LIBRARY_FOLDERS = (
    "<",  # frozen and generated modules
    str(Path(__file__).parent.parent) + "/",
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
)


class RollmeshError(Exception):
    """A refusal whose message is fit to show a user. `code` is its gRPC status."""

    code: ClassVar[str] = "INTERNAL"


class InputError(RollmeshError, ValueError):
    code = "INVALID_ARGUMENT"


class NotFound(RollmeshError):
    code = "NOT_FOUND"


class Conflict(RollmeshError):
    code = "ALREADY_EXISTS"


class NotReady(RollmeshError):
    code = "FAILED_PRECONDITION"


class OutOfRange(RollmeshError):
    code = "OUT_OF_RANGE"


class Full(RollmeshError):
    code = "RESOURCE_EXHAUSTED"


class Unauthenticated(RollmeshError):
    code = "UNAUTHENTICATED"


class Unavailable(RollmeshError):
    code = "UNAVAILABLE"


class SandboxDied(RollmeshError):
    """The sandbox was destroyed from within."""

    code = "ABORTED"


class NoSuchField(AttributeError):
    """A task's code set an attribute that would be lost."""


class SandboxOverran(Exception):
    """A command was still running when the hook or reward that started it ran out of time."""


class Failed(Exception):
    """Ends an attempt with no reward."""

    def __init__(self, kind: pb.FailureKind, message: str, *, suspect: bool = False) -> None:
        super().__init__(printable(message))
        self.kind = kind
        self.suspect = suspect

    def failure(self, phase: pb.Phase = pb.PHASE_UNSPECIFIED) -> pb.Failure:
        return pb.Failure(phase=phase, kind=self.kind, message=str(self))


def cause_of(failure: pb.Failure) -> tuple[int, int, str]:
    """Messages that differ only in their numbers have one cause, unless the number is a status."""
    return failure.kind, failure.phase, re.sub(r"(?<!HTTP )\b\d+", "", failure.message)[:200]


def printable(message: str) -> str:
    """Short enough to log, and free of the lone surrogates that protobuf refuses."""
    return shortened(message.encode(errors="backslashreplace"), _MAX_PRINTED_BYTES)


def shortened(message: bytes, size: int) -> str:
    """Its middle goes: that is where a long value is quoted, between the cause and the fix."""
    if len(message) > size:
        message = b"%b...%b" % (message[: size * 3 // 4 - 3], message[-(size // 4) :])
    return message.decode(errors="ignore")


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    known, name = sorted(known), name[:_MAX_NAME_CHARS]
    # A shared "sampling." would make every name look alike.
    by_tail = {each.rpartition(".")[2]: each for each in known}
    tail = name.rpartition(".")[2]
    longer = [each for each in by_tail if tail and each.startswith(tail)]
    if close := difflib.get_close_matches(tail, by_tail, n=1, cutoff=0.7) or longer:
        hint = f"Did you mean {by_tail[close[0]]!r}?"
    else:
        hint = f"Choose from: {', '.join(known)}." if known else "There are none."
    return InputError(f"Unknown {what} {name!r}. {hint}")


def require(module: str, extra: str) -> ModuleType:
    """Import a module that one of our extras provides."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'This needs the package {error.name!r}. Install it: pip install "rollmesh[{extra}]"'
        ) from error


def explain(error: BaseException) -> str:
    """An exception from users' code in one line, with the place in their code."""
    if isinstance(error, SyntaxError) and error.filename and not error.filename.startswith("<"):
        return printable(f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}")
    if isinstance(error, RollmeshError):
        text = str(error)
    elif isinstance(error, ModuleNotFoundError):
        fix = "Install it where rollmesh runs."
        if IN_A_PACKAGES_ENVIRONMENT in os.environ:
            fix = "Add it to the dependencies of the taskset's package."
        text = f"The package {error.name!r} is missing. {fix}"
    else:
        text = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_FOLDERS)]
    if not theirs and not isinstance(error, RollmeshError):
        theirs = frames
    return printable(f"{theirs[-1].filename}:{theirs[-1].lineno}: {text}" if theirs else text)
