"""What holds for the backends that run the guest."""

from rollmesh.testing.conformance.support import BackendTests


class GuestTests(BackendTests):
    async def test_no_command_can_harm_the_guest(self, sandbox):
        for signal in ("INT", "TERM", "STOP", "KILL"):
            await sandbox.exec(f"kill -{signal} 1; kill -KILL -1")
        for spying in ("echo nonsense >/proc/1/fd/1", "cat /proc/1/mem", "touch /.rollmesh/new"):
            assert not (await sandbox.exec(spying)).ok
        assert (await sandbox.exec("echo alive >/dev/stdout")).stdout == "alive\n"

    async def test_orphans_are_reaped(self, sandbox):
        await sandbox.exec("for n in 1 2 3; do (true &); done; sleep 0.2")
        assert "zombie" not in (await sandbox.exec("cat /proc/[0-9]*/status")).stdout

    async def test_the_workdir_can_be_chosen(self, service):
        sandbox = await service.sandbox(workdir="/some/new place")
        assert (await sandbox.exec("touch a && pwd")).stdout == "/some/new place\n"


class IsolationTests(GuestTests):
    """A Pod has a network interface, and no limit of its own on processes."""

    async def test_it_has_its_own_processes_and_network(self, service, sandbox, sleeper):
        await (await service.sandbox()).exec(f"{sleeper} &")
        await sleeper.reaches(1)
        assert "sleep" not in (await sandbox.exec("cat /proc/[0-9]*/cmdline")).stdout
        devices = (await sandbox.exec("cat /proc/net/dev")).stdout.splitlines()[2:]
        up = [line.split(":")[0].strip() for line in devices]
        assert "lo" in up
        assert not any(name.startswith(("eth", "en", "veth", "docker")) for name in up)

    async def test_a_fork_bomb_ends_at_its_time_limit(self, service):
        sandbox = await service.sandbox(processes=32)
        bomb = "f() { f & f & sleep 9; }; (f) 2>&1 & exec sleep 99"
        result = await sandbox.exec(bomb, timeout=1)
        assert result.timed_out
        assert "fork" in result.stdout
        assert (await sandbox.exec("sleep 0.3; echo /proc/[0-9]*")).stdout.count("/proc") == 2
