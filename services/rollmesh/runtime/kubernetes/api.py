"""Calls to the API server, within one namespace.

The client library finds the credentials. The calls are plain JSON, since its classes would cost
more than all else that is done for a Pod.
"""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, cast

import aiohttp
import orjson

from rollmesh.core import errors
from rollmesh.core.background import Shared
from rollmesh.core.errors import Conflict, Full, InputError, NotFound, NotReady, Unavailable
from rollmesh.runtime.kubernetes.settings import Operator

Json = dict[str, Any]
WebSocket = aiohttp.ClientWebSocketResponse

CALLS_AT_ONCE = 32
CALL_SECONDS = 60
WATCH_SECONDS = 240
# So that a thousand waiting episodes do not each ask a server that has just said it has no room.
REST_SECONDS = 2
_REFRESH_SECONDS = 60
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PROTOCOL = "v4.channel.k8s.io"  # the API server only relays this one, and translates the next
_GROUPS = {"networkpolicies": "apis/networking.k8s.io/v1"}
_ERRORS = {400: InputError, 404: NotFound, 409: Conflict, 422: InputError, 429: Full}


def refusal(code: int, message: str) -> errors.RollmeshError:
    said = f"Kubernetes: {message}"
    if code in (403, 409) and ("exceeded quota" in message or "resourcequota" in message):
        return Full(said)
    if code == 403 and " cannot " in message:
        return NotReady(f"{said}. Give the runtime the Role in docs/reference/kubernetes.md.")
    return _ERRORS.get(code, NotReady if code in (401, 403) else Unavailable)(said)


class Api:
    def __init__(self, config: Any, refresh: Callable[[], Awaitable[None]], namespace: str) -> None:
        self.namespace = namespace
        self._config, self._refresh = config, refresh
        self._refreshing, self._refreshed_at = Shared[None](REST_SECONDS), time.monotonic()
        tls = ssl.create_default_context(cafile=config.ssl_ca_cert)
        if config.cert_file:
            tls.load_cert_chain(config.cert_file, config.key_file)
        if not config.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            timeout=aiohttp.ClientTimeout(CALL_SECONDS),
        )
        self._calls = asyncio.Semaphore(CALLS_AT_ONCE)
        self._no_room, self._rest_until = "", 0.0

    @classmethod
    async def connect(cls, operator: Operator) -> Self:
        library = await asyncio.to_thread(errors.require, "kubernetes_asyncio", "kubernetes")
        config, path = library.client.Configuration(), os.environ.get("KUBECONFIG")

        async def read_account() -> None:
            library.config.load_incluster_config(config)

        try:
            if not path and "KUBERNETES_SERVICE_HOST" in os.environ:
                await read_account()
                namespace = operator.namespace or (_ACCOUNT / "namespace").read_text()
                return cls(config, read_account, namespace)
            loader = await library.config.load_kube_config(
                path or "~/.kube/config", operator.context, config, persist_config=False
            )
            namespace = operator.namespace or loader.current_context["context"].get("namespace")
            return cls(config, lambda: loader.load_and_set(config), namespace or "default")
        except Exception as error:  # a malformed file makes it raise errors of any kind
            raise NotReady(
                f"Found no cluster to use ({error!s:.300}). Set KUBECONFIG to a working "
                "kubeconfig, or run the runtime service in a Pod that has a service account."
            ) from None

    async def create(self, kind: str, manifest: Json) -> None:
        async with self._calls:
            if time.monotonic() < self._rest_until:
                raise Full(self._no_room)
            try:
                await self._call("POST", kind, body=manifest)
            except Full as error:
                self._no_room, self._rest_until = str(error), time.monotonic() + REST_SECONDS
                raise

    async def ensure(self, kind: str, manifest: Json) -> None:
        with suppress(Conflict):
            await self._call("POST", kind, body=manifest)

    async def annotate(self, pod: str, annotations: Mapping[str, str]) -> None:
        async with self._calls:
            patch = {"metadata": {"annotations": annotations}}
            await self._call("PATCH", f"pods/{pod}", body=patch)

    async def delete(self, pod: str) -> None:
        async with self._calls:
            with suppress(NotFound):
                await self._call("DELETE", f"pods/{pod}")

    async def pods(self, **query: str) -> Json:
        listing: Json = orjson.loads(await self._call("GET", "pods", query=query))
        return listing

    async def watch_pods(self, **query: str) -> AsyncIterator[Json]:
        query |= {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(WATCH_SECONDS)}
        timeout = aiohttp.ClientTimeout(WATCH_SECONDS + CALL_SECONDS)
        with self._reaching():
            options = await self._options(params=query, timeout=timeout)
            async with self._session.get(self._url("pods"), **options) as response:
                await _raise_if_refused(response)
                rest = b""
                async for data in response.content.iter_any():
                    *lines, rest = (rest + data).split(b"\n")
                    for line in lines:
                        yield orjson.loads(line)

    async def exec(self, pod: str, container: str, argv: Sequence[str]) -> WebSocket:
        query = [("container", container), *(("command", word) for word in argv)]
        query += [(stream, "1") for stream in ("stdin", "stdout", "stderr")]
        url = self._url(f"pods/{pod}/exec")
        async with self._calls:
            with self._reaching():
                options = await self._options(params=query, protocols=[_PROTOCOL])
                try:
                    return cast(WebSocket, await self._session.ws_connect(url, **options))
                except aiohttp.WSServerHandshakeError as error:
                    said = f"the runtime cannot use pods/exec (status {error.status})"
                    raise refusal(403 if error.status == 403 else 503, said) from None

    async def close(self) -> None:
        await self._session.close()

    async def _call(
        self, method: str, path: str, body: Json | None = None, query: Mapping[str, str] = {}
    ) -> bytes:
        with self._reaching():
            options = await self._options(params=query)
            if body:
                form = "merge-patch+json" if method == "PATCH" else "json"
                options["headers"]["Content-Type"] = f"application/{form}"
                options["data"] = orjson.dumps(body)
            async with self._session.request(method, self._url(path), **options) as response:
                await _raise_if_refused(response)
                return await response.read()

    def _url(self, path: str) -> str:
        group = _GROUPS.get(path, "api/v1")
        return f"{self._config.host}/{group}/namespaces/{self.namespace}/{path}"

    async def _options(self, **options: Any) -> dict[str, Any]:
        config = self._config
        if time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            await self._refreshing.run("token", self._renew_token)
        token = config.api_key.get("BearerToken", "").strip()
        headers = {"User-Agent": "rollmesh"} | ({"Authorization": token} if token else {})
        options |= {"headers": headers, "proxy": config.proxy}
        return options | {"server_hostname": config.tls_server_name}

    async def _renew_token(self) -> None:
        try:
            await self._refresh()
        except Exception as error:
            raise Unavailable(f"Cannot renew the credentials for Kubernetes: {error}") from None
        self._refreshed_at = time.monotonic()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            why = str(error) or "timed out"
            raise Unavailable(f"Kubernetes at {self._config.host} does not answer: {why}") from None


async def _raise_if_refused(response: aiohttp.ClientResponse) -> None:
    if not response.ok:
        message = await response.text(errors="replace")
        with suppress(ValueError, LookupError, TypeError):  # a proxy's answer is no Status
            message = orjson.loads(message)["message"]
        raise refusal(response.status, message[:1000])
