"""The service token: one secret that every TCP listener asks for."""

import hmac
import ipaddress
import os
import secrets
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc

from rollmesh.core.errors import InputError

TOKEN_VARIABLE = "ROLLMESH_TOKEN"
TOKEN_FILE_VARIABLE = "ROLLMESH_TOKEN_FILE"


def token_file() -> Path:
    if named := os.environ.get(TOKEN_FILE_VARIABLE):
        return Path(named)
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "rollmesh/token"


def token_source() -> str:
    return f"${TOKEN_VARIABLE}" if os.environ.get(TOKEN_VARIABLE) else str(token_file())


def server_token() -> str:
    """Made on first use."""
    if token := os.environ.get(TOKEN_VARIABLE):
        return token
    path = token_file()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # Linked into place whole, so that services starting together agree on one token.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.link(draft.name, path)
    if not (token := path.read_text().strip()):
        raise InputError(f"The token file {path} is empty. Delete it to get a new token.")
    return token


def client_token(host: str) -> str | None:
    """This machine's own token is sent to another machine only when it is asked for by name."""
    if token := os.environ.get(TOKEN_VARIABLE):
        return token
    if (TOKEN_FILE_VARIABLE in os.environ or _is_loopback(host)) and token_file().exists():
        return token_file().read_text().strip()
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class RequireToken(grpc.aio.ServerInterceptor):
    """Health checks are exempt, because an orchestrator's probes cannot send a token."""

    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        given = str(dict(handler_call_details.invocation_metadata).get("authorization", ""))
        is_health = handler_call_details.method.startswith("/grpc.health.v1.Health/")
        if is_health or hmac.compare_digest(given.encode(), self._expected):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(_requests: Any, context: Any) -> Any:
    await context.abort(
        grpc.StatusCode.UNAUTHENTICATED,
        "The token is missing or wrong. Send the metadata `authorization: Bearer TOKEN`; "
        f"rollmesh's own clients take it from {TOKEN_VARIABLE}.",
    )
