"""The objects that the runtime makes.

A Pod has an init container that makes the guest's kit. Then the sandbox and each sidecar have two
containers of their image: one whose process 1 is the guest, and its link (see guest/handover.py).
"""

import functools
import hashlib
import time
from dataclasses import dataclass
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.guest import kit
from rollmesh.runtime import bundles
from rollmesh.runtime.isolated import HOSTNAME
from rollmesh.runtime.kubernetes.api import Json
from rollmesh.runtime.kubernetes.settings import Operator, Settings

ROLE = "rollmesh/role"
SANDBOX, PROBE = "sandbox", "probe"
RUNTIME = "rollmesh/runtime"
"""Names the watch that follows the Pod."""
START_BY = "rollmesh/start-by"
OWNER = "rollmesh/owner"
START_SECONDS = 900
"""From being scheduled to running, which is mostly the pulling of images."""
PROBE_PORT = 7400

_SOURCE = "/source/guest"
_KIT = {"name": "kit", "mountPath": kit.MOUNT, "readOnly": True}
_KIT_RESOURCES = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}
_LINK_RESOURCES = {"requests": {"cpu": "10m", "memory": "24Mi"}, "limits": {"memory": "128Mi"}}
_CONFINED = {"capabilities": {"drop": ["MKNOD", "NET_RAW"]}}
_NOT_TO_BE_MOVED = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


@dataclass(frozen=True)
class Box:
    """The sandbox or a sidecar."""

    image: str
    spec: pb.SandboxSpec

    @property
    def key(self) -> tuple[object, ...]:
        spec = self.spec
        places = (spec.workdir, spec.fallback_workdir, tuple(spec.hostnames))
        return (self.image, spec.user, spec.cpus, spec.memory_mb, spec.gpus, *places)


@dataclass(frozen=True)
class Blueprint:
    sandbox: Box
    sidecars: tuple[Box, ...] = ()
    bundle: pb.Bundle | None = None
    role: str = SANDBOX

    @property
    def boxes(self) -> dict[str, Box]:
        """By their containers' names."""
        return {"main": self.sandbox} | {f"sidecar-{n}": box for n, box in enumerate(self.sidecars)}

    @property
    def key(self) -> tuple[object, ...]:
        boxes = (box.key for box in self.boxes.values())
        return (self.role, self.bundle and bundles.identity(self.bundle), *boxes)


def link_of(container: str) -> str:
    return f"{container}-link"


def pod(
    name: str, owner: str, watch: str, blueprint: Blueprint, settings: Settings, operator: Operator
) -> Json:
    containers = [each for item in blueprint.boxes.items() for each in _containers(*item)]
    volumes: list[Json] = [
        {"name": "kit", "emptyDir": {}},
        {"name": "source", "configMap": {"name": guest_source()["metadata"]["name"]}},
    ]
    if (bundle := blueprint.bundle) and operator.bundle_claim:
        claim = {"claimName": operator.bundle_claim, "readOnly": True}
        volumes.append({"name": "bundles", "persistentVolumeClaim": claim})
        mount = {"mountPath": bundles.mount_point(bundle), "subPath": bundles.identity(bundle)}
        containers[0]["volumeMounts"].append({"name": "bundles", "readOnly": True, **mount})
    make_kit = _container(
        "kit",
        operator.python_image,
        ["python3", "-I", "-S", "-B", f"{_SOURCE}/kit.py", kit.MOUNT],
        resources=_KIT_RESOURCES,
        volumeMounts=[_KIT | {"readOnly": False}, {"name": "source", "mountPath": _SOURCE}],
    )
    start_by = int(time.time() + operator.schedule_seconds + START_SECONDS)
    return {
        "metadata": {
            "name": name,
            "labels": {ROLE: blueprint.role, RUNTIME: watch, START_BY: str(start_by)},
            "annotations": {OWNER: owner, **_NOT_TO_BE_MOVED},
        },
        "spec": {
            "initContainers": [make_kit],
            "containers": containers,
            "volumes": volumes,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": operator.lifetime_seconds,
            # With 0, the scheduler would give its room away before the node had freed it.
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "hostname": HOSTNAME,
            # A look-up fails at once, where one that a policy dropped would take many seconds.
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "runtimeClassName": settings.runtime_class or None,
            "nodeSelector": settings.node_selector,
            "tolerations": [each.model_dump() for each in settings.tolerations],
            "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        },
    }


@functools.cache
def guest_source() -> Json:
    """A ConfigMap. So the guest is always this runtime's own, whatever the kit's image holds."""
    files = {path.name: path.read_text() for path in sorted(Path(kit.__file__).parent.glob("*.py"))}
    version = hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    metadata = {"name": f"rollmesh-guest-{version}", "labels": {ROLE: "guest"}}
    return {"metadata": metadata, "immutable": True, "data": files}


def network_policies() -> list[Json]:
    """A sandbox gets no network. The probe's other Pods get theirs, even under a default deny."""

    def policy(role: str, **rules: list[Json]) -> Json:
        spec = {"podSelector": {"matchLabels": {ROLE: role}}, "policyTypes": ["Ingress", "Egress"]}
        return {"metadata": {"name": f"rollmesh-{role}"}, "spec": spec | rules}

    ours = [{"podSelector": {"matchExpressions": [{"key": ROLE, "operator": "Exists"}]}}]
    ports = [{"port": PROBE_PORT}]
    ingress, egress = [{"from": ours, "ports": ports}], [{"to": ours, "ports": ports}]
    return [policy(SANDBOX), policy(PROBE, ingress=ingress, egress=egress)]


def _containers(name: str, box: Box) -> list[Json]:
    spec = box.spec
    amounts = {
        "cpu": spec.cpus and f"{round(spec.cpus * 1000)}m",
        "memory": spec.memory_mb and f"{spec.memory_mb}Mi",
        "nvidia.com/gpu": spec.gpus and str(spec.gpus),
    }
    # It asks for all that it may use, so that only its own limit is ever the reason for a kill.
    limits = {resource: amount for resource, amount in amounts.items() if amount}
    guest = _container(
        name,
        box.image,
        [*kit.HANDOVER, "serve", name],
        resources={"requests": limits, "limits": limits},
        securityContext=_CONFINED | {"runAsUser": 0, "runAsGroup": 0},
        # The image's would not suit the guest.
        env=[{"name": "LD_PRELOAD", "value": ""}, {"name": "LC_ALL", "value": "C"}],
    )
    idle = [*kit.HANDOVER, "idle"]
    return [guest, _container(link_of(name), box.image, idle, resources=_LINK_RESOURCES)]


def _container(name: str, image: str, command: list[str], **fields: object) -> Json:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "volumeMounts": [_KIT],
        "securityContext": _CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **fields,
    }
