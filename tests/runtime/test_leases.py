import asyncio
import json
import math

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed
from rollmesh.rpc.sandbox import Sandbox
from tests.runtime.helpers import refused, started


async def describe(service, **plugin):
    request = pb.DescribeRuntimeRequest(runtime=pb.Plugin(**plugin))
    return (await service.stub.DescribeRuntime(request)).runtime


async def test_describing_completes_the_settings(service, backend):
    runtime = await describe(service, id=backend)
    assert (runtime.id, type(json.loads(runtime.settings_json))) == (backend, dict)
    assert runtime.source_hash


async def test_wrong_ids_and_settings_are_refused(service, backend):
    with refused("INVALID_ARGUMENT", f"Did you mean {backend!r}?"):
        await describe(service, id=backend[:-1])
    with refused("INVALID_ARGUMENT", "runtime.colour"):
        await service.create(runtime=pb.Plugin(id=backend, settings_json='{"colour": 1}'))


@pytest.mark.parametrize("seconds", [0, -1, 3601, math.nan])
async def test_a_lease_has_bounds(service, handle, seconds):
    with refused("INVALID_ARGUMENT", "at most 3600"):
        await service.create(lease_seconds=seconds)
    with refused("INVALID_ARGUMENT", "at most 3600"):
        await service.renew(handle, seconds=seconds)


async def test_a_destroyed_sandbox_is_not_found(service, handle):
    await asyncio.gather(service.destroy(handle), service.destroy(handle))
    with refused("NOT_FOUND"):
        await service.exec(handle, "true").read()
    with refused("NOT_FOUND"):
        await service.stub.ReadFile(pb.ReadFileRequest(sandbox_id=handle.id, path="x")).read()
    with refused("NOT_FOUND"):
        await service.stub.WriteFile(iter([pb.WriteFileRequest(sandbox_id=handle.id, path="x")]))


async def test_a_silent_owners_sandbox_and_slot_come_back(backend, sleeper):
    async with started(backend, capacity=2) as service:
        kept, dropped = await service.create(lease_seconds=1), await service.create()
        await service.renew(kept, seconds=600)
        with refused("RESOURCE_EXHAUSTED", "ask another"):
            await service.create()
        await Sandbox(dropped).exec(f"setsid {sleeper} &")
        await sleeper.reaches(1)

        await service.renew(dropped, seconds=1)
        await sleeper.reaches(0)
        await service.destroy(dropped)  # waits for the sweep's teardown
        renewed = await service.renew(kept, dropped, seconds=600)
        assert (renewed.missing_ids, renewed.free_capacity) == ([dropped.id], 1)
        assert (await Sandbox(kept).exec("true")).ok
        await service.create()
        assert (await service.renew()).free_capacity == 0


async def test_a_frozen_service_blames_neither_commands_nor_owners(backend, sleeper):
    async with started(backend) as service:
        handle = await service.create()
        script = f"{sleeper} & echo; sleep 0.5; echo done"
        call = service.exec(handle, script, timeout_seconds=1.2)
        await call.read()
        await service.renew(handle, seconds=1.2)
        service.process.suspend()
        await asyncio.sleep(1.8)
        service.process.resume()
        assert await call.read() == pb.ExecResponse(stdout=b"done\n", exit=pb.Exit(code=0))
        assert not (await service.renew(handle, seconds=600)).missing_ids
        assert sleeper.count() == 1


async def test_stopping_the_service_destroys_every_sandbox(backend, sleeper):
    async with started(backend) as service:
        sandbox = await service.sandbox()
        await sandbox.exec(f"touch file; setsid {sleeper} &")
        running = asyncio.create_task(sandbox.exec(str(sleeper)))
        await sleeper.reaches(2)
        for janitor in service.process.children():  # so that it cannot do the service's job
            if "rollmesh.runtime.janitor" in janitor.cmdline():
                janitor.kill()
        assert await service.stop() == 0
        assert not service.workdirs()
        await sleeper.reaches(0)
        with pytest.raises(Failed, match="lost"):
            await running


async def test_a_restarted_replica_is_usable_at_once_over_tcp(backend, monkeypatch):
    monkeypatch.setenv("ROLLMESH_TOKEN", "dummy-token")
    async with started(backend, address="127.0.0.1:0") as service:
        old = await service.sandbox()
        assert (await old.exec("true")).ok
    with pytest.raises(Failed, match="lost"):
        await old.exec("true")
    async with started(backend, address=service.address) as service:
        assert (await (await service.sandbox()).exec("true")).ok
