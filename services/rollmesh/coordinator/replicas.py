"""Finding a service's replicas, and choosing one with room."""

import abc
import asyncio
import math
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from rollmesh import v1 as pb
from rollmesh.coordinator.clock import Pulse
from rollmesh.coordinator.reporting import WAITING
from rollmesh.core.background import Background
from rollmesh.core.errors import Failed
from rollmesh.rpc.connect import Address

REFRESH_SECONDS = 5.0


class Replica(abc.ABC):
    def __init__(self, address: Address, on_room: Callable[[], None]) -> None:
        self.address = address
        self.pulse = Pulse()
        self.free = 0
        self.problem = "It has not answered yet."
        self._on_room = on_room

    @abc.abstractmethod
    async def run(self) -> None:
        """Keeps in touch with it for ever, and calls `heard` each time that it answers."""

    def heard(self, free: int, stalled_seconds: float = 0) -> None:
        self.pulse.beat(stalled_seconds)
        self.free = free
        if free:
            self._on_room()


R = TypeVar("R", bound=Replica)


class Replicas(Generic[R]):
    def __init__(
        self,
        service: str,
        addresses: Sequence[str],
        make: Callable[[Address, Callable[[], None]], R],
    ) -> None:
        self.service = service
        self._names = [Address(address) for address in addresses]
        self._make = make
        self._replicas: dict[Address, R] = {}
        self._room = asyncio.Event()
        self._waiting = WAITING.labels(service)

    @property
    def addresses(self) -> list[str]:
        return [address.text for address in (*self._names, *self._replicas) if not address.is_unix]

    async def run(self) -> None:
        background = Background()
        tasks: dict[Address, asyncio.Task[None]] = {}
        try:
            while True:
                found = {address for name in self._names for address in await _resolve(name)}
                for address in found - tasks.keys():
                    self._replicas[address] = self._make(address, self._room.set)
                    tasks[address] = background.spawn(self._replicas[address].run())
                for address in tasks.keys() - found:
                    # One that is draining has left DNS, but still has work of ours.
                    if self._replicas[address].pulse.silence > REFRESH_SECONDS:
                        del self._replicas[address]
                        tasks.pop(address).cancel()
                await asyncio.sleep(REFRESH_SECONDS if found else 1)
        finally:
            await background.close()

    async def choose(self, outage_seconds: float, *, needs_room: bool = True) -> R:
        """Waits for as long as they are merely full, and `outage_seconds` if none answers."""
        if not self._names:
            raise Failed(
                pb.FAILURE_KIND_OUTAGE,
                f"The coordinator has no {self.service} service. Give it --{self.service} ADDRESS.",
            )
        down_since = time.monotonic()
        while True:
            alive = [replica for replica in self._replicas.values() if replica.pulse.is_regular]
            if alive:
                down_since = time.monotonic()
                best = max(alive, key=lambda replica: replica.free)
                if best.free > 0 or not needs_room:
                    best.free -= needs_room
                    return best
            elif time.monotonic() - down_since > outage_seconds:
                raise Failed(pb.FAILURE_KIND_OUTAGE, self._describe_outage(outage_seconds))
            self._room.clear()
            with suppress(TimeoutError), self._waiting.track_inprogress():
                await asyncio.wait_for(self._room.wait(), 1)

    async def choose_by(self, deadline: float, outage_seconds: float) -> R | None:
        """None if they are still full by then."""
        with suppress(TimeoutError):
            left = None if deadline == math.inf else max(deadline - time.monotonic(), 0)
            async with asyncio.timeout(left):
                return await self.choose(outage_seconds)
        return None

    def _describe_outage(self, seconds: float) -> str:
        problems = [f"{r.address.text}: {r.problem}" for r in self._replicas.values()]
        why = problems[0] if problems else f"{self._names[0].text} has no address in DNS."
        return f"No {self.service} service answered for {seconds:g} s. {why}"


async def _resolve(name: Address) -> list[Address]:
    if name.is_unix:
        return [name]
    port = name.target.rpartition(":")[2]
    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            name.host, port, type=socket.SOCK_STREAM
        )
    except OSError:
        return []
    # One family only, or a replica with both would count twice.
    hosts = [entry[4][0] for entry in found if entry[0] == socket.AF_INET]
    hosts = hosts or [f"[{entry[4][0]}]" for entry in found]
    scheme = "tls://" if name.is_tls else ""
    return [Address(f"{scheme}{host}:{port}", name.host) for host in hosts]
