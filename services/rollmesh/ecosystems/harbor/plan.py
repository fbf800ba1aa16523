"""A Harbor task with its defaults and overrides worked out. It travels in the task's fields.

Commands and variables are templates (see variables.py). Paths here count from the task's folder.
"""

from typing import Any, Literal

import pydantic

from rollmesh.core.mcp_server import McpServer
from rollmesh.ecosystems.harbor.config import Artifact, Collect, Healthcheck

Condition = Literal["service_started", "service_healthy", "service_completed_successfully"]


class Data(pydantic.BaseModel, extra="forbid"):
    pass


class Service(Data):
    """What is started in the sandbox, or in a sidecar. None stands for the image's."""

    entrypoint: list[str] | None = None
    command: list[str] | None = None
    user: str = ""
    env: dict[str, str] = pydantic.Field(default_factory=dict)
    health: dict[str, Any] = pydantic.Field(default_factory=dict)
    """Laid over the image's HEALTHCHECK, and in Docker's own form."""
    after: dict[str, Condition] = pydantic.Field(default_factory=dict)
    files: dict[str, str] = pydantic.Field(default_factory=dict)
    """By where they go."""


class Box(Data):
    """An environment."""

    task_fields: dict[str, Any]
    """Those that describe its sandbox and sidecars."""
    services: dict[str, Service]
    network: list[str]
    """While neither the agent nor the tests run."""
    health: Healthcheck | None
    storage_mb: int
    needs_entrypoint: bool
    """False if the main service may do without one that the runtime cannot read."""


class Grading(Data):
    box: Box | None
    """That of a separate verifier."""
    tests: list[str]
    """Folders, each laid over the one before. Empty if the image has the tests."""
    seconds: float
    user: str
    network: list[str]
    env: dict[str, str]
    collect: list[Collect]
    artifacts: list[Artifact]


class Step(Data):
    name: str
    """Empty in a task that has no steps."""
    instruction: str
    seconds: float | None
    user: str
    network: list[str]
    workdir: str | None
    health: Healthcheck | None
    solution: str | None
    grading: Grading
    min_reward: dict[str, float]


class Plan(Data):
    folder: str
    box: Box
    steps: list[Step]
    strategy: Literal["mean", "final"]
    reward_keys: list[str]
    floor_errors: bool
    servers: list[McpServer]
    """Those at a URL, which is one that the sandbox reaches."""
    solution_env: dict[str, str]
    """As task.toml has it, so that only a run of the solution needs its variables."""
    allowed: dict[str, str]
    """As `Options.env`."""
    secrets: list[str]
    """The host's variables that the templates name."""
