"""Which of a model's endpoints a request goes to."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

SHUN_SECONDS = 30.0


@dataclass
class Session:
    """What the calls of one attempt share."""

    endpoint: str | None = None
    """The one that has its prefix cached."""
    versions: list[int] = field(default_factory=list)
    """The policy versions that have sampled for it, or are sampling now."""


class Endpoints:
    def __init__(self) -> None:
        self._open: Counter[str] = Counter()
        self._chosen_at: dict[str, float] = {}
        self._failed_at: dict[str, float] = {}

    @contextmanager
    def use(self, session: Session, endpoints: Sequence[str]) -> Iterator[str]:
        """The session's own for as long as that works, and then the least busy that does."""
        if session.endpoint is None or session.endpoint not in endpoints:
            session.endpoint = min(endpoints, key=self._rank)
            self._chosen_at[session.endpoint] = time.monotonic()
        endpoint = session.endpoint
        self._open[endpoint] += 1
        try:
            yield endpoint
        finally:
            self._open[endpoint] -= 1

    def failed(self, session: Session, endpoint: str) -> None:
        self._failed_at[endpoint], session.endpoint = time.monotonic(), None

    def answered(self, endpoint: str) -> None:
        self._failed_at.pop(endpoint, None)

    def _rank(self, endpoint: str) -> tuple[float, int, float]:
        """Of those that failed lately, the one that has had the longest to recover is first."""
        failed_at = self._failed_at.get(endpoint)
        if failed_at is None or time.monotonic() - failed_at > SHUN_SECONDS:
            failed_at = 0
        return failed_at, self._open[endpoint], self._chosen_at.get(endpoint, 0)
