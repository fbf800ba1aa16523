"""A NeMo Gym episode, which a cookie names. If it is lost, the server just answers 0."""

import asyncio
import base64
import json
from contextlib import suppress
from typing import Any, Self

from rollmesh.core.background import Background
from rollmesh.ecosystems.servers.connection import Answer, Broken, Connection, Unreachable

WATCH_SECONDS = 0.5


class _Watch:
    """Counts one server's absences, for all episodes. Once restarted, it takes old cookies."""

    def __init__(self, server: Connection) -> None:
        self.absences, self.episodes = 0, 0
        self.polling = Background()
        self.polling.spawn(self._poll(server))

    async def _poll(self, server: Connection) -> None:
        async with server:
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                try:
                    await server.fetch("/")
                except Broken as error:
                    self.absences += isinstance(error, Unreachable)


_watches: dict[str, _Watch] = {}


class Session(Connection):
    def __init__(self, url: str, api_key_env: str | None) -> None:
        super().__init__(url, api_key_env)
        self._api_key_env = api_key_env
        self._id: str | None = None
        self._absences = 0

    async def __aenter__(self) -> Self:
        if self.url not in _watches:
            _watches[self.url] = _Watch(Connection(self.url, self._api_key_env))
        self._watch = _watches[self.url]
        self._watch.episodes += 1
        return await super().__aenter__()

    async def begin(self, path: str, row: dict[str, Any]) -> Answer:
        answer = await self.fetch(path, row, patient=False)
        self._id, self._absences = self._id_in_cookie(), self._watch.absences
        if answer.status == 200 and self._id is None:
            raise self.fault("set no session cookie. Does a proxy drop it?")
        return answer

    async def post(self, path: str, body: dict[str, Any]) -> Answer:
        answer = await self.fetch(path, body)
        if self._watch.absences != self._absences:
            raise self.fault("went away during the episode, so its state may be lost.")
        if self._id_in_cookie() != self._id:
            raise self.fault("lost the episode's session. Does a proxy drop its cookie?")
        return answer

    async def release(self) -> None:
        self._watch.episodes -= 1
        if not self._watch.episodes:
            await _watches.pop(self.url).polling.close()
        if self._id:
            await self.fetch("/end_session", {})  # only some servers have it

    def _id_in_cookie(self) -> str | None:
        """Starlette's is JSON in base64, then a time and a signature."""
        for cookie in self.http.cookie_jar:
            with suppress(ValueError, TypeError, KeyError):
                return str(json.loads(base64.b64decode(cookie.value.split(".")[0]))["session_id"])
        return None
