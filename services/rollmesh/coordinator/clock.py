"""Telling an agent's own time from the time that it spends waiting on us."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rollmesh.rpc.jobs import HEARTBEAT_SECONDS

STALL_SECONDS = 3 * HEARTBEAT_SECONDS


class Pulse:
    """The heartbeats of one replica. A long gap is a stall, whether on its side or on ours."""

    def __init__(self) -> None:
        self._last = -math.inf
        self._stalled = 0.0

    def beat(self) -> None:
        self._stalled, self._last = self.stalled, time.monotonic()

    @property
    def silence(self) -> float:
        return time.monotonic() - self._last

    @property
    def is_regular(self) -> bool:
        return self.silence <= STALL_SECONDS

    @property
    def stalled(self) -> float:
        """Seconds in all since the first beat, a stall in progress included."""
        silence = self.silence
        return self._stalled + (silence if STALL_SECONDS < silence < math.inf else 0)


class AgentClock:
    """Runs only while no model call is open and every service that the agent uses responds."""

    def __init__(self, limit: float, on_limit: Callable[[], None]) -> None:
        self._limit = limit
        self._on_limit = on_limit
        self._pulses: Sequence[Pulse] = ()
        self._used = 0.0
        self._since: float | None = None
        self._holds = 1
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def used(self) -> float:
        return self._used + (0 if self._since is None else max(self._now() - self._since, 0))

    def start(self, pulses: Sequence[Pulse]) -> None:
        self._pulses = pulses
        self._release()
        self._check()

    def stop(self) -> None:
        self._hold()
        if self._alarm:
            self._alarm.cancel()

    @contextmanager
    def held(self) -> Iterator[None]:
        self._hold()
        try:
            yield
        finally:
            self._release()

    def _now(self) -> float:
        return time.monotonic() - sum(pulse.stalled for pulse in self._pulses)

    def _hold(self) -> None:
        self._used, self._since = self.used, None
        self._holds += 1

    def _release(self) -> None:
        self._holds -= 1
        if not self._holds:
            self._since = self._now()

    def _check(self) -> None:
        left = self._limit - self.used
        # A gap that is not yet long enough to be a stall may turn out to be one.
        in_doubt = any(pulse.silence > 1.5 * HEARTBEAT_SECONDS for pulse in self._pulses)
        if left <= 0 and not in_doubt:
            self._on_limit()
        else:
            self._alarm = asyncio.get_running_loop().call_later(max(left, 0.1), self._check)
