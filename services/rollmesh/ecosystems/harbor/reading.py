"""A task's folder as a rollmesh task."""

import itertools
import re
from pathlib import Path, PurePosixPath

import pydantic
import pydantic_core

from rollmesh.core.errors import InputError
from rollmesh.core.mcp_server import McpServer
from rollmesh.core.network import NetworkPolicy
from rollmesh.core.plugins import validation_message
from rollmesh.core.specs import split_artifact
from rollmesh.core.task import Task
from rollmesh.ecosystems.harbor import boxes, config, plan, tasks
from rollmesh.ecosystems.harbor.config import MAIN
from rollmesh.ecosystems.harbor.files import Folder
from rollmesh.ecosystems.harbor.options import Options
from rollmesh.ecosystems.harbor.variables import Variables

_CANARY = re.compile(r"(?=.*canary)(?:<!--.*-->|#.*)", re.IGNORECASE)
_ALWAYS_KEPT = "/logs/artifacts"


def read_task(name: str, path: Path, options: Options) -> Task:
    return _Reader(Folder(path), options).task(name)


class _Reader:
    def __init__(self, folder: Folder, options: Options) -> None:
        self._folder, self._options = folder, options
        self._config = config.parse(folder.text("task.toml"), options)
        self._variables = Variables(options.env)
        self._box = self._read_box(self._config.environment, "environment")

    def task(self, name: str) -> Task:
        given = self._config
        if (self._folder / "trajectory.json").exists():
            self._options.refuse("trajectory.json", "an agent starts from the instruction alone")
        if len({step.name.casefold() for step in given.steps}) < len(given.steps):
            raise InputError("Two of its steps have the same name.")
        steps = [self._step(step, f"steps/{step.name}/") for step in given.steps]
        only = config.Step.model_construct(name="", verifier=given.verifier)
        servers = self._servers()
        steps = steps or [self._step(only, "")]
        self._variables.note(given.solution.env)
        whole = plan.Plan(
            folder=str(self._folder.path),
            box=self._box,
            steps=steps,
            strategy=given.multi_step_reward_strategy,
            reward_keys=list(self._options.reward_keys),
            floor_errors=self._options.floor_errors,
            servers=[each for each in servers if each.url],
            solution_env=given.solution.env,
            allowed=dict(self._options.env),
            secrets=sorted(self._variables.used),
        )
        metadata = pydantic_core.to_jsonable_python(given.metadata, inf_nan_mode="strings")
        return tasks.make(name, whole, [each for each in servers if each.command], metadata)

    def _step(self, step: config.Step, prefix: str) -> plan.Step:
        usual, folder, least = self._config.agent, self._folder, step.min_reward
        workdir, solution = f"{prefix}workdir", f"{prefix}solution"
        has_workdir = bool(prefix) and (folder / workdir).is_dir()
        folder.select([workdir] * has_workdir)
        if not (folder / solution).is_dir():
            solution = "solution"
        if not (instruction := _without_canary(folder.text(f"{prefix}instruction.md"))):
            raise InputError(f"{prefix}instruction.md is empty.")
        return plan.Step(
            name=step.name,
            instruction=instruction,
            seconds=step.agent.timeout_sec or usual.timeout_sec,
            user=step.agent.user or usual.user or self._box.services[MAIN].user,
            network=_checked(step.agent.network or usual.network or self._box.network),
            workdir=workdir if has_workdir else None,
            health=step.healthcheck,
            solution=solution if (folder / solution / "solve.sh").is_file() else None,
            grading=self._grading(step, prefix),
            min_reward={"reward": least} if isinstance(least, float) else least or {},
        )

    def _grading(self, step: config.Step, prefix: str) -> plan.Grading:
        own, usual = step.verifier, self._config.verifier
        tests = ["tests", f"{prefix}tests"] if prefix else ["tests"]
        box, has_tests = None, False
        if (own.environment_mode or usual.environment_mode) == "separate":
            box, has_tests = self._verifiers_box(own, prefix)
        tests = [name for name in tests if not has_tests and (self._folder / name).is_dir()]
        if not has_tests:
            _check_script(self._folder.select(tests, ignoring=True).get("test.sh"), prefix)
        collect = usual.collect + (own.collect if prefix else [])
        artifacts = [*self._config.artifacts, *step.artifacts]
        if not any(
            it.service == MAIN and it.source.rstrip("/") == _ALWAYS_KEPT for it in artifacts
        ):
            artifacts.insert(0, config.Artifact(source=_ALWAYS_KEPT))
        self._check_gathering(collect, artifacts, is_separate=box is not None)
        return plan.Grading(
            box=box,
            tests=tests,
            seconds=own.timeout_sec,  # a step's has a default of its own, as in Harbor
            user=own.user or usual.user or (box or self._box).services[MAIN].user,
            network=_checked(own.network or usual.network or (box or self._box).network),
            env=self._variables.table(usual.env | own.env, "verifier.env"),
            collect=collect,
            artifacts=artifacts,
        )

    def _verifiers_box(self, own: config.Verifier, prefix: str) -> tuple[plan.Box, bool]:
        """With whether its image has the tests."""
        usual, agents = self._config.verifier, self._config.environment
        # The agent's health check is for the agent's image, and Harbor runs it nowhere else.
        inherited = agents.model_copy(update={"healthcheck": None})
        table = (own.environment or usual.environment or inherited).model_copy()
        for named, within in ((own.environment, f"{prefix}tests"), (usual.environment, "tests")):
            image = named.docker_image if named else ""
            if image or boxes.has_definition(self._folder, within):
                return self._read_box(
                    table.model_copy(update={"docker_image": image}), within
                ), True
        table.docker_image = agents.docker_image
        return self._read_box(table, "environment"), False

    def _read_box(self, table: config.Environment, within: str) -> plan.Box:
        box = boxes.read_box(table, self._folder, within, self._variables, self._options)
        Task(**box.task_fields)  # refuses what no sandbox could be given
        return box

    def _check_gathering(
        self, collect: list[config.Collect], artifacts: list[config.Artifact], *, is_separate: bool
    ) -> None:
        named = {each.service for each in collect} | {each.service for each in artifacts}
        for service in named - self._box.services.keys():
            raise InputError(f"It collects from {service!r}, which is not one of its services.")
        for artifact in artifacts:
            split_artifact(artifact.source)
            if is_separate and PurePosixPath(artifact.source).is_relative_to("/tests"):
                raise InputError(f"The artifact {artifact.source} would take the tests' place.")

    def _servers(self) -> list[McpServer]:
        by_name = {each.name: each for each in self._config.environment.mcp_servers}
        servers = []
        for name, given in by_name.items():
            where = f"The MCP server {name!r}"
            if "${" in given.url:
                raise InputError(f"{where} has a variable in its url. Only headers take them.")
            is_stdio = given.transport == "stdio"
            try:
                server = McpServer(
                    url=None if is_stdio else given.url or None,
                    sse=None if is_stdio else given.transport == "sse",
                    headers={k: self._variables.header(v, where) for k, v in given.headers.items()},
                    command=[given.command, *given.args] if is_stdio and given.command else [],
                    prefix=re.sub(r"[^A-Za-z0-9_-]", "_", f"{name}_") if len(by_name) > 1 else "",
                )
            except pydantic.ValidationError as error:
                raise InputError(f"{where}: {validation_message(error)}") from None
            servers.append(server)
        return servers


def _check_script(path: Path | None, prefix: str) -> None:
    if not (path and path.is_file()):
        raise InputError(f"{prefix}tests/test.sh is missing.")
    with path.open("rb") as script:
        if script.readline(1024).endswith(b"\r\n"):
            raise InputError(f"{path} has CRLF line ends, which bash cannot run. Save it with LF.")


def _checked(network: list[str]) -> list[str]:
    NetworkPolicy.parse(network, "allowed_hosts")
    return network


def _without_canary(instruction: str) -> str:
    """Benchmarks begin with a comment by which to find them in training data."""
    lines = itertools.dropwhile(
        lambda line: _CANARY.fullmatch(line.strip()), instruction.split("\n")
    )
    return "\n".join(itertools.dropwhile(lambda line: not line.strip(), lines))
