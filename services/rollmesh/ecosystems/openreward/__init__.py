"""An environment of a running server that speaks the Open Reward Standard."""

from collections.abc import Sequence

import pydantic

import rollmesh as rm
from rollmesh.ecosystems.openreward.session import Session
from rollmesh.ecosystems.openreward.task import OpenRewardTask
from rollmesh.ecosystems.servers.catalog import Numbered, find_shelf
from rollmesh.ecosystems.servers.task import Rewards, Url, Variable

__all__ = ["OpenRewardTask", "openreward"]


@rm.taskset
def openreward(
    split: str,
    source: Url,
    environment: str | None = None,
    server_split: str | None = None,
    secrets: dict[str, Variable] | None = None,
    system_prompt: str | None = None,
    rewards: Rewards = "sum",
    floor: pydantic.FiniteFloat = 0.0,
    show_exceptions: bool = False,
    api_key_env: Variable | None = None,
    connect_seconds: pydantic.NonNegativeFloat = 60,
) -> Sequence[OpenRewardTask]:
    """An environment of a running OpenReward server: openreward:URL"""
    server = Session(source, api_key_env, secrets or {})
    if not (shelf := find_shelf(server, environment, split, server_split)):
        raise server.fault("lists no environments. Is it an OpenReward server?")

    def build(index: int) -> OpenRewardTask:
        return OpenRewardTask(
            id=f"{shelf.split}-{index}",
            url=source,
            environment=shelf.environment,
            split=shelf.split,
            index=index,
            secrets=secrets or {},
            system_prompt=system_prompt,
            rewards=rewards,
            floor=floor,
            show_exceptions=show_exceptions,
            api_key_env=api_key_env,
            connect_seconds=connect_seconds,
        )

    return Numbered(range(shelf.count), build)
