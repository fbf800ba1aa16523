import asyncio
import socket

from rollmesh.coordinator.jobs import Link
from rollmesh.rpc.connect import Address
from rollmesh.rpc.jobs import HARNESS


async def test_one_cancellation_ends_a_link_whose_replica_has_gone():
    """Or its coordinator would never exit. Many are tried, since it is a race."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = Address(f"127.0.0.1:{closed.getsockname()[1]}")
        links = [asyncio.create_task(Link(HARNESS, address, list).run()) for _ in range(300)]
        await asyncio.sleep(0.3)
        for link in links:
            link.cancel()
            await asyncio.sleep(0.002)
        _, alive = await asyncio.wait(links, timeout=10)
        for link in alive:
            link.cancel()
        assert len(alive) == 0
