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
_IN_THE_BACKGROUND = ["sh", "-c", 'log=$1; shift; "$@" >"$log" 2>&1 </dev/null &', "sh"]


class SandboxConfig(vf.DockerConfig):
    """Takes the place of each seat's runtime, which by default is a hosted one."""

    image: str = ""
    is_used: bool = True
    """By the package's own code. If not, the agent gets a sandbox only if its harness needs one."""


class NoSuchFile(vf.SandboxError, FileNotFoundError):
    """Their runtimes differ in which of the two they raise."""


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
        "workdir": config.workdir,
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
        self.info = DockerRuntimeInfo(**config.model_dump(exclude={"is_used"}))
        self.sandbox: rm.Sandbox | None = None
        self.was_interrupted = False
        """A command was still running when its caller ran out of time."""
        self._stage, self._loan = current.get(), AsyncExitStack()

    async def start(self) -> None:
        if self.config.is_used:
            box = Box(**sandbox_fields(self.config), skills=[])
            if self.env:  # which may hold secrets. Unlike an agent's task, this one is not stored.
                box.sandbox["env"] = dict(self.env)
            self.sandbox = await self._loan.enter_async_context(self._stage.agents.sandbox(box))
            self.config = self.config.model_copy(update={"workdir": self.sandbox.workdir})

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
        if max_bytes is not None:
            return bytes(await super()._read(path, max_bytes))
        with self._translating():
            return await self._lent.read(path)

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
        except (OSError, rm.SandboxDied) as error:
            kind = NoSuchFile if isinstance(error, FileNotFoundError) else vf.SandboxError
            raise kind(str(error)) from error
        except asyncio.CancelledError:
            self.was_interrupted = True
            raise
