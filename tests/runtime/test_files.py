import asyncio
import random

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from tests.runtime.helpers import refused


@pytest.mark.parametrize("size", [0, 1, 256 << 10, 3_000_001])
async def test_bytes_come_back_whole(sandbox, size):
    data = random.Random(size).randbytes(size)
    await sandbox.write("new/földer/file", data)
    assert await sandbox.read(f"{sandbox.workdir}/new/földer/file") == data


async def test_writing_replaces_a_file_and_can_make_it_executable(sandbox):
    await sandbox.write("run", "a much longer text than the one that follows")
    await sandbox.write("run", "#!/bin/sh\necho ran", executable=True)
    assert (await sandbox.exec(["./run"])).stdout == "ran\n"


async def test_errors_are_those_of_open(sandbox):
    await sandbox.exec("mkdir folder; touch file")
    with pytest.raises(FileNotFoundError, match="missing"):
        await sandbox.read("missing")
    with pytest.raises(IsADirectoryError):
        await sandbox.read("folder")
    with pytest.raises(NotADirectoryError):
        await sandbox.write("file/below", "")
    sandbox.raise_if_lost()


async def test_a_large_write_hears_why_it_was_refused(sandbox):
    data = bytes(2_000_000)
    for _ in range(5):
        writes = (sandbox.write(".", data) for _ in range(16))
        errors = await asyncio.gather(*writes, return_exceptions=True)
        assert {type(error) for error in errors} == {IsADirectoryError}


async def test_the_status_starts_with_the_errno(service, handle):
    with refused("FAILED_PRECONDITION", "ENOENT: "):
        await service.stub.ReadFile(pb.ReadFileRequest(sandbox_id=handle.id, path="x")).read()


@pytest.mark.parametrize("script", ["mkfifo odd", "ln -s /dev/zero odd", "ln -s odd odd"])
async def test_what_is_not_a_regular_file_is_refused_at_once(sandbox, script):
    await sandbox.exec(script)
    with pytest.raises(OSError, match="'odd'"):
        await sandbox.read("odd")
    with pytest.raises(OSError, match="'odd'"):
        await sandbox.write("odd", "text")


@pytest.mark.parametrize("path", ["", "a\0b"])
async def test_bad_paths_are_refused(sandbox, path):
    with pytest.raises(InputError, match="not a path"):
        await sandbox.read(path)
    with pytest.raises(InputError, match="not a path"):
        await sandbox.write(path, "")


async def test_sandboxes_do_not_share_files(service, sandbox):
    await (await service.sandbox()).write("mine", "")
    assert (await sandbox.exec("ls -A")).stdout == ""
