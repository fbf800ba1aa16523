"""Who sits in each seat: the run's settings for it, over the task's, over the run's own."""

import copy
import dataclasses

from rollmesh import v1 as pb
from rollmesh.coordinator.config import Prepared, describe_harness
from rollmesh.coordinator.engines.replay import ReplayEngine
from rollmesh.coordinator.judge import NO_JUDGE
from rollmesh.coordinator.ledger import Ledger
from rollmesh.coordinator.model import Model
from rollmesh.coordinator.seat import Seat
from rollmesh.coordinator.services import Services
from rollmesh.core.background import Shared
from rollmesh.core.errors import Failed, InputError, NotReady, Unavailable, unknown
from rollmesh.core.seats import USUAL_SEAT, has_play, seats_of

_SHELL = pb.Plugin(id="bash")


class Seats:
    def __init__(self, ledger: Ledger, services: Services, prepared: Prepared) -> None:
        self._config = config = ledger.run.config
        self._services, self._prepared = services, prepared
        self._policy = Model(ledger, prepared.policy, lambda now: now.model, services.policy)
        judge = prepared.judge
        self.judge = Model(ledger, judge, lambda now: now.judge, is_frozen=True) if judge else None

        def own_model(name: str) -> Model:
            loaded, is_frozen = prepared.seat_models[name], not config.seats[name].trainable
            return Model(
                ledger,
                loaded,
                lambda now: now.seats[name].model,
                services.policy,
                is_frozen=is_frozen,
            )

        self._models = {name: own_model(name) for name in prepared.seat_models}
        self._describing = Shared[pb.HarnessDescription]()
        self._described: dict[bytes, pb.HarnessDescription] = {}
        self.usual = self._fill(USUAL_SEAT, seats_of(pb.Task())[USUAL_SEAT], prepared.harnesses[""])
        """That of every task with no `play`."""

    async def close(self) -> None:
        await self._prepared.close()

    def check(self, task: pb.Task) -> None:
        """Raises InputError if the run cannot give an episode's task what it needs."""
        seats = seats_of(task)
        if not self._config.mix and (strangers := self._config.seats.keys() - seats.keys()):
            raise unknown("seat", min(strangers), seats)
        for name, defaults in seats.items():
            self._model_of(name, defaults)
        self.check_judge(task)
        if not has_play(task):
            self.usual.check(task)

    def check_judge(self, task: pb.Task) -> None:
        for hook in task.hooks:
            if hook.uses_judge and not self.judge:
                raise InputError(f"{task.class_name}.{hook.name} {NO_JUDGE}")

    async def of(self, task: pb.Task) -> dict[str, Seat]:
        return {
            name: self._fill(name, defaults, await self._harness_of(name, defaults))
            for name, defaults in sorted(seats_of(task).items())
        }

    async def suited_to(self, task: pb.Task, seat: Seat) -> Seat:
        """A task that needs a shell gets one in place of the run's `chat`, but not of a seat's."""
        runs = self._prepared.harnesses[""]
        if not (task.needs_shell and seat.harness is runs and runs.harness.id == "chat"):
            return seat
        return dataclasses.replace(seat, harness=await self._describe(seat.name, _SHELL))

    def _fill(self, name: str, defaults: pb.SeatDefaults, harness: pb.HarnessDescription) -> Seat:
        given, model = self._config.seats.get(name, pb.Seat()), self._model_of(name, defaults)
        is_policy = model is self._policy
        sampling = copy.copy(self._config.sampling) if is_policy else pb.Sampling()
        sampling.MergeFrom(given.sampling)
        is_set = given.HasField("trainable")
        trainable = given.trainable if is_set else is_policy and defaults.trainable
        return Seat(name, self._prepared.harnesses.get(name, harness), model, sampling, trainable)

    def _model_of(self, name: str, defaults: pb.SeatDefaults) -> Model:
        if name in self._models or not defaults.uses_judge:
            return self._models.get(name, self._policy)
        if self._config.seats.get(name, pb.Seat()).trainable:
            raise InputError(f"The judge is never trained. Set seats.{name}.model to train one.")
        if not self.judge and isinstance(self._policy.engine, ReplayEngine):
            return self._policy
        if not self.judge:
            raise InputError(
                f"The seat {name!r} is the judge's, but the run has none. "
                f"Set judge.name, or seats.{name}.model.name."
            )
        return self.judge

    async def _harness_of(self, name: str, defaults: pb.SeatDefaults) -> pb.HarnessDescription:
        if name in self._prepared.harnesses or not defaults.HasField("harness"):
            return self._prepared.harnesses[""]
        return await self._describe(name, defaults.harness)

    async def _describe(self, name: str, harness: pb.Plugin) -> pb.HarnessDescription:
        if (key := harness.SerializeToString()) not in self._described:
            try:
                self._described[key] = await self._describing.run(
                    key, lambda: describe_harness(harness, self._services)
                )
            except InputError as error:
                raise Failed(pb.FAILURE_KIND_TASK, f"The seat {name!r}: {error}") from None
            except (NotReady, Unavailable) as error:
                raise Failed(pb.FAILURE_KIND_OUTAGE, str(error)) from None
        return self._described[key]
