"""What the parts of one attempt share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.jobs import Losses
from rollmesh.coordinator.ledger import Episode, Ledger
from rollmesh.coordinator.seats import Seats
from rollmesh.coordinator.services import Services
from rollmesh.coordinator.workbench import Workshop


@dataclass(frozen=True)
class Stage:
    ledger: Ledger
    services: Services
    seats: Seats
    episode: Episode
    losses: Losses
    timing: pb.Timing

    @property
    def workshop(self) -> Workshop:
        run = self.ledger.run
        owner = f"{run.id}/{self.episode.id}"
        return Workshop(self.services, run.config, self.seats.judge, owner, self.losses)

    @contextmanager
    def timed(self, field: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            setattr(self.timing, field, getattr(self.timing, field) + time.monotonic() - began)
