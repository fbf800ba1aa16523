"""Our sandbox, as one of verifiers' runtimes."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.configs.runtime import parse_network_rule
from verifiers.v1.runtimes import DockerRuntimeInfo, ProgramResult, Runtime
from verifiers.v1.runtimes.base import parse_gpu

import rollmesh as rm
from rollmesh.core.errors import Failed
from rollmesh.ecosystems.verifiers.stage import current, refusal

MAX_OUTPUT_BYTES = 256 << 20
THEIR_WORKDIR = "/app"
_IN_THE_BACKGROUND = ["sh", "-c", 'log=$1; shift; "$@" >"$log" 2>&1 </dev/null &', "sh"]


class SandboxConfig(vf.DockerConfig):
    """Takes the place of each seat's runtime, which by default is a hosted one."""

    image: str = ""
    is_used: bool = True
    """By the package's own code. If not, the agent gets a sandbox only if its harness needs one."""
    isolation_needed_by: str = ""


class NoSuchFile(vf.SandboxError, FileNotFoundError):
    """Their runtimes differ in which of the two they raise."""


class Destroyed(vf.SandboxError, rm.SandboxDied):
    """By an agent."""


class Box(rm.Task):
    """Describes a sandbox."""

    async def setup(self, sandbox: rm.Sandbox) -> None:
        """Never runs. That there is one keeps the network open until an agent is seated."""


def sandbox_fields(config: Any) -> dict[str, Any]:
    """Those of a task of ours. `disk` is advice, as it is for their own containers."""
    wanted = {
        "cpus": config.cpu,
        "memory_mb": config.memory and math.ceil(config.memory * 1024),
        "gpus": parse_gpu(config.gpu)[1],
        "workdir": config.workdir or (config.image and THEIR_WORKDIR),
        "network": _network(config),
    }
    return {"image": config.image or None, "sandbox": {k: v for k, v in wanted.items() if v}}


def _network(config: Any) -> list[str]:
    if not config.allow:
        return ["none"]
    if config.block:
        raise refusal("a list of hosts to block", "Only a list of those to allow can be kept.")
    if "*" in config.allow:
        return ["open"]
    return [_host(rule) if "://" in rule else rule for rule in config.allow]


def _host(url: str) -> str:
    _, host, port = parse_network_rule(url)
    return f"{host}:{port}"


class SandboxRuntime(Runtime):
    def __init__(self, config: SandboxConfig, name: str | None = None) -> None:
        super().__init__(name)
        self.config = config
        self.info = DockerRuntimeInfo(**config.model_dump(include={*vf.DockerConfig.model_fields}))
        self.sandbox: rm.Sandbox | None = None
        self.has_had_an_agent = False
        self.was_interrupted = False
        """A command was still running when its caller ran out of time."""
        self._stage, self._loan = current.get(), AsyncExitStack()

    async def start(self) -> None:
        if not self.config.is_used:
            return
        box = Box(**sandbox_fields(self.config), skills=[])
        with self._translating():
            self.sandbox = await self._loan.enter_async_context(self._stage.agents.sandbox(box))
        # By that type they know not to restore artifacts, which deletes absolute paths.
        kind = self.config.type if self.sandbox.is_isolated else "subprocess"
        self.config = self.config.model_copy(update={"workdir": self.sandbox.workdir, "type": kind})
        if self.config.isolation_needed_by:
            self.check_isolation(self.config.isolation_needed_by)

    def check_isolation(self, task: str) -> None:
        if not self._lent.is_isolated:
            instead = "Choose the runtime docker or bwrap."
            raise refusal(f"the host's files for {task}, which needs a container", instead)

    async def share_variables(self) -> None:
        """With the agent. They may hold secrets, so they are in no task, which would be stored."""
        if self.sandbox and self.env:
            with self._translating():
                await self.sandbox.update(env=self.env)

    async def prepare_execution(self, routes: list[str] | None) -> None:
        """Ends the setup's network, even in a sandbox that only grades. It never opens again."""
        if self.sandbox and routes is not None:
            with self._translating():
                await self.sandbox.update(network=_network(self.config))

    async def stop(self) -> None:
        self.stopped = True
        if not self._stage.is_cancelled:
            with self._translating():
                await self._loan.aclose()

    async def run(self, argv: list[str], env: dict[str, str]) -> Any:
        with self._translating():
            ran = await self._lent.exec(
                argv, env=self.process_env(env), max_output_bytes=MAX_OUTPUT_BYTES
            )
        return ProgramResult(ran.exit_code, ran.stdout, ran.stderr)

    async def run_background(self, argv: list[str], env: dict[str, str], log: str) -> None:
        await self.run([*_IN_THE_BACKGROUND, log, *argv], env)

    async def write(self, path: str, data: bytes) -> None:
        with self._translating():
            await self._lent.write(path, data)

    async def _read(self, path: str, max_bytes: int | None = None) -> bytes:
        with self._translating():
            return await self._lent.read(path, max_bytes=max_bytes or MAX_OUTPUT_BYTES)

    async def open_process(self, argv: list[str], env: dict[str, str]) -> Any:
        raise refusal("`Runtime.open_process`")

    async def expose(self, port: int) -> str:
        raise refusal("`Runtime.expose`, which opens a sandbox's port")

    @property
    def _lent(self) -> rm.Sandbox:
        if self.sandbox is None:
            raise refusal("a runtime in a function that does not take one named `runtime`")
        return self.sandbox

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except Failed as error:
            self._stage.fail(error)
            raise
        except rm.SandboxDied as error:
            raise (Destroyed if self.has_had_an_agent else vf.SandboxError)(str(error)) from error
        except OSError as error:
            kind = NoSuchFile if isinstance(error, FileNotFoundError) else vf.SandboxError
            raise kind(str(error)) from error
        except asyncio.CancelledError:
            self.was_interrupted = True
            raise
