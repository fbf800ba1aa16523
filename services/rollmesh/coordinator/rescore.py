"""Scoring a stored run again. The first scores stay: the new ones are further events."""

import asyncio
import copy
import functools
import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

from rollmesh import v1 as pb
from rollmesh.coordinator import artifacts, scores
from rollmesh.coordinator.config import check_values, describe_taskset
from rollmesh.coordinator.history import read_episode
from rollmesh.coordinator.jobs import Losses
from rollmesh.coordinator.loading import load_judge
from rollmesh.coordinator.model import Model
from rollmesh.coordinator.run import Run
from rollmesh.coordinator.store.books import Books
from rollmesh.coordinator.store.lease import Lease
from rollmesh.coordinator.store.rows import Row
from rollmesh.coordinator.tasks import PATIENCE_SECONDS, RowChecker, refusing_on_failure
from rollmesh.coordinator.workbench import Workbench, Workshop
from rollmesh.core import groups, packages
from rollmesh.core.background import running
from rollmesh.core.errors import Failed, InputError, NotReady
from rollmesh.core.hooks import SCORING_KINDS
from rollmesh.core.seats import has_play
from rollmesh.core.specs import scores_in_sandbox
from rollmesh.core.trace import is_floored


class Rescoring:
    def __init__(self, run: Run, request: pb.RescoreRequest) -> None:
        ledger, services = run.ledger, run.services
        self._run, self._ledger, self._services = run, ledger, services
        self._log, self._reader, self._run_id = ledger.log, ledger.log.reader, ledger.run.id
        self._number = 0
        self._config = config = pb.RunConfig()
        config.CopyFrom(ledger.run.config)
        if request.taskset and config.mix:
            raise InputError("The tasksets of a mix cannot move. Put them back where they were.")
        if request.taskset:
            packages.rename(config.taskset, request.taskset)
        if request.HasField("runtime"):
            config.runtime.CopyFrom(request.runtime)
        if request.HasField("concurrency"):
            config.concurrency = request.concurrency
        if request.judge.ListFields():
            endpoints = list(request.judge.endpoints or config.judge.endpoints)
            config.judge.MergeFrom(request.judge)
            config.judge.endpoints[:] = endpoints
        config.MergeFrom(pb.RunConfig(rewards=request.rewards, metrics=request.metrics))
        check_values(config)
        self._rows = RowChecker(services.taskset, config)
        judge = load_judge(config)
        self._judge = (
            Model(ledger, judge, lambda _: config.judge, is_frozen=True) if judge else None
        )
        self._slots = asyncio.Semaphore(config.concurrency)
        self._ready: asyncio.Queue[pb.Event | Exception | None] = asyncio.Queue(config.concurrency)

    async def run(self) -> AsyncGenerator[pb.Event, None]:
        """Logs each event, and gives it. A caller who does not read holds the work up."""
        await describe_taskset(self._config, self._services)
        if self._config.runtime != self._ledger.run.config.runtime:
            with refusing_on_failure():
                await self._services.sandboxes.describe(self._config.runtime, PATIENCE_SECONDS)
        async with AsyncExitStack() as work:
            if self._judge:
                work.push_async_callback(self._judge.engine.close)
            self._number = await work.enter_async_context(self._run.rescoring())
            await work.enter_async_context(running(self._rescore_groups()))
            is_last = False
            while not is_last:
                events, is_last = await self._next_events()
                await self._run.outbox.change(functools.partial(self._log_all, events, is_last))
                for event in events:
                    yield event

    async def _next_events(self) -> tuple[list[pb.Event], bool]:
        """All that are ready, for one commit, and whether they are the last."""
        ready = [await self._ready.get()]
        ready += [self._ready.get_nowait() for _ in range(self._ready.qsize())]
        for error in (each for each in ready if isinstance(each, Exception)):
            raise error
        return [each for each in ready if isinstance(each, pb.Event)], ready[-1] is None

    def _log_all(self, events: list[pb.Event], is_last: bool, books: Books, lease: Lease) -> None:
        if not lease.is_rescoring:
            raise NotReady("The coordinator lost its lease while it was rescoring. Start again.")
        for seq, event in enumerate(events, books.run.last_seq + 1):
            event.seq, event.time = seq, time.time()
        books.append(list(map(Row.of, events)))
        if is_last:
            books.run.rescorings = self._number
            books.changed()

    async def _rescore_groups(self) -> None:
        endings, reading = self._reader.events(self._run_id, ["group_ended"]), asyncio.Lock()

        async def work() -> None:
            while True:
                async with reading:
                    ending = await self._log.read(next, endings, None)
                if ending is None:
                    return
                await self._rescore_group(ending)

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(self._config.concurrency, self._ledger.run.counts.groups)):
                    workers.create_task(work())
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            await self._ready.put(error)
        else:
            await self._ready.put(None)

    async def _rescore_group(self, ending: pb.Event) -> None:
        group_id, before = ending.group_id, ending.group_ended
        (submitted,) = await self._log.read(
            self._reader.events_of, self._run_id, group_id, "", ["group_submitted"]
        )
        stored = submitted.group_submitted.task
        task = await self._rows.check(stored, stored.data_json)
        async with asyncio.TaskGroup() as episodes:
            pending = [
                episodes.create_task(self._rescore_episode(group_id, task, result))
                for result in before.episodes
            ]
        results = [each.result() for each in pending]
        after = groups.summarize(stored, results, self._config.advantages)
        after.stale = before.stale
        await self._ready.put(
            pb.Event(group_id=group_id, rescoring=self._number, group_rescored=after)
        )

    async def _rescore_episode(
        self, group_id: str, task: pb.Task, before: pb.EpisodeResult
    ) -> pb.EpisodeResult:
        async with self._slots:
            ended = await self._log.read(
                read_episode, self._reader, self._run_id, group_id, before.episode_id
            )
            if _reached_scoring(task, ended):
                await self._score_again(before.episode_id, task, ended)
            for trace in ended.traces:
                del trace.nodes[:], trace.calls[:]
            event = pb.Event(
                group_id=group_id, episode_id=before.episode_id, attempt=before.attempt
            )
            event.rescoring = self._number
            event.episode_rescored.CopyFrom(ended)
            await self._ready.put(event)
        return groups.result_of(event)

    async def _score_again(self, episode_id: str, task: pb.Task, ended: pb.EpisodeEnded) -> None:
        ended.ClearField("failure")
        try:
            for trace in ended.traces:
                trace.ClearField("reward")
                if not is_floored(trace):  # or nothing was left for rewards to read
                    await self._score_trace(f"{self._run_id}/{episode_id}", task, ended, trace)
            scores.settle(ended)
        except Failed as failed:
            if failed.kind == pb.FAILURE_KIND_OUTAGE:
                raise NotReady(str(failed)) from None
            scores.withhold(ended, failed.failure(pb.PHASE_SCORING))
        else:
            calls = (call for trace in ended.traces if trace.trainable for call in trace.calls)
            if spans := [span for call in calls for span in call.versions]:
                # An episode that had failed has no version yet.
                ended.policy_version = min(span.policy_version for span in spans)

    async def _score_trace(
        self, owner: str, task: pb.Task, ended: pb.EpisodeEnded, trace: pb.Trace
    ) -> None:
        as_scored = copy.deepcopy(task)
        if task_json := trace.task_json or ended.task_json:
            as_scored = await self._rows.check(task, task_json, trace.task_class)
        kept, losses = _set_aside_what_cannot_run(as_scored, trace), Losses()
        # As in the attempt: `setup` starts from the listed task, a clean sandbox from what it left.
        task = as_scored if as_scored.clean_grading or has_play(task) else task
        shop = Workshop(self._services, self._config, self._judge, owner, losses)
        while True:
            del trace.scores[:]
            trace.scores.extend(kept)
            bench = Workbench(shop, task, trace.seat)
            try:
                async with aclosing(bench):
                    if scores_in_sandbox(as_scored):
                        await self._rebuild_sandbox(bench, trace)
                    bench.task = as_scored
                    await bench.score(trace, trace)
                again = {hook.name for hook in as_scored.hooks if hook.kind in SCORING_KINDS}
                earlier = [copy.copy(call) for call in trace.judge_calls if call.hook not in again]
                del trace.judge_calls[:]
                trace.judge_calls.extend([*earlier, *bench.judging.calls])
                break
            except Failed as failed:
                if not losses.forgive(failed):
                    raise

    async def _rebuild_sandbox(self, bench: Workbench, trace: pb.Trace) -> None:
        if bench.task.clean_grading:
            await bench.move_to_clean_sandbox(trace, self._log)
        else:
            await bench.get_sandbox(for_setup=True)
            await bench.set_up()
            await artifacts.restore(bench.sandbox, trace.artifacts, self._log)


def _reached_scoring(task: pb.Task, ended: pb.EpisodeEnded) -> bool:
    """Under a `play`, a reward that failed kept the rest from being played."""
    failed_there = ended.failure.phase == pb.PHASE_SCORING and not has_play(task)
    return ended.status == pb.STATUS_SCORED or failed_there


def _set_aside_what_cannot_run(task: pb.Task, trace: pb.Trace) -> list[pb.Score]:
    """Returns the scores that stay. The functions behind them are taken out of the task."""
    kept = [score for score in trace.scores if score.recorded]
    stored = {artifact.path for artifact in trace.artifacts}
    # A spoiled artifact gives the floor under clean grading, and nothing to rebuild from without.
    is_usable = task.clean_grading or not artifacts.first_error(trace.artifacts)
    if (
        stored >= set(task.artifacts)
        and is_usable
        and (stored or (trace.clean_grading and task.clean_grading))
    ):
        return kept
    earlier = {score.name: score for score in trace.scores}
    for hook in [h for h in task.hooks if h.uses_sandbox and h.kind in SCORING_KINDS]:
        task.hooks.remove(hook)
        score = earlier.get(hook.name) or pb.Score(
            name=hook.name,
            weight=1 if hook.kind == pb.HOOK_KIND_REWARD else None,
            error="It needs the sandbox, whose files the run did not keep. Declare `artifacts`.",
        )
        score.recorded = True
        kept.append(score)
    return kept
