import hashlib
import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from benchmarks import network
from rollmesh import v1 as pb
from rollmesh.core import packages
from rollmesh.taskset.pinning import pin
from tests.packages.support import publish
from tests.support import cluster as clusters
from tests.verifiers.support import CACHE, OFFLINE, PACKAGES, THE_THREE


@pytest.fixture(scope="session")
def package():
    """Pinned and installed, so that nothing after it needs a registry."""
    pytest.importorskip("uv")
    if subprocess.run([sys.executable, network.__file__], capture_output=True).returncode:
        pytest.skip("verifiers is run only with no route out, which needs a network namespace")
    # Named for its content, so that test processes and later runs share one environment.
    files = sorted(file for kind in ("*.py", "*.toml") for file in PACKAGES.rglob(kind))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    if not (index := CACHE / f"index-{digest}").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as draft:
            for name in (*THE_THREE, "letters", "oddities"):
                publish(PACKAGES / name, Path(draft, "index"))
            with suppress(OSError):  # another process was quicker
                Path(draft, "index").rename(index)
    settings = json.dumps({"package": {"index": index.as_uri()}})
    return packages.package_of(pin(pb.Plugin(id="verifiers:oddities", settings_json=settings)))


class OfflineCluster(clusters.Cluster):
    """Only the coordinator, which runs no package's code, can reach anything but a Unix socket."""

    def start(self, *names):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(clusters, "ROLLMESH", [*OFFLINE, *clusters.ROLLMESH])
            super().start(*(name for name in names if name != "coordinator"))
        super().start(*(name for name in names if name == "coordinator"))


@pytest.fixture(scope="session")
def offline_cluster(private_token, package):
    with OfflineCluster(env={"UV_OFFLINE": "1"}) as cluster:
        yield cluster


@pytest.fixture
def new_run(offline_cluster, package, model):
    runs = []

    def new_run(module, env=None, *, taskset=None, **settings):
        table = package.model_dump() | {"taskset": module}
        taskset = {"id": "verifiers", "package": table, "env": env} | (taskset or {})
        server = {"name": "fake", "endpoints": [model.url]} | settings.pop("model", {})
        runs.append(offline_cluster.client.create_run(taskset=taskset, model=server, **settings))
        return runs[-1]

    yield new_run
    for run in runs:
        run.cancel_all()
