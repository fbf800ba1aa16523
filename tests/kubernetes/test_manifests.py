"""Settings, and the Pod that they make."""

import json

import pytest

from rollmesh import v1 as pb
from rollmesh.core import plugins
from rollmesh.core.errors import InputError, NotReady
from rollmesh.runtime.kubernetes import Kubernetes, manifests
from rollmesh.runtime.kubernetes.manifests import Blueprint, Box
from rollmesh.runtime.kubernetes.pod import Image
from rollmesh.runtime.kubernetes.settings import Operator, from_environment
from rollmesh.testing.conformance.support import refused, started


def settings(**given):
    return plugins.parse_settings("runtime", Kubernetes, json.dumps(given))


def pod(spec=None, sidecars=(), **given):
    blueprint = Blueprint(Box("task:1", pb.SandboxSpec(**spec or {})), sidecars)
    operator = from_environment(Operator)
    return manifests.pod("name", "owner", "watch", blueprint, settings(**given), operator)


def test_a_pod_asks_for_all_that_it_may_use():
    main, _ = pod({"cpus": 1.5, "memory_mb": 512, "gpus": 2})["spec"]["containers"]
    amounts = {"cpu": "1500m", "memory": "512Mi", "nvidia.com/gpu": "2"}
    assert main["resources"] == {"requests": amounts, "limits": amounts}
    assert pod()["spec"]["containers"][0]["resources"] == {"requests": {}, "limits": {}}


def test_a_pod_has_no_token_and_an_end(monkeypatch):
    monkeypatch.setenv("ROLLMESH_KUBERNETES_LIFETIME_SECONDS", "600")
    spec = pod()["spec"]
    assert spec["automountServiceAccountToken"] is False
    assert (spec["activeDeadlineSeconds"], spec["restartPolicy"]) == (600, "Never")


def test_a_tasks_variables_stay_out_of_the_api_server():
    assert "dummy-secret" not in json.dumps(pod({"env": {"KEY": "dummy-secret"}}))


def test_only_a_guest_overrides_its_images_user():
    containers = pod(sidecars=(Box("db:2", pb.SandboxSpec()),))["spec"]["containers"]
    found = [(each["image"], each["securityContext"].get("runAsUser")) for each in containers]
    assert found == [("task:1", 0), ("task:1", None), ("db:2", 0), ("db:2", None)]


def test_the_policy_that_selects_a_sandbox_allows_nothing():
    labels = pod()["metadata"]["labels"].items()
    specs = [policy["spec"] for policy in manifests.network_policies()]
    (spec,) = [spec for spec in specs if spec.pop("podSelector")["matchLabels"].items() <= labels]
    assert spec == {"policyTypes": ["Ingress", "Egress"]}


def test_the_operator_gives_defaults_that_a_run_may_change(monkeypatch):
    monkeypatch.setenv("ROLLMESH_KUBERNETES_RUNTIME_CLASS", "gvisor")
    monkeypatch.setenv("ROLLMESH_KUBERNETES_NODE_SELECTOR", '{"pool": "a"}\n')
    monkeypatch.setenv("ROLLMESH_KUBERNETES_IMAGE_PULL_SECRETS", '["registry"]')
    spec = pod(node_selector='{"pool": "b"}', tolerations=[{"key": "k", "value": "v"}])["spec"]
    assert (spec["runtimeClassName"], spec["nodeSelector"]) == ("gvisor", {"pool": "b"})
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert [(each["key"], each["value"]) for each in spec["tolerations"]] == [("k", "v")]
    assert pod()["spec"]["nodeSelector"] == {"pool": "a"}


@pytest.mark.parametrize("name", Operator.model_fields)
def test_no_run_sets_what_is_the_operators(name):
    with pytest.raises(InputError, match=f"Unknown setting 'runtime.{name}'"):
        settings(**{name: "true"})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("RUNTIMECLASS", "gvisor", "Did you mean 'ROLLMESH_KUBERNETES_RUNTIME_CLASS'"),
        ("NODE_SELECTOR", "pool=a", "Correct ROLLMESH_KUBERNETES_NODE_SELECTOR .* JSON"),
        ("WAIVE_NETWORK_POLICY", "perhaps", "Correct ROLLMESH_KUBERNETES_WAIVE_NETWORK_POLICY"),
        ("NAMESPACE", "../other", "Correct ROLLMESH_KUBERNETES_NAMESPACE"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(f"ROLLMESH_KUBERNETES_{name}", value)
    with pytest.raises(NotReady, match=message):
        pod()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"build_digest": "0" * 64}, "`dockerfile`"),
        ({"sidecars": [pb.Sidecar(build=pb.Build(digest="0" * 64))]}, "`dockerfile`"),
        ({"spec": pb.SandboxSpec(processes=50)}, "sandbox.processes=0"),
    ],
)
async def test_what_no_pod_can_give_is_refused_by_name(fields, message):
    with pytest.raises(InputError, match=message):
        await settings().create(pb.CreateSandboxRequest(**fields))


def test_an_images_variables_are_told_from_the_clusters():
    described = b"12:34\0/\0A=b=c\0HOSTNAME=sandbox\0KUBERNETES_PORT=h\0KUBERNETES_VERSION=1"
    assert Image.parse(described) == ("12:34", "", {"A": "b=c", "KUBERNETES_VERSION": "1"})


async def test_the_operators_default_runtime_serves_a_run_that_names_none():
    async with started(pb.Plugin(), env={"ROLLMESH_DEFAULT_RUNTIME": "subprocess"}) as service:
        described = await service.stub.DescribeRuntime(pb.DescribeRuntimeRequest())
        assert described.runtime.id == "subprocess"
        with refused("INVALID_ARGUMENT", "The subprocess runtime has no images"):
            await service.create(image="busybox")
