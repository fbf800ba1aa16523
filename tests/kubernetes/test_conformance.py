"""The suite that every runtime passes, on real Pods."""

import os

import pytest

from rollmesh.testing.conformance import SandboxConformance, network
from tests.kubernetes.lab import BUSYBOX, WAIVER, needs_cluster
from tests.runtime import isolation

pytestmark = [pytest.mark.slow, needs_cluster]


class TestWaived(SandboxConformance, isolation.GuestTests):
    runtime = "kubernetes"
    settings = {"image": BUSYBOX, "warm": 2}
    is_sealed = False

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _cluster(cls, namespace):
        cls.env = namespace.env | WAIVER


@pytest.mark.skipif(os.geteuid() != 0, reason="the stand-in for a network plugin needs root")
class TestEnforced(network.NetworkTests):
    """With no waiver, so the probe must find that the policy holds."""

    runtime = "kubernetes"
    settings = {"image": BUSYBOX}

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _cluster(cls, namespace):
        cls.env = namespace.env
        with namespace.enforcing():
            yield
