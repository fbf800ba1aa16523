"""What the user has said about how to read tasks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rollmesh.core.errors import InputError

Dockerfiles = Literal["auto", "build", "ignore"]


@dataclass(frozen=True)
class Options:
    dockerfile: Dockerfiles
    image: str
    env: Mapping[str, str]
    """The host's name for each variable that a task may have."""
    reward_keys: Sequence[str]
    floor_errors: bool
    ignore: Collection[str]

    def refuse(self, feature: str, why: str) -> None:
        """Unless the user has chosen, by its name, to do without."""
        if feature not in self.ignore:
            raise InputError(
                f"{feature} cannot be honoured: {why}. To run without it, add {feature} to "
                "taskset.ignore."
            )
