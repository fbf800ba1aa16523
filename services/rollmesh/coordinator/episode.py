"""One episode, from its first attempt to its one ending."""

import logging
import time
from typing import Protocol

from rollmesh import v1 as pb
from rollmesh.coordinator import scores
from rollmesh.coordinator.director import Director
from rollmesh.coordinator.jobs import Losses
from rollmesh.coordinator.ledger import Episode, Ledger
from rollmesh.coordinator.seats import Seats
from rollmesh.coordinator.services import Services
from rollmesh.coordinator.sitting import Sitting
from rollmesh.coordinator.stage import Stage
from rollmesh.coordinator.store.database import StoreFailed
from rollmesh.coordinator.workbench import Workbench
from rollmesh.core import logs
from rollmesh.core.errors import Failed
from rollmesh.core.seats import has_play

logger = logging.getLogger(__name__)


class Attempt(Protocol):
    phase: pb.Phase

    @property
    def task(self) -> pb.Task:
        """As its hooks have left it."""

    def traces(self) -> list[pb.Trace]: ...

    async def run(self) -> None:
        """Leaves the scores in the traces."""


async def play(
    ledger: Ledger, services: Services, seats: Seats, episode: Episode
) -> pb.EpisodeEnded:
    logs.owner.set(f"{ledger.run.id}/{episode.id}")
    losses, retries = Losses(), ledger.run.config.retries
    queued = time.time() - episode.group.submitted_at
    while True:
        await ledger.outbox.room()
        ledger.start_attempt(episode)
        stage = Stage(ledger, services, seats, episode, losses, pb.Timing(queued=queued))
        attempt = _attempt(stage)
        try:
            await attempt.run()
            return scores.settle(_ending(stage, attempt))
        except Failed as error:
            failed = error
        except StoreFailed as error:
            failed = Failed(pb.FAILURE_KIND_LOST, str(error))
        except Exception as error:
            logger.exception("Episode %s hit a bug", episode.id)
            failed = Failed(pb.FAILURE_KIND_INTERNAL, repr(error))
        failure = failed.failure(attempt.phase)
        if losses.forgive(failed):
            ledger.abandon(episode, failure, spend_retry=False)
        elif failed.kind in retries.kinds and episode.retries_spent < retries.episode:
            ledger.abandon(episode, failure, spend_retry=True)
        else:
            return scores.withhold(_ending(stage, attempt), failure)
        await ledger.unpaused.wait()


def _attempt(stage: Stage) -> Attempt:
    task, seat = stage.episode.group.task, stage.seats.usual
    if has_play(task):
        return Director(stage)
    return Sitting(stage, seat, Workbench(stage.workshop, task, seat.name))


def _ending(stage: Stage, attempt: Attempt) -> pb.EpisodeEnded:
    ended = pb.EpisodeEnded(traces=attempt.traces(), timing=stage.timing)
    if attempt.task.data_json != stage.episode.group.task.data_json:
        ended.task_json = attempt.task.data_json
    return ended
