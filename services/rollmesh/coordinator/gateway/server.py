"""The gateway's listener: who is let in, and how much they may send."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from rollmesh import v1 as pb
from rollmesh.coordinator.gateway.bodies import MAX_BODY_BYTES
from rollmesh.coordinator.gateway.routes import (
    GUEST_ROUTES,
    ROUTES,
    Refusal,
    Route,
    dialect_of,
    json_response,
)
from rollmesh.coordinator.gateway.visit import Visit
from rollmesh.core.errors import InputError
from rollmesh.core.network import split_port

MAX_OPEN_REQUESTS = 256
MAX_OPEN_BYTES = 4 * MAX_BODY_BYTES


def _is_our_fault(record: logging.LogRecord) -> bool:
    """What is not HTTP gets its 400. With a traceback too, any sandbox could fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


logger = logging.getLogger(__name__)
logger.addFilter(_is_our_fault)


class Gateway:
    def __init__(self) -> None:
        self.address = ""
        """As runtimes and outside agents reach it."""
        self._visits: dict[str, Visit] = {}
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            logger=logger,
            access_log=None,
            auto_decompress=False,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)

    async def listen(self, address: str, public_host: str) -> None:
        try:
            host, port = split_port(address)
            await self._runner.setup()
            await web.TCPSite(self._runner, host, port or 0, backlog=4096).start()
            if host in ("0.0.0.0", "::") and not public_host:
                public_host = socket.gethostbyname(socket.gethostname())
        except (OSError, ValueError) as error:
            raise InputError(f"The gateway cannot listen on {address}: {error}") from None
        host = public_host or host
        self.address = f"{f'[{host}]' if ':' in host else host}:{self._runner.addresses[0][1]}"

    async def aclose(self) -> None:
        await self._runner.cleanup()

    @contextmanager
    def admit(self, visit: Visit) -> Iterator[None]:
        """Its key works while the block runs."""
        dialect = visit.desk.tracer.dialect or "chat"
        access = pb.GatewayAccess(address=self.address, key=visit.key, dialect=dialect)
        visit.start.gateway.CopyFrom(access)
        visit.base_url, self._visits[visit.key] = f"http://{self.address}/v1", visit
        try:
            yield
        finally:
            del self._visits[visit.key]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            visit = self._visit_of(request)
            route = _route_of(request, visit)
            visit.arrived.set()
            return await _within_limits(route, visit, request)
        except (Refusal, InputError) as error:
            status = error.status if isinstance(error, Refusal) else 400
            return json_response(dialect_of(request).error(status, str(error)), status)
        except ConnectionError:
            return web.Response()  # nobody is left to read it

    def _visit_of(self, request: web.BaseRequest) -> Visit:
        headers = request.headers
        bearer = headers.get("Authorization", "").partition(" ")[2].strip()
        in_path = request.path.removeprefix("/mcp/").rstrip("/")  # not every client sets headers
        for key in (bearer, headers.get("x-api-key", ""), in_path):
            if key in self._visits:
                return self._visits[key]
        raise Refusal(401, "The key is not that of a running episode.")


def _route_of(request: web.BaseRequest, visit: Visit) -> Route:
    routes, path = GUEST_ROUTES if visit.is_guest else ROUTES, request.path.rstrip("/")
    path = next((stem for stem in ("/mcp", "/v1/models") if path.startswith(f"{stem}/")), path)
    if path not in routes:
        raise Refusal(404, f"There is no route {path!r:.80}. There are: {', '.join(routes)}.")
    method, route = routes[path]
    if request.method != method:
        raise Refusal(405, f"{path} takes only {method}.")
    return route


async def _within_limits(
    route: Route, visit: Visit, request: web.BaseRequest
) -> web.StreamResponse:
    body = bytearray()
    visit.open_requests += 1
    try:
        _check_limits(visit, request, request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue":  # as curl sends
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while chunk := await request.content.readany():
            body += chunk
            visit.open_bytes += len(chunk)
            _check_limits(visit, request, len(body))
        return await route(visit, request, bytes(body))
    finally:
        visit.open_requests -= 1
        visit.open_bytes -= len(body)


def _check_limits(visit: Visit, request: web.BaseRequest, size: int) -> None:
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise Refusal(415, "Send the body without compression.")
    if size > MAX_BODY_BYTES:
        visit.refuse(reason := f"A request's body may take {MAX_BODY_BYTES >> 20} MiB.")
        raise Refusal(413, reason)
    if visit.open_requests > MAX_OPEN_REQUESTS or visit.open_bytes > MAX_OPEN_BYTES:
        most = f"{MAX_OPEN_REQUESTS} requests, and {MAX_OPEN_BYTES >> 20} MiB of them"
        raise Refusal(429, f"An episode may have {most}, open at once.")
