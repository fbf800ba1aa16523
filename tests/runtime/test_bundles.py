import asyncio
import json
import platform
import secrets

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.runtime import backends, bundles
from rollmesh.runtime.backend import Backend
from rollmesh.runtime.docker.bundle_volume import BundleVolume
from rollmesh.runtime.docker.engine import Engine
from rollmesh.testing.conformance.support import TOKEN, refused, started, until
from tests.support.cluster import is_running
from tests.support.sandboxes import BUSYBOX, PYTHON, engine, needs_agents, needs_bwrap, needs_docker

SUBPROCESS = pb.Plugin(id="subprocess")
NODE = pb.Bundle(name="node", conda=["nodejs=24"], npm=["semver@7.6.3"])
# Node runs this before npm. It notes each install, and holds it while the file `hold` is there.
SPY = """
const fs = require("fs");
const note = JSON.stringify({pid: process.pid, ...process.env});
fs.appendFileSync(`${__dirname}/installs`, note + "\\n");
const pause = new Int32Array(new SharedArrayBuffer(4));
while (fs.existsSync(`${__dirname}/hold`)) Atomics.wait(pause, 0, 0, 20);
"""


class Host:
    """An empty cache of bundles, which shares only its downloads with the other tests."""

    def __init__(self, folder, downloads):
        self.cache, self.hold = folder / "rollmesh/bundles", folder / "hold"
        self.cache.mkdir(parents=True)
        (self.cache / ".conda").symlink_to(downloads)
        (folder / "spy.js").write_text(SPY)
        self._log = folder / "installs"
        self._log.touch()
        self.env = {"XDG_CACHE_HOME": str(folder), "NODE_OPTIONS": f"--require={folder}/spy.js"}
        self.env["PRIME_API_KEY"] = "dummy-provider-key"

    def installs(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    def folders(self):
        return [path for path in self.cache.iterdir() if path.is_dir() and path.name != ".conda"]


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture
def host(tmp_path, downloads):
    return Host(tmp_path, downloads)


@pytest.fixture(scope="module")
async def service(tmp_path_factory, downloads):
    host = Host(tmp_path_factory.mktemp("cache"), downloads)
    async with started(SUBPROCESS, env=host.env) as service:
        service.host = host
        yield service


@pytest.fixture(scope="module")
def mixed():
    """Under a new name, since Docker would have the volume of an earlier test run."""
    conda, name = ["nodejs=24", "python=3.13"], f"test-{secrets.token_hex(4)}"
    return pb.Bundle(name=name, conda=conda, npm=NODE.npm, pip=["tabulate==0.9.0"])


@pytest.fixture(scope="module")
async def docker(service, mixed):
    """The runtime's settings. Its service is stopped afterwards, so that the volume can go."""
    yield pb.Plugin(id="docker", settings_json=json.dumps({"image": PYTHON, "warm": 1}))
    await service.stop()
    for volume in volumes(mixed):
        volume.remove()


def volumes(bundle):
    return engine().volumes.list(filters={"label": f"rollmesh.bundle={bundles.identity(bundle)}"})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "../up", "conda": ["tmux"]}, "cannot name a bundle"),
        ({}, "1 to 100 packages"),
        ({"conda": ["other::tmux"]}, "from conda"),
        ({"conda": ["nodejs"], "npm": ["--global"]}, "from npm"),
        ({"conda": ["nodejs"], "npm": ["a@file:../b"]}, "from npm"),
        ({"conda": ["python"], "pip": ["-rfile"]}, "from pip"),
        ({"conda": ["python"], "pip": ["six\n"]}, "from pip"),
        ({"conda": ["python-dateutil"], "pip": ["six"]}, "add python to its conda"),
        ({"npm": ["semver"]}, "add nodejs to its conda"),
    ],
)
async def test_a_malformed_bundle_is_refused(service, fields, message):
    with refused("INVALID_ARGUMENT", message):
        await service.create(bundle=pb.Bundle(**{"name": "bad", **fields}))


async def test_a_backend_that_cannot_show_bundles_refuses_them():
    class Plain(Backend):
        async def create(self, request):
            raise AssertionError

    with pytest.raises(InputError, match="cannot show node"):
        await backends._create(Plain(), pb.CreateSandboxRequest(bundle=NODE))


def test_a_docker_engine_on_another_platform_is_refused():
    other = Engine.__new__(Engine)
    other.info = {"Architecture": "another"}
    with pytest.raises(InputError, match=f"{platform.machine()}, but Docker runs linux another"):
        BundleVolume(other, NODE)


async def test_a_missing_extra_is_named(host, tmp_path):
    (tmp_path / "rattler.py").write_text("raise ModuleNotFoundError(name='rattler')")
    async with started(SUBPROCESS, env=host.env | {"PYTHONPATH": str(tmp_path)}) as service:
        with refused("FAILED_PRECONDITION", 'pip install "rollmesh[agents]"'):
            await service.create(bundle=NODE)


@needs_agents
class TestInstalling:
    async def test_two_runtimes_and_many_sandboxes_share_one_install(self, host):
        host.hold.touch()
        async with (
            started(SUBPROCESS, env=host.env) as one,
            started(SUBPROCESS, env=host.env) as other,
        ):
            first = asyncio.create_task(one.create(bundle=NODE))
            await until(host.installs, "npm to start")
            waiting = [each.create(lease_seconds=2, bundle=NODE) for each in (one, other) * 4]
            waiting = asyncio.gather(*waiting)
            first.cancel()
            await asyncio.sleep(2.5)  # for longer than their leases
            assert (await (await one.sandbox()).exec("true")).ok
            host.hold.unlink()
            handles = await waiting
            await asyncio.sleep(0.5)
            assert not (await other.renew(handles[1], seconds=60)).missing_ids
            result = await Sandbox(handles[1]).exec([f"{handles[1].bundle_folder}/bin/node", "-v"])
        assert result.stdout.startswith("v24.")
        assert {handle.bundle_folder for handle in handles} == set(map(str, host.folders()))
        (install,) = host.installs()
        assert not {TOKEN, "dummy-provider-key"} & set(install.values())

    async def test_a_kill_in_mid_install_stops_npm_and_the_next_runtime_starts_afresh(self, host):
        host.hold.touch()
        async with started(SUBPROCESS, env=host.env) as killed:
            creating = asyncio.create_task(killed.create(bundle=NODE))
            await until(host.installs, "npm to start")
            killed.popen.kill()
            with refused("UNAVAILABLE"):
                await creating
        await until(lambda: not is_running(host.installs()[0]["pid"]), "npm to end")
        host.hold.unlink()
        async with started(SUBPROCESS, env=host.env) as service:
            await service.create(bundle=NODE)
        (folder,) = host.folders()
        assert (folder / "bin/semver").exists()

    async def test_a_failure_names_its_cause_and_is_remembered(self, host):
        unknown = pb.Bundle(name="node", conda=NODE.conda, npm=["semver@0.0.999"])
        async with started(SUBPROCESS, env=host.env) as service:
            for _ in range(2):
                with refused("FAILED_PRECONDITION", "No matching version found for semver@0.0.999"):
                    await service.create(bundle=unknown)
            with refused("FAILED_PRECONDITION", "tmux ==0.0.999"):
                await service.create(bundle=pb.Bundle(name="tmux", conda=["tmux==0.0.999"]))
        assert (len(host.installs()), host.folders()) == (1, [])


@needs_agents
@pytest.mark.slow  # tests/agents uses bundles in both runtimes
class TestShowing:
    async def check_sandbox(self, service, handle, bundle):
        sandbox, folder = Sandbox(handle), f"/rollmesh/{bundle.name}"
        assert handle.bundle_folder == folder
        programs = f"PATH=$PATH:{folder}/bin; semver v1.2.3 && echo a b | tabulate -f tsv"
        assert (await sandbox.exec(programs)).stdout == "1.2.3\na\tb\n"
        imported = await sandbox.exec([f"{folder}/bin/python", "-v", "-c", "import tabulate"])
        assert (
            f"code object from '{folder}/lib/python3.13/site-packages/tabulate/" in imported.stderr
        )
        for change in ("touch new", "rm bin/semver", "chmod 0 bin/node"):
            assert not (await sandbox.exec(change, cwd=folder)).ok
        assert not (await sandbox.exec(["grep", "-r", str(service.host.cache), folder])).stdout

    @needs_bwrap
    async def test_bwrap_shows_it_read_only(self, service, mixed):
        handle = await service.create(runtime=pb.Plugin(id="bwrap"), bundle=mixed)
        await self.check_sandbox(service, handle, mixed)

    @needs_docker
    async def test_docker_shows_it_read_only_from_one_volume(self, service, docker, mixed):
        plain = await service.create(runtime=docker)  # which leaves a warm one without the bundle
        root, _ = await asyncio.gather(
            *(service.create(runtime=docker, bundle=mixed) for _ in "ab")
        )
        await self.check_sandbox(service, root, mixed)
        assert not (await Sandbox(plain).exec("ls /rollmesh")).ok
        async with started(docker) as other:
            nobody = await other.create(bundle=mixed, spec=pb.SandboxSpec(user="65534"))
            assert (await Sandbox(nobody).exec([f"{nobody.bundle_folder}/bin/node", "-v"])).ok
        assert len(volumes(mixed)) == 1

    @needs_docker
    async def test_an_image_without_glibc_is_refused(self, service, docker, mixed):
        with refused("INVALID_ARGUMENT", "with glibc 2.28 or later"):
            await service.create(runtime=docker, image=BUSYBOX, bundle=mixed)
