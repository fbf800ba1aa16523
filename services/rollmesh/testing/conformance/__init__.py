"""What every sandbox backend must do, as pytest tests. They need `rollmesh[test]`.

    class TestMine(SandboxConformance):
        runtime = "mine"
        settings = {"image": "busybox"}

Each runs against a real runtime service. A sandbox needs a POSIX shell with its usual tools, and
`curl` or `wget`.
"""

import pytest

_MODULES = ("commands", "files", "leases", "network", "phases", "sidecars")
pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in _MODULES))

from rollmesh.testing.conformance.commands import CommandTests  # noqa: E402
from rollmesh.testing.conformance.files import FileTests  # noqa: E402
from rollmesh.testing.conformance.leases import LeaseTests  # noqa: E402
from rollmesh.testing.conformance.network import NetworkTests  # noqa: E402
from rollmesh.testing.conformance.phases import PhaseTests  # noqa: E402
from rollmesh.testing.conformance.sidecars import SidecarTests  # noqa: E402


class SandboxConformance(
    CommandTests, FileTests, LeaseTests, NetworkTests, PhaseTests, SidecarTests
):
    pass
