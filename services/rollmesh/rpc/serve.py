"""Starting a gRPC server with health, reflection, the token and TLS."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rollmesh.core.background import running
from rollmesh.core.errors import InputError
from rollmesh.rpc import auth
from rollmesh.rpc.connect import Address
from rollmesh.rpc.decoding import RequireMessages
from rollmesh.rpc.drain import Drain
from rollmesh.rpc.sizes import MAX_MESSAGE_BYTES

LIVENESS = "liveness"
"""The one health check that a draining service passes, for probes that restart what fails."""
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server would silently take half of the calls
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    # By default, calls are cancelled once a thousand wait for the event loop.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 200_000),
]


@dataclass(frozen=True)
class Listener:
    address: str
    """`unix:PATH` or `HOST:PORT`. Port 0 takes any free one."""
    tls_cert: str | None = None
    tls_key: str | None = None
    drain: Drain = field(default_factory=Drain)


@asynccontextmanager
async def serving(
    name: str,
    register: Callable[[Any, Any], None],
    servicer: object,
    listener: Listener,
    options: Sequence[tuple[str, int]] = (),
) -> AsyncIterator[str]:
    """Serve `rollmesh.v1.NAME` while the block runs, and give the address to connect to."""
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_no_hang_up)
    address = Address(listener.address)
    guards = [] if address.is_unix else [auth.RequireToken(auth.server_token())]
    server = grpc.aio.server(
        interceptors=[*guards, RequireMessages()], options=[*_OPTIONS, *options]
    )
    register(servicer, server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for check in (f"rollmesh.v1.{name}", LIVENESS):
        await checks.set(check, health_pb2.HealthCheckResponse.SERVING)
    names = [f"rollmesh.v1.{name}", health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    bound = _bind(server, address, listener)
    await server.start()

    async def report_draining() -> None:
        await listener.drain.begun.wait()
        for check in ("", f"rollmesh.v1.{name}"):
            await checks.set(check, health_pb2.HealthCheckResponse.NOT_SERVING)

    try:
        async with running(report_draining()):
            yield bound
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(grace=0)


def _is_no_hang_up(record: logging.LogRecord) -> bool:
    """gRPC logs a write to a caller that has gone, if that fails before it hears of the going."""
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, grpc.aio.InternalError) and '"execute_batch"' in str(error))


def _bind(server: grpc.aio.Server, address: Address, listener: Listener) -> str:
    if bool(listener.tls_cert) != bool(listener.tls_key) or (
        address.is_tls and not listener.tls_cert
    ):
        raise InputError("TLS needs both a certificate and its key: --tls-cert and --tls-key.")
    try:
        if listener.tls_cert and listener.tls_key:
            pair = (Path(listener.tls_key).read_bytes(), Path(listener.tls_cert).read_bytes())
            port = server.add_secure_port(address.target, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(address.target)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except RuntimeError:
        also = ", and the certificate and key must match" if listener.tls_cert else ""
        raise InputError(f"Cannot listen on {address.text}. It must be free{also}.") from None
    if address.is_unix:
        return address.text
    return f"{'tls://' if listener.tls_cert else ''}{address.target.rpartition(':')[0]}:{port}"
