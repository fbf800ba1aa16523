"""A service's page for Prometheus."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import Gauge, Histogram, disable_created_metrics, start_http_server

from rollmesh.core.background import running
from rollmesh.core.errors import InputError

LAG_PROBE_SECONDS = 0.1
SHORT_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)

LOOP_LAG = Histogram(
    "rollmesh_event_loop_lag_seconds", "How late a timer fires.", buckets=SHORT_BUCKETS
)
CAPACITY = Gauge("rollmesh_capacity", "The jobs or sandboxes that it may hold.", ["of"])
IN_USE = Gauge("rollmesh_in_use", "The jobs, workers or sandboxes that it holds.", ["of"])


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"--metrics takes HOST:PORT, such as 127.0.0.1:9400, not {address!r}.")
    return host, int(port)


@asynccontextmanager
async def serving_metrics(address: str) -> AsyncIterator[None]:
    """From a thread, so that it answers while the event loop is overloaded."""
    host, port = split_address(address)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        server, _ = start_http_server(port, host.strip("[]"))
    except OSError as error:
        raise InputError(f"Cannot serve metrics on {address}: {error.strerror}.") from None
    with server:
        try:
            async with running(_measure_lag()):
                yield
        finally:
            server.shutdown()


async def _measure_lag() -> None:
    while True:
        due = time.monotonic() + LAG_PROBE_SECONDS
        await asyncio.sleep(LAG_PROBE_SECONDS)
        LOOP_LAG.observe(max(time.monotonic() - due, 0))
