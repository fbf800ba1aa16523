"""Hearing from Docker that a container has died, and how.

The attach stream does not say: Docker leaves it open if it had input left to deliver.
"""

import asyncio
import threading
import weakref
from contextlib import suppress
from datetime import datetime
from typing import Any

from rollmesh.core.errors import RollmeshError
from rollmesh.runtime.docker import sweep
from rollmesh.runtime.docker.engine import Engine

RECONNECT_SECONDS = 1.0
# Docker may report the lack of memory just after the death that it caused.
_SETTLE_SECONDS = 0.5
_FILTERS = {"type": "container", "label": sweep.OWNER, "event": ["oom", "kill", "die"]}


class Death:
    """One container's."""

    def __init__(self) -> None:
        self.happened = asyncio.get_running_loop().create_future()
        self._exit_codes: dict[str, str | None] = {}  # by the kind of event

    @property
    def was_for_lack_of_memory(self) -> bool:
        """`kill` is someone's call to Docker."""
        codes = self._exit_codes
        return "oom" in codes and "kill" not in codes and codes.get("die") == "137"

    def note(self, event: dict[str, Any]) -> None:
        if event["Action"] == "die" and "die" not in self._exit_codes:
            self.happened.get_loop().call_later(_SETTLE_SECONDS, self.happened.set_result, None)
        self._exit_codes[event["Action"]] = event["Actor"]["Attributes"].get("exitCode")


class Deaths:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._expected = weakref.WeakValueDictionary[str, Death]()
        self._since = int(datetime.fromisoformat(engine.info["SystemTime"]).timestamp())

    def expect(self, container_id: str, death: Death) -> None:
        self._expected[container_id] = death

    async def listen_forever(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            with suppress(RollmeshError):
                stream = await self._engine.call(
                    self._engine.api.events, self._since, filters=_FILTERS, decode=True
                )
                ended = asyncio.Event()
                threading.Thread(target=self._read, args=[stream, loop, ended], daemon=True).start()
                await ended.wait()
            await asyncio.sleep(RECONNECT_SECONDS)

    def _read(self, stream: Any, loop: asyncio.AbstractEventLoop, ended: asyncio.Event) -> None:
        with suppress(Exception):  # however the stream breaks, the next one takes up from there
            for event in stream:
                loop.call_soon_threadsafe(self._note, event)
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(ended.set)

    def _note(self, event: dict[str, Any]) -> None:
        self._since = event["time"]
        if death := self._expected.get(event["Actor"]["ID"]):
            death.note(event)
