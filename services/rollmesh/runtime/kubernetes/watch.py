"""One watch for all the Pods that a backend makes."""

import asyncio
import logging
import secrets
from typing import Protocol

from rollmesh.core.errors import RollmeshError
from rollmesh.runtime.kubernetes.api import Api, Json
from rollmesh.runtime.kubernetes.manifests import RUNTIME

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 1.0


class Follower(Protocol):
    exists: bool
    """The API server is known to have stored the Pod."""

    def note(self, pod: Json) -> None: ...

    def note_gone(self) -> None: ...


class Watch:
    def __init__(self, api: Api) -> None:
        self.id = secrets.token_hex(6)
        self.followers: dict[str, Follower] = {}
        """By their Pods' names."""
        self._api, self._selector = api, f"{RUNTIME}={self.id}"
        self._version = ""

    async def catch_up(self) -> None:
        expected = {name for name, follower in self.followers.items() if follower.exists}
        listing = await self._api.pods(labelSelector=self._selector)
        for pod in listing["items"]:
            expected.discard(pod["metadata"]["name"])
            self._tell(pod)
        for name in expected & self.followers.keys():
            self.followers[name].note_gone()
        self._version = listing["metadata"]["resourceVersion"]

    async def follow_forever(self) -> None:
        problem = ""
        while True:
            try:
                if not self._version:
                    await self.catch_up()
                await self._follow()
                problem = ""
            except RollmeshError as error:
                if problem != (problem := str(error)):
                    logger.warning("Cannot watch the sandboxes' Pods. %s", problem)
                self._version = ""
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _follow(self) -> None:
        query = {"labelSelector": self._selector, "resourceVersion": self._version}
        async for event in self._api.watch_pods(**query):
            if event["type"] == "ERROR":  # the version is too old, and the server hangs up
                self._version = ""
                continue
            self._version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._tell(event["object"], is_gone=event["type"] == "DELETED")

    def _tell(self, pod: Json, *, is_gone: bool = False) -> None:
        if follower := self.followers.get(pod["metadata"]["name"]):
            follower.note(pod)
            if is_gone:
                follower.note_gone()
