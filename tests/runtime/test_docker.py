import asyncio
import json
import secrets
import time

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, SandboxDied
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.runtime.docker import sweep
from rollmesh.testing.conformance import SandboxConformance
from rollmesh.testing.conformance.phases import ended
from rollmesh.testing.conformance.support import refused, until
from tests.runtime.isolation import IsolationTests
from tests.support.sandboxes import BUSYBOX, PYTHON, containers, engine, needs_docker

pytestmark = needs_docker


def docker(**settings):
    return pb.Plugin(id="docker", settings_json=json.dumps({"image": BUSYBOX, **settings}))


@pytest.fixture
def owner():
    return f"test-{secrets.token_hex(4)}"


@pytest.fixture
def derived_image():
    """Makes an image from busybox with other settings, as lines of a Dockerfile would."""
    images = []

    def derive(*changes):
        container = engine().containers.create(BUSYBOX)
        images.append(container.commit(changes=list(changes)).id)
        container.remove()
        return images[-1]

    yield derive
    for image in images:
        engine().images.remove(image, force=True)


class TestDocker(SandboxConformance, IsolationTests):
    runtime = "docker"
    settings = {"image": BUSYBOX}

    async def test_the_image_has_neither_python_nor_bash(self, sandbox):
        assert not (await sandbox.exec("which bash || which python3 || which python")).ok

    async def test_the_images_settings_hold_but_not_its_program(self, service, derived_image):
        lines = ("USER nobody", "WORKDIR /tmp", "ENV A=1 PYTHONHOME=/no", 'ENTRYPOINT ["false"]')
        handle = await service.create(image=derived_image(*lines))
        result = await Sandbox(handle).exec("id -un; pwd; echo $A $PYTHONHOME")
        await service.destroy(handle)
        assert result.stdout == "nobody\n/tmp\n1 /no\n"

    async def test_the_images_program_can_be_spawned(self, service, derived_image):
        lines = ("USER nobody", 'ENTRYPOINT ["echo", "entry"]', 'CMD ["command"]')
        spec = pb.SandboxSpec(user="0", fallback_workdir="/")
        sandbox = Sandbox(handle := await service.create(image=derived_image(*lines), spec=spec))
        assert (sandbox.image.user, sandbox.workdir) == ("nobody", "/")
        assert (await ended(sandbox, await sandbox.spawn())).output == "entry command\n"
        await service.destroy(handle)

    async def test_a_sidecar_that_cannot_start_leaves_nothing(self, service, owner):
        wrong = pb.Sidecar(name="b", spec=pb.SandboxSpec(user="stranger"))
        with refused("INVALID_ARGUMENT", "no user 'stranger'"):
            await service.create(owner=owner, sidecars=[pb.Sidecar(name="a"), wrong])
        await until(lambda: not containers(owner), "the others to be removed")

    async def test_the_private_folder_is_the_users(self, service):
        handle = await service.create(spec=pb.SandboxSpec(user="nobody"))
        assert (await Sandbox(handle).exec(["touch", f"{handle.private_folder}/a"])).ok

    async def test_commands_and_files_are_the_users(self, service):
        sandbox = await service.sandbox(user="nobody")
        await sandbox.write("sub/mine", "")
        assert (await sandbox.exec("stat -c %U . sub sub/mine")).stdout == "nobody\n" * 3
        with pytest.raises(PermissionError):
            await sandbox.write("/etc/passwd", "")
        await sandbox.write("/tests/a", "", user="root")
        assert (await sandbox.exec("id -u; echo $HOME", user="root")).stdout == "0\n/root\n"
        assert (await sandbox.exec("id -u; id -G", user="12:34")).stdout == "12\n34\n"
        stranger = await sandbox.exec("true", user="stranger")
        assert (stranger.exit_code, stranger.stderr) == (126, "stranger: Not in /etc/passwd\n")

    async def test_resources_reach_docker(self, service, owner):
        spec = pb.SandboxSpec(cpus=0.5, memory_mb=100, processes=50)
        await service.create(spec=spec, owner=owner)
        (container,) = containers(owner)
        given = engine().api.inspect_container(container["Id"])["HostConfig"]
        names = ("NanoCpus", "Memory", "MemorySwap", "PidsLimit", "NetworkMode")
        assert [given[name] for name in names] == [5 * 10**8, 100 << 20, 100 << 20, 50, "none"]

    async def test_what_docker_refuses_is_named_and_leaves_nothing(self, service, owner):
        cases = [
            ({"spec": pb.SandboxSpec(user="stranger")}, "INVALID_ARGUMENT", "no user 'stranger'"),
            ({"spec": pb.SandboxSpec(cpus=9999)}, "INVALID_ARGUMENT", "CPUs"),
            ({"spec": pb.SandboxSpec(gpus=9999)}, "FAILED_PRECONDITION", "Docker: "),
            ({"runtime": docker(oci_runtime="absent")}, "INVALID_ARGUMENT", "absent"),
        ]
        for fields, code, message in cases:
            with refused(code, message):
                await service.create(owner=owner, **fields)
        assert not containers(owner)

    async def test_a_greedy_command_is_killed_and_the_sandbox_lives(self, service):
        sandbox = await service.sandbox(memory_mb=64)
        assert (await sandbox.exec("tail /dev/zero")).exit_code == 137
        assert (await sandbox.exec("true")).ok

    async def test_a_sandbox_that_starves_its_guest_died_from_within(self, service):
        sandbox = await service.sandbox(memory_mb=40)
        with pytest.raises(SandboxDied, match="memory"):
            for number in range(50):  # memory that no process holds, so no kill frees it
                await sandbox.exec(f"cat /dev/zero >/dev/shm/{number}", timeout=3)
                await sandbox.exec("cat", stdin=bytes(4 << 20), timeout=3)

    async def test_root_cannot_lower_the_guests_limits(self, service):
        sandbox = Sandbox(await service.create(image=PYTHON))
        result = await sandbox.exec(["prlimit", "--pid=1", "--nofile=4"])
        assert "not permitted" in result.stderr

    async def test_a_users_own_workdir_can_be_replaced(self, service):
        sandbox = await service.sandbox(user="1000")
        await sandbox.write("kept", "")
        archive = [data async for data in sandbox.read_archive("/", "workspace", max_bytes=1 << 20)]
        await sandbox.write("dropped", "")
        await sandbox.write_archive("/", archive, remove="workspace")
        assert (await sandbox.exec("ls")).stdout == "kept\n"

    async def test_a_sandbox_with_no_process_left_died_from_within(self, service):
        sandbox = await service.sandbox(processes=8)
        with pytest.raises(SandboxDied, match="used up its processes"):
            await asyncio.gather(*(sandbox.exec(["sleep", "99"]) for _ in range(8)))

    @pytest.mark.parametrize("how", ["kill", "remove_container"])
    async def test_a_container_ended_from_outside_is_lost(self, service, owner, how):
        sandbox = Sandbox(await service.create(owner=owner, spec=pb.SandboxSpec(memory_mb=64)))
        await sandbox.exec("tail /dev/zero")  # an earlier lack of memory must not take the blame
        options = {"force": True} if how == "remove_container" else {}
        getattr(engine().api, how)(containers(owner)[0]["Id"], **options)
        with pytest.raises(Failed, match="stopped from outside"):
            await sandbox.exec("true")

    async def test_a_container_killed_in_mid_upload_is_lost(self, service, owner):
        sandbox = Sandbox(await service.create(owner=owner))
        container = containers(owner)[0]["Id"]
        engine().api.pause(container)  # so that the input backs up inside Docker
        writing = asyncio.create_task(sandbox.write("file", bytes(4 << 20)))
        await asyncio.sleep(0.5)
        await asyncio.to_thread(engine().api.kill, container)
        with pytest.raises(Failed, match="stopped from outside"):
            await asyncio.wait_for(writing, 60)

    async def test_no_container_outlives_its_lease_a_cancelled_call_or_the_service(self, owner):
        async with self.started() as service:
            await service.destroy(await service.create(owner=owner))
            assert not containers(owner)
            await service.create(owner=owner, lease_seconds=0.1)
            await until(lambda: not containers(owner), "the lease to run out")
            creating = asyncio.create_task(service.create(owner=owner))
            await until(lambda: containers(owner), "the container to be made")
            creating.cancel()
            if not isinstance(
                (await asyncio.gather(creating, return_exceptions=True))[0], pb.Sandbox
            ):
                await until(lambda: not containers(owner), "the cancelled call to be undone")
            await service.create(owner=owner)
            service.popen.kill()
            await until(lambda: not containers(owner), "Docker to remove the container")

    async def test_the_sweep_removes_only_what_has_expired(self, owner):
        def never_started(name, start_by):
            labels = {sweep.OWNER: owner, sweep.START_BY: str(start_by)}
            return engine().containers.create(BUSYBOX, name=f"{owner}-{name}", labels=labels)

        never_started("old", time.time() - 1)
        young = never_started("young", time.time() + 600)
        async with self.started() as service:
            await service.create()
            await until(lambda: len(containers(owner)) == 1, "the sweep")
        young.remove()

    async def test_a_warm_container_is_used_once(self, owner, derived_image):
        image = derived_image(f"LABEL test={owner}")

        def running():
            return {each["Id"] for each in engine().api.containers(filters={"ancestor": image})}

        async with self.started() as service:
            create = {"runtime": docker(warm=2), "image": image}
            first = await service.create(**create)
            await Sandbox(first).write("used", "")
            await service.destroy(first)
            await until(lambda: len(running()) == 2, "the pool to fill")
            warm = running()
            await asyncio.sleep(1)  # Docker lists them a little before their guests answer
            second = await service.create(owner=owner, **create)
            await until(lambda: containers(owner), "the container to get its owner's name")
            assert containers(owner)[0]["Id"] in warm
            assert (await Sandbox(second).exec("ls")).stdout == ""
            await until(lambda: len(running()) == 3, "the pool to be refilled")
        assert not running()

    async def test_the_guest_can_come_from_an_image(self, service, owner):
        """As it does on macOS. A pruned volume is made again."""
        for _ in range(2):
            handle = await service.create(runtime=docker(python_image=PYTHON), owner=owner)
            assert (await Sandbox(handle).exec("echo hi")).stdout == "hi\n"
            await Sandbox(handle).upload(__file__.rpartition("/")[0], "folder")
            (container,) = containers(owner)
            await service.destroy(handle)
            engine().api.remove_volume(container["Mounts"][0]["Name"])
