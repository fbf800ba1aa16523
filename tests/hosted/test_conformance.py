"""The suite that every backend passes, through the stand-ins."""

from rollmesh.testing.conformance import SandboxConformance
from tests.hosted.support import OnAStandIn, needs_machines, needs_modal, needs_prime

pytestmark = needs_machines


class Conformance(OnAStandIn, SandboxConformance):
    settings = {"orphan_seconds": 10}


@needs_modal
class TestModal(Conformance):
    runtime = "modal"


@needs_prime
class TestPrime(Conformance):
    runtime = "prime"
