"""Telling an agent's own time from the time that it spends waiting on us."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed
from rollmesh.rpc.jobs import HEARTBEAT_SECONDS

STALL_SECONDS = 3 * HEARTBEAT_SECONDS


class Pulse:
    """The heartbeats of one replica. A long gap is a stall, whether on its side or on ours."""

    def __init__(self) -> None:
        self._last = -math.inf
        self._stalled = 0.0
        self._reported = math.inf

    def beat(self, reported: float = 0) -> None:
        """`reported` is the replica's own count of stalls within it, which a restart resets."""
        self._stalled = self.stalled + max(reported - self._reported, 0)
        self._last, self._reported = time.monotonic(), reported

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


class StallMeter:
    """Tells whether a deadline that ran out in the meantime can be blamed on the policy."""

    TOLERANCE = 0.05

    def __init__(self, pulses: Sequence[Pulse]) -> None:
        self._pulses = pulses
        self._began, self._before = time.monotonic(), _stalled(pulses)

    @property
    def was_fair(self) -> bool:
        stalled = _stalled(self._pulses) - self._before
        return stalled <= self.TOLERANCE * (time.monotonic() - self._began)

    def check(self, meanwhile: str) -> None:
        """Call it before a misfortune is held against the policy."""
        if not self.was_fair:
            raise Failed(pb.FAILURE_KIND_LOST, f"A service stalled while {meanwhile}.")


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
        return time.monotonic() - _stalled(self._pulses)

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


def _stalled(pulses: Sequence[Pulse]) -> float:
    return sum(pulse.stalled for pulse in pulses)
