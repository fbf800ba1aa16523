"""The way to an MCP server at a URL, and the secrets that it takes."""

import functools
import logging
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
from mcp.client._transport import TransportStreams
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed
from rollmesh.core.mcp_server import McpServer
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.taskset.mcp_door import door_to

MAX_ANSWER_BYTES = 16 << 20
CONNECT_SECONDS = 30

logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs each URL, which may hold a secret

# Reading the certificates anew would hold up the worker for 30 ms in each episode.
_tls = functools.cache(httpx2.create_ssl_context)


class Http:
    def __init__(
        self, server: McpServer, sandbox: Sandbox | None, on_refusal: Callable[[str], None]
    ) -> None:
        """The SDK hides HTTP statuses, so `on_refusal` hears of those that no call deserves.

        With a sandbox, the URL is reached from within that.
        """
        self.sandbox = sandbox
        self.ending = ""
        """Why a connection from the sandbox last failed."""
        self._door: str | None = None
        self._secrets: dict[str, str] = {}
        self._url = self._fill(server.url or "")
        self._headers = {name: self._fill(value) for name, value in server.headers.items()}
        self._on_refusal = on_refusal
        looks_like_sse = urlsplit(self._url).path.rstrip("/").endswith("/sse")
        self.is_sse = looks_like_sse if server.sse is None else server.sse
        self.is_within = bool(sandbox and urlsplit(self._url).hostname in sandbox.hostnames)
        """It runs in the sandbox or in a sidecar, where the policy can break it."""

    def redact(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            for form in (secret, quote(secret), repr(secret)[1:-1]):
                text = text.replace(form, self._secrets[secret])
        return text

    @asynccontextmanager
    async def open(self) -> AsyncIterator[TransportStreams]:
        note = functools.partial(setattr, self, "ending")
        door = door_to(self._url, self.sandbox, note) if self.sandbox else nullcontext()
        async with door as self._door, self._streams() as streams:
            yield streams

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[TransportStreams]:
        if self.is_sse:
            async with sse_client(
                self._url, httpx_client_factory=self._client, max_sse_event_size=MAX_ANSWER_BYTES
            ) as streams:
                yield streams
        else:
            async with (
                self._client() as client,
                streamable_http_client(
                    self._url,
                    http_client=client,
                    max_sse_event_size=MAX_ANSWER_BYTES,
                    keep_open_on_network_error=True,  # so that the call itself raises
                ) as streams,
            ):
                yield streams

    def _fill(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            if not (secret := os.environ.get(match[1], "").strip()):
                message = f"An MCP server needs {match[0]}. Set it where the taskset service runs."
                raise Failed(pb.FAILURE_KIND_TASK, message)
            self._secrets[secret] = match[0]
            return secret

        return re.sub(r"\$\{(\w+)\}", value, text)

    def _client(self, *_: Any, **_sdk_defaults: Any) -> httpx2.AsyncClient:
        # Uvicorn and Node close an idle connection at 5 s, perhaps just as we use it again.
        options: dict[str, Any] = {"limits": httpx2.Limits(keepalive_expiry=2), "verify": _tls()}
        if self._door:
            options = {"transport": httpx2.AsyncHTTPTransport(uds=self._door, **options)}
        return httpx2.AsyncClient(
            # Uncompressed, so that the bytes that we count are the bytes that we hold.
            headers={"Accept-Encoding": "identity"} | self._headers,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),  # each call has a deadline
            event_hooks={"response": [self._inspect]},
            **options,
        )

    async def _inspect(self, response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream)
        # A call's arguments can earn these, except over SSE, where no answer would follow.
        may_be_earned = response.status_code in (400, 413, 422) and not self.is_sse
        if response.is_error and not may_be_earned:
            self._on_refusal(f"it answered HTTP {response.status_code} {response.reason_phrase}")


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = MAX_ANSWER_BYTES
        async for data in self._stream:
            if (room := room - len(data)) < 0:
                raise httpx2.ReadError(f"its answer is larger than {MAX_ANSWER_BYTES >> 20} MiB")
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()
