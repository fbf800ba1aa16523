import pytest

from rollmesh.rpc.sandbox import Sandbox
from tests.runtime.helpers import Sleeper, started


@pytest.fixture(scope="package", params=["subprocess"])
def backend(request):
    """Every test outside test_subprocess.py holds for any backend."""
    return request.param


@pytest.fixture(scope="package")
async def service(backend):
    async with started(backend) as service:
        yield service


@pytest.fixture
async def handle(service):
    handle = await service.create()
    yield handle
    await service.destroy(handle)


@pytest.fixture
async def sandbox(handle):
    return Sandbox(handle)


@pytest.fixture
def sleeper():
    return Sleeper()
