"""A seat as one run fills it."""

from dataclasses import dataclass

from rollmesh import v1 as pb
from rollmesh.coordinator.model import Model
from rollmesh.coordinator.pairing import check_pairing


@dataclass(frozen=True)
class Seat:
    name: str
    harness: pb.HarnessDescription
    model: Model
    sampling: pb.Sampling
    trainable: bool

    def check(self, task: pb.Task) -> None:
        """Raises InputError if its harness and model cannot give the task what it needs."""
        check_pairing(task, self.harness, self.model.engine, self.model.renderer)
