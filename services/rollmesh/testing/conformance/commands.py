"""Running commands."""

import asyncio
import math
import random
import time
from typing import Any

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, SandboxDied, SandboxOverran
from rollmesh.rpc.sandbox import BlockingSandbox, Sandbox
from rollmesh.testing.conformance.support import BackendTests, Service, Sleeper, refused, until


def family(sleeper: Sleeper) -> str:
    """Starts five sleepers, each hiding in its own way."""
    return (
        f"{sleeper} & setsid {sleeper} & ({sleeper} &); (setsid {sleeper} &); "
        f"(env -i setsid {sleeper} >/dev/null 2>&1 &); "
    )


class CommandTests(BackendTests):
    async def test_output_and_exit_code(self, sandbox: Sandbox) -> None:
        result = await sandbox.exec(r"printf 'out\377'; printf err >&2; exit 3")
        assert (result.stdout_bytes, result.stderr, result.exit_code) == (b"out\xff", "err", 3)
        assert not (result.ok or result.timed_out or result.truncated)

    async def test_merged_output_keeps_its_order(self, sandbox: Sandbox) -> None:
        result = await sandbox.exec("echo 1; echo 2 >&2; echo 3", merge_stderr=True)
        assert (result.stdout, result.stderr) == ("1\n2\n3\n", "")

    async def test_no_shell_reads_argv(self, sandbox: Sandbox) -> None:
        assert (await sandbox.exec(["printf", "%s|", "$HOME", "", "é *"])).stdout == "$HOME||é *|"

    async def test_cwd_and_env(self, sandbox: Sandbox) -> None:
        assert (await sandbox.exec("mkdir sub; pwd")).stdout == f"{sandbox.workdir}\n"
        result = await sandbox.exec("pwd; echo $WORD", cwd="sub", env={"WORD": "a=b"})
        assert result.stdout == f"{sandbox.workdir}/sub\na=b\n"

    async def test_the_hosts_secrets_stay_out(self, sandbox: Sandbox) -> None:
        result = await sandbox.exec(["env"])
        assert "PATH=" in result.stdout
        assert "dummy" not in result.stdout

    @pytest.mark.parametrize(("signal", "code"), [("TERM", 143), ("KILL", 137), ("PIPE", 141)])
    async def test_a_signal_is_an_exit_code_and_no_timeout(
        self, sandbox: Sandbox, signal: str, code: int
    ) -> None:
        result = await sandbox.exec(f"kill -{signal} $$")
        assert (result.exit_code, result.timed_out) == (code, False)

    async def test_a_program_that_cannot_start_is_an_exit_code(self, sandbox: Sandbox) -> None:
        await sandbox.write("plain", "text")
        missing = await sandbox.exec(["no-such-program"], stdin="unread")
        assert missing.exit_code == 127
        assert "no-such-program" in missing.stderr
        assert (await sandbox.exec(["./plain"])).exit_code == 126
        assert (await sandbox.exec(["true"], cwd="nowhere")).exit_code == 126
        assert (await sandbox.exec(["true", "x" * 200_000])).exit_code == 126

    @pytest.mark.parametrize(
        ("command", "options", "message"),
        [
            ([], {}, "names a program"),
            ("echo \0", {}, "NUL"),
            ("true", {"env": {"A": "\0"}}, "NUL"),
            ("true", {"env": {"A=B": ""}}, "cannot name a variable"),
            ("true", {"timeout": 0}, "above 0"),
            ("true", {"timeout": math.nan}, "above 0"),
            (["x" * 1_000_000], {}, "too long"),
        ],
    )
    async def test_bad_commands_are_refused(
        self, sandbox: Sandbox, command: Any, options: Any, message: str
    ) -> None:
        with pytest.raises(InputError, match=message):
            await sandbox.exec(command, **options)
        sandbox.raise_if_lost()

    async def test_an_empty_request_stream_is_refused(self, service: Service) -> None:
        with refused("INVALID_ARGUMENT", "needs a command"):
            await service.stub.Exec(iter([])).read()

    async def test_the_largest_limits_work(self, sandbox: Sandbox) -> None:
        for timeout in (math.inf, 1e300):
            result = await sandbox.exec(
                "sleep 0.02; echo", timeout=timeout, max_output_bytes=2**64 - 1
            )
            assert (result.ok, result.stdout) == (True, "\n")

    @pytest.mark.parametrize("size", [0, 5, 200_000, 5_000_000])
    async def test_input_comes_back_whole(self, sandbox: Sandbox, size: int) -> None:
        data = random.Random(size).randbytes(size)
        result = await sandbox.exec("tee copy; cat copy >&2", stdin=data)
        assert result.stdout_bytes == result.stderr_bytes == data

    async def test_input_that_is_never_read_is_no_error(self, sandbox: Sandbox) -> None:
        for _ in range(20):
            assert (await sandbox.exec("head -c 2; exit 4", stdin=b"a" * 4_000_000)).exit_code == 4

    async def test_a_conversation_over_open_input(
        self, service: Service, handle: pb.Sandbox
    ) -> None:
        call = service.stub.Exec()
        command = pb.Command(
            sandbox_id=handle.id, argv=["sh", "-c", "read a; echo $a; read b; exit 5"]
        )
        await call.write(pb.ExecRequest(command=command, stdin=b"one\n"))
        assert (await call.read()).stdout == b"one\n"
        await call.write(pb.ExecRequest(stdin=b"two\n"))
        assert (await call.read()).exit.code == 5
        await call.done_writing()
        assert (await call.code()).name == "OK"

    @pytest.mark.parametrize(("cap", "truncated"), [(0, True), (4, True), (5, False)])
    async def test_each_stream_has_its_own_cap(
        self, sandbox: Sandbox, cap: int, truncated: bool
    ) -> None:
        result = await sandbox.exec("printf 12345; printf abc >&2; exit 2", max_output_bytes=cap)
        assert (result.stdout, result.stderr) == ("12345"[:cap], "abc"[:cap])
        assert (result.truncated, result.exit_code) == (truncated, 2)

    async def test_the_time_limit_kills_all_that_the_command_started(
        self, sandbox: Sandbox, sleeper: Sleeper
    ) -> None:
        bystander = type(self).new_sleeper()
        await sandbox.exec(f"{bystander} &")
        running = asyncio.create_task(
            sandbox.exec(f"echo hi; {family(sleeper)} {sleeper}", timeout=2)
        )
        await sleeper.reaches(6)
        result = await running
        assert (result.stdout, result.timed_out, result.exit_code) == ("hi\n", True, 137)
        await sleeper.reaches(0)
        assert bystander.count() == 1

    async def test_cancelling_kills_all_that_the_command_started(
        self, sandbox: Sandbox, sleeper: Sleeper
    ) -> None:
        running = asyncio.create_task(sandbox.exec(f"{family(sleeper)} wait"))
        await sleeper.reaches(5)
        running.cancel()
        await sleeper.reaches(0)
        assert (await sandbox.exec("true")).ok

    async def test_the_time_limit_holds_for_a_caller_that_does_not_read(
        self, service: Service, handle: pb.Sandbox, sleeper: Sleeper
    ) -> None:
        call = service.exec(handle, f"{sleeper} & yes", timeout_seconds=1, max_output_bytes=1 << 40)
        await sleeper.reaches(1)
        await sleeper.reaches(0)
        assert [response async for response in call][-1].exit.timed_out

    async def test_a_command_that_prints_without_end(self, sandbox: Sandbox) -> None:
        result = await sandbox.exec(["yes"], timeout=0.7, max_output_bytes=1000)
        assert (result.stdout, result.truncated, result.timed_out) == ("y\n" * 500, True, True)

    async def test_a_sandbox_that_died_between_commands_is_no_exit_code(
        self, service: Service, handle: pb.Sandbox, sandbox: Sandbox
    ) -> None:
        assert (await sandbox.exec(f"cd /; rm -r {sandbox.workdir}")).ok
        for call in (sandbox.exec("true"), sandbox.read("file"), sandbox.write("sub/file", "")):
            with pytest.raises(SandboxDied):
                await call
        sandbox.raise_if_lost()
        with refused("ABORTED"):
            await service.exec(handle, "true").read()

    async def test_the_sandboxs_variables_reach_every_command(self, service: Service) -> None:
        sandbox = await service.sandbox(env={"A": "1 2", "B": "3"})
        assert (await sandbox.exec("echo $A$B", env={"B": "4"})).stdout == "1 24\n"

    async def test_a_background_process_lives_as_long_as_the_sandbox(
        self, service: Service, handle: pb.Sandbox, sandbox: Sandbox, sleeper: Sleeper
    ) -> None:
        later = (
            f"until [ -e go ]; do sleep 0.02; done; seq 99999 && seq 99999 >&2 && exec {sleeper}"
        )
        result = await sandbox.exec(f"({later}) & {family(sleeper)} seq 50000")
        assert result.ok
        assert result.stdout.split() == [str(n) for n in range(1, 50_001)]
        await sandbox.write("go", "")
        await sleeper.reaches(6)
        await service.destroy(handle)
        await sleeper.reaches(0)

    async def test_a_background_process_that_never_stops_printing(self, sandbox: Sandbox) -> None:
        result = await sandbox.exec("yes >&2 & echo done", max_output_bytes=100)
        assert (result.ok, result.stdout) == (True, "done\n")
        assert (await sandbox.exec("echo next")).stdout == "next\n"

    async def test_a_command_that_closes_its_output_is_waited_for(self, sandbox: Sandbox) -> None:
        assert (await sandbox.exec("exec >&- 2>&-; sleep 0.1; exit 7")).exit_code == 7

    async def test_destroying_the_sandbox_is_not_the_commands_failure(
        self, service: Service, handle: pb.Sandbox, sandbox: Sandbox, sleeper: Sleeper
    ) -> None:
        running = asyncio.create_task(sandbox.exec(str(sleeper)))
        await sleeper.reaches(1)
        await service.destroy(handle)
        with pytest.raises(Failed, match="no sandbox") as caught:
            await running
        assert caught.value.kind == pb.FAILURE_KIND_LOST
        with pytest.raises(Failed):
            sandbox.raise_if_lost()

    async def test_a_hooks_deadline_cuts_a_command_short(
        self, sandbox: Sandbox, sleeper: Sleeper
    ) -> None:
        sandbox.deadline = time.monotonic() + 600
        assert (await sandbox.exec(str(sleeper), timeout=0.05)).timed_out
        sandbox.deadline = time.monotonic() + 0.05
        with pytest.raises(SandboxOverran):
            await sandbox.exec(str(sleeper))

    async def test_a_def_hook_uses_it_from_a_thread(self, sandbox: Sandbox) -> None:
        def hook(blocking: BlockingSandbox) -> bytes:
            blocking.write("in", "text")
            blocking.exec("tr a-z A-Z <in >out")
            return blocking.read("out")

        assert await asyncio.to_thread(hook, BlockingSandbox(sandbox)) == b"TEXT"

    async def test_many_commands_stay_apart_and_leak_nothing(
        self, service: Service, sandbox: Sandbox, sleeper: Sleeper
    ) -> None:
        await sandbox.exec("true")
        descriptors, children = service.process.num_fds(), len(service.process.children())
        cancelled = asyncio.create_task(sandbox.exec(str(sleeper), stdin=bytes(1_000_000)))
        await sleeper.reaches(1)
        cancelled.cancel()
        await sandbox.exec(["no-such-program"], stdin="unread")
        results = await asyncio.gather(*(sandbox.exec("cat", stdin=str(n)) for n in range(200)))
        assert [result.stdout for result in results] == [str(n) for n in range(200)]
        await until(lambda: service.process.num_fds() <= descriptors, "descriptors to close")
        await until(lambda: len(service.process.children()) <= children, "children to be reaped")
