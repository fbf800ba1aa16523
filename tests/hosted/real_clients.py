"""The SDKs' real clients, against servers of ours. test_real_clients.py runs this with no route."""

import importlib
import socket

import pytest_asyncio

from rollmesh.testing.conformance import CommandTests, FileTests
from rollmesh.testing.conformance.support import refused, started
from tests.hosted import cloud, test_providers
from tests.hosted.support import OnAStandIn

assert [name for _, name in socket.if_nameindex()] == ["lo"], "A real client needs no route out"


class RealClient(OnAStandIn, CommandTests, FileTests):
    large_bytes = 16 << 20

    @pytest_asyncio.fixture(scope="class", loop_scope="session", autouse=True)
    @classmethod
    async def cloud(cls):
        server = importlib.import_module(f"tests.hosted.{cls.runtime}_server")
        async with cloud.serving() as provider, server.serving(provider) as address:
            cls.env = provider.env | address
            yield provider

    @classmethod
    def started(cls, **options):
        return started(cls.plugin(), env=cls.env, **options)

    test_endings = test_providers.HostedTests.test_each_ending_is_put_down_to_whoever_caused_it
    test_cancelling = (
        test_providers.HostedTests.test_a_sandbox_that_nobody_waits_for_any_more_is_removed
    )
    test_a_wrong_key = test_providers.HostedTests.test_a_key_that_is_refused_gives_the_fix

    async def test_refusals(self, service, cloud):
        for kind, code in (("invalid", "INVALID_ARGUMENT"), ("quota", "RESOURCE_EXHAUSTED")):
            cloud.refusals["create"] = [kind] * 9  # more than an SDK tries
            with refused(code, "It is refused for the key ${"):
                await service.create(spec={"cpus": 3})
        cloud.refusals.clear()


class TestModal(RealClient):
    runtime = "modal"


class TestPrime(RealClient):
    runtime = "prime"
