"""What a task or a run's configuration says of an episode's seats."""

from collections.abc import Mapping

from rollmesh import v1 as pb

USUAL_SEAT = "agent"


def seats_of(task: pb.Task) -> Mapping[str, pb.SeatDefaults]:
    return task.seats or {USUAL_SEAT: pb.SeatDefaults(trainable=True)}


def models_of(config: pb.RunConfig) -> list[pb.Model]:
    return [config.model, config.judge, *(seat.model for seat in config.seats.values())]


def model_of(config: pb.RunConfig, seat: str) -> pb.Model:
    """Of a trainable seat."""
    given = config.seats.get(seat, pb.Seat())
    return given.model if given.HasField("model") else config.model


def has_play(task: pb.Task) -> bool:
    return any(hook.kind == pb.HOOK_KIND_PLAY for hook in task.hooks)
