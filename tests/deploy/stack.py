"""deploy/, set up as its page says, in namespaces of its own on a real cluster."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client.parser import text_string_to_metric_families

from rollmesh.rpc.connect import Address, open_blocking_channel
from rollmesh_client import Client
from tests.support.sandboxes import BUSYBOX

DEPLOY = Path(__file__).parents[2] / "deploy"
KUBECONFIG = os.environ.get("ROLLMESH_TEST_KUBECONFIG")
IMAGE = os.environ.get("ROLLMESH_TEST_IMAGE")
POSTGRES = os.environ.get("ROLLMESH_TEST_POSTGRES", "postgres:15")
SERVICES = ("coordinator", "runtime", "harness", "taskset", "scoring")
KEY = "not-a-real-key"
PATIENCE_SECONDS = 600
_NAME = "app.kubernetes.io/name"
# Two of everything must fit on one small node, which may have no storage class.
_SMALL = """
- {op: replace, path: /spec/template/spec/containers/0/resources, value: {requests: {cpu: 50m}}}
"""
_NO_CLAIM = """
- {op: remove, path: /spec/volumeClaimTemplates}
- {op: add, path: /spec/template/spec/volumes/-, value: {name: data, emptyDir: {}}}
"""


def why_not():
    if not (KUBECONFIG and IMAGE):
        return "name a cluster and its image in ROLLMESH_TEST_KUBECONFIG and ROLLMESH_TEST_IMAGE"
    return "" if shutil.which("kubectl") else "kubectl is not installed"


def until(condition):
    """As `eventually`, for conditions that cost a call to the cluster."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(1)
    return result


@dataclass(frozen=True)
class Pod:
    name: str
    service: str
    ip: str

    def metrics(self):
        """By name and labels' values, such as "episodes_total scored"."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.ip}:9400/metrics", timeout=60) as page:
            families = text_string_to_metric_families(page.read().decode())
        return {
            " ".join([each.name.removeprefix("rollmesh_"), *each.labels.values()]): each.value
            for family in families
            for each in family.samples
        }

    def work(self):
        """The episodes, sandboxes or jobs that it holds."""
        names = {"coordinator": "episodes_running", "runtime": "in_use sandboxes"}
        return int(self.metrics()[names.get(self.service, "in_use jobs")])

    def passes(self, check):
        with open_blocking_channel(Address(f"{self.ip}:7400")) as channel:
            response = HealthStub(channel).Check(HealthCheckRequest(service=check), timeout=60)
        return response.status == HealthCheckResponse.SERVING


class Stack:
    def __init__(self, folder):
        self.namespace = f"rollmesh-test-{secrets.token_hex(4)}"
        self.sandboxes = f"{self.namespace}-sandboxes"
        self.folder, self._logs = folder / "deploy", folder / "logs"
        self._followers = {}
        self._logs.mkdir()
        shutil.copytree(DEPLOY, self.folder, ignore=shutil.ignore_patterns("token", "*.env"))
        for file in self.folder.rglob("*.yaml"):
            renamed = f"namespace: {self.namespace}"
            file.write_text(file.read_text().replace("namespace: rollmesh", renamed))
        subprocess.run([self.folder / "make-secrets"], check=True)
        self.token = (self.folder / "secrets/token").read_text()
        with (self.folder / "secrets/keys.env").open("a") as keys:
            print(f"OPENAI_API_KEY={KEY}", file=keys)
        self.settings = yaml.safe_load((self.folder / "kustomization.yaml").read_text())
        self.settings["images"] = [_image("rollmesh", IMAGE), _image("postgres", POSTGRES)]
        self.settings["configMapGenerator"][1]["literals"] += [
            f"ROLLMESH_KUBERNETES_IMAGE={BUSYBOX}",
            f"ROLLMESH_KUBERNETES_PYTHON_IMAGE={IMAGE}",
            "ROLLMESH_KUBERNETES_WAIVE_NETWORK_POLICY=true",
        ]
        self.settings["patches"] = [
            {"target": {"kind": "Deployment|StatefulSet"}, "patch": _SMALL},
            {"target": {"kind": "StatefulSet"}, "patch": _NO_CLAIM},
        ]

    def kubectl(self, *arguments, check=True):
        argv = [*self._kubectl, *map(str, arguments)]
        timeout = PATIENCE_SECONDS + 60
        done = subprocess.run(argv, capture_output=True, text=True, timeout=timeout)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def submit(self, settings, dry_run="none"):
        (self.folder / "kustomization.yaml").write_text(yaml.safe_dump(settings))
        flags = ["--namespace=", f"--dry-run={dry_run}", "--warnings-as-errors"]
        self.kubectl("apply", "-k", self.folder, *flags)

    def apply(self):
        """Returns once every Pod is of the new kind, though old ones may still be draining."""
        self.submit(self.settings)
        self.wait_for_rollouts()

    def wait_for_rollouts(self):
        def has_its_minimum(autoscaler):
            return (
                len(self.pods(autoscaler["metadata"]["name"])) >= autoscaler["spec"]["minReplicas"]
            )

        until(lambda: all(map(has_its_minimum, self.get("hpa"))))
        self.kubectl("rollout", "status", "deployment", f"--timeout={PATIENCE_SECONDS}s")
        for pod in self.pods("coordinator"):
            self._follow_log(pod)

    def add_taskset(self, file):
        shutil.copy(file, self.folder / "tasksets")
        self.settings["configMapGenerator"][0]["files"].append(f"tasksets/{file.name}")

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json").stdout)["items"]

    def pods(self, *services, leaving=False):
        found = self.get("pods", f"--selector={_NAME} in ({','.join(services or SERVICES)})")
        return [
            Pod(about["name"], about["labels"][_NAME], pod["status"].get("podIP", ""))
            for pod in found
            if ("deletionTimestamp" in (about := pod["metadata"])) == leaving
        ]

    def restarts(self):
        return {
            pod["metadata"]["name"]: container["restartCount"]
            for pod in self.get("pods")
            for container in pod["status"].get("containerStatuses", ())
        }

    def sandbox_pods(self):
        return self.get("pods", f"--namespace={self.sandboxes}")

    @property
    def address(self):
        (service,) = self.get("services", "--field-selector=metadata.name=coordinator")
        return f"{service['spec']['clusterIP']}:7400"

    @property
    def own_host(self):
        """The address at which Pods reach these tests."""
        with socket.create_connection((self.pods("coordinator")[0].ip, 7400), 30) as connection:
            return connection.getsockname()[0]

    @contextmanager
    def forwarded(self):
        """Gives a local address for the coordinators."""
        argv = [*self._kubectl, "port-forward", "service/coordinator", ":7400"]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.stdout.readline().split()[2]
            finally:
                process.kill()

    def client(self, pod=None):
        address = f"{pod.ip}:7400" if pod else self.address
        return Client(address, token=self.token, reconnect_seconds=120)

    def logs(self):
        """The JSON lines of each coordinator that there has been, by its Pod's name."""
        texts = {name: (self._logs / name).read_text() for name in self._followers}
        return {
            name: [json.loads(line) for line in text.split("\n")[:-1] if line.startswith("{")]
            for name, text in texts.items()
        }

    def describe(self):
        asked = [
            ["get", "pods"],
            ["get", "events", "--field-selector=type=Warning,involvedObject.kind=Pod"],
        ]
        asked.append(["logs", f"--selector={_NAME}", "--prefix", "--tail=8"])
        return "\n".join(self.kubectl(*each, check=False).stdout for each in asked)

    def remove(self):
        for follower in self._followers.values():
            follower.kill()
            follower.wait()
        self.kubectl("delete", "deployments,statefulsets", "--all", "--cascade=orphan")
        self.kubectl("delete", "replicasets", "--all", "--cascade=orphan")
        self.kubectl(
            "delete", "pods", "--all", "--grace-period=1"
        )  # after a failure, no drain ends
        self.kubectl("delete", "namespaces", self.namespace, self.sandboxes, "--ignore-not-found")

    @property
    def _kubectl(self):
        return ["kubectl", f"--kubeconfig={KUBECONFIG}", f"--namespace={self.namespace}"]

    def _follow_log(self, pod):
        if pod.name not in self._followers:
            with (self._logs / pod.name).open("w") as log:
                argv = [*self._kubectl, "logs", "--follow", pod.name]
                self._followers[pod.name] = subprocess.Popen(argv, stdout=log)


def _image(name, given):
    repository, _, tag = given.rpartition(":")
    return {"name": name, "newName": repository, "newTag": tag}
