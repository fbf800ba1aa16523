import os
import subprocess
import sys

import pytest

from tests.hosted.support import NO_ROUTE, ROOT, needs_machines, needs_modal, needs_prime

pytestmark = [*needs_machines, pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.mark.parametrize(
    "name", [pytest.param("Modal", marks=needs_modal), pytest.param("Prime", marks=needs_prime)]
)
def test_with_only_a_loopback(name, tmp_path):
    tests = f"tests/hosted/real_clients.py::Test{name}"
    argv = [*NO_ROUTE, sys.executable, "-m", "pytest", "-q", "--no-skips", tests]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    assert subprocess.run(argv, cwd=ROOT, env=env).returncode == 0
