"""How a task declares its seats, and ways to play that suit any task."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import pydantic

from rollmesh import v1 as pb
from rollmesh.core import settings
from rollmesh.core.seats import USUAL_SEAT

if TYPE_CHECKING:
    from rollmesh.core.task import Task
    from rollmesh.taskset.agents import Agents

SeatName = Annotated[str, pydantic.StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]


class Seat(pydantic.BaseModel, extra="forbid", frozen=True):
    """What a task says of a seat. The run's `seats.NAME` settings override it."""

    harness: str | dict[str, Any] | None = None
    """An id, or a table with `id` and its settings. Default: the run's."""
    model: Literal["policy", "judge"] = "policy"
    trainable: bool = True
    """A seat on the judge never is."""


class Play(pydantic.BaseModel, abc.ABC, extra="forbid"):
    """What `--play` names. Its fields are its settings."""

    seats: ClassVar[Mapping[str, Seat]] = {USUAL_SEAT: Seat()}

    @abc.abstractmethod
    async def play(self, task: "Task", agents: "Agents") -> None:
        """As a task's own `play`. It may take `judge` too."""


def describe_seats(seats: Mapping[str, Seat]) -> dict[str, pb.SeatDefaults]:
    return {
        name: pb.SeatDefaults(
            harness=settings.build(pb.Plugin, _as_table(seat.harness)) if seat.harness else None,
            trainable=seat.trainable and seat.model == "policy",
            uses_judge=seat.model == "judge",
        )
        for name, seat in seats.items()
    }


def _as_table(harness: str | dict[str, Any]) -> dict[str, Any]:
    return {"id": harness} if isinstance(harness, str) else harness
