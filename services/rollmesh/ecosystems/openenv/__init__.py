"""The environment of a running OpenEnv server."""

from collections.abc import Sequence
from typing import Any

import pydantic

import rollmesh as rm
from rollmesh.core.errors import InputError
from rollmesh.ecosystems.openenv.session import Session, Step
from rollmesh.ecosystems.openenv.shapes import Schemas
from rollmesh.ecosystems.openenv.task import OpenEnvTask
from rollmesh.ecosystems.servers.catalog import Numbered, consult, find_shelf
from rollmesh.ecosystems.servers.task import Rewards, Url, Variable

__all__ = ["OpenEnvTask", "Step", "Url", "openenv", "seeds"]

FIRST_TRAINING_SEED = 1_000_000


@rm.taskset
def openenv(
    split: str,
    source: Url,
    server_split: str | None = None,
    size: pydantic.PositiveInt | None = None,
    reset: dict[str, pydantic.JsonValue] | None = None,
    instructions: str = "",
    system_prompt: str | None = None,
    action_field: str | None = None,
    observation_field: str | None = None,
    rewards: Rewards = "sum",
    floor: pydantic.FiniteFloat = 0.0,
    show_exceptions: bool = False,
    api_key_env: Variable | None = None,
    connect_seconds: pydantic.NonNegativeFloat = 60,
) -> Sequence[OpenEnvTask]:
    """The environment of a running OpenEnv server: openenv:URL"""
    server = Session(source, api_key_env)
    consult(server, lambda: server.ask(Schemas, "/schema"))  # to refuse a wrong URL at once
    shelf = find_shelf(server, None, split, server_split)
    if shelf is None and server_split:
        raise InputError("The server lists no tasks, so leave out taskset.server_split.")

    def build(number: int) -> OpenEnvTask:
        place: dict[str, Any] = {"split": shelf.split, "index": number} if shelf else {}
        return OpenEnvTask(
            id=f"{shelf.split if shelf else 'seed'}-{number}",
            url=source,
            reset={"seed": number, **place, **(reset or {})},
            instructions=instructions,
            system_prompt=system_prompt,
            action_field=action_field,
            observation_field=observation_field,
            rewards=rewards,
            floor=floor,
            show_exceptions=show_exceptions,
            api_key_env=api_key_env,
            connect_seconds=connect_seconds,
        )

    return Numbered(range(shelf.count)[:size] if shelf else seeds(split, size), build)


def seeds(split: str, size: int | None = None) -> range:
    """No seed is in both splits."""
    if split == "eval":
        return range(FIRST_TRAINING_SEED)[: size or 100]
    return range(FIRST_TRAINING_SEED, FIRST_TRAINING_SEED + (size or 100_000))
