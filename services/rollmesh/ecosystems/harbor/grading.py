"""Running a step's tests. SandboxDied and SandboxOverran stand for what the policy did."""

import asyncio
from contextlib import ExitStack, suppress

from rollmesh.core.errors import InputError, SandboxDied, SandboxOverran
from rollmesh.core.trace import Trace
from rollmesh.ecosystems.harbor import moving, plan, rewards
from rollmesh.ecosystems.harbor.config import MAIN
from rollmesh.ecosystems.harbor.files import Folder
from rollmesh.ecosystems.harbor.starting import OPEN_TO_ALL, tail
from rollmesh.ecosystems.harbor.variables import fill_all
from rollmesh.rpc.sandbox import Sandbox

TESTS, LOGS = "/tests", "/logs/verifier"
MAX_REWARD_BYTES = 1 << 20
KEPT_OUTPUT_CHARS = 16_000
_SCRIPT, _OUTPUT = f"{TESTS}/test.sh", f"{LOGS}/test-stdout.txt"
_READABLE = 0o755
_KILLED = (137, 143)  # as for memory, or by a process that the agent left


async def hide_tests(sandbox: Sandbox, whole: plan.Plan) -> None:
    """Empties an image's own /tests, which grading here replaces whole. That must lose nothing."""
    shared = [step.grading.tests for step in whole.steps if not step.grading.box]
    listing = await sandbox.exec(["find", TESTS, "!", "-type", "d"], user=moving.root(sandbox))
    if shared and (names := listing.stdout.splitlines()):
        ours = Folder(whole.folder).select(shared[0], ignoring=True)
        for name in (each for each in names if each.removeprefix(f"{TESTS}/") not in ours):
            raise InputError(
                f"The image has {name}, where the agent could edit it. Move it to the task's "
                "tests/, since grading uses only those."
            )
        await moving.renew_folders(sandbox, {TESTS: _READABLE})


async def clear(sandbox: Sandbox) -> None:
    """So that the agent of the next step finds nothing of the last one's grading."""
    modes = {TESTS: _READABLE, LOGS: OPEN_TO_ALL, "/logs/agent": OPEN_TO_ALL}
    await moving.renew_folders(sandbox, modes)


async def grade_in_place(
    sandbox: Sandbox, step: plan.Step, whole: plan.Plan, trace: Trace
) -> rewards.Rewards:
    grading, usual = step.grading, sandbox.image.user
    agent, verifier = step.user or usual, grading.user or usual
    # What the agent left running must not write here. Nothing would keep root out.
    is_guarded = agent != verifier and agent.partition(":")[0] not in ("root", "0")
    modes = {TESTS: _READABLE, LOGS: _READABLE if is_guarded else OPEN_TO_ALL}
    await moving.renew_folders(sandbox, modes)
    if is_guarded:
        await sandbox.exec(["chown", "--", verifier, LOGS], user=moving.root(sandbox))
    await _collect(sandbox, grading, trace, in_main=True)
    await _collect(sandbox, grading, trace, in_main=False)
    return await _run_tests(sandbox, grading, whole, trace)


async def gather(
    sandbox: Sandbox, grading: plan.Grading, trace: Trace, held: ExitStack, *, is_last: bool
) -> list[moving.Parcel]:
    """What a separate verifier gets."""
    parcels = []
    for in_main in (True, False):
        await _collect(sandbox, grading, trace, in_main=in_main)
        for artifact in (each for each in grading.artifacts if (each.service == MAIN) == in_main):
            parcels.append(await moving.gather(sandbox, artifact, held))
        if in_main and is_last and sandbox.has_users:
            # Or what the agent left running could go on changing the sidecars' evidence.
            await sandbox.exec(["bash", "-c", "kill -KILL -1"], user=moving.root(sandbox))
    return [parcel for parcel in parcels if parcel]


async def grade_apart(
    sandbox: Sandbox,
    grading: plan.Grading,
    whole: plan.Plan,
    trace: Trace,
    parcels: list[moving.Parcel],
) -> rewards.Rewards:
    if not grading.tests:
        made = await sandbox.exec(["chmod", "+x", _SCRIPT], user=moving.root(sandbox))
        if not made.ok:
            raise InputError(f"The verifier's own image must have {_SCRIPT}. {made.stderr}")
    for parcel in parcels:
        await moving.deliver(sandbox, parcel)
    await moving.renew_folders(sandbox, {LOGS: OPEN_TO_ALL})
    return await _run_tests(sandbox, grading, whole, trace)


async def _collect(sandbox: Sandbox, grading: plan.Grading, trace: Trace, *, in_main: bool) -> None:
    """One that fails is noted, and the tests judge what is there."""
    for hook in (each for each in grading.collect if (each.service == MAIN) == in_main):
        ran = await moving.service_of(sandbox, hook.service).exec(
            ["bash" if in_main else "sh", "-c", hook.command],
            user=hook.user or (sandbox.image.user if in_main else ""),
            timeout=hook.timeout_sec,
            merge_stderr=True,
        )
        if not ran.ok:
            trace.info.setdefault("collect_errors", []).append(
                f"{hook.command}: {tail(ran.stdout)}"
            )


async def _run_tests(
    sandbox: Sandbox, grading: plan.Grading, whole: plan.Plan, trace: Trace
) -> rewards.Rewards:
    selected = await asyncio.to_thread(Folder(whole.folder).select, grading.tests, ignoring=True)
    await moving.put(sandbox, selected, TESTS)
    await sandbox.update(network=grading.network)
    ran = await sandbox.exec(
        ["bash", "-c", f"{_SCRIPT} > {_OUTPUT} 2>&1"],
        user=grading.user or sandbox.image.user,
        env=fill_all(grading.env),
        timeout=grading.seconds,
    )
    # By lines, since a secret that was cut in two would not be masked.
    printed = await sandbox.exec(["tail", "-n", "1000", _OUTPUT], user=moving.root(sandbox))
    output = trace.info["test_output"] = (printed.stdout + ran.stderr)[-KEPT_OUTPUT_CHARS:]
    if ran.timed_out:
        raise SandboxOverran(f"The tests were still running after {grading.seconds:g} s.")
    try:
        return await _read_rewards(sandbox)
    except ValueError as problem:
        if ran.exit_code in _KILLED:
            raise SandboxDied(f"The tests were killed (exit code {ran.exit_code}).") from None
        if not (await sandbox.exec(["bash", "-c", ":"])).ok:
            raise SandboxDied("The sandbox's bash no longer works.") from None
        ended = f"test.sh exited with code {ran.exit_code}: {tail(output)}"
        raise (SandboxDied if whole.floor_errors else InputError)(f"{problem} {ended}") from None


async def _read_rewards(sandbox: Sandbox) -> rewards.Rewards:
    for path in (f"{LOGS}/reward.json", f"{LOGS}/reward.txt"):
        try:
            with suppress(FileNotFoundError):
                data = await sandbox.read(
                    path, max_bytes=MAX_REWARD_BYTES, user=moving.root(sandbox)
                )
                return rewards.parse(path, data)
        except (OSError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} cannot be read: {error}.") from None
        except ValueError as error:
            raise ValueError(f"{path} {error}.") from None
    raise ValueError(f"The tests wrote neither reward.json nor reward.txt in {LOGS}.")
