"""task.toml as Harbor's schema 1.4 has it, with its old spellings."""

import logging
import re
import tomllib
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from rollmesh.core.errors import InputError
from rollmesh.core.plugins import validation_message
from rollmesh.ecosystems.harbor.options import Options

logger = logging.getLogger(__name__)

SCHEMA_VERSION = (1, 4)
MAIN = "main"
"""The service in which the agent and the tests run."""
NUMBER = r"\d{1,18}(?:\.\d{0,18})?"  # so that none is infinite as a float, or slow to match
_OLD_SIZE = re.compile(rf"\s*({NUMBER}|\.\d+)\s*([KMG])\s*")
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Pause = Annotated[float, Field(ge=0, allow_inf_nan=False)]
User = Annotated[str, Field(coerce_numbers_to_str=True)]


class Table(pydantic.BaseModel, extra="allow"):
    pass


class Reach(Table):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[str] | None = None

    @pydantic.model_validator(mode="after")
    def _check_hosts(self) -> Self:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts needs network_mode = "allowlist"')
        if any(host.strip().lower() in ("open", "none") for host in self.allowed_hosts or ()):
            raise ValueError("allowed_hosts cannot name a host `open` or `none`")
        return self

    @property
    def network(self) -> list[str]:
        """In rollmesh's words. Empty if the table does not say."""
        if self.network_mode == "public":
            return ["open"]
        return self.allowed_hosts or ["none"] if self.network_mode else []


class Healthcheck(Table):
    command: str
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: int = 3


class Server(Table):
    name: str
    transport: Literal["sse", "streamable-http", "http", "stdio"] = "sse"
    url: str = ""
    command: str = ""
    args: list[str] = Field(default_factory=list)
    headers: dict[str, str] = Field(default_factory=dict)


class Environment(Reach):
    docker_image: str = ""
    build_timeout_sec: Seconds = 600
    os: str = "linux"
    workdir: str = ""
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    gpus: int | None = None
    gpu_types: list[str] = Field(default_factory=list)
    tpu: dict[str, Any] | None = None
    skills_dir: str = ""
    env: dict[str, str] = Field(default_factory=dict)
    healthcheck: Healthcheck | None = None
    mcp_servers: list[Server] = Field(default_factory=list)
    allow_internet: bool = True

    @pydantic.model_validator(mode="before")
    @classmethod
    def _read_old_sizes(cls, table: Any) -> Any:
        for old in ("memory", "storage"):
            if isinstance(table, dict) and old in table:
                given = table.pop(old)
                if not (size := _OLD_SIZE.fullmatch(f"{given}".upper())):
                    raise ValueError(f'{old} must be a size such as "2G" or "512M", not {given!r}')
                megabytes = int(float(size[1]) * _MEGABYTES[size[2]])
                if table.setdefault(f"{old}_mb", megabytes) != megabytes:
                    raise ValueError(f"{old} and {old}_mb disagree. Keep {old}_mb")
        return table

    @property
    def network(self) -> list[str]:
        return super().network or ["open" if self.allow_internet else "none"]


class Agent(Reach):
    timeout_sec: Seconds | None = None
    user: User = ""


class Collect(Table):
    command: str
    service: str = MAIN
    timeout_sec: Seconds = 60
    user: User = ""


class Verifier(Reach):
    timeout_sec: Seconds = 600
    user: User = ""
    env: dict[str, str] = Field(default_factory=dict)
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[Collect] = Field(default_factory=list)

    @pydantic.model_validator(mode="after")
    def _imply_mode(self) -> Self:
        if self.environment and self.environment_mode == "shared":
            raise ValueError('a verifier with an environment cannot be "shared"')
        self.environment_mode = "separate" if self.environment else self.environment_mode
        return self


class Artifact(Table):
    source: str
    destination: str | None = None  # in Harbor's output folder, and never in a container
    exclude: list[str] = Field(default_factory=list)
    service: str = MAIN

    @pydantic.model_validator(mode="before")
    @classmethod
    def _read_path(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given


class Step(Table):
    name: str = Field(pattern=r"^[^/\\\x00]*[^/\\\x00. ]$")
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=Verifier)
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[Artifact] = Field(default_factory=list)


class Solution(Table):
    env: dict[str, str] = Field(default_factory=dict)


class Config(Table):
    schema_version: str = ""
    version: str = ""
    source: str = ""
    task: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    environment: Environment = Field(default_factory=Environment)
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=Verifier)
    solution: Solution = Field(default_factory=Solution)
    artifacts: list[Artifact] = Field(default_factory=list)
    steps: list[Step] = Field(default_factory=list, max_length=1000)
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"


def parse(text: str, options: Options) -> Config:
    try:
        config = Config.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"task.toml is not valid TOML: {error}") from None
    except pydantic.ValidationError as error:
        raise InputError(f"task.toml: {validation_message(error)}") from None
    version = config.schema_version or config.version
    is_newer = tuple(map(int, re.findall(r"\d{1,9}", version)[:2])) > SCHEMA_VERSION
    for key in unknown_keys(config):
        if is_newer:
            options.refuse(key, f"it is unknown here, and may mean something in schema {version}")
        elif key not in _warned_of:
            _warned_of.add(key)
            logger.warning("A task.toml has the key %s, which means nothing to Harbor.", key)
    return config


_warned_of: set[str] = set()


def unknown_keys(table: Table, prefix: str = "") -> Iterator[str]:
    yield from (prefix + key for key in table.model_extra or ())
    for name in type(table).model_fields:
        value = getattr(table, name)
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, Table):
                yield from unknown_keys(each, f"{prefix}{name}.")
