import pytest

from rollmesh.testing.conformance import files
from rollmesh.testing.conformance.support import BackendTests
from tests.support.sandboxes import BUSYBOX, needs_bwrap, needs_docker

pytestmark = pytest.mark.slow


class Gigabyte(BackendTests):
    large_bytes = 1 << 30
    test_memory_stays_flat = files.FileTests.test_memory_stays_flat


class TestSubprocess(Gigabyte):
    runtime = "subprocess"


@needs_bwrap
class TestBwrap(Gigabyte):
    runtime = "bwrap"


@needs_docker
class TestDocker(Gigabyte):
    runtime = "docker"
    settings = {"image": BUSYBOX}
