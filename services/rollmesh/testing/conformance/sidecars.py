"""Containers beside a sandbox."""

import pytest

from rollmesh import v1 as pb
from rollmesh.core import plugins
from rollmesh.core.errors import Failed, InputError
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.testing.conformance.network import DIRECTLY, fetch, web_server
from rollmesh.testing.conformance.support import BackendTests, Service, Sleeper, refused


class SidecarTests(BackendTests):
    async def test_a_sidecar_shares_the_network_and_the_lease_or_is_refused(
        self, service: Service, sleeper: Sleeper
    ) -> None:
        sidecars = [pb.Sidecar(name="db", spec=pb.SandboxSpec(env={"WHO": "db"}))]
        spec = pb.SandboxSpec(hostnames=["site.test"], env={"WHO": "main"})
        if not plugins.load_installed("runtime", self.runtime).has_sidecars:
            with refused("INVALID_ARGUMENT", "cannot give sidecars"):
                await service.create(sidecars=sidecars)
            with refused("INVALID_ARGUMENT", "sandbox.hostnames"):
                await service.create(spec=spec)
            return
        main = Sandbox(handle := await service.create(spec=spec, sidecars=sidecars))
        db = main.sidecar("db")
        with pytest.raises(InputError, match="Unknown sidecar 'cache'"):
            main.sidecar("cache")

        await main.write("/tmp/mains", "")
        await main.update(secrets={"KEY": "dummy-secret"})
        result = await db.exec("echo $WHO dummy-secret; test -e /tmp/mains")
        assert (result.stdout, result.ok) == ("db ${KEY}\n", False)

        async with web_server("127.0.0.1") as server:
            port = (await main.tunnel(server.address)).rpartition(":")[2]
            assert await fetch(main, f"db:{port}", DIRECTLY) == b"hello"
            assert await fetch(db, f"site.test:{port}", DIRECTLY) == b"hello"
        async with web_server("127.0.0.2") as server:
            assert await fetch(db, server.address) is None
            await main.update(network=server.address)
            assert await fetch(db, server.address) == b"hello"

        await db.spawn(str(sleeper))
        await sleeper.reaches(1)
        await service.destroy(handle)
        await sleeper.reaches(0)
        with pytest.raises(Failed, match="lost"):
            await db.exec("true")
        with pytest.raises(Failed, match="lost"):
            main.raise_if_lost()

    async def test_a_malformed_sidecar_is_refused(self, service: Service) -> None:
        cases = {
            "its own name": [pb.Sidecar(name="db")] * 2,
            "cannot be a host name": [pb.Sidecar(name="a/b")],
            "own `network`": [pb.Sidecar(name="db", spec=pb.SandboxSpec(network=["open"]))],
        }
        for message, sidecars in cases.items():
            with refused("INVALID_ARGUMENT", message):
                await service.create(sidecars=sidecars)
