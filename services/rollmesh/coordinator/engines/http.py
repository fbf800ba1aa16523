"""What the engines for HTTP servers share."""

import asyncio
import email.utils
import os
import re
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import aiohttp
import orjson

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import (
    ContextOverflow,
    EngineError,
    Refused,
    Transient,
    Unreachable,
)
from rollmesh.core.errors import InputError
from rollmesh.core.keys import DEFAULT_KEY_VARIABLE
from rollmesh.core.messages import nests_deeper

MAX_REPLY_BYTES = 512 << 20
MAX_REPLY_DEPTH = 200
_LARGE_REPLY_BYTES = 1 << 20
_BREATHER_SECONDS = 0.003
_OVERFLOW = re.compile(
    r"maximum (context|model) length|context[_ ]length[_ ]exceeded|exceed_context_size"
    r"|prompt is too long|exceeds? the (\w+ )?context (window|size|length)"
    r"|exceed context limit",
    re.IGNORECASE,
)


class HttpEngine:
    _key_variable: ClassVar[str] = DEFAULT_KEY_VARIABLE
    _models_route: ClassVar[str] = "models"
    _context_field: ClassVar[str] = "max_model_len"

    def __init__(self, model: pb.Model) -> None:
        self._model = model
        self._key = os.environ.get(model.api_key_env or self._key_variable, "").strip()
        if model.api_key_env and not self._key:
            raise InputError(
                "model.api_key_env must name a variable that is set in the coordinator's "
                "environment, and not be the key itself."
            )
        self._session: aiohttp.ClientSession | None = None
        self._large_replies = asyncio.Lock()

    def check_endpoint(self, endpoint: str) -> None:
        try:
            url = urllib.parse.urlsplit(endpoint)
            host = (url.hostname or "").encode("idna")  # as a resolver will
            usable = url.scheme in ("http", "https") and host and url.port != 0
        except ValueError:
            usable = False
        if not usable or url.query:
            raise InputError(f"{endpoint!r} is not a base URL like http://127.0.0.1:8000/v1.")
        if url.username:
            raise InputError("A base URL is stored, so keep secrets out of it: use api_key_env.")

    async def models(self, endpoint: str) -> Mapping[str, int]:
        cards = await self._cards(endpoint)
        return {card["id"]: count_in(card, self._context_field) for card in cards}

    async def insists_on_names(self, endpoint: str) -> bool:
        """Other servers ignore the model's name, or take names that they do not list."""
        return any(card.get("owned_by") == "vllm" for card in await self._cards(endpoint))

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _cards(self, endpoint: str) -> list[Any]:
        listing = await self._optional("GET", f"{endpoint.rstrip('/')}/{self._models_route}")
        try:
            return [card for card in listing["data"] if isinstance(card["id"], str)]
        except (LookupError, TypeError):
            return []

    async def _optional(self, method: str, url: str, body: bytes | None = None) -> Any:
        """None from a server that has no such route."""
        try:
            return await self._request(method, url, body)
        except (Refused, Transient) as error:
            if not self._means_no_route(error):
                raise
            return None

    def _means_no_route(self, error: EngineError) -> bool:
        return error.status != 401

    def _own_headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._key}"} if self._key else {}

    async def _request(
        self,
        method: str,
        url: str,
        body: bytes | None = None,
        session: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        headers = {**(headers or {}), **({"X-Session-ID": session} if session else {})}
        try:
            async with self._open().request(
                method, url, data=body, headers=headers, allow_redirects=False
            ) as response:
                data = bytearray()
                while chunk := await response.content.readany():
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        raise Transient(f"The reply passed {MAX_REPLY_BYTES >> 20} MiB.")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(str(error)) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Transient(f"The connection broke: {type(error).__name__}") from None
        if response.status != 200:
            refusal = self._error(response, data)
            refusal.status = response.status
            raise refusal
        if len(data) > _LARGE_REPLY_BYTES:
            # Decoding holds the event loop, so these take turns, and other work gets in between.
            async with self._large_replies:
                await asyncio.sleep(_BREATHER_SECONDS)
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            raise Transient(f"The reply is not whole JSON: {self._excerpt(data)}") from None

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                # Shorter than uvicorn's five seconds, so that we close idle connections first.
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
                headers={"Content-Type": "application/json", **self._own_headers()},
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
                cookie_jar=aiohttp.DummyCookieJar(),
                trust_env=bool(urllib.request.getproxies()),  # it costs a thread hop per request
            )
        return self._session

    def _error(self, response: aiohttp.ClientResponse, data: bytearray) -> EngineError:
        status, text = response.status, self._excerpt(data)
        message = f"HTTP {status} from {response.url}: {text}"
        if status in (400, 413, 422) and _OVERFLOW.search(text):
            return ContextOverflow(message)
        if status in (408, 409, 425, 429) or status >= 500:
            return Transient(message, _retry_after(response.headers.get("Retry-After", "")))
        if status == 401:
            variable = self._model.api_key_env or self._key_variable
            message += f" Put the key in {variable}, or set model.api_key_env."
        if status == 404:
            message += " (Check --engine, the model's name, and that the base URL ends in /v1.)"
        return Refused(message)

    def _excerpt(self, data: bytearray) -> str:
        text = data[:4000].decode(errors="replace")
        return (text.replace(self._key, "[key]") if self._key else text)[:600].strip()


@contextmanager
def reading(body: Any) -> Iterator[None]:
    """Some proxies answer 200 with an error, or with another shape."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        check_depth(body)
        said = body.get("error") if isinstance(body, dict) else None
        raise Transient(f"The reply has an unexpected shape: {said or error!r:.300}") from None


def check_depth(body: Any) -> None:
    """orjson reads more levels than Python can write out again."""
    if nests_deeper({"body": body}, MAX_REPLY_DEPTH + 1):
        raise Transient(f"The reply nests deeper than {MAX_REPLY_DEPTH} levels.") from None


def count_in(description: Mapping[str, Any], key: str) -> int:
    """A number of tokens that a server gives of itself. 0 if it gives none."""
    count = description.get(key)
    return count if type(count) is int and count > 0 else 0


def _retry_after(header: str) -> float:
    try:
        if header.replace(".", "", 1).isdecimal():
            return float(header)
        return email.utils.parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
