"""Putting a coordinator together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from rollmesh.coordinator.log import open_log
from rollmesh.coordinator.runs import Runs
from rollmesh.coordinator.service import CoordinatorService
from rollmesh.coordinator.services import Addresses, connect_services
from rollmesh.rpc.serve import Listener, serving
from rollmesh.v1.coordinator_pb2_grpc import add_CoordinatorServiceServicer_to_server as register


@asynccontextmanager
async def serve(
    listener: Listener,
    store: Path,
    addresses: Addresses,
    lease_seconds: float = 60,
    resume: bool = True,
) -> AsyncIterator[str]:
    """Without `resume`, a stored run stays still until `CreateRun` or `Submit` names it."""
    async with (
        open_log(store) as log,
        connect_services(addresses, lease_seconds, listener.drain) as services,
    ):
        runs = Runs(log, services)
        listener.drain.is_idle = lambda: not runs.has_episodes_running
        service = CoordinatorService(log, runs)
        try:
            async with serving("CoordinatorService", register, service, listener) as address:
                services.sandboxes.off_limits = lambda: [address, *services.addresses]
                if resume:
                    runs.resume_unfinished()
                yield address
        finally:
            await runs.close()
