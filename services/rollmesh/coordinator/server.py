"""Putting a coordinator together."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from prometheus_client import REGISTRY

from rollmesh.coordinator import reporting
from rollmesh.coordinator.gateway.server import Gateway
from rollmesh.coordinator.log import open_log
from rollmesh.coordinator.runs import Runs
from rollmesh.coordinator.service import CoordinatorService
from rollmesh.coordinator.services import Addresses, connect_services
from rollmesh.rpc.connect import Address
from rollmesh.rpc.serve import Listener, serving
from rollmesh.v1.coordinator_pb2_grpc import add_CoordinatorServiceServicer_to_server as register


@asynccontextmanager
async def serve(
    listener: Listener,
    store: str,
    addresses: Addresses,
    lease_seconds: float = 60,
    resume: bool = True,
    gateway_address: str = "",
    gateway_host: str = "",
) -> AsyncIterator[str]:
    """Without `resume`, a stored run stays still until `CreateRun` or `Submit` names it."""
    async with (
        open_log(store, lease_seconds) as log,
        aclosing(Gateway()) as gateway,
        connect_services(addresses, lease_seconds, gateway, listener.drain) as services,
    ):
        own = Address(listener.address)
        own_host = "127.0.0.1" if own.is_unix else own.target.rpartition(":")[0]
        await gateway.listen(gateway_address or own_host, gateway_host)
        runs = Runs(log, services)
        listener.drain.is_idle = lambda: not any(run.player.running for run in runs)
        reporting.RUNNING.set_function(lambda: sum(len(run.player.running) for run in runs))
        REGISTRY.register(counts := reporting.RunCounts(lambda: [run.state for run in runs]))
        service = CoordinatorService(log, runs)
        try:
            async with serving("CoordinatorService", register, service, listener) as address:
                services.sandboxes.off_limits = lambda: [address, *services.addresses]
                if resume:
                    runs.take_part()
                yield address
        finally:
            REGISTRY.unregister(counts)
            await runs.close()
