"""One episode's HTTP connection to its server, and whose fault each bad answer is."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import aiohttp
import pydantic

from rollmesh import v1 as pb
from rollmesh.core.background import Background
from rollmesh.core.errors import Failed
from rollmesh.core.plugins import validation_message

T = TypeVar("T")

MAX_ANSWER_BYTES = 64 << 20
CONNECT_SECONDS = 30
BUSY_SECONDS = 1.0
RELEASE_SECONDS = 120
# A worker is killed if a task that ran out of time takes much longer to stop.
_AWAITED_RELEASE_SECONDS = 1.0

logger = logging.getLogger(__name__)
_releases = Background()


class Refused(Exception):
    """The server would not take what the policy sent. The model reads the message."""


class Broken(Failed):
    """The server's doing, so the episode has no reward."""

    def __init__(self, message: str) -> None:
        super().__init__(pb.FAILURE_KIND_TASK, message)


class Unreachable(Broken):
    pass


class Dropped(Broken):
    pass


class Busy(Broken):
    pass


@dataclass(frozen=True)
class Answer:
    path: str
    status: int
    text: str


class Connection:
    """For `async with`. However the block ends, `release` runs to its end."""

    def __init__(self, url: str, api_key_env: str | None = None) -> None:
        self.url = url
        self._secrets: dict[str, str] = {}
        self.headers = self.key_header(self.secret(api_key_env)) if api_key_env else {}

    def key_header(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    async def release(self) -> None:
        """Frees what the server holds for the episode."""

    async def __aenter__(self) -> Self:
        tracing = aiohttp.TraceConfig()
        tracing.on_request_redirect.append(self._refuse_redirect)
        self.http = aiohttp.ClientSession(
            # Uvicorn closes an idle connection at 5 s, perhaps just as we use it again.
            connector=aiohttp.TCPConnector(keepalive_timeout=2),
            # The usual jar drops the cookies of a server that is named by its IP address.
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),  # hooks have deadlines
            headers=self.headers,
            trace_configs=[tracing],
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.wait([_releases.spawn(self._close())], timeout=_AWAITED_RELEASE_SECONDS)

    async def ask(self, shape: type[T], path: str, body: object = None) -> T:
        return self.read(shape, await self.fetch(path, body))

    async def fetch(self, path: str, body: object = None, *, patient: bool = True) -> Answer:
        async with self.request(path, body, patient=patient) as response:
            return await self.whole(path, response)

    @asynccontextmanager
    async def request(
        self,
        path: str,
        body: object = None,
        *,
        patient: bool = True,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A POST if there is a body. Only a request that the server put off is sent again."""
        method = "GET" if body is None else "POST"
        with self.blaming(path):
            while True:
                sent = self.http.request(method, self.url + path, json=body, headers=headers)
                async with sent as response:
                    if not (patient and is_busy(response.status, response.headers)):
                        self.check_gateway(path, response.status, response.headers)
                        yield response
                        return
                await asyncio.sleep(BUSY_SECONDS)

    async def whole(self, path: str, response: aiohttp.ClientResponse) -> Answer:
        data = b"".join([piece async for piece in self.pieces(path, response)])
        return Answer(path, response.status, data.decode(errors="replace"))

    async def pieces(self, path: str, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        room = MAX_ANSWER_BYTES
        async for piece in response.content.iter_any():
            if (room := room - len(piece)) < 0:
                raise self.fault(f"answered {path} with more than {MAX_ANSWER_BYTES >> 20} MiB.")
            yield piece

    def read(self, shape: type[T], answer: Answer) -> T:
        if answer.status != 200:
            raise self.rejection(answer)
        with self.expecting(answer.path):
            return pydantic.TypeAdapter(shape).validate_json(answer.text)

    def rejection(self, answer: Answer) -> Broken:
        hint = "Name the key's variable in taskset.api_key_env. " * (answer.status in (401, 403))
        return self.fault(f"answered {answer.path} with HTTP {answer.status}. {hint}{answer.text}")

    def check_gateway(self, path: str, status: int, headers: Mapping[str, str]) -> None:
        if is_busy(status, headers):
            raise self.fault("is full.", Busy)
        if status in (502, 503, 504):
            raise self.fault(f"is down: {path} got HTTP {status}.", Unreachable)

    @contextmanager
    def blaming(self, path: str) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise self.fault(f"cannot be reached. {error}", Unreachable) from None
        except (aiohttp.ClientError, ConnectionError) as error:
            raise self.fault(f"broke off its answer to {path}. {error}", Dropped) from None

    @contextmanager
    def expecting(self, path: str) -> Iterator[None]:
        try:
            yield
        except pydantic.ValidationError as error:
            problems = validation_message(error).removeprefix(": ")
            raise self.fault(f"gave an answer to {path} that cannot be read: {problems}") from None

    def fault(self, complaint: str, kind: type[Broken] = Broken) -> Broken:
        return kind(self.redact(f"The server at {self.url} {complaint}"))

    def secret(self, variable: str) -> str:
        if not (value := os.environ.get(variable, "").strip()):
            raise Broken(
                f"The variable {variable} is empty. Set it where the taskset service runs."
            )
        self._secrets[value] = f"${{{variable}}}"
        return value

    def redact(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, self._secrets[secret])
        return text

    async def _refuse_redirect(self, *_: Any) -> None:
        raise self.fault("redirects to another address. Give that address instead.")

    async def _close(self) -> None:
        try:
            async with asyncio.timeout(RELEASE_SECONDS):
                await self.release()
        except (Broken, TimeoutError) as error:
            logger.warning("An episode at %s may not have been released. %s", self.url, error)
        finally:
            await self.http.close()


def is_busy(status: int, headers: Mapping[str, str]) -> bool:
    """A proxy whose server is gone answers 503 too, but does not say when to come back."""
    return status == 429 or (status == 503 and "Retry-After" in headers)
