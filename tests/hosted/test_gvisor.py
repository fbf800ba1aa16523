"""Modal's sandboxes may be gVisor's, whose system calls are not quite Linux's."""

import shutil

import pytest

from rollmesh.testing.conformance import FileTests
from rollmesh.testing.conformance.commands import family
from rollmesh.testing.conformance.network import DIRECTLY, fetch, web_server
from tests.hosted.support import OnAStandIn, needs_machines, needs_modal

needs_gvisor = pytest.mark.skipif(not shutil.which("runsc"), reason="no runsc, which is gVisor")
pytestmark = [*needs_machines, needs_modal, needs_gvisor, pytest.mark.slow]


class TestGvisor(OnAStandIn, FileTests):
    runtime = "modal"
    settings = {"image": "gvisor:1"}
    large_bytes = 16 << 20

    async def test_commands_run_as_any_user(self, sandbox):
        assert "gVisor" in (await sandbox.exec("dmesg")).stdout
        result = await sandbox.exec("id -u; cat; exit 3", user="1234", stdin="in")
        assert (result.stdout, result.exit_code) == ("1234\nin", 3)

    async def test_the_time_limit_kills_all_that_the_command_started(self, sandbox):
        await sandbox.exec("sleep 888 &")
        assert (await sandbox.exec(f"{family('sleep 999')} echo; wait", timeout=3)).timed_out
        left = (await sandbox.exec("sleep 1; cat /proc/[0-9]*/cmdline")).stdout
        assert (left.count("sleep\x00888"), left.count("sleep\x00999")) == (1, 0)

    async def test_a_tunnel(self, sandbox):
        async with web_server("127.0.0.1") as server:
            assert await fetch(sandbox, await sandbox.tunnel(server.address), DIRECTLY) == b"hello"
