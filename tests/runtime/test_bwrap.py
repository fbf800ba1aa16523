import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError
from rollmesh.testing.conformance import SandboxConformance
from rollmesh.testing.conformance.support import ROLLMESH, refused, started
from tests.runtime.isolation import IsolationTests
from tests.support.sandboxes import needs_bwrap

pytestmark = needs_bwrap


class BwrapTests(IsolationTests):
    runtime = "bwrap"

    async def test_it_sees_an_allow_list_of_the_host(self, service, sandbox, tmp_path):
        (tmp_path / "secret").touch()
        hidden = [tmp_path, Path.home() / ".bashrc", __file__, "/etc/shadow", "/etc/hostname"]
        for path in (*hidden, service.folder, "/var/run/docker.sock", "/sys/kernel"):
            assert not (await sandbox.exec(["ls", "-d", str(path)])).ok, path
        assert (
            await sandbox.exec("ls /home; id -un; hostname")
        ).stdout == "agent\nagent\nsandbox\n"

    async def test_it_can_read_the_hosts_certificates(self, sandbox):
        listed = await sandbox.exec("ls /etc/ssl/certs/ || ls /etc/pki/tls/certs/")
        assert bool(listed.stdout) == any(Path("/etc").glob("[sp]*/**/certs/*"))

    async def test_all_but_the_system_is_its_own_to_write(self, service, sandbox):
        places = "/new /tmp/new /etc/new ~/new /dev/shm/new"
        assert (await sandbox.exec(f"touch {places}")).ok
        assert not (await sandbox.exec("touch /usr/new || touch /dev/new")).ok
        assert (await (await service.sandbox()).exec(f"ls {places}")).stdout == ""

    async def test_commands_have_no_privilege(self, sandbox):
        status = (await sandbox.exec("grep -E 'CapEff|NoNewPrivs' /proc/self/status")).stdout
        assert status.split() == ["CapEff:", "0" * 16, "NoNewPrivs:", "1"]

    async def test_a_process_cannot_pass_the_memory_limit(self, service):
        sandbox = await service.sandbox(memory_mb=64)
        assert (await sandbox.exec("head -c 20m /dev/zero | tail -c 20m >/dev/null")).ok
        assert not (await sandbox.exec("tail /dev/zero")).ok

    async def test_what_it_cannot_give_is_refused(self, service, sandbox):
        for spec in ({"cpus": 1}, {"gpus": 1}, {"user": "root"}, {"workdir": "/usr/app"}):
            with refused("INVALID_ARGUMENT", f"sandbox.{next(iter(spec))}"):
                await service.sandbox(**spec)
        with refused("INVALID_ARGUMENT", "has no images"):
            await service.create(image="python:3.12")
        with pytest.raises(InputError, match="only one user"):
            await sandbox.exec("true", user="root")

    async def test_a_guest_killed_from_outside_is_not_the_policys_doing(self, service, sleeper):
        before = set(service.process.children())
        sandbox = await service.sandbox()
        (bwrap,) = set(service.process.children()) - before - set(service.janitors())
        running = asyncio.create_task(sandbox.exec(str(sleeper)))
        await sleeper.reaches(1)
        bwrap.children()[0].kill()
        with pytest.raises(Failed, match="killed from outside"):
            await running
        with pytest.raises(Failed, match="killed from outside"):
            await sandbox.exec("true")


class TestBwrap(SandboxConformance, BwrapTests):
    async def test_mounts_are_read_only_and_hide_what_is_private(self, tmp_path):
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/tool").write_text("#!/bin/sh\necho tool")
        (tmp_path / "token").write_text("secret")
        for path in (tmp_path, *tmp_path.rglob("*")):
            path.chmod(0o777)
        runtime = pb.Plugin(id="bwrap", settings_json=f'{{"mounts": ["{tmp_path}"]}}')
        async with started(runtime, env={"ROLLMESH_TOKEN_FILE": f"{tmp_path}/token"}) as service:
            result = await (await service.sandbox()).exec(
                f"tool; cd {tmp_path}; cat token; touch a"
            )
        assert (result.stdout, result.ok) == ("tool\n", False)


@pytest.mark.skipif(os.getuid() != 0, reason="TestBwrap has already run without root")
class TestBwrapWithoutRoot(SandboxConformance, BwrapTests):
    program = (sys.executable, str(Path(__file__).with_name("as_nobody.py")), *ROLLMESH)
    large_bytes = 96 << 20


@pytest.mark.slow
@pytest.mark.parametrize("python", ["python3.12", "python3.13", "python3.14"])
async def test_the_guest_works_on_later_pythons(python, tmp_path):
    if not (found := shutil.which(python)) or subprocess.run([found, "-V"]).returncode:
        pytest.skip(f"{python} is not on PATH")
    packing_that = (
        "import sys, rollmesh.cli.main, rollmesh.runtime.scratch; "
        f"rollmesh.runtime.scratch.scratch(); sys.executable = {found!r}; rollmesh.cli.main.main()"
    )
    (tmp_path / "é").write_text("text")
    async with started(
        pb.Plugin(id="bwrap"), program=[sys.executable, "-c", packing_that]
    ) as service:
        sandbox = await service.sandbox(network=["open"])
        await sandbox.upload(tmp_path, "a")
        await sandbox.download("a", tmp_path / "back")
        assert (await sandbox.exec("cat a/é")).stdout == "text"
    assert (tmp_path / "back/é").read_text() == "text"
