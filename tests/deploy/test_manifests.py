"""What can be checked of deploy/ with no cluster."""

import asyncio
import shutil
import stat
import subprocess

import pytest
import typer
import yaml
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from rollmesh.cli.main import app
from rollmesh.rpc.connect import Address, open_blocking_channel
from tests.deploy.stack import DEPLOY, SERVICES
from tests.support.cluster import Cluster, eventually


def pod_in(file):
    deployment, *_ = yaml.safe_load_all((DEPLOY / "services" / file).read_text())
    return deployment["spec"]["template"]["spec"]


SHARED = pod_in("patches/deployment.yaml")
(CONTAINER,) = SHARED["containers"]


@pytest.mark.parametrize("service", SERVICES)
def test_a_services_flags_are_real_and_agree_with_its_pod(service):
    (own,) = pod_in(f"{service}.yaml")["containers"]
    _, command, *arguments = CONTAINER["command"] + own["args"]
    given = typer.main.get_command(app).commands[command].make_context(command, arguments).params
    ports = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}

    assert list(given["services"]) == [service]
    assert given["listen"] == f"0.0.0.0:{ports['grpc']}"
    assert given["metrics"] == f"0.0.0.0:{ports['metrics']}"
    assert given["drain_seconds"] < SHARED["terminationGracePeriodSeconds"]


def test_a_draining_service_fails_the_readiness_probe_and_passes_the_liveness_probe(model):
    def passes(probe):
        request = HealthCheckRequest(service=CONTAINER[probe]["grpc"].get("service", ""))
        return HealthStub(channel).Check(request).status == HealthCheckResponse.SERVING

    model.script = lambda call: asyncio.Event().wait()
    with (
        Cluster() as cluster,
        open_blocking_channel(Address(cluster.address("harness"))) as channel,
    ):
        letters = str(DEPLOY / "tasksets/letters.py")
        cluster.client.create_run(
            taskset=letters, model={"endpoints": [model.url]}, feed={"tasks": 1}
        )
        eventually(lambda: model.calls)
        assert passes("readinessProbe") and passes("livenessProbe")

        cluster.processes["harness"].terminate()
        eventually(lambda: not passes("readinessProbe"))
        assert passes("livenessProbe")


def test_secrets_are_private_and_random_and_made_only_once(tmp_path):
    def made_in(folder):
        subprocess.run([folder / "make-secrets"], check=True)
        return {file.name: file.read_text() for file in (folder / "secrets").glob("[!.]*")}

    ignore = shutil.ignore_patterns("token", "*.env")
    one, other = (shutil.copytree(DEPLOY, tmp_path / n, ignore=ignore) for n in ("a b", "c"))
    first, others = made_in(one), made_in(other)

    assert made_in(one) == first and len(first["token"]) == 64
    assert {name for name in first if first[name] != others[name]} == {"token", "store.env"}
    assert {stat.S_IMODE((one / "secrets" / name).stat().st_mode) for name in first} == {0o600}
