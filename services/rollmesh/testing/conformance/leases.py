"""Making sandboxes, and their coming to an end in every way."""

import asyncio
import json
import math
from typing import Any

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.testing.conformance.support import (
    PATIENCE_SECONDS,
    TOKEN,
    BackendTests,
    Service,
    Sleeper,
    refused,
    until,
)


async def describe(service: Service, **plugin: Any) -> Any:
    request = pb.DescribeRuntimeRequest(runtime=pb.Plugin(**plugin))
    return (await service.stub.DescribeRuntime(request)).runtime


class LeaseTests(BackendTests):
    async def test_describing_completes_the_settings(self, service: Service) -> None:
        runtime = await describe(
            service, id=self.runtime, settings_json=service.runtime.settings_json
        )
        assert (runtime.id, type(json.loads(runtime.settings_json))) == (self.runtime, dict)
        assert runtime.source_hash

    async def test_wrong_ids_and_settings_are_refused(self, service: Service) -> None:
        with refused("INVALID_ARGUMENT", f"Did you mean {self.runtime!r}?"):
            await describe(service, id=self.runtime[:-1])
        with refused("INVALID_ARGUMENT", "runtime.colour"):
            await service.create(runtime=pb.Plugin(id=self.runtime, settings_json='{"colour": 1}'))

    @pytest.mark.parametrize("seconds", [0, -1, 3601, math.nan])
    async def test_a_lease_has_bounds(
        self, service: Service, handle: pb.Sandbox, seconds: float
    ) -> None:
        with refused("INVALID_ARGUMENT", "at most 3600"):
            await service.create(lease_seconds=seconds)
        with refused("INVALID_ARGUMENT", "at most 3600"):
            await service.renew(handle, seconds=seconds)

    async def test_a_destroyed_sandbox_is_not_found(
        self, service: Service, handle: pb.Sandbox
    ) -> None:
        await asyncio.gather(service.destroy(handle), service.destroy(handle))
        with refused("NOT_FOUND"):
            await service.exec(handle, "true").read()
        with refused("NOT_FOUND"):
            await service.stub.ReadFile(pb.ReadFileRequest(sandbox_id=handle.id, path="x")).read()
        with refused("NOT_FOUND"):
            await service.stub.WriteFile(
                iter([pb.WriteFileRequest(sandbox_id=handle.id, path="x")])
            )

    async def test_a_silent_owners_sandbox_and_slot_come_back(self, sleeper: Sleeper) -> None:
        async with self.started(capacity=2) as service:
            dropped, kept = await service.create(), await service.create(lease_seconds=1)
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

    async def test_a_frozen_service_blames_neither_commands_nor_owners(
        self, sleeper: Sleeper
    ) -> None:
        async with self.started() as service:
            handle = await service.create()
            script = f"{sleeper} & echo; sleep 0.5; echo done"
            call = service.exec(handle, script, timeout_seconds=1.2)
            await call.read()
            await service.renew(handle, seconds=1.2)
            service.process.suspend()
            await asyncio.sleep(1.8)
            service.process.resume()
            last = await call.read()
            if not last.HasField("exit"):  # from afar, the two may come apart
                last.MergeFrom(await call.read())
            assert last == pb.ExecResponse(stdout=b"done\n", exit=pb.Exit(code=0))
            assert not (await service.renew(handle, seconds=600)).missing_ids
            assert sleeper.count() == 1

    async def test_stopping_the_service_destroys_every_sandbox(self, sleeper: Sleeper) -> None:
        async with self.started() as service:
            sandbox = await service.sandbox()
            await sandbox.exec(f"touch file; setsid {sleeper} &")
            running = asyncio.create_task(sandbox.exec(str(sleeper)))
            await sleeper.reaches(2)
            for janitor in service.janitors():  # so that it cannot do the service's job
                janitor.kill()
            assert await service.stop() == 0
            assert not service.sandbox_folders()
            await sleeper.reaches(0)
            with pytest.raises(Failed, match="lost"):
                await running

    async def test_a_restarted_replica_is_usable_at_once_over_tcp(
        self, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("ROLLMESH_TOKEN", TOKEN)
        async with self.started(address="127.0.0.1:0") as service:
            old = await service.sandbox()
            assert (await old.exec("true")).ok
        with pytest.raises(Failed, match="lost"):
            await old.exec("true")
        async with self.started(address=service.address) as service:
            assert (await (await service.sandbox()).exec("true")).ok

    async def test_a_killed_service_leaves_nothing_running(
        self, service: Service, sandbox: Sandbox, sleeper: Sleeper
    ) -> None:
        bystander = type(self).new_sleeper()
        await sandbox.exec(f"{bystander} &")
        async with self.started() as doomed:
            first, second = await doomed.sandbox(), await doomed.sandbox()
            await first.exec(f"mkdir a; touch a/b; chmod 0 a; setsid {sleeper} &")
            running = asyncio.create_task(second.exec(str(sleeper)))
            await sleeper.reaches(2)
            doomed.popen.kill()
            await sleeper.reaches(0)
            await until(lambda: not doomed.sandbox_folders(), "the folders to go")
            with pytest.raises(Failed, match="lost"):
                await running
        assert bystander.count() == 1

    async def test_the_next_service_sweeps_what_even_the_janitor_left(
        self, sleeper: Sleeper
    ) -> None:
        async with self.started() as doomed:
            await (await doomed.sandbox()).exec(f"touch file; setsid {sleeper} &")
            await sleeper.reaches(1)
            for process in (*doomed.janitors(), doomed.process):
                process.kill()
            async with self.started(env={"TMPDIR": str(doomed.folder)}) as successor:
                await successor.destroy(await successor.create())
                await sleeper.reaches(0)
                await until(lambda: not doomed.sandbox_folders(), "the folders to go")

    async def test_sigterm_takes_no_more_and_waits_for_the_last_sandbox(self) -> None:
        async with self.started() as service:
            handle = await service.create()
            service.popen.terminate()
            while (await service.renew()).free_capacity:
                await asyncio.sleep(0.02)
            with refused("RESOURCE_EXHAUSTED"):
                await service.create()
            assert (await Sandbox(handle).exec("sleep 0.5")).ok
            await service.destroy(handle)
            assert await asyncio.to_thread(service.popen.wait, PATIENCE_SECONDS) == 0
