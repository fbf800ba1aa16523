"""Creating runs, and bringing stored ones back to life."""

import asyncio
import logging
import re
import time
from collections import defaultdict

from rollmesh import v1 as pb
from rollmesh.coordinator.config import Prepared, differences, keep_pins, prepare
from rollmesh.coordinator.feed import feed
from rollmesh.coordinator.ledger import Ledger, is_idle
from rollmesh.coordinator.loading import load_engine
from rollmesh.coordinator.log import Log
from rollmesh.coordinator.rendering.families.choice import keep_choice
from rollmesh.coordinator.run import Run
from rollmesh.coordinator.services import Services
from rollmesh.core import settings
from rollmesh.core.background import Background
from rollmesh.core.errors import Conflict, InputError, NotFound, NotReady, RollmeshError
from rollmesh.core.ids import new_run_id

logger = logging.getLogger(__name__)

RESUME_RETRY_SECONDS = 5.0
UNLOAD_SECONDS = 1800.0
_RUN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class Runs:
    def __init__(self, log: Log, services: Services) -> None:
        self._log = log
        self._services = services
        self._runs: dict[str, Run] = {}
        self._feeds: dict[str, asyncio.Task[None]] = {}
        self._starting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._background = Background()
        self._background.spawn(self._unload_idle_runs())

    @property
    def has_episodes_running(self) -> bool:
        return any(run.running for run in self._runs.values())

    def get(self, run_id: str) -> Run:
        if run_id not in self._runs:
            ledger = Ledger(self._log, self._log.reader.run(run_id))
            ledger.recover()
            self._runs[run_id] = Run(ledger, self._services)
        return self._runs[run_id]

    async def create(self, run_id: str, config: pb.RunConfig) -> Run:
        run_id = run_id or new_run_id()
        if not _RUN_ID.fullmatch(run_id):
            raise InputError("A run's id has up to 128 letters, digits and `_ . : -`.")
        async with self._starting[run_id]:
            try:
                run = self.get(run_id)
            except NotFound:
                run = None
            if run is not None:
                keep_pins(config, run.state.config)
                for model, stored in _same_models(config, run.state.config):
                    keep_choice(model, stored)
            prepared = await prepare(config, self._services, is_new=run is None)
            if run is None:
                state = pb.Run(id=run_id, config=prepared.config, created_at=time.time())
                run = self._runs[run_id] = Run(Ledger(self._log, state), self._services)
                run.ledger.changed()
                for notice in prepared.notices:
                    run.ledger.notice(notice)
            if changes := differences(run.state.config, prepared.config):
                await prepared.close()
                raise Conflict(f"The run {run_id} has other settings: {'; '.join(changes)}.")
            given = prepared.config
            for model, stored in _same_models(given, run.state.config)[1:]:
                if model.endpoints != stored.endpoints:
                    stored.endpoints[:] = model.endpoints
                    run.ledger.changed()
            concurrency = given.concurrency if config.HasField("concurrency") else None
            self.update(
                run, pb.UpdateRunRequest(concurrency=concurrency, endpoints=given.model.endpoints)
            )
            await self._start(run, prepared)
            return run

    async def started(self, run_id: str) -> Run:
        run = self.get(run_id)
        async with self._starting[run_id]:
            if run.seats is None:
                prepared = await prepare(run.state.config, self._services, is_new=False)
                if changes := differences(run.state.config, prepared.config):
                    await prepared.close()
                    raise NotReady(f"The run {run_id} cannot go on: {'; '.join(changes)}.")
                await self._start(run, prepared)
        return run

    def update(self, run: Run, request: pb.UpdateRunRequest) -> None:
        state = run.state
        before = state.SerializeToString()
        if request.HasField("policy_version") and request.policy_version < state.policy_version:
            raise InputError(
                f"The policy version is {state.policy_version} and cannot go back to "
                f"{request.policy_version}: samples of the weights in between would pass for "
                "fresh. Give a checkpoint's weights a higher number, or start another run."
            )
        if request.endpoints:
            model = pb.Model(engine=state.config.model.engine, endpoints=request.endpoints)
            load_engine(model, self._services.policy)  # checks them
        if request.HasField("concurrency"):
            settings.check_ranges(pb.RunConfig(concurrency=request.concurrency))
            state.config.concurrency = request.concurrency
        if request.endpoints:
            state.config.model.endpoints[:] = request.endpoints
        if request.HasField("paused"):
            state.paused = request.paused
        if request.HasField("policy_version"):
            state.policy_version = request.policy_version
        if state.SerializeToString() != before:
            run.ledger.changed()
            run.cancel_stale_groups()
            run.advance()

    def stop_feed(self, run: Run) -> None:
        if task := self._feeds.pop(run.state.id, None):
            task.cancel()
        if _has_more_to_feed(run.state):
            run.ledger.end_feed()

    def resume_unfinished(self) -> None:
        for state in self._log.reader.runs():
            if not is_idle(state) or state.feed.error:
                self._background.spawn(self._resume(state.id))

    async def close(self) -> None:
        await self._background.close()
        for run in self._runs.values():
            await run.close()

    async def _start(self, run: Run, prepared: Prepared) -> None:
        if run.seats is None:
            run.start(prepared)
        else:
            await prepared.close()
        state, feeding = run.state, self._feeds.get(run.state.id)
        if _has_more_to_feed(state) and (feeding is None or feeding.done()):
            state.feed.ended, state.feed.error, run.trouble = False, "", None
            self._log.save(state)
            self._feeds[state.id] = run.background.spawn(feed(run))

    async def _resume(self, run_id: str) -> None:
        """Whatever is in the way may be put right, so no episode is failed for it."""
        reported = ""
        while True:
            try:
                await self.started(run_id)
                return
            except RollmeshError as error:
                if str(error) != reported:
                    reported = str(error)
                    logger.warning("The run %s waits: %s", run_id, error)
                    self.get(run_id).ledger.notice(f"The run waits: {error}")
            await asyncio.sleep(RESUME_RETRY_SECONDS)

    async def _unload_idle_runs(self) -> None:
        """A tokenizer can take hundreds of megabytes. `started` loads it again."""
        while True:
            before = [(run, run.state.last_seq) for run in self._runs.values() if run.seats]
            await asyncio.sleep(UNLOAD_SECONDS)
            for run, last_seq in before:
                async with self._starting[run.state.id]:
                    if run.state.last_seq == last_seq and is_idle(run.state):
                        await run.close()


def _same_models(given: pb.RunConfig, stored: pb.RunConfig) -> list[tuple[pb.Model, pb.Model]]:
    """In pairs, the policy first."""
    names = given.seats.keys() & stored.seats.keys()
    seats = [(given.seats[name].model, stored.seats[name].model) for name in names]
    return [(given.model, stored.model), (given.judge, stored.judge), *seats]


def _has_more_to_feed(run: pb.Run) -> bool:
    """A feed that ended in an error is tried again."""
    return run.config.HasField("feed") and bool(run.feed.error or not run.feed.ended)
