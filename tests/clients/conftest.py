import subprocess
from contextlib import ExitStack

import pytest

from tests.clients.drivers import GO, ROOT, Driver, Programs
from tests.clients.scripted import Scripted


def build_go(folder):
    if not GO.exists():
        pytest.skip("Go is not installed here: run `make clients`")
    packages = ["./example", "./internal/driver"]
    subprocess.run([GO, "build", "-o", folder, *packages], cwd=ROOT / "clients/go", check=True)
    return Programs([folder / "driver"], [folder / "example"])


def build_typescript(folder):
    package = ROOT / "clients/typescript"
    if not (package / "node_modules").exists():
        pytest.skip("TypeScript is not installed here: run `make clients`")
    # Laid out as the package is, since both programs import it by its name.
    for name in ("package.json", "node_modules"):
        (folder / name).symlink_to(package / name)
    argv = [package / "node_modules/.bin/tsc", "--outDir", folder / "dist"]
    subprocess.run(argv, cwd=package, check=True)
    return Programs(["node", folder / "dist/test/driver.js"], ["node", folder / "dist/example.js"])


@pytest.fixture(scope="session", params=[build_go, build_typescript], ids=["go", "typescript"])
def programs(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("client"))


@pytest.fixture
def connect(programs):
    with ExitStack() as stack:

        def connect(address=None, env=None, **options):
            options = {"address": address, "reconnectSeconds": 60} | options
            return stack.enter_context(Driver(programs.driver, env or {}, options))

        yield connect


@pytest.fixture
def server():
    scripted = Scripted()
    scripted.port = scripted.server.add_insecure_port("127.0.0.1:0")
    scripted.address = f"127.0.0.1:{scripted.port}"
    scripted.server.start()
    yield scripted
    scripted.server.stop(None)
