"""Settings that change while a sandbox lives, and commands that outlast their call."""

import asyncio

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.rpc.sandbox import Progress, Sandbox
from rollmesh.testing.conformance.support import PATIENCE_SECONDS, BackendTests, Service, Sleeper


async def ended(sandbox: Sandbox, number: int) -> Progress:
    async with asyncio.timeout(PATIENCE_SECONDS):
        while (progress := await sandbox.poll(number)).exit_code is None:
            await asyncio.sleep(0.02)
    return progress


class PhaseTests(BackendTests):
    async def test_variables_are_added_except_where_the_run_sets_them(
        self, service: Service
    ) -> None:
        spec = pb.SandboxSpec(env={"RUNS": "run", "KEPT": "old", "CHANGED": "old"})
        fixed = pb.SandboxSpec(env={"RUNS": "run"})
        sandbox = Sandbox(await service.create(spec=spec, fixed=fixed))
        await sandbox.update(env=dict.fromkeys(("RUNS", "CHANGED", "ADDED"), "new"))
        with pytest.raises(InputError, match="cannot name a variable"):
            await sandbox.update(env={"KEPT": "new", "A=B": ""})
        result = await sandbox.exec("echo $RUNS $KEPT $CHANGED $ADDED")
        assert result.stdout == "run old new new\n"

    async def test_a_change_of_user_is_kept_or_refused(
        self, service: Service, handle: pb.Sandbox, sandbox: Sandbox
    ) -> None:
        if not sandbox.has_users:
            with pytest.raises(InputError, match="only one user"):
                await sandbox.update(user="1234")
            return
        await sandbox.update(user="1234")
        with pytest.raises(InputError, match="no user 'stranger'"):
            await sandbox.update(user="stranger")
        assert (await sandbox.exec(f"touch {handle.private_folder}/a && id -u")).stdout == "1234\n"

        await sandbox.exec("umask 077; echo private >/tmp/roots", user="0")
        with pytest.raises(PermissionError):
            await sandbox.read("/tmp/roots")
        assert await sandbox.read("/tmp/roots", user="0") == b"private\n"
        archive = sandbox.read_archive("/tmp", "roots", max_bytes=1 << 20, user="0")
        assert b"private\n" in b"".join([data async for data in archive])

        runs = pb.SandboxSpec(user="5678")
        fixed = Sandbox(await service.create(spec=runs, fixed=runs))
        await fixed.update(user="0")
        assert (await fixed.exec("id -u")).stdout == "5678\n"

    async def test_a_secret_is_masked_in_all_that_commands_print(self, sandbox: Sandbox) -> None:
        await sandbox.update(env={"KEY": "dummy-secret"}, secrets={"NAME": "dummy-secret"})
        script = 'printf dummy-; sleep 0.2; printf "secret dummy"; test $KEY = dummy-secret'
        result = await sandbox.exec(f"{script} && printf $KEY >&2")
        assert (result.stdout, result.stderr) == ("${NAME} dummy", "${NAME}")
        assert (await sandbox.exec("printf $KEY", max_output_bytes=5)).stdout == "${NAM"
        assert (await ended(sandbox, await sandbox.spawn("printf $KEY"))).output == "${NAME}"

    async def test_a_spawned_command_gives_its_exit_and_the_end_of_its_output(
        self, sandbox: Sandbox
    ) -> None:
        script = "cat; head -c 3000000 /dev/zero; echo $WORD >&2; exit 3"
        progress = await ended(sandbox, await sandbox.spawn(script, env={"WORD": "end"}))
        assert progress == Progress(3, "end\n".rjust(8192, "\0"))
        assert (await ended(sandbox, await sandbox.spawn(["absent"]))).exit_code == 127
        with pytest.raises(InputError, match="no command with the number 3"):
            await sandbox.poll(3)

    async def test_a_spawned_command_lives_as_long_as_its_sandbox(
        self, service: Service, handle: pb.Sandbox, sandbox: Sandbox, sleeper: Sleeper
    ) -> None:
        number = await sandbox.spawn(str(sleeper))
        await sleeper.reaches(1)
        assert (await sandbox.exec("sleep 99", timeout=0.1)).timed_out
        assert await sandbox.poll(number) == Progress(None, "")
        await service.destroy(handle)
        await sleeper.reaches(0)
