"""Bringing an environment up as `docker compose up --wait` would, and readying it for a step."""

import asyncio
import json
import os
import posixpath
import time
from collections.abc import Sequence

from rollmesh.core.errors import InputError, SandboxDied
from rollmesh.ecosystems.harbor import moving, plan
from rollmesh.ecosystems.harbor.boxes import IDLE
from rollmesh.ecosystems.harbor.config import MAIN, Healthcheck
from rollmesh.ecosystems.harbor.files import Folder
from rollmesh.ecosystems.harbor.variables import fill, fill_all
from rollmesh.rpc.sandbox import ExecResult, Sandbox

OPEN_TO_ALL = 0o777
_LOG_FOLDERS = ("/logs/agent", "/logs/verifier", "/logs/artifacts")
_POLL_SECONDS = 0.25
# Compose takes about this long to return, and tasks with no health check count on that.
_SETTLE_SECONDS = 1.0
_DOCKERS_HEALTH = {"Interval": 30e9, "Timeout": 30e9, "StartPeriod": 0, "Retries": 3}


class Spoiled(InputError):
    """A step cannot begin. After the first, it builds on what the agent did."""


def tail(output: str) -> str:
    return output.strip()[-1500:] or "(no output)"


async def start(sandbox: Sandbox, box: plan.Box, whole: plan.Plan) -> None:
    if not sandbox.is_isolated:
        raise InputError(
            "A Harbor task writes to /tests and /logs, so its sandbox needs a file system of its "
            "own. Use --runtime docker."
        )
    try:
        await sandbox.update(secrets={name: os.environ.get(name, "") for name in whole.secrets})
        if not (await sandbox.exec(["bash", "-c", ":"])).ok:
            raise InputError("The image has no bash, which Harbor's tasks are run with.")
        await _check_storage(sandbox, box.storage_mb)
        await moving.renew_folders(sandbox, dict.fromkeys(_LOG_FOLDERS, OPEN_TO_ALL))
        await _Services(sandbox, box, Folder(whole.folder)).start_all()
        user = box.services[MAIN].user or sandbox.image.user
        if problem := await _unhealthy(sandbox, box.health, user):
            raise InputError(problem)
    except SandboxDied as error:  # no agent has been here yet
        raise InputError(f"The environment did not start. {error}") from None


async def prepare(sandbox: Sandbox, step: plan.Step, whole: plan.Plan) -> None:
    """Raises Spoiled."""
    await sandbox.update(user=step.user or sandbox.image.user)
    if step.workdir:
        selected = await asyncio.to_thread(Folder(whole.folder).select, [step.workdir])
        await moving.put(sandbox, selected, ".")
        if "setup.sh" in selected:
            script = posixpath.join(sandbox.workdir, "setup.sh")
            if not (ran := await sandbox.exec(["bash", script], merge_stderr=True)).ok:
                raise Spoiled(f"The setup.sh of {step.name!r} {_ending(ran)}")
    if problem := await _unhealthy(sandbox, step.health, ""):
        raise Spoiled(problem)


class _Services:
    def __init__(self, sandbox: Sandbox, box: plan.Box, folder: Folder) -> None:
        self._sandbox, self._services, self._folder = sandbox, box.services, folder
        self._needs_entrypoint = box.needs_entrypoint
        self._started = {name: asyncio.Event() for name in box.services}
        self._ready = {name: asyncio.Event() for name in box.services}
        self._numbers: dict[str, int] = {}
        """Of the commands that are still running."""
        self._must_end = {
            name
            for service in box.services.values()
            for name, condition in service.after.items()
            if condition == "service_completed_successfully"
        }

    async def start_all(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for name, service in self._services.items():
                    group.create_task(self._start(name, service))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if self._numbers:
            await asyncio.sleep(_SETTLE_SECONDS)
        # One that found its port taken has passed its health check, by the other's answer.
        for name in list(self._numbers):
            await self._is_running(name)

    async def _start(self, name: str, service: plan.Service) -> None:
        box = moving.service_of(self._sandbox, name)
        is_waived = name == MAIN and not self._needs_entrypoint
        if box.image.program_is_unknown and service.entrypoint is None and not is_waived:
            raise InputError(
                f"This runtime cannot read what the image of the service {name!r} runs. "
                "Give the service an `entrypoint`, or use --runtime docker."
                + " If it has none, add entrypoint to taskset.ignore."
                * (name == MAIN)
            )
        await box.update(env=fill_all(service.env))
        for target, source in service.files.items():
            await self._copy_in(box, source, target)
        for other, condition in service.after.items():
            await (self._started if condition == "service_started" else self._ready)[other].wait()
        user, argv = service.user or box.image.user, _argv(box, service)
        if argv and argv != IDLE:
            self._numbers[name] = await box.spawn(argv, user=user)
        self._started[name].set()
        if name in self._must_end:
            while await self._is_running(name):
                await asyncio.sleep(_POLL_SECONDS)
        else:
            await self._until_healthy(name, box, user)
        self._ready[name].set()

    async def _copy_in(self, box: Sandbox, source: str, target: str) -> None:
        if (path := self._folder / source).is_dir():
            return await moving.put(box, self._folder.select([source]), target)
        folder, name = posixpath.split(target)
        return await moving.put(box, {name: path}, folder)

    async def _is_running(self, name: str) -> bool:
        """Raises InputError if it has failed."""
        if name not in self._numbers:
            return False
        state = await moving.service_of(self._sandbox, name).poll(self._numbers[name])
        if state.exit_code:
            ended = f"exited with code {state.exit_code}: {tail(state.output)}"
            raise InputError(f"The service {name!r} {ended}")
        if state.exit_code == 0:
            del self._numbers[name]
        return name in self._numbers

    async def _until_healthy(self, name: str, box: Sandbox, user: str) -> None:
        """Docker would give up at the same time, but it looks less often."""
        own = self._services[name].health
        health = _DOCKERS_HEALTH | json.loads(box.image.healthcheck_json or "{}") | own
        kind, *test = health.get("Test") or ["NONE"]
        test = [fill(word) for word in test] if "Test" in own else test
        argv = ["sh", "-c", " ".join(test)] if kind == "CMD-SHELL" else test
        seconds = (health["StartPeriod"] + health["Interval"] * health["Retries"]) / 1e9
        give_up_at = time.monotonic() + seconds
        while kind != "NONE":
            is_last = time.monotonic() > give_up_at
            await self._is_running(name)
            if (ran := await _probe(box, argv, user, health["Timeout"] / 1e9)).ok:
                return
            if is_last:
                raise InputError(f"The health check of the service {name!r} {_ending(ran)}")
            await asyncio.sleep(_POLL_SECONDS)


def _argv(box: Sandbox, service: plan.Service) -> list[str]:
    """An entry point of the task's own does without the image's command."""
    if service.entrypoint is not None:
        return [fill(word) for word in (*service.entrypoint, *(service.command or ()))]
    command = box.image.command if service.command is None else map(fill, service.command)
    return [*box.image.entrypoint, *command]


async def _unhealthy(sandbox: Sandbox, check: Healthcheck | None, user: str) -> str:
    """Waits for the check to pass. If it does not, says how it failed."""
    began, failures = time.monotonic(), 0
    while check:
        is_starting = time.monotonic() - began < check.start_period_sec
        ran = await _probe(sandbox, ["bash", "-c", check.command], user, check.timeout_sec)
        if ran.ok:
            break
        failures += not is_starting
        if not is_starting and failures >= check.retries:
            return f"The health check `{check.command:.200}` {_ending(ran)}"
        await asyncio.sleep(check.start_interval_sec if is_starting else check.interval_sec)
    return ""


async def _check_storage(sandbox: Sandbox, megabytes: int) -> None:
    """No runtime limits the disk, so it is enough that there is room."""
    if not megabytes:
        return
    columns = (await sandbox.exec(["df", "-Pk", "."])).stdout.split()
    free = int(columns[-3]) >> 10 if len(columns) > 3 and columns[-3].isdecimal() else 0
    if free < megabytes:
        raise InputError(
            f"The task asks for {megabytes:,} MB of storage, and `df` finds {free:,} free. To run "
            "it anyway, add storage_mb to taskset.ignore."
        )


async def _probe(box: Sandbox, argv: Sequence[str], user: str, seconds: float) -> ExecResult:
    return await box.exec(argv, user=user, timeout=seconds, merge_stderr=True)


def _ending(ran: ExecResult) -> str:
    how = "ran out of time" if ran.timed_out else f"failed with exit code {ran.exit_code}"
    return f"{how}: {tail(ran.stdout)}"
