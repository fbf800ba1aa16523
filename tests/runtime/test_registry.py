"""Pulling, from a real registry that runs on the engine's own loopback."""

import asyncio
import io
import secrets
import shutil
import tarfile
import time
from pathlib import Path

import pytest

from rollmesh import v1 as pb
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.testing.conformance.support import refused, started
from tests.support.cluster import eventually
from tests.support.sandboxes import BUSYBOX, PYTHON, engine, needs_docker

PROGRAM = shutil.which("docker-registry")
pytestmark = [
    needs_docker,
    pytest.mark.skipif(not PROGRAM, reason="docker-registry is not installed"),
]


@pytest.fixture(scope="module")
def registry():
    address = f"127.0.0.1:{20_000 + secrets.randbelow(10_000)}"
    config = f"version: 0.1\nstorage: {{inmemory: {{}}}}\nhttp: {{addr: '{address}'}}\n"
    with tarfile.open(mode="w", fileobj=(files := io.BytesIO())) as tar:
        for name, data in (
            ("registry", Path(PROGRAM).read_bytes()),
            ("config.yml", config.encode()),
        ):
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    command = ["/registry", "serve", "/config.yml"]
    container = engine().containers.create(PYTHON, command, network_mode="host")
    try:
        container.put_archive("/", files.getvalue())
        container.start()
        eventually(lambda: b"listening on" in container.logs())
        yield address
    finally:
        container.remove(force=True)


async def test_a_missing_image_is_pulled_once_for_all_who_wait(registry):
    name = f"{registry}/tiny:1"
    engine().api.tag(BUSYBOX, f"{registry}/tiny", "1")
    assert "error" not in engine().images.push(name)
    engine().images.remove(name)
    began = int(time.time())
    try:
        async with started(pb.Plugin(id="docker")) as service:
            handles = await asyncio.gather(*(service.create(image=name) for _ in range(4)))
            assert (await Sandbox(handles[-1]).exec("echo hi")).stdout == "hi\n"
        events = engine().events(began, int(time.time()) + 1, {"event": "pull"}, decode=True)
        assert [event["Actor"]["ID"] for event in events].count(name) == 1
    finally:
        engine().images.remove(name)


async def test_an_image_that_cannot_be_had_is_named(registry):
    async with started(pb.Plugin(id="docker")) as service:
        with refused("FAILED_PRECONDITION", f"Cannot pull the image '{registry}/absent'"):
            await service.create(image=f"{registry}/absent")
        with refused("INVALID_ARGUMENT", "Not A Name"):
            await service.create(image=f"{registry}/Not A Name")
