"""The syntax of a docker-compose.yaml: its YAML, its short forms, its units and its .env files."""

import re
import shlex
from typing import Annotated, Any

import pydantic
import yaml
from pydantic import BeforeValidator, Field

from rollmesh.core.errors import InputError
from rollmesh.core.plugins import validation_message
from rollmesh.ecosystems.harbor.config import NUMBER, Table
from rollmesh.ecosystems.harbor.plan import Condition

NAME = "docker-compose.yaml"
MAX_VALUES = 100_000
_NANOSECONDS = {"h": 3600e9, "ms": 1e6, "m": 60e9, "s": 1e9, "us": 1e3, "ns": 1}
_SPAN = re.compile(rf"({NUMBER})({'|'.join(_NANOSECONDS)})")
_MEGABYTES = {"": 2**-20, "k": 2**-10, "m": 1, "g": 1024}
_ASSIGNMENT = re.compile(
    r"""(?:export\s+)?([\w.-]+)\s*=\s*(?:'([^']*)'|"([^"\\]*)"|(?!['"])(.*?))(?:(?<!\s)\s+#.*)?"""
)


class _Loader(yaml.SafeLoader):
    """Keeps scalars as they are written, where YAML 1.1 would make `no` false and `1.10` 1.1."""


for _kind in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def _assignments(given: Any) -> Any:
    if not isinstance(given, list):
        return given or {}
    pairs = (str(each).partition("=") for each in given)
    return {name: value if equals else None for name, equals, value in pairs}


def _tables(given: Any) -> Any:
    """A list of names stands for a table of empty tables."""
    table = dict.fromkeys(map(str, given)) if isinstance(given, list) else given or {}
    return {name: each or {} for name, each in table.items()} if isinstance(table, dict) else table


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _mount(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    parts = re.findall(r"(?:\$\{[^}]*\}|[^:])+", given) or [""]
    if len(parts) == 1:
        return {"target": parts[0]}
    modes = ",".join(parts[2:]).split(",")
    return {"source": parts[0], "target": parts[1], "read_only": "ro" in modes}


def _port(given: Any) -> Any:
    """The container's own. None is published on the host."""
    return given.get("target") if isinstance(given, dict) else str(given).rpartition(":")[2]


class Build(Table):
    context: str = "."
    dockerfile: str = "Dockerfile"


class Health(Table):
    test: str | list[str] | None = None
    interval: str = ""
    timeout: str = ""
    start_period: str = ""
    start_interval: str = ""
    retries: int = 0
    disable: bool = False


class Dependency(Table):
    condition: Condition = "service_started"


class Mount(Table):
    type: str = ""
    source: str = ""
    target: str
    read_only: bool = False


class Membership(Table):
    aliases: list[str] = Field(default_factory=list)


class Limits(Table):
    cpus: str = ""
    memory: str = ""


class Resources(Table):
    limits: Limits = Field(default_factory=Limits)


class Deploy(Table):
    resources: Resources = Field(default_factory=Resources)


class Service(Table):
    image: str = ""
    build: Annotated[
        Build | None, BeforeValidator(lambda it: {"context": it} if isinstance(it, str) else it)
    ] = None
    entrypoint: str | list[str] | None = None
    command: str | list[str] | None = None
    environment: Annotated[dict[str, str | None], BeforeValidator(_assignments)] = Field(default={})
    env_file: Annotated[list[str], BeforeValidator(_listed)] = Field(default=[])
    user: str = ""
    working_dir: str = ""
    hostname: str = ""
    container_name: str = ""
    networks: Annotated[dict[str, Membership], BeforeValidator(_tables)] = Field(default={})
    network_mode: str = ""
    links: list[str] = Field(default=[])
    expose: list[str] = Field(default=[])
    ports: list[Annotated[str, BeforeValidator(_port)]] = Field(default=[])
    depends_on: Annotated[dict[str, Dependency], BeforeValidator(_tables)] = Field(default={})
    healthcheck: Health = Field(default_factory=Health)
    volumes: list[Annotated[Mount, BeforeValidator(_mount)]] = Field(default=[])
    cpus: str = ""
    mem_limit: str = ""
    deploy: Deploy = Field(default_factory=Deploy)
    restart: str = "no"

    @property
    def listens_on(self) -> set[str]:
        return {port.removesuffix("/tcp") for port in (*self.expose, *self.ports)}


class File(Table):
    services: Annotated[dict[str, Service], BeforeValidator(_tables)] = Field(default={})
    networks: Annotated[dict[str, Table], BeforeValidator(_tables)] = Field(default={})
    volumes: Annotated[dict[str, Table], BeforeValidator(_tables)] = Field(default={})


def parse(text: str) -> File:
    try:
        _check_size(document := yaml.load(text, _Loader) or {})
        return File.model_validate(document)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{NAME} is not valid YAML: {error}") from None
    except pydantic.ValidationError as error:
        raise InputError(f"{NAME}: {validation_message(error)}") from None


def words(template: str) -> list[str]:
    try:
        return shlex.split(template)
    except ValueError as error:
        raise InputError(f"{NAME} has the command {template!r:.80}: {error}.") from None


def nanoseconds(span: str) -> int:
    if _SPAN.sub("", span) not in ("", "0"):
        raise InputError(f"{NAME} has the time {span!r:.80}. Write one such as 30s or 1m30s.")
    return int(sum(float(number) * _NANOSECONDS[unit] for number, unit in _SPAN.findall(span)))


def megabytes(size: str) -> int:
    if not (match := re.fullmatch(rf"({NUMBER}) ?([kmg]?)i?b?", size.lower())):
        raise InputError(f"{NAME} has the size {size!r:.80}. Write one such as 512m or 2g.")
    return int(float(match[1]) * _MEGABYTES[match[2]])


def env_file(text: str, name: str) -> dict[str, str]:
    """Its values, which are still to be interpolated."""
    values = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        if not (match := _ASSIGNMENT.fullmatch(line)):
            raise InputError(f"{name}:{number} is not NAME=VALUE, on one line and with no escape.")
        key, verbatim, quoted, bare = match.groups()
        values[key] = verbatim.replace("$", "$$") if verbatim else quoted or bare or ""
    return values


def _check_size(document: object) -> None:
    """A few lines of aliases can stand for billions of values."""
    pending = [document]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        if isinstance(value := pending.pop(), dict | list):
            pending += value.values() if isinstance(value, dict) else value
    raise InputError(f"{NAME} has more than {MAX_VALUES:,} values.")
