"""Moving files into a sandbox, and a task's artifacts from one sandbox to another."""

import asyncio
import errno
import fnmatch
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from rollmesh.core.errors import SandboxDied
from rollmesh.core.specs import split_artifact
from rollmesh.ecosystems.harbor import files
from rollmesh.ecosystems.harbor.config import MAIN, Artifact
from rollmesh.guest import archives
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.rpc.sizes import file_chunks

MAX_ARTIFACT_BYTES = 4 << 30
# What it can cause by the files that it leaves. A disk that is full or broken is not among them.
_THE_POLICYS = {errno.EACCES, errno.EPERM, errno.EFBIG, errno.EINVAL, errno.ELOOP}
_THE_POLICYS |= {errno.ENAMETOOLONG, errno.ENOTEMPTY, errno.EEXIST, errno.EISDIR}


@dataclass(frozen=True)
class Parcel:
    folder: str
    name: str
    archive: BinaryIO


def root(sandbox: Sandbox) -> str:
    return "0" if sandbox.has_users else ""


def service_of(sandbox: Sandbox, name: str) -> Sandbox:
    return sandbox if name == MAIN else sandbox.sidecar(name)


async def put(sandbox: Sandbox, selected: Mapping[str, Path], folder: str) -> None:
    with tempfile.TemporaryFile() as archive:
        await asyncio.to_thread(files.pack, selected, archive)
        await sandbox.write_archive(folder, file_chunks(archive), user=root(sandbox))


async def renew_folders(sandbox: Sandbox, modes: Mapping[str, int]) -> None:
    with _blaming_the_policy(f"Cannot clear {', '.join(modes)}"):
        await sandbox.write_archive("/", [files.empty_folders(modes)], user=root(sandbox))


async def gather(sandbox: Sandbox, artifact: Artifact, held: ExitStack) -> Parcel | None:
    """None if there is nothing at its path."""
    source, (folder, name) = service_of(sandbox, artifact.service), split_artifact(artifact.source)
    parts = source.read_archive(folder, name, max_bytes=MAX_ARTIFACT_BYTES, user=root(source))
    with tempfile.TemporaryFile() as raw, _blaming_the_policy(f"Cannot copy {artifact.source}"):
        try:
            async with aclosing(parts):
                async for data in parts:
                    raw.write(data)
        except (FileNotFoundError, NotADirectoryError):
            return None
        kept = held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        await asyncio.to_thread(_sift, raw, name, artifact.exclude, kept)
    return Parcel(str(PurePosixPath(source.workdir, folder)), name, kept)


async def deliver(sandbox: Sandbox, parcel: Parcel) -> None:
    data = file_chunks(parcel.archive)
    with _blaming_the_policy(f"Cannot give the verifier {parcel.name}"):
        await sandbox.write_archive(parcel.folder, data, remove=parcel.name, user=root(sandbox))


@contextmanager
def _blaming_the_policy(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _THE_POLICYS:
            raise
        raise SandboxDied(f"{what}: {error.strerror}") from None


def _sift(raw: BinaryIO, name: str, exclude: Sequence[str], out: BinaryIO) -> None:
    """What is left is root's, so it is opened to a verifier who is someone else."""
    top, excluded = len(PurePosixPath(name).parts), set[tuple[str, ...]]()
    with tempfile.TemporaryFile() as harmless:
        raw.seek(0)
        archives.copy_harmless(raw, name, harmless)
        harmless.seek(0)
        with tarfile.open(fileobj=harmless) as tar, tarfile.open(fileobj=out, mode="w") as kept:
            for member in tar:
                below = PurePosixPath(member.name).parts[top:]
                if below[:-1] in excluded or _is_excluded(below, exclude):
                    excluded.add(below)
                else:
                    member.mode |= (0o755 if below else 0o777) if member.isdir() else 0o644
                    kept.addfile(member, tar.extractfile(member) if member.isreg() else None)


def _is_excluded(parts: Sequence[str], patterns: Sequence[str]) -> bool:
    """As `tar --exclude` has it: a pattern may match from any of a path's names to its end."""
    path = "/".join(("", ".", *parts))
    return bool(parts) and any(fnmatch.fnmatchcase(path, f"*/{each}") for each in patterns)
