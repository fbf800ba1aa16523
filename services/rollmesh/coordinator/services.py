"""The other services, as the coordinator reaches them."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.jobs import JobClient
from rollmesh.coordinator.sandboxes import Sandboxes
from rollmesh.core.background import Background
from rollmesh.rpc.jobs import HARNESS, SCORING, TASKSET

Addresses = Mapping[str, Sequence[str]]
"""The replicas of each service, by its name. A host name stands for all of its addresses."""


@dataclass(frozen=True)
class Services:
    taskset: JobClient[pb.TasksetInput, pb.TasksetOutput]
    harness: JobClient[pb.HarnessInput, pb.HarnessOutput]
    scoring: JobClient[pb.ScoringInput, pb.ScoringOutput]
    sandboxes: Sandboxes
    policy: str | None
    """The PolicyService for runs that name no endpoint of their own."""


@asynccontextmanager
async def connect_services(addresses: Addresses, lease_seconds: float) -> AsyncIterator[Services]:
    background = Background()
    services = Services(
        JobClient(TASKSET, addresses.get("taskset", ())),
        JobClient(HARNESS, addresses.get("harness", ())),
        JobClient(SCORING, addresses.get("scoring", ())),
        Sandboxes(addresses.get("runtime", ()), lease_seconds, background),
        next(iter(addresses.get("policy", ())), None),
    )
    for client in (services.taskset, services.harness, services.scoring, services.sandboxes):
        background.spawn(client.replicas.run())
    try:
        yield services
    finally:
        await background.close()
