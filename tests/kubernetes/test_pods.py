"""What only a real cluster can show."""

import asyncio
import base64
import json
import os
import signal
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from rollmesh import v1 as pb
from rollmesh.core.background import Background
from rollmesh.core.errors import Failed, InputError, SandboxDied
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.runtime import bundles
from rollmesh.runtime.connections import SocketConnection, splice
from rollmesh.runtime.kubernetes import manifests
from rollmesh.testing.conformance.support import ROLLMESH, Sleeper, refused, started, until
from tests.kubernetes.lab import (
    BUSYBOX,
    WAIVER,
    Namespace,
    kubernetes,
    needs_cluster,
    processes_of,
)

pytestmark = [pytest.mark.slow, needs_cluster]
OPEN = pb.SandboxSpec(network=["open"])
# Built from BUSYBOX with: USER nobody, WORKDIR /tmp, ENV A=1 PYTHONHOME=/no, ENTRYPOINT ["false"]
DERIVED = os.environ.get("ROLLMESH_TEST_DERIVED")


@pytest.fixture(scope="module")
async def service(namespace):
    async with started(kubernetes(), env=namespace.env | WAIVER) as service:
        yield service


async def sleeper_in(sandbox):
    running = asyncio.create_task(sandbox.exec(str(sleeper := Sleeper())))
    await sleeper.reaches(1)
    return running


def with_settings(namespace, /, **settings):
    variables = {f"ROLLMESH_KUBERNETES_{name.upper()}": str(v) for name, v in settings.items()}
    return started(kubernetes(), env=namespace.env | WAIVER | variables)


async def test_a_cluster_that_enforces_no_policy_runs_only_open_tasks(namespace, owner):
    async with started(kubernetes(), env=namespace.env) as service:
        sandbox = Sandbox(await service.create(spec=OPEN))
        assert not namespace.pods("probe")
        for spec in (
            {},
            {"network": ["pypi.org"], "setup_network": ["open"]},
            {"network": ["open"], "setup_network": ["none"]},
        ):
            with refused("INVALID_ARGUMENT", "does not enforce NetworkPolicy"):
                await service.create(spec=pb.SandboxSpec(**spec), owner=owner)
        with pytest.raises(InputError, match="WAIVE_NETWORK_POLICY=true"):
            await sandbox.update(network="none")
        assert not namespace.pods("probe") + namespace.pods(owner)


async def test_the_pod_has_what_was_asked_for_and_nothing_of_the_clusters(
    namespace, service, owner
):
    runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
    namespace.create(runtime_class | {"metadata": {"name": namespace.name}})
    runtime = kubernetes(
        runtime_class=namespace.name,
        node_selector={"kubernetes.io/os": "linux"},
        tolerations=[{"key": "sandboxes", "operator": "Exists"}],
    )
    try:
        spec = pb.SandboxSpec(cpus=0.25, memory_mb=100)
        handle = await service.create(runtime=runtime, spec=spec, owner=owner)
    finally:
        namespace.kubectl("delete", "runtimeclass", namespace.name)
    (pod,) = namespace.pods(owner)
    assert pod["spec"]["runtimeClassName"] == namespace.name
    limits = (
        "cd /sys/fs/cgroup; cat memory.max cpu.max memory/memory.limit_in_bytes cpu*/*cfs_quota_us"
    )
    assert {str(100 << 20), "25000"} <= set((await Sandbox(handle).exec(limits)).stdout.split())
    assert not (await Sandbox(handle).exec("ls /var/run/secrets")).ok
    assert "KUBERNETES" not in (await Sandbox(handle).exec(["env"])).stdout
    assert namespace.kubectl("logs", pod["metadata"]["name"], "--all-containers") == ""
    await service.destroy(handle)
    assert not namespace.pods(owner)


@pytest.mark.skipif(not DERIVED, reason="ROLLMESH_TEST_DERIVED names no image")
async def test_the_images_settings_hold_but_its_program_is_unknown(service):
    sandbox = Sandbox(handle := await service.create(image=DERIVED))
    result = await sandbox.exec("id -un; pwd; echo $A $PYTHONHOME $HOME")
    assert result.stdout == "nobody\n/tmp\n1 /no /\n"
    assert (await sandbox.exec("id -u; echo $HOME", user="root")).stdout == "0\n/root\n"
    with pytest.raises(InputError, match="cannot read an image's command"):
        await sandbox.spawn()
    await service.destroy(handle)


@pytest.mark.parametrize(
    ("fields", "code", "message"),
    [
        ({"image": "registry.invalid/absent"}, "FAILED_PRECONDITION", "lookup registry.invalid"),
        ({"image": "Not/A/Name"}, "INVALID_ARGUMENT", "'Not/A/Name' cannot name an image"),
        ({"spec": pb.SandboxSpec(user="stranger")}, "INVALID_ARGUMENT", "no user 'stranger'"),
        ({"spec": pb.SandboxSpec(processes=50)}, "INVALID_ARGUMENT", "sandbox.processes"),
        ({"build_digest": "0" * 64}, "INVALID_ARGUMENT", "`dockerfile`"),
        ({"runtime": kubernetes(runtime_class="absent")}, "FAILED_PRECONDITION", '"absent"'),
        ({"runtime": kubernetes(node_selector={"a b": "c"})}, "INVALID_ARGUMENT", "nodeSelector"),
    ],
)
async def test_what_cannot_be_had_is_named_and_leaves_nothing(
    namespace, service, owner, fields, code, message
):
    with refused(code, message):
        await service.create(owner=owner, **fields)
    assert not namespace.pods(owner)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"python_image": BUSYBOX}, "PYTHON_IMAGE must have"),
        ({"namespace": "default"}, "Give the runtime the Role"),
        ({"context": "absent"}, "Found no cluster"),
    ],
)
async def test_an_operators_mistake_is_named(namespace, settings, message):
    async with with_settings(namespace, **settings) as service:
        with refused("FAILED_PRECONDITION", message):
            await service.create()


async def test_with_no_node_to_take_it_the_caller_is_told_to_wait(namespace, owner):
    async with with_settings(namespace, schedule_seconds=5) as service:
        with refused("RESOURCE_EXHAUSTED", "Insufficient cpu"):
            await service.create(spec=pb.SandboxSpec(cpus=9999), owner=owner)
        assert not namespace.pods(owner)


async def test_so_it_is_when_the_quota_is_used_up(tmp_path):
    with Namespace(tmp_path) as namespace:
        namespace.kubectl("create", "quota", "none", "--hard=pods=0")
        await until(lambda: "0/0" in namespace.kubectl("get", "quota"), "the quota to be counted")
        async with with_settings(namespace) as service:
            for _ in range(2):
                with refused("RESOURCE_EXHAUSTED", "exceeded quota"):
                    await service.create()


async def test_a_cancelled_call_leaves_nothing(namespace, service, owner):
    creating = asyncio.create_task(service.create(spec=pb.SandboxSpec(cpus=9999), owner=owner))
    await namespace.until_pods(owner, 1)
    creating.cancel()
    await namespace.until_pods(owner, 0)


@pytest.mark.parametrize("how", ["evicted", "deleted", "forced", "link killed"])
async def test_a_pod_ended_from_outside_is_lost(namespace, service, owner, how):
    handle = await service.create(owner=owner, spec=pb.SandboxSpec(memory_mb=64))
    running = await sleeper_in(Sandbox(handle))
    (pod,) = namespace.pods(owner)
    if how == "evicted":
        namespace.evict(pod)
    elif how == "link killed":
        processes = map(psutil.Process, processes_of(pod["metadata"]["uid"]))
        next(each for each in processes if "idle" in each.cmdline()).kill()
    else:
        flags = ["--force", "--grace-period=0"] * (how == "forced")
        namespace.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false", *flags)
    with pytest.raises(Failed, match="EvictionByEvictionAPI" if how == "evicted" else "Pod") as e:
        await running
    assert e.value.kind == pb.FAILURE_KIND_LOST
    await service.destroy(handle)


async def test_a_sidecar_ended_from_outside_loses_the_sandbox(namespace, service, owner):
    handle = await service.create(owner=owner, sidecars=[pb.Sidecar(name="my_db")])
    assert "127.0.0.1" in (await Sandbox(handle).exec("grep my_db /etc/hosts")).stdout
    running = await sleeper_in(Sandbox(handle))
    processes = map(psutil.Process, processes_of(namespace.pods(owner)[0]["metadata"]["uid"]))
    next(each for each in processes if each.cmdline()[-2:] == ["serve", "sidecar-0"]).kill()
    with pytest.raises(Failed, match="stopped from outside"):
        await running
    await service.destroy(handle)


async def test_it_recovers_when_the_api_server_has_been_away(namespace, tmp_path, owner):
    server, carrying = urlsplit(namespace.server["server"]), Background()

    async def carry(*streams):
        with closing(streams[1]):
            outside = await asyncio.open_connection(server.hostname, server.port)
            with closing(outside[1]):
                await splice(SocketConnection(*streams), SocketConnection(*outside))

    def accept(*streams):
        carrying.spawn(carry(*streams))

    relay = await asyncio.start_server(accept, "127.0.0.1")
    port = relay.sockets[0].getsockname()[1]
    config = json.loads(Path(namespace.env["KUBECONFIG"]).read_text())
    relayed = {"server": f"https://127.0.0.1:{port}", "tls-server-name": server.hostname}
    config["clusters"][0]["cluster"] |= relayed
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    env = namespace.env | WAIVER | {"KUBECONFIG": str(path)}
    async with started(kubernetes(), env=env) as service:
        running = await sleeper_in(Sandbox(await service.create(owner=owner)))
        relay.close()
        await carrying.close()
        with refused("UNAVAILABLE", "does not answer"):
            await service.create()
        with refused("FAILED_PRECONDITION", "does not answer"):
            await service.stub.DescribeRuntime(
                pb.DescribeRuntimeRequest(runtime=kubernetes(warm=1))
            )
        relay = await asyncio.start_server(accept, "127.0.0.1", port)
        with pytest.raises(Failed, match="was cut"):
            await running
        assert (await (await service.sandbox()).exec("true")).ok
    relay.close()
    await carrying.close()
    assert not namespace.pods(owner)


async def test_the_deadline_ends_a_pod_whose_runtime_stands_still(namespace, owner):
    async with with_settings(namespace, lifetime_seconds=30) as service:
        sandbox = Sandbox(await service.create(owner=owner))
        service.popen.send_signal(signal.SIGSTOP)
        try:
            await namespace.until_pods(owner, 0, lambda pod: pod["status"]["phase"] == "Running")
        finally:
            service.popen.send_signal(signal.SIGCONT)
        with pytest.raises(Failed, match="DeadlineExceeded"):
            await sandbox.exec("true")


async def test_using_up_its_own_memory_is_the_policys_doing(service):
    sandbox = Sandbox(handle := await service.create(spec=pb.SandboxSpec(memory_mb=40)))
    with pytest.raises(SandboxDied, match="memory"):
        for number in range(50):  # memory that no process holds, so no kill frees it
            await sandbox.exec(f"cat /dev/zero >/dev/shm/{number}", timeout=3)
            await sandbox.exec("cat", stdin=bytes(4 << 20), timeout=3)
    await service.destroy(handle)


async def test_nothing_outlives_a_killed_runtime(tmp_path):
    with Namespace(tmp_path) as namespace:
        async with with_settings(namespace) as doomed:
            await doomed.create(owner="running", sidecars=[pb.Sidecar(name="db")])
            huge = pb.SandboxSpec(cpus=9999)
            waiting = asyncio.gather(
                *(
                    doomed.create(owner=owner, spec=huge)
                    for owner in ("waiting-old", "waiting-new")
                ),
                return_exceptions=True,
            )
            await namespace.until_pods("waiting", 2)
            doomed.popen.kill()
            await waiting
        await namespace.until_pods("running", 1, lambda pod: pod["status"]["phase"] == "Succeeded")
        old = namespace.pods("waiting-old")[0]["metadata"]["name"]
        label = f"{manifests.START_BY}={int(time.time()) - 100}"
        namespace.kubectl("label", "--overwrite", "pod", old, label)
        async with with_settings(namespace) as successor:
            await successor.create(owner="alive")
            left = await namespace.until_pods("", 2)
        owners = {pod["metadata"]["annotations"][manifests.OWNER] for pod in left}
        assert owners == {"waiting-new", "alive"}


async def test_a_warm_pod_is_used_once(namespace, owner):
    def is_running(pod):
        return pod["status"]["phase"] == "Running"

    async with with_settings(namespace, warm=1) as service:
        first = await service.create()
        await Sandbox(first).write("used", "")
        await service.destroy(first)
        (warm,) = await namespace.until_pods("warm", 1, is_running)
        await asyncio.sleep(3)  # it runs a little before its guest answers
        second = await service.create(owner=owner)
        (taken,) = await namespace.until_pods(owner, 1)
        assert taken["metadata"]["name"] == warm["metadata"]["name"]
        assert (await Sandbox(second).exec("ls")).stdout == ""
        await namespace.until_pods("warm", 1)
    assert not namespace.pods("warm") + namespace.pods(owner)


@pytest.mark.skipif(os.geteuid() != 0, reason="showing it a service account's files needs root")
async def test_in_a_pod_it_uses_the_service_account(namespace, tmp_path):
    (account := tmp_path / "secrets/kubernetes.io/serviceaccount").mkdir(parents=True)
    (account / "token").write_text(namespace.token)
    (account / "namespace").write_text(namespace.name)
    (account / "ca.crt").write_bytes(
        base64.b64decode(namespace.server["certificate-authority-data"])
    )
    server = urlsplit(namespace.server["server"])
    env = {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": str(server.port)}
    script = 'mount --bind "$0" /var/run && exec "$@"'
    program = ["unshare", "--mount", "sh", "-c", script, str(tmp_path), *ROLLMESH]
    env |= namespace.env | WAIVER | {"KUBECONFIG": ""}
    async with started(kubernetes(), program=program, env=env) as service:
        assert (await (await service.sandbox()).exec("echo hi")).stdout == "hi\n"


async def test_a_bundle_is_streamed_or_comes_from_a_claim(namespace, tmp_path):
    bundle = pb.Bundle(name="tool", conda=["tool"])
    (folder := tmp_path / "rollmesh/bundles" / bundles.identity(bundle) / "bin").mkdir(parents=True)
    (folder / "tool").write_text("#!/bin/sh\necho ran")
    (folder / "tool").chmod(0o755)
    (folder / "link").symlink_to("tool")
    volume = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    size, metadata = {"storage": "1Gi"}, {"apiVersion": "v1", "metadata": {"name": namespace.name}}
    source = {"capacity": size, "hostPath": {"path": str(folder.parents[1])}}
    claim = {"resources": {"requests": size}, "volumeName": namespace.name}
    namespace.create(metadata | {"kind": "PersistentVolume", "spec": volume | source})
    namespace.create(metadata | {"kind": "PersistentVolumeClaim", "spec": volume | claim})
    try:
        for name in ("", namespace.name):
            env = {"XDG_CACHE_HOME": str(tmp_path), "ROLLMESH_KUBERNETES_BUNDLE_CLAIM": name}
            async with started(kubernetes(), env=namespace.env | WAIVER | env) as service:
                handle = await service.create(bundle=bundle, spec=pb.SandboxSpec(user="nobody"))
                sandbox, top = Sandbox(handle), handle.bundle_folder
                assert (await sandbox.exec([f"{top}/bin/link"])).stdout == "ran\n"
                assert not (await sandbox.exec(["touch", f"{top}/new"])).ok
                assert (await sandbox.exec(["touch", f"{top}/new"], user="0")).ok == (not name)
    finally:
        namespace.kubectl("delete", "persistentvolume", namespace.name, "--wait=false")
