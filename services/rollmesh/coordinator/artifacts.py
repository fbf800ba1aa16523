"""Moving a task's declared paths from a sandbox into the store, and from there into another."""

import asyncio
import errno
import tempfile
from collections.abc import Sequence
from typing import BinaryIO

from rollmesh import v1 as pb
from rollmesh.coordinator.log import Log
from rollmesh.core.errors import Failed, SandboxDied, printable
from rollmesh.core.specs import split_artifact
from rollmesh.guest import archives
from rollmesh.rpc.sandbox import Sandbox

MAX_SKIPPED_NAMES = 100


async def collect(
    sandbox: Sandbox, paths: Sequence[str], limits: pb.Limits, log: Log
) -> list[pb.Artifact]:
    """What the policy did to one is its `error`. Only our own faults are raised."""
    collected, room = [pb.Artifact(path=path) for path in paths], limits.artifact_mb << 20
    deadline = asyncio.get_running_loop().time() + limits.hook_seconds
    for artifact in collected:
        with tempfile.TemporaryFile() as raw, tempfile.TemporaryFile() as kept:
            try:
                async with asyncio.timeout_at(deadline):
                    found = await _download(sandbox, artifact, room, raw)
            except TimeoutError:
                late = f"{artifact.path} was still being read after {limits.hook_seconds:g} s."
                raise Failed(pb.FAILURE_KIND_TIMEOUT, late) from None
            if found:
                room -= raw.tell()
                raw.seek(0)
                name = split_artifact(artifact.path)[1]
                skipped = await asyncio.to_thread(archives.copy_harmless, raw, name, kept)
                artifact.skipped.extend(map(printable, skipped[:MAX_SKIPPED_NAMES]))
                artifact.archive.CopyFrom(await log.put_file(kept))
    return collected


async def restore(sandbox: Sandbox, artifacts: Sequence[pb.Artifact], log: Log) -> None:
    """Each replaces what was at its path, so what the agent deleted is gone here too."""
    for artifact in artifacts:
        folder, name = split_artifact(artifact.path)
        stored = artifact.HasField("archive")
        data = log.reader.blob(artifact.archive.sha256) if stored else [archives.EMPTY]
        try:
            await sandbox.write_archive(folder, data, remove=name)
        except (OSError, SandboxDied) as error:
            cause = f"Cannot put the artifact {artifact.path} in a fresh sandbox: {error}"
            raise Failed(pb.FAILURE_KIND_SANDBOX, cause) from None


def first_error(artifacts: Sequence[pb.Artifact]) -> str:
    broken = (artifact for artifact in artifacts if artifact.error)
    return next((f"The artifact {each.path} was not kept. {each.error}" for each in broken), "")


async def _download(sandbox: Sandbox, artifact: pb.Artifact, room: int, out: BinaryIO) -> bool:
    """Whether `out` now has it."""
    stream = sandbox.read_archive(*split_artifact(artifact.path), max_bytes=room)
    try:
        while True:
            try:
                data = await anext(stream)
            except StopAsyncIteration:
                return True
            except (FileNotFoundError, NotADirectoryError):
                return False
            except (OSError, SandboxDied) as error:
                too_large = isinstance(error, OSError) and error.errno == errno.EFBIG
                artifact.error = "It passes limits.artifact_mb." if too_large else str(error)
                return False
            out.write(data)  # outside the `try`: a full disk here is not the policy's doing
    finally:
        await stream.aclose()
