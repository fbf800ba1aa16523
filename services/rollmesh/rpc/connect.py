"""Opening a channel to a service."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import grpc

from rollmesh.core.errors import InputError
from rollmesh.rpc import auth
from rollmesh.rpc.sizes import MAX_MESSAGE_BYTES

Stub = TypeVar("Stub")

CA_VARIABLE = "ROLLMESH_TLS_CA"
_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Or a new channel would inherit the backoff of an old one to the same address.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass(frozen=True)
class Address:
    """`unix:PATH`, `HOST:PORT` or `tls://HOST:PORT`."""

    text: str
    server_name: str = ""
    """The name that `text` was resolved from, which is the one on a certificate."""

    def __post_init__(self) -> None:
        host, _, port = self.target.rpartition(":")
        if not self.is_unix and not (host and port.isdecimal() and "/" not in host):
            raise InputError(
                f"{self.text!r} is not a gRPC address. Use HOST:PORT, tls://HOST:PORT or unix:PATH."
            )

    @property
    def is_unix(self) -> bool:
        return self.text.startswith("unix:")

    @property
    def is_tls(self) -> bool:
        return self.text.startswith("tls://")

    @property
    def target(self) -> str:
        return self.text.removeprefix("tls://")

    @property
    def tcp_targets(self) -> list[str]:
        """Its HOST:PORT, if it has one."""
        return [] if self.is_unix else [self.target]

    @property
    def host(self) -> str:
        return self.target.rpartition(":")[0].strip("[]")


def open_channel(address: Address) -> grpc.aio.Channel:
    channel: grpc.aio.Channel = _open(grpc.aio, address)
    return channel


def open_blocking_channel(address: Address) -> grpc.Channel:
    channel: grpc.Channel = _open(grpc, address)
    return channel


def make_stub(cls: type[Stub], channel: Any, address: Address, token: str | None = None) -> Stub:
    """A stub whose calls all carry the token."""
    stub = cls(channel)  # type: ignore[call-arg]
    if not address.is_unix and (token := token or auth.client_token(address.host)):
        metadata = (("authorization", f"Bearer {token}"),)
        for name, method in vars(stub).items():
            setattr(stub, name, functools.partial(method, metadata=metadata))
    return stub


def _open(api: Any, address: Address) -> Any:
    if not address.is_tls:
        return api.insecure_channel(address.target, _OPTIONS)
    authority = os.environ.get(CA_VARIABLE)
    credentials = grpc.ssl_channel_credentials(Path(authority).read_bytes() if authority else None)
    name = [("grpc.ssl_target_name_override", address.server_name)] if address.server_name else []
    return api.secure_channel(address.target, credentials, _OPTIONS + name)
