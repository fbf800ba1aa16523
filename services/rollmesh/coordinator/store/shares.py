"""How coordinators divide a run among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Standing:
    """What a coordinator has of a run. It is a row of the table `leases`."""

    holder: str
    expires_at: float = 0
    commits: int = 0
    updates_seen: int = 0
    is_working: bool = False
    """It can play the run's episodes, and is not draining."""
    episodes: int = 0
    """The unfinished ones of the groups that it holds."""
    slots: int = 0
    """How many of them may be running."""
    is_rescoring: bool = False
    has_lost_some: bool = False


class Shares:
    """The run's concurrency is split evenly, and what one has no work for the others may use."""

    def __init__(
        self, concurrency: int, unfinished: int, own: Standing, others: Sequence[Standing]
    ) -> None:
        self._concurrency, self._unfinished, self._others = concurrency, unfinished, others
        workers = sorted(each.holder for each in (own, *others) if each.is_working)
        self._even = {
            holder: len(range(rank, concurrency, len(workers)))
            for rank, holder in enumerate(workers)
        }
        self.even = self._even.get(own.holder, 0)
        self.is_feeder = workers[:1] == [own.holder]

    @property
    def episodes_to_hold(self) -> int:
        """As many wait as run, so that a free slot never waits for a commit."""
        return min(2 * self.even, math.ceil(self._unfinished * self.even / self._concurrency))

    def slots(self, episodes: int) -> int:
        """Never one that another may still be using, so their sum stays within the concurrency."""
        unclaimed = self._unfinished - episodes - sum(other.episodes for other in self._others)
        reserved = sum(
            max(
                other.slots,
                min(other.episodes + max(unclaimed, 0), self._even.get(other.holder, 0)),
            )
            for other in self._others
        )
        return max(min(episodes, self._concurrency - reserved), 0) if self.even else 0
