"""A namespace of the tests' own, in the cluster that ROLLMESH_TEST_KUBECONFIG names, and no other.

The cluster's one node must be this machine, where the tests look for sandboxes' processes.
"""

import asyncio
import json
import os
import re
import secrets
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from rollmesh import v1 as pb
from rollmesh.runtime.kubernetes.manifests import OWNER
from rollmesh.testing.conformance.support import PATIENCE_SECONDS
from tests.support.cluster import eventually

KUBECONFIG = os.environ.get("ROLLMESH_TEST_KUBECONFIG")
BUSYBOX = os.environ.get("ROLLMESH_TEST_BUSYBOX", "busybox")
PYTHON = os.environ.get("ROLLMESH_TEST_PYTHON", "python:3.12")
WAIVER = {"ROLLMESH_KUBERNETES_WAIVE_NETWORK_POLICY": "true"}
PAGE = Path(__file__).parents[2] / "docs/reference/kubernetes.md"

needs_cluster = pytest.mark.skipif(
    not (KUBECONFIG and shutil.which("kubectl")),
    reason="it needs kubectl, and a cluster to spare in ROLLMESH_TEST_KUBECONFIG",
)


def kubernetes(**settings):
    return pb.Plugin(id="kubernetes", settings_json=json.dumps({"image": BUSYBOX, **settings}))


class Namespace:
    """The runtime has only the Role that the docs give, and its Pods must meet `baseline`."""

    def __init__(self, folder):
        self.name, self._folder = f"rollmesh-test-{secrets.token_hex(3)}", folder
        self.command = ["kubectl", f"--kubeconfig={KUBECONFIG}", f"--namespace={self.name}"]

    def __enter__(self):
        self.kubectl("create", "namespace", self.name)
        self.kubectl("label", "namespace", self.name, "pod-security.kubernetes.io/enforce=baseline")
        (role,) = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.S)
        self.create(yaml.safe_load(role))
        self.kubectl("create", "serviceaccount", "runtime")
        binding = ["--role=rollmesh-runtime", f"--serviceaccount={self.name}:runtime"]
        self.kubectl("create", "rolebinding", "runtime", *binding)
        eventually(lambda: "default" in self.kubectl("get", "serviceaccounts"))
        self.token = self.kubectl("create", "token", "runtime", "--duration=4h").strip()
        config = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "-ojson"))
        self.server = config["clusters"][0]["cluster"]
        config["users"][0]["user"] = {"token": self.token}
        config["contexts"][0]["context"]["namespace"] = self.name
        (path := self._folder / "kubeconfig").write_text(json.dumps(config))
        self.env = {"KUBECONFIG": str(path), "ROLLMESH_KUBERNETES_PYTHON_IMAGE": PYTHON}
        return self

    def __exit__(self, *exception):
        self.kubectl("delete", "namespace", self.name, "--wait=false")

    def kubectl(self, *arguments, stdin=None):
        return subprocess.check_output([*self.command, *arguments], input=stdin, text=True)

    def create(self, manifest):
        self.kubectl("create", "-f-", stdin=json.dumps(manifest))

    def pods(self, owner=""):
        """Those that are not being deleted, whose owner has `owner` in it."""
        return [
            pod
            for pod in json.loads(self.kubectl("get", "pods", "-ojson"))["items"]
            if owner in pod["metadata"]["annotations"][OWNER]
            and "deletionTimestamp" not in pod["metadata"]
        ]

    async def until_pods(self, owner, count, condition=lambda pod: True):
        async with asyncio.timeout(2 * PATIENCE_SECONDS):
            while True:
                pods = list(filter(condition, await asyncio.to_thread(self.pods, owner)))
                if len(pods) == count:
                    return pods
                await asyncio.sleep(0.5)

    def evict(self, pod):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{self.name}/pods/{name}/eviction"
        self.kubectl("create", "--raw", path, "-f-", stdin=json.dumps(eviction))

    @contextmanager
    def enforcing(self):
        """Stands in for a network plugin: a Pod that a policy allows nothing loses its routes."""
        form = '-ojsonpath={.metadata.uid} {.status.podIP} {.metadata.labels}{"\\n"}'
        argv = [*self.command, "get", "pods", "--watch", form]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as watch:
            thread = threading.Thread(target=self._enforce, args=[watch.stdout])
            thread.start()
            try:
                yield
            finally:
                watch.kill()
                thread.join()

    def _enforce(self, lines):
        seen, policies = set(), []
        for line in lines:
            uid, address, labels = line.split(" ", 2)
            policies = policies or json.loads(self.kubectl("get", "netpol", "-ojson"))["items"]
            if not address or uid in seen:
                continue
            seen.add(uid)
            selecting = [
                spec
                for spec in (policy["spec"] for policy in policies)
                if spec["podSelector"]["matchLabels"].items() <= json.loads(labels).items()
                and "Egress" in spec["policyTypes"]
            ]
            if selecting and not any("egress" in spec for spec in selecting):
                for pid in processes_of(uid)[:1]:
                    enter = ["nsenter", f"--target={pid}", "--net"]
                    subprocess.run([*enter, "ip", "route", "flush", "dev", "eth0"])


def processes_of(uid):
    """A Pod's, oldest first."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cgroup"):
        with suppress(OSError):
            if uid in path.read_text().replace("_", "-"):
                age = int(path.with_name("stat").read_text().rpartition(")")[2].split()[19])
                found.append((age, int(path.parent.name)))
    return [pid for _, pid in sorted(found)]
