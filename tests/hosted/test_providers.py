"""What is particular to a hosted sandbox: the order, the key, refusals and endings."""

import asyncio
import os

import grpc
import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, SandboxDied
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.runtime import bundles
from rollmesh.testing.conformance.leases import describe
from rollmesh.testing.conformance.support import refused, until
from tests.hosted.cloud import KEY
from tests.hosted.support import OnAStandIn, needs_machines, needs_modal, needs_prime

pytestmark = needs_machines


class HostedTests(OnAStandIn):
    async def ordered(self, service, cloud):
        """What the provider got for an order with every size in it."""
        spec = pb.SandboxSpec(cpus=2, memory_mb=512, gpus=2)
        runtime = self.plugin(gpu="H100", region="us", lifetime_seconds=1801)
        cloud.refusals["start"] = ["down"]  # nothing more is needed of it
        with refused("UNAVAILABLE"):
            await service.create(spec=spec, runtime=runtime, owner="run 1/7", image="app:1")
        return cloud.machines[-1].request

    async def test_the_images_folder_and_variables_hold_and_the_key_stays_out(self, service, cloud):
        handle = await service.create(image="app:1")
        sandbox, machine = Sandbox(handle), cloud.machines[-1]
        result = await sandbox.exec('pwd; id -u; echo "$GREETING" $HOME')
        assert (result.stdout, sandbox.image.user) == ("/srv/app\n0\na=b\nc /root\n", "0")
        with pytest.raises(InputError, match="cannot read an image's command"):
            await sandbox.spawn()
        environments = (await sandbox.exec("cat /proc/[0-9]*/environ")).stdout
        described = await describe(service, id=self.runtime)
        assert "GREETING" in environments
        assert KEY not in f"{environments} {machine.request} {described} {handle}"
        await service.destroy(handle)
        assert machine.ending == "removed"

    async def test_what_it_cannot_give_is_refused_before_anything_is_rented(self, service, cloud):
        cases = {
            "sandbox.processes = 64": {"spec": pb.SandboxSpec(processes=64)},
            "set runtime.gpu": {"spec": pb.SandboxSpec(gpus=1)},
            "builds no Dockerfile": {"build_digest": "0" * 64},
            "cannot name an image": {"image": "python\nRUN true"},
            "runtime.lifetime_seconds": {"runtime": self.plugin(lifetime_seconds=0)},
        }
        before = cloud.calls.count("create")
        for message, fields in cases.items():
            with refused("INVALID_ARGUMENT", message):
                await service.create(**fields)
        assert cloud.calls.count("create") == before

    @pytest.mark.parametrize(
        ("call", "kind", "code"),
        [
            ("create", "invalid", "INVALID_ARGUMENT"),
            ("create", "image", "FAILED_PRECONDITION"),
            ("create", "key", "FAILED_PRECONDITION"),
            ("create", "down", "UNAVAILABLE"),
            ("start", "gone", "UNAVAILABLE"),
            ("upload", "down", "UNAVAILABLE"),
        ],
    )
    async def test_a_start_that_fails_says_why_without_the_key_and_leaves_nothing(
        self, service, cloud, call, kind, code
    ):
        before, cloud.refusals[call] = cloud.running, [kind]
        with refused(code, "It is refused for the key ${"):
            await service.create()
        await until(lambda: set(cloud.running) <= set(before), "the machine to be removed")

    async def test_a_sandbox_that_nobody_waits_for_any_more_is_removed(self, service, cloud):
        before, cloud.gate = cloud.running, asyncio.Event()
        free = (await service.renew()).free_capacity
        creating = asyncio.create_task(service.create())
        await until(lambda: set(cloud.running) - set(before), "the machine to be made")
        creating.cancel()
        while (await service.renew()).free_capacity != free:
            await asyncio.sleep(0.02)
        cloud.gate.set()
        await until(lambda: set(cloud.running) <= set(before), "the machine to be removed")

    async def test_a_quota_means_waiting_and_is_not_asked_again_and_again(self, service, cloud):
        spec, before = pb.SandboxSpec(cpus=3), cloud.calls.count("create")
        cloud.refusals["create"] = ["quota"]
        with refused("RESOURCE_EXHAUSTED"):
            await service.create(spec=spec)
        creates = (service.create(spec=spec) for _ in range(50))
        answers = await asyncio.gather(*creates, return_exceptions=True)
        errors = [answer for answer in answers if isinstance(answer, grpc.aio.AioRpcError)]
        assert {error.code().name for error in errors} == {"RESOURCE_EXHAUSTED"}
        assert cloud.calls.count("create") - before < 10

    async def test_each_ending_is_put_down_to_whoever_caused_it(self, service, cloud, sleeper):
        """All at once, since each takes a while to settle."""
        limited = {"memory_mb": 512}
        cases = [
            (lambda machine: machine.end("preempted"), limited, Failed, "preempted"),
            (lambda machine: machine.end("lifetime"), {}, Failed, "runtime.lifetime_seconds"),
            (lambda machine: machine.is_cut_off.set(), {}, Failed, "stream to the sandbox broke"),
            (lambda machine: machine.end("memory"), {}, Failed, "ended the sandbox"),
            (lambda machine: machine.end("memory"), limited, SandboxDied, "out of memory"),
        ]

        async def check(sandbox, machine, harm, kind, message):
            running = asyncio.create_task(sandbox.exec(str(sleeper)))
            await started.wait()
            harm(machine)
            for call in (lambda: running, lambda: sandbox.read("file")):
                with pytest.raises(kind, match=message) as caught:
                    await call()
                assert kind is SandboxDied or caught.value.kind == pb.FAILURE_KIND_LOST

        async def check_killing_the_guest():
            sandbox = await service.sandbox()
            with pytest.raises(SandboxDied, match="killed the guest"):
                await sandbox.exec("kill -KILL $PPID; sleep 99")

        started, checks = asyncio.Event(), []
        for harm, spec, kind, message in cases:
            made = await self.made(service, cloud, spec=pb.SandboxSpec(**spec))
            checks.append(asyncio.create_task(check(*made, harm, kind, message)))
        await sleeper.reaches(len(cases))
        started.set()
        await asyncio.gather(*checks, check_killing_the_guest())

    @pytest.mark.slow
    async def test_a_preemption_that_is_announced_late_is_not_the_policys_doing(
        self, service, cloud
    ):
        sandbox, machine = await self.made(service, cloud)
        asked = cloud.calls.count("wait")
        machine.kill_programs()
        await until(lambda: cloud.calls.count("wait") > asked, "the runtime to notice")
        machine.end("preempted")
        with pytest.raises(Failed, match="preempted"):
            await sandbox.exec("true")

    @pytest.mark.slow
    async def test_a_stream_that_breaks_at_the_start_is_worth_another_try(self, service, cloud):
        before, cloud.refusals["write"] = cloud.running, ["stream"]
        with refused("UNAVAILABLE", "stream to the sandbox broke"):
            await service.create()
        await until(lambda: set(cloud.running) <= set(before), "the machine to be removed")

    @pytest.mark.slow
    async def test_a_guest_that_died_with_its_machine_is_not_the_policys_doing(
        self, service, cloud
    ):
        """Even if the provider goes on saying that the machine runs."""
        sandbox, machine = await self.made(service, cloud)
        cloud.refusals["start"] = ["down"]
        machine.kill_programs()
        with pytest.raises(Failed, match="stream to the sandbox broke"):
            await sandbox.exec("true")

    @pytest.mark.slow
    async def test_a_stream_that_stalls_is_lost_and_no_timeout(self, service, cloud):
        sandbox, _ = await self.made(service, cloud)
        cloud.refusals["write"] = ["stall"]
        with pytest.raises(Failed, match="took no input for 30 s"):
            await sandbox.exec("true")

    @pytest.mark.slow
    async def test_an_image_without_tar_is_told_so(self, service):
        with refused("FAILED_PRECONDITION", "needs sh, cat, id, mkdir, rm, tar and gzip"):
            await service.create(image="no-tar:1")

    @pytest.mark.slow
    async def test_a_removal_that_is_refused_is_tried_again(self, service, cloud):
        handle = await service.create()
        cloud.refusals["remove"] = ["quota"]
        await service.destroy(handle)
        assert (cloud.machines[-1].ending, cloud.refusals["remove"]) == ("removed", [])

    @pytest.mark.slow
    async def test_a_quiet_sandbox_lives_and_an_orphan_is_ended_by_the_provider(self, cloud):
        async with self.started() as doomed:
            sandbox, machine = await self.made(doomed, cloud, runtime=self.plugin(orphan_seconds=5))
            machine.idle_seconds = 0.5
            await asyncio.sleep(7)
            assert (await sandbox.exec("true")).ok
            doomed.popen.kill()
            await until(lambda: machine.ending, "the provider to end it")
        assert machine.ending == "idle"

    @pytest.mark.slow
    @pytest.mark.skipif(not os.access("/usr/bin/python3", os.X_OK), reason="no system Python")
    async def test_the_guests_python_can_come_from_an_image(self, service, cloud):
        runtime = self.plugin(python_image="python:3.12-slim")
        sandbox, _ = await self.made(service, cloud, runtime=runtime)
        assert (await sandbox.exec("cmp /.rollmesh/guest /usr/bin/python3")).ok
        assert cloud.machines[-2].ending == "removed"

    @pytest.mark.slow
    async def test_a_bundle_is_uploaded_and_tried(self, tmp_path):
        sound, unsound = (
            pb.Bundle(name=name, conda=["nodejs=24"]) for name in ("sound", "unsound")
        )
        for bundle, shell in ((sound, "/bin/sh"), (unsound, "/lib/no-such-loader")):
            node = tmp_path / "rollmesh/bundles" / bundles.identity(bundle) / "bin/node"
            node.parent.mkdir(parents=True)
            node.write_text(f"#!{shell}\necho v24")
            node.chmod(0o755)
            node.with_name("large").write_bytes(os.urandom(5 << 20))
        async with self.started(env={"XDG_CACHE_HOME": str(tmp_path)}) as service:
            handle = await service.create(bundle=sound, spec=pb.SandboxSpec(user="1234"))
            script = f"cd {handle.bundle_folder}/bin; ./node; wc -c <large; touch new"
            result = await Sandbox(handle).exec(script)
            assert (result.stdout, result.ok) == (f"v24\n{5 << 20}\n", False)
            with refused("INVALID_ARGUMENT", "unsound cannot run in this image"):
                await service.create(bundle=unsound)

    async def test_a_key_that_is_refused_gives_the_fix(self, service, cloud):
        cloud.refusals["log_in"] = ["key"]
        with refused("FAILED_PRECONDITION", f"set {self.runtime.upper()}_"):
            await service.create(runtime=self.plugin(region="elsewhere"))


@needs_modal
class TestModal(HostedTests):
    runtime = "modal"

    async def test_the_order(self, service, cloud):
        from modal_proto import api_pb2

        request = api_pb2.SandboxCreateV2Request.FromString(await self.ordered(service, cloud))
        asked, sizes = request.definition, request.definition.resources
        assert asked.network_access.network_access_type == api_pb2.NetworkAccess.BLOCKED
        assert not (asked.open_ports.ports or asked.secret_ids or asked.include_oidc_identity_token)
        assert (asked.timeout_secs, asked.idle_timeout_secs) == (1801, 120)
        assert (sizes.milli_cpu, sizes.milli_cpu_max) == (2000, 2000)
        assert (sizes.memory_mb, sizes.memory_mb_max) == (512, 512)
        assert (sizes.gpu_config.gpu_type, sizes.gpu_config.count) == ("H100", 2)
        assert (asked.image_id, asked.scheduler_placement.regions) == ("app:1", ["us"])
        tags = {tag.tag_name: tag.tag_value for tag in request.tags}
        assert (request.app_id, tags) == ("rollmesh", {"rollmesh.owner": "run-1-7"})

    async def test_a_registrys_secret_must_exist(self, service):
        await describe(service, id="modal", settings_json='{"registry_secret": "registry"}')
        with refused("INVALID_ARGUMENT", "no Secret 'absent'"):
            await service.create(runtime=self.plugin(registry_secret="absent"))

    @pytest.mark.slow
    async def test_killing_the_main_command_is_the_policys_doing(self, service, cloud):
        sandbox, machine = await self.made(service, cloud)
        machine.end("killed")
        with pytest.raises(SandboxDied, match="main command"):
            await sandbox.exec("true")


@needs_prime
class TestPrime(HostedTests):
    runtime = "prime"

    async def test_the_order(self, service, cloud):
        asked = (await self.ordered(service, cloud)).model_dump(exclude_none=True)
        assert asked.pop("name").startswith("rollmesh-")
        assert asked == {
            "docker_image": "app:1",
            "region": "us",
            "network_allowlist": [],
            "cpu_cores": 2,
            "memory_gb": 0.5,
            "disk_size_gb": 5,
            "gpu_count": 2,
            "gpu_type": "H100",
            "timeout_minutes": 31,
            "idle_timeout_minutes": 2,
            "labels": ["rollmesh", "rollmesh.owner=run-1-7"],
        }

    async def test_a_network_that_was_left_open_is_not_used(self, service, cloud, monkeypatch):
        before = cloud.running
        monkeypatch.setattr(cloud, "ignores_empty_lists", True)
        with refused("FAILED_PRECONDITION", "did not close the sandbox's network"):
            await service.create()
        await until(lambda: set(cloud.running) <= set(before), "the machine to be removed")
