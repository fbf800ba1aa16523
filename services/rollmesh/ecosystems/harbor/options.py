"""What the user has said about how to read tasks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from rollmesh.core.errors import InputError

Dockerfiles = Literal["auto", "build", "ignore"]


@dataclass(frozen=True)
class Options:
    dockerfile: Dockerfiles = "auto"
    image: str = ""
    env: Collection[str] = ()
    reward_keys: Sequence[str] = ()
    ignore: Collection[str] = ()

    def refuse(self, feature: str, why: str) -> None:
        """Unless the user has chosen, by its name, to do without."""
        if feature not in self.ignore:
            raise InputError(
                f"{feature} cannot be honoured: {why}. To run without it, add {feature} to "
                "taskset.ignore."
            )
