"""Moving a task's declared paths from a sandbox into the store, and from there into another."""

import asyncio
import errno
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import BinaryIO

from rollmesh import v1 as pb
from rollmesh.coordinator.clock import StallMeter
from rollmesh.coordinator.log import Log
from rollmesh.core.errors import Failed, SandboxDied, SandboxOverran, printable
from rollmesh.core.specs import split_artifact
from rollmesh.guest import archives
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.rpc.sizes import file_chunks

Keep = Callable[[BinaryIO], Awaitable[pb.BlobRef]]

MAX_SKIPPED_NAMES = 100
# What it can cause by the files that it leaves. A disk that is full or broken is not among them.
_THE_POLICYS = {errno.EACCES, errno.EFBIG, errno.EINVAL, errno.ELOOP, errno.ENAMETOOLONG}


async def collect(
    sandbox: Sandbox, paths: Sequence[str], limits: pb.Limits, keep: Keep, meter: StallMeter
) -> list[pb.Artifact]:
    """What the policy did to one is its `error`. Only our own faults are raised."""
    collected, room = [pb.Artifact(path=path) for path in paths], limits.artifact_mb << 20
    sandbox.deadline = time.monotonic() + limits.hook_seconds
    for artifact in collected:
        with tempfile.TemporaryFile() as raw, tempfile.TemporaryFile() as kept:
            try:
                found = await _download(sandbox, artifact, room, raw)
            except SandboxOverran as error:
                if not meter.was_fair:
                    raise Failed(pb.FAILURE_KIND_LOST, f"The runtime stalled. {error}") from None
                found, artifact.error = False, str(error)
            if found:
                room -= raw.tell()
                raw.seek(0)
                name = split_artifact(artifact.path)[1]
                skipped = await asyncio.to_thread(archives.copy_harmless, raw, name, kept)
                artifact.skipped.extend(map(printable, skipped[:MAX_SKIPPED_NAMES]))
                artifact.archive.CopyFrom(await keep(kept))
    return collected


async def restore(sandbox: Sandbox, artifacts: Sequence[pb.Artifact], log: Log) -> None:
    """Each replaces what was at its path, so what the agent deleted is gone here too."""
    for artifact in artifacts:
        folder, name = split_artifact(artifact.path)
        with tempfile.TemporaryFile() as tar:  # whole first, since the store may fail half-way
            if artifact.HasField("archive"):
                async for data in log.stream(log.reader.blob(artifact.archive.sha256)):
                    tar.write(data)
            else:
                tar.write(archives.EMPTY)
            try:
                await sandbox.write_archive(folder, file_chunks(tar), remove=name)
            except (OSError, SandboxDied) as error:
                cause = f"Cannot put the artifact {artifact.path} in a fresh sandbox: {error}"
                raise Failed(pb.FAILURE_KIND_SANDBOX, cause) from None


def first_error(artifacts: Sequence[pb.Artifact]) -> str:
    broken = (artifact for artifact in artifacts if artifact.error)
    return next((f"The artifact {each.path} was not kept. {each.error}" for each in broken), "")


async def _download(sandbox: Sandbox, artifact: pb.Artifact, room: int, out: BinaryIO) -> bool:
    """Whether `out` now has it."""
    async with aclosing(
        sandbox.read_archive(*split_artifact(artifact.path), max_bytes=room)
    ) as tar:
        try:
            async for data in tar:
                out.write(data)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except SandboxDied as error:
            artifact.error = str(error)
        except OSError as error:
            if error.errno not in _THE_POLICYS:
                cause = f"Cannot store the artifact {artifact.path}: {error}"
                raise Failed(pb.FAILURE_KIND_SANDBOX, cause) from None
            too_large = error.errno == errno.EFBIG
            artifact.error = "It passes limits.artifact_mb." if too_large else str(error)
    return not artifact.error
