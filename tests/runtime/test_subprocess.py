"""What only the subprocess backend does."""

import asyncio
import os
import resource
import sys
from pathlib import Path

import pytest

from rollmesh.core.errors import Failed, SandboxDied
from rollmesh.rpc.sandbox import Sandbox
from tests.runtime.helpers import Sleeper, refused, started, until

pytestmark = pytest.mark.parametrize("backend", ["subprocess"], indirect=True)


async def test_an_image_is_refused_and_takes_no_slot(service):
    free = (await service.renew()).free_capacity
    with refused("INVALID_ARGUMENT", "remove `image` from the task"):
        await service.create(image="python:3.12")
    assert (await service.renew()).free_capacity == free


async def test_the_workdir_is_private_and_the_environment_minimal(sandbox):
    assert Path(sandbox.workdir).stat().st_mode & 0o777 == 0o700
    env = dict(line.split("=", 1) for line in (await sandbox.exec(["env"])).stdout.splitlines())
    home = sandbox.workdir
    assert env == {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home, "LANG": "C.UTF-8"}


async def test_a_command_that_kills_its_group_harms_nothing_else(sandbox):
    assert (await sandbox.exec("kill -KILL 0")).exit_code == 137
    assert (await sandbox.exec("true")).ok


async def test_an_enlarged_pipe_is_read_to_its_end(sandbox):
    program = (
        "import fcntl, os; fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20); "
        "os.write(1, bytes(1 << 20)); os._exit(0)"
    )
    assert (await sandbox.exec([sys.executable, "-c", program])).stdout_bytes == bytes(1 << 20)


async def test_a_sandbox_without_its_workdir_is_dead_for_good(service, handle, sandbox, sleeper):
    assert (await sandbox.exec(f"{sleeper} & rmdir {sandbox.workdir}")).ok
    for call in (sandbox.exec("true"), sandbox.read("file"), sandbox.write("sub/file", "")):
        with pytest.raises(SandboxDied, match="was removed"):
            await call
    sandbox.raise_if_lost()
    Path(sandbox.workdir).mkdir()
    with refused("ABORTED"):
        await service.exec(handle, "true").read()
    await sleeper.reaches(1)
    await service.destroy(handle)
    await sleeper.reaches(0)


async def test_destroying_removes_awkward_folders_and_no_more(service, handle, sandbox, tmp_path):
    (tmp_path / "kept").touch()
    deep = "import os\nfor _ in range(1200): os.mkdir('deep'); os.chdir('deep')"
    assert (await sandbox.exec([sys.executable, "-c", deep])).ok
    locked = f"mkdir -p a/b; touch a/b/c; ln -s {tmp_path} a/link; chmod 0 a/b; chmod 500 a ."
    assert (await sandbox.exec(locked)).ok
    await service.destroy(handle)
    assert not Path(sandbox.workdir).exists()
    assert (tmp_path / "kept").exists()


async def test_a_link_in_place_of_the_workdir_is_not_followed(service, handle, sandbox, tmp_path):
    (tmp_path / "kept").touch()
    assert (await sandbox.exec(f"rmdir {sandbox.workdir}; ln -s {tmp_path} {sandbox.workdir}")).ok
    await service.destroy(handle)
    assert not Path(sandbox.workdir).is_symlink()
    assert (tmp_path / "kept").exists()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
async def test_a_daemon_that_changed_its_user_dies_too(service, handle, sandbox, sleeper):
    await sandbox.exec(f"setsid setpriv --reuid=65534 {sleeper} &")
    await sleeper.reaches(1)
    await service.destroy(handle)
    await sleeper.reaches(0)


async def test_the_hosts_shortage_is_not_an_exit_code(backend):
    async with started(backend) as service:
        sandbox = await service.sandbox()
        await sandbox.exec("true")
        limits = service.process.rlimit(resource.RLIMIT_NOFILE)
        service.process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        for call in (sandbox.exec("true"), sandbox.write("file", "")):
            with pytest.raises(Failed, match="Too many open files"):
                await call
        service.process.rlimit(resource.RLIMIT_NOFILE, limits)


async def test_a_killed_service_leaves_nothing(service, sandbox, sleeper):
    bystander = Sleeper()
    await sandbox.exec(f"{bystander} &")
    async with started() as doomed:
        first = await doomed.sandbox()
        [janitor] = doomed.process.children()
        janitor.kill()  # its replacement must learn of the first sandbox
        await until(lambda: janitor.status() == "zombie", "the janitor to die")
        second = await doomed.sandbox()
        [janitor] = doomed.process.children()
        await first.exec(f"mkdir a; touch a/b; chmod 0 a; setsid {sleeper} &")
        running = asyncio.create_task(second.exec(str(sleeper)))
        await sleeper.reaches(2)

        doomed.popen.kill()
        await sleeper.reaches(0)
        await until(lambda: not doomed.workdirs(), "the folders to go")
        await until(lambda: _has_ended(janitor), "the janitor to end")
        with pytest.raises(Failed, match="lost"):
            await running
    assert bystander.count() == 1


async def test_without_linuxs_help_process_groups_are_killed(backend, sleeper):
    async with started(backend, mode="degraded") as service:
        handle = await service.create()
        assert (await Sandbox(handle).exec(f"{sleeper} & echo hi")).stdout == "hi\n"
        assert (await Sandbox(handle).exec(f"{sleeper} & {sleeper}", timeout=0.2)).timed_out
        await sleeper.reaches(1)
        await service.destroy(handle)
        await sleeper.reaches(0)


def _has_ended(process):
    return process.as_dict(["status"])["status"] == "zombie" if process.is_running() else True
