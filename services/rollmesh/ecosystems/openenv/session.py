"""An OpenEnv episode, which is one WebSocket. The HTTP routes keep no state."""

import asyncio
from contextlib import suppress
from typing import Any, Literal

import aiohttp
import pydantic

from rollmesh.core.background import Background
from rollmesh.ecosystems.servers.connection import MAX_ANSWER_BYTES, Answer, Busy, Connection

PATH = "/ws"


class Step(pydantic.BaseModel):
    observation: dict[str, Any]
    reward: pydantic.FiniteFloat | None = None
    done: bool = False
    metadata: dict[str, Any] = {}


class Problem(pydantic.BaseModel):
    loc: list[str | int] = []
    msg: str = ""


class Trouble(pydantic.BaseModel):
    code: str
    message: str = ""
    errors: list[Problem] = []

    def __str__(self) -> str:
        problems = (f"{'.'.join(map(str, each.loc))}: {each.msg}" for each in self.errors)
        return "; ".join(problems) or self.message


class _Frame(pydantic.BaseModel):
    type: Literal["observation", "error"]
    data: dict[str, Any]


class Session(Connection):
    def __init__(self, url: str, api_key_env: str | None = None) -> None:
        super().__init__(url, api_key_env)
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._reader = Background()

    async def reset(self, arguments: dict[str, Any]) -> Step:
        """On a new socket. A full server opens one too, and only then says that it is full."""
        await self.release()
        await self._connect()
        match await self.exchange("reset", arguments):
            case Step() as step:
                return step
            case Trouble(code="CAPACITY_REACHED"):
                raise self.fault("is full.", Busy)
            case trouble:
                raise self.fault(f"could not begin an episode: {trouble}")

    async def exchange(self, kind: str, data: dict[str, Any]) -> Step | Trouble:
        assert self._socket
        with suppress(aiohttp.ClientError, ConnectionError):  # its last words may say why
            await self._socket.send_json({"type": kind, "data": data})
        message = await self._inbox.get()
        if message is None or message.type != aiohttp.WSMsgType.TEXT:
            self._inbox.put_nowait(None)
            why = f" {message.data!s:.200}" if message else ""
            raise self.fault(f"hung up in the middle of an episode.{why}")
        frame = self.read(_Frame, Answer(PATH, 200, message.data))
        with self.expecting(PATH):
            return (Trouble if frame.type == "error" else Step).model_validate(frame.data)

    async def release(self) -> None:
        await self._reader.close()
        if self._socket:
            await self._socket.close()

    async def _connect(self) -> None:
        with self.blaming(PATH):
            try:
                socket = await self.http.ws_connect(self.url + PATH, max_msg_size=MAX_ANSWER_BYTES)
            except aiohttp.WSServerHandshakeError as error:
                self.check_gateway(PATH, error.status, error.headers or {})
                raise self.rejection(Answer(PATH, error.status, "")) from None
        self._socket, self._inbox = socket, asyncio.Queue[aiohttp.WSMessage | None]()
        self._reader.spawn(self._listen(socket))

    async def _listen(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        """Only a reader answers pings, and Uvicorn hangs up on a client that is silent for 40 s."""
        try:
            async for message in socket:
                self._inbox.put_nowait(message)
        finally:
            self._inbox.put_nowait(None)
