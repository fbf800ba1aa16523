import importlib.util
import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import pytest_asyncio

from rollmesh import v1 as pb
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.testing.conformance.support import BackendTests
from tests.hosted import cloud
from tests.support.sandboxes import needs_bwrap

ROOT = str(Path(__file__).parents[2])
NO_ROUTE = ["bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent"]
NO_ROUTE += ["--dev-bind", "/", "/", "--proc", "/proc"]


def needs(module, extra):
    missing = importlib.util.find_spec(module) is None
    return pytest.mark.skipif(missing, reason=f'pip install ".[{extra}]"')


needs_modal, needs_prime = needs("modal", "modal"), needs("prime_sandboxes", "prime")
needs_machines = [
    needs_bwrap,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a stand-in machine users"),
]


def stood_in(provider):
    return [sys.executable, "-m", "tests.hosted.stood_in", provider]


class OnAStandIn(BackendTests):
    """Every service that a class starts has the class's cloud behind it."""

    @pytest_asyncio.fixture(scope="class", loop_scope="session", autouse=True)
    @classmethod
    async def cloud(cls):
        async with cloud.serving() as cls.provider:
            yield cls.provider

    @classmethod
    @asynccontextmanager
    async def started(cls, env=None, **options):
        env = {**cls.provider.env, "PYTHONPATH": ROOT, **(env or {})}
        async with super().started(program=stood_in(cls.runtime), env=env, **options) as service:
            yield service

    @classmethod
    def plugin(cls, **settings):
        return pb.Plugin(id=cls.runtime, settings_json=json.dumps(settings))

    async def made(self, service, cloud, **fields):
        sandbox = Sandbox(await service.create(**fields))
        return sandbox, cloud.machines[-1]
