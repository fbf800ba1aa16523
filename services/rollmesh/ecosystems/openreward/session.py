"""An OpenReward episode, which a header names, and the streams that answer its calls."""

import asyncio
import base64
import json
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp

from rollmesh.core.background import Background
from rollmesh.ecosystems.servers.connection import Answer, Broken, Connection, Dropped, Unreachable

RESUME_SECONDS = (0.1, 0.5, 2, 5, 10, 20)
"""The pauses after streams that fail in a row. The server keeps a result for 60 s."""


class ToolRaised(Exception):
    pass


@dataclass
class _Call:
    path: str
    body: dict[str, Any]
    failures: int = 0


class Session(Connection):
    def __init__(self, url: str, api_key_env: str | None, secrets: Mapping[str, str]) -> None:
        super().__init__(url, api_key_env)
        self.headers["X-Session-ID"] = str(uuid.uuid4())
        given = {name: {"value": self.secret(variable)} for name, variable in secrets.items()}
        self._secrets_header = base64.b64encode(json.dumps(given).encode()).decode()
        self._creating: asyncio.Task[None] | None = None
        self._pings = Background()

    def key_header(self, key: str) -> dict[str, str]:
        return {"X-API-Key": key}

    async def create(self, task: dict[str, Any], ping_seconds: float) -> None:
        self._creating = asyncio.create_task(self._create(task))
        await asyncio.shield(self._creating)
        self._pings.spawn(self._ping(ping_seconds))

    async def call(self, path: str, name: str, arguments: dict[str, Any]) -> Answer:
        """A dropped stream is taken up again by its id. Without that, the tool would run twice."""
        call = _Call(path, {"name": name, "input": arguments})
        while True:
            try:
                return await self._listen(call)
            except (Dropped, Unreachable):
                if "task_id" not in call.body or call.failures == len(RESUME_SECONDS):
                    raise
            await asyncio.sleep(RESUME_SECONDS[call.failures])
            call.failures += 1

    async def release(self) -> None:
        await self._pings.close()
        if self._creating:
            with suppress(Broken):
                await self._creating  # or it would make the episode after we had deleted it
            await self.ask(dict, "/delete", {})  # `/delete_session` frees nothing

    async def _create(self, task: dict[str, Any]) -> None:
        secrets = {"X-Secrets": self._secrets_header}
        async with self.request("/create", task, patient=False, headers=secrets) as response:
            self.read(dict, await self.whole("/create", response))

    async def _ping(self, seconds: float) -> None:
        """The server deletes an idle episode. If it is gone, the next call will say so."""
        while True:
            await asyncio.sleep(seconds)
            with suppress(Broken):
                await self.fetch("/ping", {})

    async def _listen(self, call: _Call) -> Answer:
        chunks = []
        async with self.request(call.path, call.body) as response:
            if response.status != 200:
                raise self.rejection(await self.whole(call.path, response))
            async for event, data in self._events(call.path, response):
                match event:
                    case "task_id":
                        call.body["task_id"], call.failures = data, 0
                    case "chunk":
                        chunks.append(data)
                    case "end":
                        return Answer(call.path, 200, "".join([*chunks, data]))
                    case "error" if data == "unknown task_id":
                        raise self.fault("lost the result of a call whose stream had dropped.")
                    case "error":
                        raise ToolRaised(data)
        raise self.fault(f"broke off its answer to {call.path}.", Dropped)

    async def _events(
        self, path: str, response: aiohttp.ClientResponse
    ) -> AsyncIterator[tuple[str, str]]:
        """A chunk may start or end with spaces that belong to the result, so none is trimmed."""
        event, data, unended = "", list[str](), bytearray()
        async for piece in self.pieces(path, response):
            *ends, rest = piece.split(b"\n")
            for end in ends:
                line = (unended + end).removesuffix(b"\r").decode(errors="replace")
                unended.clear()
                field, _, value = line.partition(":")
                if field == "event":
                    event = value.strip()
                elif field == "data":
                    data.append(value.removeprefix(" "))
                elif not line:
                    yield event, "\n".join(data)
                    event, data = "", []
            unended += rest
